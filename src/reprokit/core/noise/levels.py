"""Turns a variable's profiles into its noise, which follows the size of an element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reprokit.core.noise import errors
from reprokit.core.noise.profile import Profile
from reprokit.core.tree import Values

REACH = 10
"""An element shares the noise of those that are up to so many powers of two larger."""
MANY = 8
"""From so many elements that deviate, a control that deviates little is no chance."""
LEAD_OF_MANY, LEAD_OF_FEW = 2, 1000
"""The noise is at most so many times what the rounding that deviates least shows."""
LAST_DIGITS = 0.8
"""The precision to this power is an error in the last fifth of the digits."""

_COARSE_TYPES = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}


def precision_of(type: str) -> float:
    """Return the relative step of a type's numbers."""
    return _COARSE_TYPES.get(type.replace("complex64", "float32"), 2.0**-52)


@dataclass(frozen=True)
class Levels:
    """The noise of a variable's elements, for each size that they have."""

    powers: Values
    noise: Values
    widest: Values
    """The farthest that a control went. Rounding in one direction is biased, and goes further."""
    largest: float
    """The largest noise that was measured, which may be less than one step of the type."""
    size: float
    """That of the largest elements among those which carry that noise."""

    def without_chaos(self, precision: float) -> Levels:
        """Return no more of the noise than plain rounding makes, for a variable with no digits."""
        plain = np.array([_size(power) * precision**LAST_DIGITS for power in self.powers.tolist()])
        return replace(
            self, noise=np.minimum(self.noise, plain), widest=np.minimum(self.widest, plain)
        )

    def at(self, sizes: Values) -> tuple[Values, Values]:
        """Return the noise of elements of these sizes, and the widest deviation."""
        reach = errors.powers_of_two(sizes) + REACH
        positions = np.searchsorted(self.powers, reach, side="right")
        return np.append(0, self.noise)[positions], np.append(0, self.widest)[positions]


def of_control(profile: Profile, precision: float) -> Levels:
    """Return the noise that one control shows."""
    return of_roundings([profile], None, precision)


def of_roundings(
    profiles: Sequence[Profile], unbiased: Profile | None, precision: float, unit: float = 0
) -> Levels:
    """Return the noise that rounding up and rounding down show.

    It follows the one that deviates least, so that neither a bias nor an accident in the other,
    such as one step fewer from `int(1 / 0.1)`, can excuse a fault. A deviation in the last digits
    of the variable's largest value, or of `unit`, is no accident, and one control may show it.
    """
    powers = sorted({power for profile in profiles for power in profile.deviations})

    def so_far(profile: Profile) -> Values:
        return np.maximum.accumulate([profile.deviations.get(power, 0.0) for power in powers])

    each = np.array([so_far(profile) for profile in profiles])
    moved = np.array(
        [np.cumsum([profile.moved[power] for power in powers]) for profile in profiles]
    )
    are_many = moved.max(axis=0) >= MANY
    highest, lowest = each.max(axis=0), each.min(axis=0)
    if unbiased:
        lowest = np.where(are_many, np.minimum(lowest, so_far(unbiased)), lowest)
    size = _size_of_the_noisiest(sum(profiles, Profile()))
    step = np.array([_size(power - 1) * precision for power in powers])
    lead = np.where(are_many, LEAD_OF_MANY, LEAD_OF_FEW)
    with np.errstate(over="ignore"):
        measured = np.minimum(highest, lead * np.maximum(lowest, step))
    if highest[-1] <= precision**LAST_DIGITS * max(size, unit):
        measured = np.where(are_many, measured, highest)
    return Levels(
        powers=np.array(powers),
        noise=np.maximum(measured, step),
        widest=np.maximum(highest, step),
        largest=float(measured[-1]),
        size=size,
    )


def is_steady(repeat: Profile, precision: float) -> bool:
    """Tell whether a repeat of the baseline differs from it in no more than the last digits."""
    scale = _size(max(repeat.deviations, default=errors.ZERO))
    return not repeat.flips_coarsely and all(
        # An element near zero has the error of the far larger terms that it is the sum of.
        deviation <= precision**LAST_DIGITS * min(scale, _size(power + 2 * REACH))
        for power, deviation in repeat.deviations.items()
    )


def _size_of_the_noisiest(profile: Profile) -> float:
    """Return the size of the elements that deviate, leaving out a fill value or a steady clock."""
    enough = max(profile.deviations.values()) / 2**REACH
    return _size(max(power for power, found in profile.deviations.items() if found >= enough))


def _size(power: int) -> float:
    return math.ldexp(1, min(power, 1023))
