"""What a result leaves out: what was set aside, and what the runs wrote that was never compared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from reprokit.core.diagnosis.rounds import variable
from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Finding, Verdict

if TYPE_CHECKING:  # a plain diff starts sooner without an audit's records
    from reprokit.report.results import SavedResult

_IN_NO_PATTERN = "written, but named by neither `checkpoints` nor `outputs`"
_OUTSIDE = "written outside the runs' folders"
_NAMES_IN_A_LINE = 4


def by_reason(result: SavedResult) -> list[tuple[str, list[str]]]:
    """List the places for each reason. One that is set aside in every round is named once."""
    places: dict[str, dict[str, None]] = {}
    for reason, name in _omissions(result):
        places.setdefault(reason, {})[name] = None
    return [(reason, [x for x in names if x not in (".", "")]) for reason, names in places.items()]


def in_a_line(result: SavedResult) -> str:
    """Name the first few of each kind. Empty if everything was compared."""
    aside: dict[str, None] = {}
    written: dict[str, None] = {}
    for reason, places in by_reason(result):
        kind = written if reason in (_IN_NO_PATTERN, _OUTSIDE) else aside
        kind.update(dict.fromkeys(places or [reason]))
    kinds = (("all or part of", list(aside)), ("written and never compared:", list(written)))
    return "; ".join(f"{title} {few(names)}" for title, names in kinds if names)


def _omissions(result: SavedResult) -> Iterator[tuple[str, str]]:
    """Yield the reason and the place of each thing that was not compared."""
    if isinstance(result, DiffResult):
        for finding in _ignored(result.findings):
            yield finding.message, finding.path
        return
    for comparison in result.comparisons:
        for finding in _ignored(comparison.findings):
            yield finding.message, finding.path
        for part in comparison.rounds:
            for finding in _ignored(part.findings):
                yield finding.message, variable(finding.path, part.spelling).removeprefix("/")
        for name in (*comparison.not_compared, *(comparison.streams_not_compared or ())):
            yield _IN_NO_PATTERN, name
    for run in result.runs:
        for name in run.checked.written_outside:
            yield _OUTSIDE, name


def _ignored(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.verdict is Verdict.IGNORED]


def few(names: list[str], separator: str = ", ") -> str:
    """Join the first few names, and count the others."""
    shown, more = separator.join(names[:_NAMES_IN_A_LINE]), len(names) - _NAMES_IN_A_LINE
    return f"{shown} and {more:,} more" if more > 0 else shown
