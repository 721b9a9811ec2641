"""The geometry of the report's line and bar charts. The templates draw it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reprokit.core.finding import Histogram, Verdict
from reprokit.core.probe_details import LayerResult, LayerStatus, TaylorTest
from reprokit.report.results import RoundError, RoundResult
from reprokit.report.wording import bin_centre, clipped, label, size_of

WIDTH, HEIGHT = 900, 290
LEFT, RIGHT, TOP, BOTTOM = 64, 885, 36, 220
ZERO, BEYOND = BOTTOM + 22, TOP - 24
"""The heights of the lanes for no error, and for one that has no size."""
_MOST_MARKS, _MOST_POINTS = 60, 500

Tick = tuple[float, str]


class _Point(NamedTuple):
    """What a mark shows, before it is placed on the chart."""

    position: int
    size: float
    verdict: Verdict
    note: str


class Mark(NamedTuple):
    """A point on a chart, whose shape gives its verdict."""

    x: float
    y: float
    verdict: str
    note: str


class Curve(NamedTuple):
    """A line chart, in the coordinates of its drawing."""

    lines: dict[str, str]
    """Paths, by their style."""
    marks: list[Mark]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class _Axis:
    """A logarithmic axis over whole decades. Calling it gives the coordinate of a size."""

    def __init__(self, sizes: Iterable[float], start: float, stop: float, ticks: int = 7) -> None:
        logs = [math.log10(size) for size in sizes if 0 < size < math.inf]
        self._low = math.floor(min(logs, default=-16))
        self._high = max(math.ceil(max(logs, default=0)), self._low + 1)
        self._start, self._stop = start, stop
        powers = range(self._low, self._high + 1, math.ceil((self._high - self._low) / ticks))
        self.ticks = [(self._at(k), f"1e{k}" if k else "1") for k in powers]

    def __call__(self, size: float) -> float:
        if size == 0:
            return ZERO
        return BEYOND if size == math.inf else self._at(math.log10(size))

    def _at(self, power: float) -> float:
        share = (power - self._low) / (self._high - self._low)
        return round(self._start + share * (self._stop - self._start), 1)


def error_curve(rounds: Sequence[RoundResult], free: Sequence[RoundError] = ()) -> Curve:
    """Chart the error against the round. `free` are the rounds without replay."""
    labels = list(dict.fromkeys(map(label, (*free, *rounds))))
    place = {text: i for i, text in enumerate(labels)}
    allowed = {place[label(part)]: _allowed(part) for part in rounds}
    noise = {place[label(part)]: _noise(part) for part in rounds}
    series = {
        "noise": {i: size for i, size in noise.items() if size},
        "allowed": {i: limit for i, limit in allowed.items() if limit},
        "free": {place[label(part)]: size_of(part.scaled) for part in free},
        "judged": {place[label(part)]: size_of(part.scaled) for part in rounds},
    }
    points = [
        _Point(place[label(x)], size_of(x.scaled), x.verdict, f"round {label(x)}") for x in rounds
    ]
    precisions = (f.precision for part in rounds for f in part.findings if f.precision is not None)
    finest = min(precisions, default=1)
    return _curve(labels, series, points, [finest] if finest < 1 else [])


def layer_curve(layers: Sequence[LayerResult]) -> Curve:
    """Chart each layer's error: in the network as a line, and alone as a mark."""
    within = {i: size_of(x.within) for i, x in enumerate(layers) if x.within is not None}
    points = []
    for i, layer in enumerate(layers):
        note = f"{layer.name} ({layer.op})"
        if layer.status is LayerStatus.CULPRIT:
            points.append(_Point(i, size_of(layer.alone or layer.within), Verdict.DIFFERENT, note))
        elif layer.alone is not None:
            points.append(_Point(i, size_of(layer.alone), Verdict.CLOSE, note))
    return _curve(list(map(str, range(len(layers)))), {"judged": within}, points)


