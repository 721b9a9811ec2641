"""The geometry of the report's line and bar charts. The templates draw it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reprokit.core.result import Json
from reprokit.report.wording import bin_centre, clipped, label

WIDTH, HEIGHT = 900, 290
LEFT, RIGHT, TOP, BOTTOM = 64, 885, 36, 220
ZERO, BEYOND = BOTTOM + 22, TOP - 24
"""The heights of the lanes for no error, and for one that has no size."""
_MOST_MARKS, _MOST_POINTS = 60, 500

Tick = tuple[float, str]


class Mark(NamedTuple):
    x: float
    y: float
    verdict: str
    note: str


class Curve(NamedTuple):
    lines: dict[str, str]
    """Paths, by their style."""
    marks: list[Mark]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class _Axis:
    """Logarithmic, over whole decades."""

    def __init__(self, sizes: Iterable[float], start: float, stop: float, ticks: int = 7) -> None:
        logs = [math.log10(size) for size in sizes if 0 < size < math.inf]
        self._low = math.floor(min(logs, default=-16))
        self._high = max(math.ceil(max(logs, default=0)), self._low + 1)
        self._start, self._stop = start, stop
        powers = range(self._low, self._high + 1, math.ceil((self._high - self._low) / ticks))
        self.ticks = [(self._at(k), f"1e{k}" if k else "1") for k in powers]

    def __call__(self, size: float) -> float:
        return ZERO if not size else BEYOND if size == math.inf else self._at(math.log10(size))

    def _at(self, power: float) -> float:
        share = (power - self._low) / (self._high - self._low)
        return round(self._start + share * (self._stop - self._start), 1)


def size_of(value: float | str | None) -> float:
    return math.inf if value is None else float(value)


def error_curve(rounds: Sequence[Json], free: Sequence[Json] = ()) -> Curve:
    """Error against round. `free` are the rounds without replay."""
    labels = list(dict.fromkeys(map(label, (*free, *rounds))))
    place = {text: i for i, text in enumerate(labels)}
    series = {
        "allowed": {place[label(part)]: x for part in rounds if (x := _allowed(part))},
        "free": {place[label(part)]: size_of(part["scaled"]) for part in free},
        "judged": {place[label(part)]: size_of(part["scaled"]) for part in rounds},
    }
    marks = [
        (place[label(x)], size_of(x["scaled"]), x["verdict"], f"round {label(x)}") for x in rounds
    ]
    precisions = (f.get("precision", 1) for part in rounds for f in part["findings"])
    return _curve(labels, series, marks, [x for x in [min(precisions, default=1)] if x < 1])


def layer_curve(layers: Sequence[Json]) -> Curve:
    """Each layer's error in the network as a line, and alone as a mark."""
    within = {i: size_of(x["within"]) for i, x in enumerate(layers) if x["within"] is not None}
    sizes = [
        x["within"]
        if x["alone"] is None or (x["status"] == "culprit" and not x["alone"])
        else x["alone"]
        for x in layers
    ]
    marks = [
        (
            i,
            size_of(size),
            "different" if x["status"] == "culprit" else "close",
            f"{x['name']} ({x['op']})",
        )
        for i, (x, size) in enumerate(zip(layers, sizes, strict=True))
        if x["status"] == "culprit" or x["alone"] is not None
    ]
    return _curve(list(map(str, range(len(layers)))), {"judged": within}, marks)


def _curve(
    labels: Sequence[str],
    series: dict[str, dict[int, float]],
    marks: Sequence[tuple[int, float, str, str]],
    beside: Sequence[float] = (),
) -> Curve:
    """The axis also takes in what is `beside`, such as the size of rounding."""
    sizes = [*(size for line in series.values() for size in line.values()), *(m[1] for m in marks)]
    height = _Axis([*sizes, *beside], BOTTOM, TOP)

    def across(position: float) -> float:
        return round(LEFT + (position + 0.5) / len(labels) * (RIGHT - LEFT), 1)

    def path(line: dict[int, float]) -> str:
        """Of neighbours that fall together, the largest is drawn."""
        peaks: dict[int, int] = {}
        for i, size in line.items():
            column = i * _MOST_POINTS // len(labels)
            peaks[column] = i if size > line[peaks.get(column, i)] else peaks.get(column, i)
        return "M" + " ".join(f"{across(i)},{height(line[i])}" for i in peaks.values())

    turns = [i for i in range(1, len(marks)) if marks[i][2] != marks[i - 1][2]]
    shown = {*range(0, len(marks), math.ceil(len(marks) / _MOST_MARKS) or 1), *turns[:100]}
    longest = max(map(len, labels))
    step = math.ceil(len(labels) / min(10, 90 // (min(longest, 20) + 3)))
    return Curve(
        {style: path(line) for style, line in series.items() if line},
        [
            Mark(
                across(i),
                height(size),
                verdict,
                clipped(note, 200) + f": {size:.3g}" * (size < math.inf),
            )
            for i, size, verdict, note in (marks[k] for k in sorted(shown))
        ],
        [(across(i), labels[i][:20]) for i in range(0, len(labels), step)],
        [
            *height.ticks,
            *[(ZERO, "0")] * (0 in sizes),
            *[(BEYOND, "no size")] * (math.inf in sizes),
        ],
    )


def _allowed(part: Json) -> float:
    """The tolerance for the round's largest error, at the largest value of its array."""
    sized = (f for f in part["findings"] if 0 < size_of(f.get("scaled")) < math.inf)
    if not (finding := max(sized, key=lambda f: f["scaled"], default=None)):
        return 0
    limits = finding.get("allowed", {})
    return float(
        max(
            limits.get("scaled", 0),
            limits.get("rtol", 0),
            limits.get("ulp", 0) * finding.get("precision", 0),
            limits.get("atol", 0) * finding["scaled"] / (size_of(finding["max_abs"]) or 1),
        )
    )


def taylor_curve(test: Json) -> Curve | None:
    """In a box of 420 by 200."""
    across = _Axis(test["steps"], 52, 405, ticks=5)
    height = _Axis([*test["change"], *test["remainder"]], 165, 10, ticks=5)
    lines = {
        style: "M" + " ".join(f"{across(h)},{height(y)}" for h, y in pairs)
        for style, name in (("free", "change"), ("judged", "remainder"))
        if (pairs := [(h, y) for h, y in zip(test["steps"], test[name], strict=True) if y])
    }
    return Curve(lines, [], across.ticks, height.ticks) if lines else None


def taylor_order(test: Json) -> float | None:
    """The remainder's slope over the first steps at which it is clear of rounding."""
    floor = 300 * max(test["remainder"][:2], default=0)
    clear = [(h, y) for h, y in zip(test["steps"], test["remainder"], strict=True) if y > floor]
    if len(clear) < 2:
        return None
    (h, y), (k, z) = clear[0], clear[min(2, len(clear) - 1)]
    return float(math.log(z / y) / math.log(k / h))


class Bars(NamedTuple):
    bars: list[tuple[float, float, float, str]]
    """Left edge, width and height, as shares of the whole, and a note."""
    smallest: str
    largest: str


def histogram(counts: Json) -> Bars | None:
    """Heights are logarithmic, so that one bad element shows beside a million good ones."""
    if not (bins := counts["bins"]):
        return None
    first, last = bins[0][0] - 2, bins[-1][0] + 2
    group = math.ceil((last - first + 1) / 100)
    span, merged = (last - first) // group + 1, dict[int, int]()
    for k, count in bins:
        merged[(k - first) // group] = merged.get((k - first) // group, 0) + count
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
