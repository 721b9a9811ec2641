"""Compares running text: lines are paired by their words, and their numbers go to the kernel."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from reprokit.core.blocks import Index
from reprokit.core.deviation import Deviation, Sample
from reprokit.core.judge import judge
from reprokit.core.kernel import measure, unlike
from reprokit.core.result import Finding
from reprokit.core.rules import Settings
from reprokit.core.tree import Line, Lines, Number

LOOK_AHEAD = 2000
"""How many lines may be added or removed in one place before the sides lose each other."""
_BATCH = 5000

Pair = tuple[Line | None, Line | None]


def compare_lines(
    path: str, reference: Lines, candidate: Lines, settings: Settings
) -> tuple[Finding, Deviation, int]:
    """The finding, the deviation of the numbers, and how many lines were compared."""
    settings = _one_by_one(settings)
    numbers, changed, count = Deviation(), Deviation(), 0
    pairs = _aligned(reference.read(), candidate.read())
    while batch := list(islice(pairs, _BATCH)):
        alike = [(r, c) for r, c in batch if r and c and r.words == c.words]
        others = [(r, c) for r, c in batch if not (r and c and r.words == c.words)]
        numbers += _measure_numbers(alike, settings)
        if others:
            changed += unlike(len(others), tuple(map(_changed_line, others)))
        count += len(batch)
    if not changed.count:
        return judge(path, numbers, settings), numbers, count
    message = f"{changed.count:,} of {count:,} lines have other words or are on one side only"
    if numbers.mismatches:
        message += f", and {numbers.mismatches:,} numbers differ"
    finding = judge(path, changed + numbers, settings, numeric=False)
    return replace(finding, reason="text", message=message), numbers, count


def _one_by_one(settings: Settings) -> Settings:
    """The numbers in a log have no common scale, so a large one must not excuse a small one.

    Each is taken as an array of its own, for which these limits come down to an `rtol`.
    """

    def of_reference(limit: float) -> float:
        return limit / (1 + limit)

    if not settings.judges_elements:
        limits = [] if settings.l2 is None else [of_reference(settings.l2)]
        if settings.log_energy_ratio is not None:
            limits.append(-math.expm1(-settings.log_energy_ratio / 2))
        return replace(settings, rtol=min(limits), l2=None, log_energy_ratio=None)
    if settings.scaled:
        rtol = max(settings.rtol or 0.0, of_reference(settings.scaled))
        return replace(settings, rtol=rtol, scaled=None)
    return settings


def _aligned(reference: Iterator[Line], candidate: Iterator[Line]) -> Iterator[Pair]:
    left: deque[Line] = deque()
    right: deque[Line] = deque()
    while True:
        left.extend(islice(reference, LOOK_AHEAD - len(left)))
        right.extend(islice(candidate, LOOK_AHEAD - len(right)))
        if not (left or right):
            return
        if left and right and left[0].words == right[0].words:
            yield left.popleft(), right.popleft()
            continue
        skip_left, skip_right = _next_meeting(left, right)
        for i in range(max(skip_left, skip_right)):
            yield (
                left.popleft() if i < skip_left else None,
                right.popleft() if i < skip_right else None,
            )


def _next_meeting(left: deque[Line], right: deque[Line]) -> tuple[int, int]:
    """How many lines to pass on each side to reach the nearest two with the same words."""
    seen_left: dict[tuple[str, ...], int] = {}
    seen_right: dict[tuple[str, ...], int] = {}
    for i in range(max(len(left), len(right))):
        if i < len(left):
            seen_left.setdefault(left[i].words, i)
        if i < len(right):
            seen_right.setdefault(right[i].words, i)
        if i < len(left) and left[i].words in seen_right:
            return i, seen_right[left[i].words]
        if i < len(right) and right[i].words in seen_left:
            return seen_left[right[i].words], i
    return len(left), len(right)


def _label(reference: Line | None, candidate: Line | None) -> str:
    if reference and candidate:
        other = f" against {candidate.number}" * (candidate.number != reference.number)
        return f"line {reference.number}{other}"
    if reference:
        return f"line {reference.number} of the reference"
    assert candidate
    return f"line {candidate.number} of the candidate"


def _changed_line(pair: Pair) -> Sample:
    reference, candidate = (line.text if line else "(no line)" for line in pair)
    number = next(line.number for line in pair if line)
    return Sample((number,), reference, candidate, math.inf, True, _label(*pair))


def _measure_numbers(pairs: list[tuple[Line, Line]], settings: Settings) -> Deviation:
    """Indices are (line, position in the line), both from 1."""
    by_dtype: dict[type, list[tuple[Number, Number, int, tuple[Line, Line]]]] = {}
    for pair in pairs:
        for position, (r, c) in enumerate(zip(pair[0].values, pair[1].values, strict=True), 1):
            by_dtype.setdefault(_common_dtype(r, c), []).append((r, c, position, pair))
    total = Deviation()
    for dtype, rows in by_dtype.items():
        reference, candidate, positions, lines = zip(*rows, strict=True)

        def locate(index: Index) -> tuple[Index, str]:
            position, pair = positions[index[0]], lines[index[0]]  # noqa: B023
            which = f", number {position}" * (len(pair[0].values) > 1)
            return (pair[0].number, position), _label(*pair) + which

        part = measure(np.array(reference, dtype), np.array(candidate, dtype), settings)
        total += part.located(locate)
    return total


def _common_dtype(reference: Number, candidate: Number) -> type:
    if not all(
        isinstance(number, float) or (isinstance(number, int) and abs(number) <= 2**53)
        for number in (reference, candidate)
    ):
        return object
    return np.int64 if isinstance(reference, int) and isinstance(candidate, int) else np.float64
