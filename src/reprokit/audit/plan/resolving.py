"""Resolves an audit's settings at one point of its axes, with every placeholder filled in."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from reprokit.audit.config import unused_axes
from reprokit.audit.config.axes import Point
from reprokit.audit.config.overrides import SoftwareConfig
from reprokit.audit.config.settings import AuditConfig, InputConfig
from reprokit.audit.model import Input, Recipe, Run, Software, digest
from reprokit.audit.placeholders import as_text, everywhere, fill, used
from reprokit.audit.tracking.command_files import VARIABLE
from reprokit.core.errors import UsageError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FOR_BUILDS = re.compile(r"(MPI)?(CC|CXX|FC|F77|F90)|\w*FLAGS|LDLIBS|LIBS|CMAKE_\w+")


@dataclass(frozen=True)
class ConfigSite:
    """Where a config is used."""

    results: Path
    module_prefix: str
    """What Snakemake puts before each path, if the workflow was imported with a `prefix:`."""


def locate(path: str, module_prefix: str) -> str:
    """Return where a path of the config leads."""
    path = os.path.expanduser(path)
    return path if path.startswith("..") else os.path.join(module_prefix, path)


@dataclass(frozen=True)
class Resolved:
    """An audit's run at one point of its axes."""

    point: Point
    names: Mapping[str, str]
    """The placeholders at that point."""
    run: Run
    """Without its folder, as yet."""
    identity: str
    """Equal for two points that would run just the same."""


def resolve(audit: AuditConfig, point: Point, site: ConfigSite) -> Resolved:
    """Return the run at a point, with the values' overrides and placeholders applied."""
    config, names = audit, everywhere() | {"ranks": "1", "threads": "1"}
    for value in point:
        names |= value.names
        config = config.under(value.overrides)
    unused_axes.check_ranks(config, names)
    software = _software(config, names, site)
    if software:
        names["prefix"] = str(software.prefix)
        if software.pip and "python" in used(config.command, {}):
            raise UsageError(
                "{python} is reprokit's own Python, which lacks the packages that `pip` lists; "
                "write python without braces"
            )
    elif "prefix" in used([config.starting(), config.after], names):
        raise UsageError(
            "{prefix} is the folder of the built software, but there is no `software`; add it"
        )
    recipe = Recipe(
        command=fill(config.command, names),
        before=fill(config.before, names),
        env=fill(config.setup.env, names),
        inputs=_inputs(fill(config.inputs, names), site),
        ranks=int(names["ranks"]),
        threads=int(names["threads"]),
        device=names.get("device"),
        launcher=None,
        software=software,
    )
    after = fill(config.after, names)
    commands = [recipe.command, recipe.before, recipe.env, after, fill(config.resume, names)]
    if "launcher" in used(commands, {}):
        recipe = replace(recipe, launcher=fill(config.setup.launcher, names))
    run = Run(
        folder=Path(),
        settings={},
        recipe=recipe,
        after=after,
        confirm=_checked_pattern(fill(config.confirm, names)),
        timeout=_seconds(fill(config.setup.timeout, names)),
        resources={key: _as_number(x) for key, x in fill(config.setup.resources, names).items()},
    )
    # An axis may also act through the machine that it asks for, or through `after` alone.
    hardware = [fill(value.overrides.resources, names) for value in point]
    later = used([audit.setup.resources, audit.after], names)
    later -= used(config.starting(), names) | {*unused_axes.BUILT_IN}
    others = {name: value.names[name] for value in point for name in later & value.names.keys()}
    return Resolved(point, names, run, digest([recipe, list(filter(None, hardware)), others]))


def _software(config: AuditConfig, names: Mapping[str, str], site: ConfigSite) -> Software | None:
    """Return the software to load or build, in a folder that is named by its hash."""
    asked = fill(config.setup.software, names)
    if asked == SoftwareConfig():
        return None
    if asked.git is None and (asked.ref is not None or asked.build is not None):
        key = "build" if asked.ref is None else "ref"
        raise UsageError(f"software has `{key}` but no `git`; name the repository")
    if asked.python is not None and asked.pip is None:
        raise UsageError("software has `python` but no `pip`; with conda, list python=3.11 there")

    def path(given: str) -> str:
        is_remote = "://" in given or re.match(r"[\w.@-]+:", given)
        return given if is_remote else os.path.abspath(locate(given, site.module_prefix))

    env, read = fill(config.setup.env, names), VARIABLE.findall(asked.build or "")
    steering = [key for key in sorted(env) if key in read or _FOR_BUILDS.fullmatch(key)]
    software = Software(
        Path(),
        modules=asked.modules or (),
        conda=path(asked.conda) if isinstance(asked.conda, str) else asked.conda or (),
        pip=asked.pip or (),
        python=asked.python,
        git=None if asked.git is None else path(asked.git),
        ref="HEAD" if asked.ref is None else asked.ref,
        build=asked.build,
        env=tuple((key, env[key]) for key in steering),
    )
    return replace(software, folder=site.results / ".software" / digest(software)[:16])


def _inputs(entries: Sequence[InputConfig], site: ConfigSite) -> tuple[Input, ...]:
    inputs: dict[str, Input] = {}
    for entry in entries:
        path = os.path.normpath(locate(entry.path, site.module_prefix))
        own_name = os.path.basename(os.path.abspath(path))
        name = PurePath(own_name if entry.name is None else entry.name)
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise UsageError(f"the input {path} would lie outside the run's folder; change `as`")
        for other in inputs:
            if name.is_relative_to(other) or PurePath(other).is_relative_to(name):
                raise UsageError(
                    f"the inputs {inputs[other].path} and {path} both go to {name}; "
                    f"rename one with {{path: {path}, as: NAME}}"
                )
        inputs[str(name)] = Input(path, str(name), entry.link)
    return tuple(inputs.values())


def _checked_pattern(confirm: str | None) -> str | None:
    try:
        re.compile((confirm or "").encode())
    except re.error as error:
        raise UsageError(
            f"confirm is not a regular expression ({error}); escape its special characters with a "
            "backslash"
        ) from None
    return confirm


def _as_number(resource: int | str) -> int | str:
    """Return a resource as a number if it is one, as it may be once `{ranks}` is filled in."""
    return int(resource) if re.fullmatch("0|[1-9][0-9]*", as_text(resource)) else resource


def _seconds(timeout: str | None) -> float | None:
    if timeout is None:
        return None
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", timeout)
    if not found or not float(found[1]):
        raise UsageError(f"timeout is {timeout!r}, but must be a time such as 90s, 10m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


def check_distinct(resolved: Iterable[Resolved]) -> None:
    """Refuse two points that would run just the same."""
    seen: dict[str, Resolved] = {}
    for one in resolved:
        other = seen.setdefault(one.identity, one)
        if other is not one:
            pairs = [(a, b) for a, b in zip(other.point, one.point, strict=True) if a is not b]
            first, second = (", ".join(map(str, side)) for side in zip(*pairs, strict=True))
            raise UsageError(
                f"{first} and {second} would run just the same, so the axis can have no effect; "
                "use it as a {placeholder} in `command`, `env` or `inputs`"
            )
