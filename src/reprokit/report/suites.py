"""The grid of an audit with `cases`: a row for each case, and a column for each setting."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from reprokit.core.finding import Verdict
from reprokit.report import wording
from reprokit.report.results import AuditResult, CaseSummary, ComparisonResult, Role

DETAILED = 15
"""A page shows so many of its comparisons in full."""


class Cell(NamedTuple):
    """One comparison of one case."""

    verdict: Verdict
    text: str
    anchor: str
    """Where the case's own page shows it."""


class Grid(NamedTuple):
    """The headings of the columns, and each case with its cells."""

    columns: list[str]
    rows: list[tuple[CaseSummary, list[Cell | None]]]
    """Those that fail come first."""


def grid(result: AuditResult) -> Grid:
    """Lay out the comparisons of all the cases."""
    cells: dict[str | None, dict[str, Cell]] = {}
    for comparison in wording.by_urgency(result.comparisons):
        own = cells.setdefault(comparison.case, {})
        is_shown = len(own) < DETAILED and comparison.verdict is not Verdict.IDENTICAL
        anchor = f"comparison-{len(own) + 1}" if is_shown else "matrix"
        own[_column(comparison)] = Cell(comparison.verdict, _text(comparison), anchor)
    columns = list(dict.fromkeys(map(_column, result.comparisons)))
    cases = sorted(result.cases or (), key=lambda x: (x.gate.passed, -wording.SEVERITY[x.verdict]))
    return Grid(columns, [(x, list(map(cells.get(x.case, {}).get, columns))) for x in cases])


def _column(comparison: ComparisonResult) -> str:
    """Return the heading of a comparison's column, which is the same in every case."""
    if comparison.role is Role.REPEAT:
        return wording.settings(comparison.varies)
    return wording.title(replace(comparison, case=None)).removesuffix(" against baseline")


def _text(comparison: ComparisonResult) -> str:
    if comparison.verdict in (Verdict.IDENTICAL, Verdict.ERROR):
        return comparison.verdict
    fault = comparison.fault
    round = f", round {fault.round}" if fault and fault.round is not None else ""
    return f"{comparison.diagnosis.kind}{round}"
