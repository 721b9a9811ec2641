"""Whether one variable's error, round by round, behaves as rounding does.

Errors count against the array's largest value. All limits are powers of the precision, so they
say what share of the digits is lost, and mean the same for every type.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SATURATED = 0.01
"""Beyond this error two runs have parted, and nothing later can be judged."""
STEADY, LEAP = 20, 1000
"""Growth up to the first multiple of the earlier rounds' is steady; past the second, a leap."""

_DOUBLE = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Scale:
    precision: float
    printed: bool

    @property
    def floor(self) -> float:
        """Below this, the size of an error is chance, and growth is not measured."""
        return float(max(self.precision, _DOUBLE**0.9) if self.printed else self.precision**0.9)

    @property
    def rounding(self) -> float:
        """A fifth of the digits, or the last printed one: what one round's rounding can cost."""
        return float(max(2 * self.precision, _DOUBLE**0.8) if self.printed else self.precision**0.8)

    @property
    def beyond(self) -> float:
        """A third of the digits, which it cannot."""
        return float(max(self.precision ** (2 / 3), self.rounding))


@dataclass(frozen=True)
class Break:
    """The first round that rounding does not clearly explain."""

    position: int
    certain: bool
    error: float
    before: float
    """The largest error until then."""
    rate: float
    """The growth a round that the earlier ones showed."""


def first_break(errors: Sequence[float], scale: Scale, *, inherited: bool) -> Break | None:
    """`inherited` unless each round was replayed, and so starts without the last one's error."""
    peak = 0.0
    rates: list[float] = []
    for position, error in enumerate(errors):
        rate = max(statistics.median(rates), rates[-1], 1) if rates and inherited else 1
        growth = error / max(peak, scale.floor)
        if error > scale.rounding and not peak:
            return Break(position, error > scale.beyond, error, peak, rate)
        if error > scale.rounding and growth > STEADY * rate:
            return Break(position, growth > LEAP * rate, error, peak, rate)
        if peak or error:
            rates.append(growth)
        peak = max(peak, error)
    return None
