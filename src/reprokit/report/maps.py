"""Comparisons, or variables, against rounds. Of rounds that share a cell, the worst is shown."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from reprokit.core.diagnosis.classify import variable
from reprokit.core.result import Json, Verdict
from reprokit.report.charts import size_of
from reprokit.report.wording import label

MOST_COLUMNS = 100
_RANKS = {verdict.value: rank for rank, verdict in enumerate(Verdict)}


class Cell(NamedTuple):
    """Its edges are in percent of the row."""

    left: float
    width: float
    verdict: str
    shade: float
    note: str


class Columns:
    def __init__(self, comparisons: Sequence[Json]) -> None:
        rounds = {label(part): part["round"] for x in comparisons for part in x["rounds"]}
        order = {k: (x is None, isinstance(x, str), x or 0) for k, x in rounds.items()}
        self._labels = sorted(rounds, key=order.__getitem__)
        self.count = min(len(rounds), MOST_COLUMNS)
        self._of = {text: i * self.count // len(rounds) for i, text in enumerate(self._labels)}

    def ticks(self) -> list[tuple[float, str]]:
        longest = min(max(map(len, self._labels), default=1), 20)
        step = math.ceil(len(self._labels) / max(min(12, 56 // (longest + 2)), 1)) or 1
        return [
            (round((self._of[x] + 0.5) * 100 / self.count, 2), x[:20]) for x in self._labels[::step]
        ]

    def row(self, parts: Mapping[str, tuple[str, float]], *, shaded: bool = False) -> list[Cell]:
        """`parts` has a verdict and a size for each round's label."""
        worst: dict[int, tuple[int, float, str, str]] = {}
        for text, (verdict, size) in parts.items():
            entry = _RANKS[verdict], size, verdict, text
            worst[self._of[text]] = max(
                entry, worst.get(self._of[text], entry), key=lambda x: x[:2]
            )

        def look(column: int) -> tuple[object, ...]:
            """Neighbours that look alike are drawn as one, where cells are too narrow to tell."""
            if column not in worst:
                return ()
            return (
                worst[column][2],
                _shade(worst[column][1]) if shaded else 1,
                self.count <= 40 and column,
            )

        cells, unit = [], 100 / (self.count or 1)
        for key, run in groupby(range(self.count), look):
            if key and (columns := list(run)):
                (_, size, verdict, first), last = worst[columns[0]], worst[columns[-1]][3]
                note = f"{first}{f' to {last}' * (last != first)}: {verdict}"
                note += f", {size:.2g}" * (0 < size < math.inf)
                edges = round(columns[0] * unit, 2), round(len(columns) * unit, 2)
                cells.append(Cell(*edges, verdict, _shade(size) if shaded else 1, note))
        return cells

    def of_comparison(self, comparison: Json) -> list[Cell]:
        return self.row(
            {label(x): (x["verdict"], size_of(x["scaled"])) for x in comparison["rounds"]}
        )


def _shade(size: float) -> float:
    """From pale at the last digit to full at 1."""
    return round(min(max(1 + math.log10(size or 1e-99) / 20, 0.2), 1) * 10) / 10


def variables(comparison: Json) -> dict[str, list[tuple[Json, Json]]]:
    """For each variable, its rounds and findings. Those that fail the earliest come first."""
    found: dict[str, list[tuple[Json, Json]]] = defaultdict(list)
    order: dict[str, tuple[int, int, float]] = {}
    for position, part in enumerate(comparison["rounds"]):
        for finding in part["findings"]:
            if finding["verdict"] != Verdict.IGNORED:
                found[name := variable(finding["path"], part)[1:] or "."].append((part, finding))
                urgency = -_RANKS[finding["verdict"]], position, -size_of(finding.get("scaled"))
                order[name] = min(urgency, order.get(name, urgency))
    return {name: found[name] for name in sorted(found, key=order.__getitem__)}


def spread(columns: Columns, history: Sequence[tuple[Json, Json]]) -> list[Cell]:
    parts = {label(part): (f["verdict"], size_of(f.get("scaled"))) for part, f in history}
    return columns.row(parts, shaded=True)