def _curve(
    labels: Sequence[str],
    series: dict[str, dict[int, float]],
    points: Sequence[_Point],
    beside: Sequence[float] = (),
) -> Curve:
    """Lay out lines and marks. The axis also takes in what is `beside`, such as rounding's size."""
    sizes = [size for line in series.values() for size in line.values()]
    sizes += [point.size for point in points]
    height = _Axis([*sizes, *beside], BOTTOM, TOP)

    def across(position: float) -> float:
        return round(LEFT + (position + 0.5) / len(labels) * (RIGHT - LEFT), 1)

    def path(line: dict[int, float]) -> str:
        """Return a line's path. Of neighbours that fall together, the largest is drawn."""
        peaks: dict[int, int] = {}
        for i, size in line.items():
            column = i * _MOST_POINTS // len(labels)
            peaks[column] = i if size > line[peaks.get(column, i)] else peaks.get(column, i)
        return "M" + " ".join(f"{across(i)},{height(line[i])}" for i in peaks.values())

    def band(line: dict[int, float]) -> str:
        """Return the outline of what lies below a line, which ends half a step beyond its ends."""
        first, last = min(line), max(line)
        left, right = across(first - 0.5), across(last + 0.5)
        start = f"M{left},{BOTTOM} {left},{height(line[first])} "
        return f"{start}{path(line)[1:]} {right},{height(line[last])} {right},{BOTTOM}z"

    def mark(point: _Point) -> Mark:
        size = f": {point.size:.3g}" if point.size < math.inf else ""
        note = clipped(point.note, 200) + size
        return Mark(across(point.position), height(point.size), point.verdict, note)

    turns = [i for i in range(1, len(points)) if points[i].verdict != points[i - 1].verdict]
    shown = {*range(0, len(points), math.ceil(len(points) / _MOST_MARKS) or 1), *turns[:100]}
    longest = max(map(len, labels))
    step = math.ceil(len(labels) / min(10, 90 // (min(longest, 20) + 3)))
    y_ticks = list(height.ticks)
    if 0 in sizes:
        y_ticks.append((ZERO, "0"))
    if math.inf in sizes:
        y_ticks.append((BEYOND, "no size"))
    return Curve(
        {
            style: band(line) if style == "noise" else path(line)
            for style, line in series.items()
            if line
        },
        [mark(points[i]) for i in sorted(shown)],
        [(across(i), labels[i][:20]) for i in range(0, len(labels), step)],
        y_ticks,
    )


def _allowed(part: RoundResult) -> float:
    """Return the tolerance for the round's largest error, at the largest value of its array."""
    sized = [f for f in part.findings if 0 < size_of(f.scaled) < math.inf]
    if not sized:
        return 0
    with_digits = [finding for finding in sized if not finding.is_remainder]
    return max(with_digits or sized, key=lambda f: size_of(f.scaled)).tolerance


def _noise(part: RoundResult) -> float:
    """Return the largest noise of the variables that differ in a round, or 0 if none is known."""
    return max((f.noise.scaled or 0 for f in part.findings if f.noise), default=0)


def taylor_curve(test: TaylorTest) -> Curve | None:
    """Chart a Taylor test in a box of 420 by 200. None if all its values are zero."""
    across = _Axis(test.steps, 52, 405, ticks=5)
    height = _Axis([*test.change, *test.remainder], 165, 10, ticks=5)
    lines = {}
    for style, values in (("free", test.change), ("judged", test.remainder)):
        points = [f"{across(h)},{height(y)}" for h, y in zip(test.steps, values, strict=True) if y]
        if points:
            lines[style] = "M" + " ".join(points)
    return Curve(lines, [], across.ticks, height.ticks) if lines else None


def taylor_order(test: TaylorTest) -> float | None:
    """Return the remainder's slope over the first steps at which it is clear of rounding."""
    floor = 300 * max(test.remainder[:2], default=0)
    clear = [(h, y) for h, y in zip(test.steps, test.remainder, strict=True) if y > floor]
    if len(clear) < 2:
        return None
    (h, y), (k, z) = clear[0], clear[min(2, len(clear) - 1)]
    return float(math.log(z / y) / math.log(k / h))


class Bars(NamedTuple):
    """A bar chart, with the labels of its two ends."""

    bars: list[tuple[float, float, float, str]]
    """Left edge, width and height, as shares of the whole, and a note."""
    smallest: str
    largest: str


def histogram(counts: Histogram) -> Bars | None:
    """Chart a histogram, or return None if it has no bins.

    Heights are logarithmic, so that one bad element shows beside a million good ones.
    """
    bins = counts.bins
    if not bins:
        return None
    first, last = bins[0][0] - 2, bins[-1][0] + 2
    group = math.ceil((last - first + 1) / 100)
    span = (last - first) // group + 1
    merged: Counter[int] = Counter()
    for k, count in bins:
        merged[(k - first) // group] += count
    tallest = math.log1p(max(merged.values()))
    bars = [
        (
            i / span,
            1 / span,
            math.log1p(count) / tallest,
            f"{count:,} near {bin_centre(first + i * group)}",
        )
        for i, count in merged.items()
    ]
    return Bars(bars, bin_centre(first), bin_centre(last))
