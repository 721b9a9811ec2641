"""Tells whether one variable's error, round by round, behaves as rounding does.

Errors count against the array's largest value. All limits are powers of the precision, so they
say what share of the digits is lost, and mean the same for every type.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

SATURATED = 0.01
"""Beyond this error two runs have parted, and nothing later can be judged."""
STEADY, LEAP = 20, 1000
"""Growth up to the first multiple of the earlier rounds' is steady; past the second, a leap."""

_DOUBLE = float(np.finfo(np.float64).eps)


class Scale(NamedTuple):
    """The relative step of a variable's numbers, and the limits that follow from it."""

    precision: float
    printed: bool

    @property
    def floor(self) -> float:
        """The error below which its size is chance, so that growth is not measured."""
        return float(max(self.precision, _DOUBLE**0.9) if self.printed else self.precision**0.9)

    @property
    def rounding(self) -> float:
        """What one round's rounding can cost: a fifth of the digits, or the last printed one."""
        return float(max(2 * self.precision, _DOUBLE**0.8) if self.printed else self.precision**0.8)

    @property
    def beyond(self) -> float:
        """What one round's rounding cannot cost: a third of the digits."""
        return float(max(self.precision ** (2 / 3), self.rounding))

    @property
    def coarse(self) -> bool:
        """Whether so few digits are printed that rounding flips the last only here and there."""
        return self.printed and self.precision >= 1e-4

    def dwarfs(self, error: float) -> bool:
        """Whether an error is far too small to have come from the array's largest values."""
        unprinted = self.printed and _DOUBLE / 100 <= error <= _DOUBLE**0.8
        return error < self.precision / 100 and not unprinted


class Break(NamedTuple):
    """A round that rounding does not clearly explain."""

    position: int
    certain: bool
    error: float
    before: float
    """The largest error until then."""
    rate: float
    """The growth a round that the earlier ones showed."""


def breaks(errors: Sequence[float], scale: Scale, *, inherited: bool) -> Iterator[Break]:
    """Yield the rounds whose error is larger than rounding and the earlier growth explain.

    Errors are `inherited` unless each round was replayed, and so began without the last one's.
    """
    peaks = [0.0, *itertools.accumulate(errors, max)]
    growths = [error / max(peak, scale.floor) for error, peak in zip(errors, peaks, strict=False)]
    fastest = heapq.nlargest(3, range(len(growths)), key=growths.__getitem__)
    earlier: list[float] = []
    for position, (error, growth) in enumerate(zip(errors, growths, strict=True)):
        peak, rate, burst = peaks[position], 1.0, 1.0
        if inherited and earlier:
            rate = max(earlier[len(earlier) // 2], growths[position - 1], 1)
            # Chaos comes in bursts. One other as fast could be this fault again, but hardly two.
            others = [growths[i] for i in fastest if i != position]
            burst = max(1, others[1]) if len(others) > 1 else 1
        if error > scale.rounding and not peak:
            yield Break(position, error > scale.beyond, error, peak, rate)
        elif error > scale.rounding and growth > STEADY * rate:
            leaps, alone = growth > LEAP * rate, growth > STEADY * burst
            if leaps or alone:
                yield Break(position, leaps and alone, error, peak, rate)
        if peak or error:
            bisect.insort(earlier, growth)
