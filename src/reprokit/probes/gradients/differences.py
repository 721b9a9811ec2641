"""Estimates a derivative along a line by finite differences, and that estimate's error.

The function is sampled at a geometric series of steps, from a few units in the last place upward.
The smallest steps show its noise. Each step gives an extrapolated central difference, whose error
is its distance from the next step's, plus the noise, plus any gap between the two one-sided slopes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reprokit.core.probe_details import TaylorTest
from reprokit.core.tree import Values

SAFETY = 4
"""How many times its estimated error a difference may be off."""
BITS = 6
"""The significant bits of a direction's elements: so few that every step is exact."""
_NOISY_STEPS = 5


class StepSizes(NamedTuple):
    """The steps for a type's `epsilon`, as shares of a direction about as large as the argument."""

    epsilon: float

    @property
    def ratio(self) -> int:
        """The factor from one step to the next."""
        return 4 if self.epsilon < 1e-10 else 2

    def stages(self, size: float) -> list[list[float]]:
        """Return ever longer series of steps, for an argument of this size.

        A longer series is used only where the shorter one leaves a doubt.
        """
        first = max(self.epsilon * 2**BITS, 2.0**-44)
        tops = [min(16 * self.epsilon ** (1 / 3), 0.25), 0.25]
        if size < 0.25:
            tops.append(min(0.25 / size, 2.0**60))
        counts = [int(math.log2(top / first) / math.log2(self.ratio)) + 1 for top in tops]
        return [[first * self.ratio**k for k in range(count)] for count in dict.fromkeys(counts)]


class Slope(NamedTuple):
    """A derivative by finite differences, and how far it can be trusted."""

    value: Values
    error: float
    """The largest estimated error among its elements."""
    cause: str
    """The source of most of that error: `noise`, `kink` or `curvature`."""
    variation: float
    """The change over the largest step, divided by that step."""
    rough: bool
    """Even over the smallest steps it does not look like a line, so `value` may be any slope."""
    others: list[tuple[Values, float]]
    """What larger steps give, where that contradicts the smaller ones."""


def largest(values: Values) -> float:
    """Return the largest absolute value, or 0 if there is none."""
    return float(np.abs(values).max(initial=0))


def norm(values: Values) -> float:
    """Return the 2-norm, computed on scaled values so that no square overflows."""
    top = largest(values)
    return top * float(np.linalg.norm(values / top)) if 0 < top < np.inf else top


def slope(steps: Sequence[float], ahead: Values, behind: Values, rounding: float) -> Slope | None:
    """Estimate the derivative, or return None if too few of the steps give finite values.

    `ahead` and `behind` hold the function's change, in a row for each step. `rounding` is the least
    noise of a value.
    """
    finite = np.isfinite(ahead).all(axis=1) & np.isfinite(behind).all(axis=1)
    count = _leading_trues(finite)
    still = ~(ahead[:count].any(axis=1) | behind[:count].any(axis=1))
    first = _leading_trues(still)
    # A function that is flat over small steps alone only rounds to fewer digits than its type has.
    flat = first > 0 and steps[first - 1] >= 2.0**-12
    if flat:
        first = 0
    if count - first < 4:
        return None
    h, ratio = np.array(steps[first:count]), steps[1] / steps[0]
    up, down = ahead[first:count], behind[first:count]
    slopes = _extrapolated((up - down) / (2 * h[:, None]), ratio**2)
    kinks = np.abs(_extrapolated(_extrapolated((up + down) / h[:, None], ratio), ratio**3)).max(
        axis=1
    )
    gaps = np.abs(np.diff(slopes, axis=0)).max(axis=1)
    noise = max(rounding, 0 if flat else ((gaps + kinks) * h[:-2])[:_NOISY_STEPS].max())
    errors = gaps + kinks + noise / h[:-2]
    best = 0
    others: list[tuple[Values, float]] = []
    for k in range(1, len(errors)):
        if others or largest(slopes[k] - slopes[best]) > SAFETY * (errors[k] + errors[best]):
            others.append((slopes[k], float(errors[k])))
        elif errors[k] < errors[best]:
            best = k
    parts = {"noise": 10 * noise / h[best], "kink": kinks[best], "curvature": gaps[best]}
    cause = max(parts, key=parts.__getitem__)
    rough = noise > max(100 * rounding, 0.001 * max(largest(up), largest(down)))
    variation = max(largest(up[-1]), largest(down[-1])) / h[-1]
    return Slope(slopes[best], float(errors[best]), cause, float(variation), bool(rough), others)


def noises(ahead: Values, behind: Values) -> Values:
    """Estimate the noise of each value apart, from changes as `slope` takes them."""
    ahead, behind = (
        np.nan_to_num(ahead, posinf=0, neginf=0),
        np.nan_to_num(behind, posinf=0, neginf=0),
    )
    uneven = np.abs(ahead + behind)[:_NOISY_STEPS].max(axis=0)
    # A value that stands still over the first step moves in jumps.
    jumps = np.where(ahead == 0, np.inf, np.abs(ahead)).min(axis=0)
    noise: Values = np.maximum(uneven, np.where((ahead[0] == 0) & (jumps < np.inf), jumps, 0))
    return noise


def _leading_trues(flags: ArrayLike) -> int:
    """Count the flags before the first that is false."""
    return int(np.append(flags, False).argmin())


def _extrapolated(rows: Values, growth: float) -> Values:
    """Remove the term that grows by `growth` from row to row (Richardson extrapolation)."""
    return (growth * rows[:-1] - rows[1:]) / (growth - 1)


def taylor(steps: Sequence[float], change: Values, claimed: Values) -> TaylorTest:
    """Return |f(x + h v) - f(x)| and its Taylor remainder, which should fall as h^2."""
    remainder = np.abs(change - np.outer(steps, claimed)).max(axis=1)
    kept = np.isfinite(remainder)
    columns = np.array(steps), np.abs(change).max(axis=1), remainder
    return TaylorTest(*(column[kept].tolist() for column in columns))
