"""What a result leaves out: what was set aside, and what the runs wrote that was never compared."""

from __future__ import annotations

from collections.abc import Iterable

from reprokit.core.diagnosis.classify import variable
from reprokit.core.result import Json, Verdict

_IN_NO_PATTERN = "written, but in no pattern"
_OUTSIDE = "written outside the runs' folders"
_NAMES_IN_A_LINE = 4


def by_reason(result: Json) -> list[tuple[str, list[str]]]:
    """List the places for each reason. One that is set aside in every round is named once."""
    places: dict[str, dict[str, None]] = {}

    def add(reason: str, names: Iterable[str]) -> None:
        for name in names:
            places.setdefault(reason, {})[name] = None

    for comparison in result.get("comparisons", [result]):
        for part in (comparison, *comparison.get("rounds", ())):
            for f in (f for f in part["findings"] if f["verdict"] == Verdict.IGNORED):
                name = variable(f["path"], part)[1:] if "spelling" in part else f["path"]
                add(f["message"], [name])
        add(_IN_NO_PATTERN, comparison.get("not_compared", ()))
        add(_IN_NO_PATTERN, comparison.get("streams_not_compared", ()))
    for run in result.get("runs", ()):
        add(_OUTSIDE, run["checked"]["written_outside"])
    return [(reason, [x for x in names if x not in (".", "")]) for reason, names in places.items()]


def in_a_line(result: Json) -> str:
    """Name the first few of each kind. Empty if everything was compared."""
    aside: dict[str, None] = {}
    written: dict[str, None] = {}
    for reason, places in by_reason(result):
        kind = written if reason in (_IN_NO_PATTERN, _OUTSIDE) else aside
        kind.update(dict.fromkeys(places or [reason]))
    kinds = (("set aside", list(aside)), ("written and never compared", list(written)))
    return "; ".join(f"{title}: {_few(names)}" for title, names in kinds if names)


def _few(names: list[str]) -> str:
    shown, more = ", ".join(names[:_NAMES_IN_A_LINE]), len(names) - _NAMES_IN_A_LINE
    return f"{shown} and {more:,} more" if more > 0 else shown
