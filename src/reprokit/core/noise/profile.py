"""How far one control lands from the baseline in one variable, by the size of the elements."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from reprokit.core.noise import errors
from reprokit.core.tree import Values


@dataclass(frozen=True)
class Profile:
    """The largest deviation among the baseline's elements of each size.

    Sizes go by powers of two. Profiles of parts add up to that of the whole, in any order.
    """

    deviations: dict[int, float] = field(default_factory=dict)
    """It has each size that the baseline has."""
    moved: Counter[int] = field(default_factory=Counter)
    """How many elements of each size deviate."""
    flipped: frozenset[int] = frozenset()
    """The powers of ten of the last printed digits that flip. Those count as no deviation."""
    flips_coarsely: bool = False
    """Whether some of those are in a number of few digits."""
    is_finite: bool = True
    """False if the control has NaN, infinity or a mask where the baseline has not, or lacks one."""

    def __add__(self, other: Profile) -> Profile:
        deviations = dict(self.deviations)
        for power, deviation in other.deviations.items():
            deviations[power] = max(deviation, deviations.get(power, 0.0))
        return Profile(
            deviations,
            self.moved + other.moved,
            self.flipped | other.flipped,
            self.flips_coarsely or other.flips_coarsely,
            self.is_finite and other.is_finite,
        )

    @property
    def has_effect(self) -> bool:
        return bool(self.moved or self.flipped)


def measure(baseline: Values, differences: Values, *, printed: bool) -> Profile:
    """Return the profile of one block of floats, given a control's differences from it."""
    if not np.isfinite(differences).all():
        return Profile(is_finite=False)
    sizes, deviations = abs(baseline), abs(differences).astype(np.float64, copy=False)
    flipped, flips_coarsely = frozenset[int](), False
    if printed and deviations.any():
        flips = errors.flips(sizes, deviations)
        deviations[flips.positions] = 0
        flipped, flips_coarsely = frozenset(flips.powers.tolist()), not flips.fine.all()
    finite = np.isfinite(sizes)
    if not finite.all():
        sizes, deviations = sizes[finite], deviations[finite]
    if not len(sizes):
        return Profile()
    powers = errors.powers_of_two(sizes)
    lowest = int(powers.min())
    bins = powers - lowest
    counts = np.bincount(bins)
    moved, largest = np.bincount(bins, deviations > 0), np.zeros(len(counts))
    np.maximum.at(largest, bins, deviations)
    occupied = np.flatnonzero(counts).tolist()
    return Profile(
        {lowest + i: float(largest[i]) for i in occupied},
        Counter({lowest + i: int(moved[i]) for i in occupied if moved[i]}),
        flipped,
        flips_coarsely,
    )
