"""The geometry of the report's charts. The templates draw it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reprokit.core.result import Json
from reprokit.report.wording import bin_centre

WIDTH, HEIGHT = 860, 280
LEFT, RIGHT, TOP, BOTTOM = 64, 845, 34, 212
ZERO, BEYOND = BOTTOM + 22, TOP - 22
"""The heights of the lanes for no error, and for one that has no size."""
_MOST_MARKS = 60


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    verdict: str
    note: str


@dataclass(frozen=True)
class Curve:
    line: str
    free: str
    marks: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def error_curve(rounds: Sequence[Json], free: Sequence[Json] = ()) -> Curve:
    """Error against round, on a logarithmic scale. `free` are the rounds without replay."""
    logs = [math.log10(size) for size in map(_size, (*rounds, *free)) if 0 < size < math.inf]
    low = math.floor(min(logs, default=-16))
    high = max(math.ceil(max(logs, default=0)), low + 1)
    labels = list(dict.fromkeys(map(label, (*free, *rounds))))
    xs = {
        text: round(LEFT + (i + 0.5) / len(labels) * (RIGHT - LEFT), 1)
        for i, text in enumerate(labels)
    }

    def height(exponent: float) -> float:
        return round(BOTTOM - (exponent - low) / (high - low) * (BOTTOM - TOP), 1)

    def point(part: Json) -> Point:
        size = _size(part)
        y = ZERO if not size else BEYOND if size == math.inf else height(math.log10(size))
        note = f"{label(part)}: {part['verdict']}" + f", {size:.3g}" * (size < math.inf)
        return Point(xs[label(part)], y, part["verdict"], note)

    points = list(map(point, rounds))
    turns = {i for i in range(1, len(points)) if points[i].verdict != points[i - 1].verdict}
    marked = {*range(0, len(points), math.ceil(len(points) / _MOST_MARKS)), *sorted(turns)[:200]}
    return Curve(
        line=" ".join(f"{one.x},{one.y}" for one in points),
        free=" ".join(f"{one.x},{one.y}" for one in map(point, free)),
        marks=[points[i] for i in sorted(marked)],
        x_ticks=[(xs[text], text) for text in labels[:: math.ceil(len(labels) / 10)]],
        y_ticks=[(height(k), f"1e{k}") for k in range(low, high + 1, math.ceil((high - low) / 7))],
    )


def _size(part: Json) -> float:
    return math.inf if part["scaled"] is None else float(part["scaled"])


def label(part: Json) -> str:
    return "final" if part["round"] is None else str(part["round"])


@dataclass(frozen=True)
class Bars:
    bars: list[tuple[float, float, float, str]]
    """Left edge, width and height, as shares of the whole, and a note."""
    smallest: str
    largest: str


def histogram(counts: Json) -> Bars | None:
    """Heights are logarithmic, so that one bad element shows beside a million good ones."""
    if not (bins := counts["bins"]):
        return None
    first, last = bins[0][0] - 2, bins[-1][0] + 2
    span, tallest = last - first + 1, math.log1p(max(count for _, count in bins))

    bars = [
        (
            (k - first) / span,
            1 / span,
            math.log1p(count) / tallest,
            f"{count:,} near {bin_centre(k)}",
        )
        for k, count in bins
    ]
    return Bars(bars, bin_centre(first), bin_centre(last))
