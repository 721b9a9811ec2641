"""Maps of comparisons, or variables, against rounds. A cell shows the worst of its rounds."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from reprokit.core.diagnosis.rounds import variable
from reprokit.core.finding import Finding, Verdict
from reprokit.report.results import ComparisonResult, RoundResult
from reprokit.report.wording import SEVERITY, label, size_of

MOST_COLUMNS = 100
_MOST_SEPARATE_COLUMNS = 40
"""With more, cells are too narrow to tell apart, and neighbours that look alike are joined."""

History = list[tuple[RoundResult, Finding]]
"""One variable's findings, each with its round."""


class Cell(NamedTuple):
    """A rectangle in a row of a map. Its edges are in percent of the row."""

    left: float
    width: float
    verdict: str
    shade: float
    note: str


class _Outcome(NamedTuple):
    """How a comparison or a variable came out in the round of this label."""

    label: str
    verdict: Verdict
    size: float

    @property
    def badness(self) -> tuple[int, float]:
        return SEVERITY[self.verdict], self.size


class RoundColumns:
    """The columns of a map: the rounds of these comparisons, in their order."""

    def __init__(self, comparisons: Sequence[ComparisonResult]) -> None:
        rounds = {label(part): part.round for x in comparisons for part in x.rounds}
        order = {text: (x is None, isinstance(x, str), x or 0) for text, x in rounds.items()}
        self._labels = sorted(rounds, key=order.__getitem__)
        self.count = min(len(rounds), MOST_COLUMNS)
        self._of = {text: i * self.count // len(rounds) for i, text in enumerate(self._labels)}

    def ticks(self) -> list[tuple[float, str]]:
        """Return as many labels as have room, each with its position in percent."""
        longest = min(max(map(len, self._labels), default=1), 20)
        step = math.ceil(len(self._labels) / max(min(12, 56 // (longest + 2)), 1)) or 1
        return [
            (round((self._of[x] + 0.5) * 100 / self.count, 2), x[:20]) for x in self._labels[::step]
        ]

    def of_comparison(self, comparison: ComparisonResult) -> list[Cell]:
        """Return the row of a comparison."""
        outcomes = [_Outcome(label(x), x.verdict, size_of(x.scaled)) for x in comparison.rounds]
        return self._row(outcomes, shaded=False)

    def of_variable(self, history: History) -> list[Cell]:
        """Return the row of a variable, shaded by the size of its error."""
        outcomes = [_Outcome(label(part), f.verdict, size_of(f.scaled)) for part, f in history]
        return self._row(outcomes, shaded=True)

    def _row(self, outcomes: Sequence[_Outcome], *, shaded: bool) -> list[Cell]:
        worst: dict[int, _Outcome] = {}
        for outcome in {outcome.label: outcome for outcome in outcomes}.values():
            column = self._of[outcome.label]
            worst[column] = max(outcome, worst.get(column, outcome), key=lambda x: x.badness)

        def shade(column: int) -> float:
            return _shade(worst[column].size) if shaded else 1

        def look(column: int) -> tuple[object, ...]:
            """Return what neighbours must share to be drawn as one. An empty column has nothing."""
            if column not in worst:
                return ()
            if self.count <= _MOST_SEPARATE_COLUMNS:
                return (column,)
            return worst[column].verdict, shade(column)

        cells, unit = [], 100 / (self.count or 1)
        for key, group in groupby(range(self.count), look):
            if not key:
                continue
            columns = list(group)
            first, last = worst[columns[0]], worst[columns[-1]]
            rounds = first.label if first.label == last.label else f"{first.label} to {last.label}"
            size = f", {first.size:.2g}" if 0 < first.size < math.inf else ""
            left, width = round(columns[0] * unit, 2), round(len(columns) * unit, 2)
            note = f"{rounds}: {first.verdict}{size}"
            cells.append(Cell(left, width, first.verdict, shade(columns[0]), note))
        return cells


def _shade(size: float) -> float:
    """Return an opacity, from pale at the last digit to full at 1."""
    return round(min(max(1 + math.log10(size or 1e-99) / 20, 0.2), 1) * 10) / 10


def variables(comparison: ComparisonResult) -> dict[str, History]:
    """Return the history of each variable. Those that fail the earliest come first."""
    found: dict[str, History] = defaultdict(list)
    order: dict[str, tuple[int, int, float]] = {}
    for position, part in enumerate(comparison.rounds):
        for finding in part.findings:
            if finding.verdict is Verdict.IGNORED:
                continue
            name = variable(finding.path, part.spelling).removeprefix("/") or "."
            found[name].append((part, finding))
            urgency = -SEVERITY[finding.verdict], position, -size_of(finding.scaled)
            order[name] = min(urgency, order.get(name, urgency))
    return {name: found[name] for name in sorted(found, key=order.__getitem__)}
