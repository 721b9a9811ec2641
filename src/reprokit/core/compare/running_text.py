"""Compares running text: lines are paired by their words, and their numbers go to the kernel."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Index
from reprokit.core.compare.judge import judge
from reprokit.core.finding import Clues
from reprokit.core.numerics.deviation import WORST_KEPT, Deviation, Sample
from reprokit.core.numerics.kernel import measure, unlike
from reprokit.core.result import Finding
from reprokit.core.rules import Settings
from reprokit.core.tree import Line, Lines, Number

LOOK_AHEAD = 2000
"""How many lines may be added or removed in one place before the sides lose each other."""
_CHARACTERS_HELD = 1 << 21

LinePair = tuple[Line | None, Line | None]
PairingKey = Callable[[Line], Hashable]
"""What a line's partner must share with it."""


class _Differences(NamedTuple):
    """What one pass over two texts found."""

    numbers: Deviation
    changed: Deviation
    """The lines that have other words, or no partner."""
    lines: int

    @property
    def faults(self) -> int:
        return self.numbers.mismatches + self.changed.count


def compare_lines(
    path: str, reference: Lines, candidate: Lines, settings: Settings
) -> tuple[Finding, Deviation, int]:
    """Compare two texts. Return the finding, the numbers' deviation and the count of lines."""
    settings = _settings_for_single_numbers(settings)
    best = _sweep(reference, candidate, settings, _words)
    if best.changed.count and best.numbers.mismatches:
        # The verdict stands. But a line added among others with the same words has shifted those.
        second = _sweep(reference, candidate, settings, _words_and_sizes)
        if second.changed.count and second.faults < best.faults:
            best = second
    numbers, changed, count = best
    if not changed.count:
        finding = _scaled_by_single_numbers(judge(path, numbers, settings))
        if numbers.differing > 1 and numbers.max_rel < math.inf:
            finding = replace(finding, clues=_largest_relative_error(reference, candidate))
        return finding, numbers, count
    message = f"{changed.count:,} of {count:,} lines have other words or are on one side only"
    if numbers.mismatches:
        message += f", and {numbers.mismatches:,} numbers differ"
    finding = judge(path, changed + numbers, settings, numeric=False)
    return replace(finding, reason="text", message=message), numbers, count


def _sweep(
    reference: Lines, candidate: Lines, settings: Settings, key_of: PairingKey
) -> _Differences:
    """Read both texts once, pairing their lines by `key_of`."""
    numbers, changed, count = Deviation(), Deviation(), 0
    for batch in _batches(_paired(_Window(reference, key_of), _Window(candidate, key_of))):
        alike = [(r, c) for r, c in batch if r and c and r.words == c.words]
        others = [(r, c) for r, c in batch if not (r and c and r.words == c.words)]
        numbers += _measure_numbers(alike, settings)
        if others:
            changed += unlike(len(others), tuple(map(_changed_line, others[:WORST_KEPT])))
        count += len(batch)
    return _Differences(numbers, changed, count)


def _largest_relative_error(reference: Lines, candidate: Lines) -> Clues | None:
    """Find the number with the largest relative error, of which the diagnosis speaks."""
    most, found = 0.0, None
    for r, c in zip(reference.read(), candidate.read(), strict=True):
        if r.text == c.text:
            continue
        for one, other in zip(r.values, c.values, strict=True):
            with suppress(ArithmeticError):
                a, b = float(one), float(other)
                error = abs(b - a) / max(abs(a), abs(b))
                if error > most:
                    most, found = error, Clues(line=r.number, values=(a, b))
    return found


def _words(line: Line) -> Hashable:
    return line.words


def _words_and_sizes(line: Line) -> Hashable:
    return line.words, *(x if isinstance(x, int) else f"{x:.2e}" for x in line.values)


def _scaled_by_single_numbers(finding: Finding) -> Finding:
    """Restate `scaled` with each number as its own scale, and drop the norms."""
    if not finding.would_pass or finding.max_rel is None:
        return finding
    scaled = finding.max_rel / (1 - finding.max_rel) if finding.max_rel < 1 else math.inf
    kept = {
        k: v for k, v in finding.would_pass.items() if k not in ("scaled", "l2", "log_energy_ratio")
    }
    if scaled < math.inf:
        kept["scaled"] = scaled
    return replace(finding, scaled=scaled, would_pass=kept)


