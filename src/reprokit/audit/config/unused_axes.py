"""Refuses an axis that can have no effect, since its audit would pass whatever the program did."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from reprokit.audit.config import overrides
from reprokit.audit.config.axes import Value
from reprokit.audit.config.overrides import Overrides
from reprokit.audit.config.settings import AuditConfig
from reprokit.audit.placeholders import used
from reprokit.core.errors import UsageError

BUILT_IN = ("ranks", "threads", "device")
_NOT_LAID_OVER = ("after", "before", "checkpoints", "command", "inputs", "outputs", "rules")


def check_axes(audit: AuditConfig) -> Iterator[str]:
    """Yield warnings of placeholders that are never used, and raise on what cannot be meant."""
    axes = [*audit.cases.values(), *audit.vary.values(), *audit.controls.values()]
    of_values = [(value.overrides, value.names) for axis in axes for value in axis]
    appearing = used([replace(audit, vary={}, cases={}, controls={}), of_values], {})
    owners: dict[str, str] = {}
    for axis in axes:
        title = axis[0].axis
        sets_more = any(value.overrides != Overrides() or len(value.names) > 1 for value in axis)
        for name in dict.fromkeys(name for value in axis for name in value.names):
            if owners.setdefault(name, title) != title:
                raise UsageError(f"both {owners[name]} and {title} set {name}; keep one")
            lacking = next((value for value in axis if name not in value.names), None)
            if lacking and name in appearing and name not in ("ranks", "threads"):
                raise UsageError(f"{lacking} sets no {name}, but {{{name}}} is used; give it one")
            if name in appearing or _acts_alone(name, axis) or (name == title and sets_more):
                continue
            yield _unused(name, title)


def _acts_alone(name: str, axis: Sequence[Value]) -> bool:
    """Say whether a name has an effect without appearing as a placeholder."""
    if name == "device":
        return all(value.names.get(name, "cpu") in ("cpu", "gpu") for value in axis)
    return name in BUILT_IN


def _unused(name: str, axis: str) -> str:
    """Return the warning for a name that is never used, or raise if it must be a mistake."""
    near = get_close_matches(name, {*BUILT_IN, *overrides.KEYS} - {name}, n=1, cutoff=0.75)
    nowhere = f"{{{name}}} appears nowhere"
    if near:
        raise UsageError(f"{nowhere}, so it can have no effect; did you mean {near[0]!r}?")
    if name == axis or name == "device":
        raise UsageError(f"{nowhere}, so it can have no effect; use it in `command` or `env`")
    if name in _NOT_LAID_OVER:
        raise UsageError(
            f"a value of {axis} cannot set `{name}`; let it set a placeholder, and use that "
            f"placeholder in `{name}`"
        )
    return f"{axis} sets {name}, but {nowhere}"


def check_ranks(audit: AuditConfig, names: Mapping[str, str]) -> None:
    """Refuse several ranks for a command that would not hear of them."""
    starting = used(audit.starting(), names)
    if names["ranks"] != "1" and not starting & {"ranks", "launcher"}:
        raise UsageError(
            "ranks can have no effect, since the command holds neither {launcher} nor {ranks}; "
            "start it as in '{launcher} ./solver'"
        )