def _settings_for_single_numbers(settings: Settings) -> Settings:
    """Turn `scaled` and the norms into the `rtol` that they come to for a single number.

    The numbers in a log have no common scale, so a large one must not excuse a small one.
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


class _Window:
    """The next lines of one side, and for each what its partner must share with it."""

    def __init__(self, lines: Lines, key_of: PairingKey) -> None:
        self.keys: deque[Hashable] = deque()
        self._source, self._key_of = lines.read(), key_of
        self._lines: deque[Line] = deque()
        self._held = 0
        self.fill()

    def fill(self) -> None:
        while len(self.keys) < LOOK_AHEAD and self._held < _CHARACTERS_HELD:
            line = next(self._source, None)
            if line is None:
                return
            self._lines.append(line)
            self.keys.append(self._key_of(line))
            self._held += len(line.text)

    def take(self) -> Line:
        self.keys.popleft()
        self._held -= len(self._lines[0].text)
        return self._lines.popleft()


def _paired(left: _Window, right: _Window) -> Iterator[LinePair]:
    """Yield each line with its partner, or with None if it has none."""
    while left.keys or right.keys:
        if left.keys and right.keys and left.keys[0] == right.keys[0]:
            yield left.take(), right.take()
        else:
            skip_left, skip_right = _next_meeting(left.keys, right.keys)
            for i in range(max(skip_left, skip_right)):
                yield (
                    left.take() if i < skip_left else None,
                    right.take() if i < skip_right else None,
                )
        left.fill()
        right.fill()


def _next_meeting(left: deque[Hashable], right: deque[Hashable]) -> tuple[int, int]:
    """Return how many lines to skip on each side to reach the nearest two that are alike."""
    seen_left: dict[Hashable, int] = {}
    seen_right: dict[Hashable, int] = {}
    for i, (one, other) in enumerate(zip_longest(left, right)):
        if one is not None:
            seen_left.setdefault(one, i)
        if other is not None:
            seen_right.setdefault(other, i)
        if one in seen_right:
            return i, seen_right[one]
        if other in seen_left:
            return seen_left[other], i
    return len(left), len(right)


def _batches(pairs: Iterator[LinePair]) -> Iterator[list[LinePair]]:
    """Group pairs of lines into batches of bounded size."""
    batch, held = [], 0
    for pair in pairs:
        batch.append(pair)
        held += 200 + sum(len(line.text) for line in pair if line)
        if held >= _CHARACTERS_HELD:
            yield batch
            batch, held = [], 0
    yield batch


def _label(reference: Line | None, candidate: Line | None) -> str:
    if reference and candidate:
        if candidate.number == reference.number:
            return f"line {reference.number}"
        return f"line {reference.number} against {candidate.number}"
    if reference:
        return f"line {reference.number} of the reference"
    assert candidate
    return f"line {candidate.number} of the candidate"


def _changed_line(pair: LinePair) -> Sample:
    reference, candidate = (line.text if line else "(no line)" for line in pair)
    number = next(line.number for line in pair if line)
    return Sample((number,), reference, candidate, math.inf, True, _label(*pair))


def _measure_numbers(pairs: list[tuple[Line, Line]], settings: Settings) -> Deviation:
    """Measure the numbers of paired lines. An index is (line, position), both from 1."""
    by_dtype: dict[type, list[tuple[Number, Number, int, tuple[Line, Line]]]] = {}
    for pair in pairs:
        for position, (r, c) in enumerate(zip(pair[0].values, pair[1].values, strict=True), 1):
            by_dtype.setdefault(_common_dtype(r, c), []).append((r, c, position, pair))
    total = Deviation()
    for dtype, rows in by_dtype.items():
        reference, candidate, positions, lines = zip(*rows, strict=True)

        def locate(index: Index) -> tuple[Index, str]:
            position, pair = positions[index[0]], lines[index[0]]  # noqa: B023
            which = f", number {position}" if len(pair[0].values) > 1 else ""
            return (pair[0].number, position), _label(*pair) + which

        part = measure(
            np.array(reference, dtype), np.array(candidate, dtype), settings, printed=True
        )
        for sample in part.worst:
            sample.line = lines[sample.index[0]][0].text.strip()[:160]
        total += part.located(locate)
    return total


def _common_dtype(reference: Number, candidate: Number) -> type:
    """Return the NumPy type that holds both numbers exactly."""
    if not all(
        isinstance(number, float) or (isinstance(number, int) and abs(number) <= 2**53)
        for number in (reference, candidate)
    ):
        return object
    return np.int64 if isinstance(reference, int) and isinstance(candidate, int) else np.float64
