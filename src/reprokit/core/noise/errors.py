"""The errors between two blocks as plain floats, and which of them only flip a printed digit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reprokit.core.tree import Values, is_masked

ZERO = -20_000
"""The power of two that stands for the size of zero."""
FINE = 1e-4
"""A printed digit that is at most this share of its number says little of that number."""


class Flips(NamedTuple):
    """The errors that are one or two units of a last printed digit."""

    positions: Values
    powers: Values
    """The power of ten of each one's unit."""
    fine: Values
    """Whether that unit is `FINE`, and is not 1: 99999.0 for 100000.0 has lost a particle."""


def as_floats(values: Values) -> Values:
    """Return numbers of any type in at least double precision, with NaN where they are masked."""
    plain = np.asarray(values)
    wide = np.float64 if plain.dtype.kind == "O" else np.result_type(plain, np.float64)
    floats = plain.astype(wide, copy=False)
    return np.where(np.ma.getmaskarray(values), np.nan, floats) if is_masked(values) else floats


def differences(reference: Values, other: Values) -> Values:
    """Subtract floats. Equal infinities and two NaNs give 0; one alone gives no finite number."""
    with np.errstate(all="ignore"):
        found: Values = other - reference
    if not np.isfinite(found).all():
        found[(other == reference) | (np.isnan(other) & np.isnan(reference))] = 0
    return found


def powers_of_two(sizes: Values) -> Values:
    """Return for each size the least power of two that is above it."""
    return np.where(sizes == 0, ZERO, np.frexp(sizes)[1])


def flips(sizes: Values, errors: Values) -> Flips:
    """Find the errors that rounding to printed digits can make of a far smaller difference."""
    (positions,) = np.nonzero((errors > 1e-300) & np.isfinite(errors))
    powers = np.floor(np.log10(errors[positions] * 1.01))
    with np.errstate(all="ignore"):
        steps, units = errors[positions] / 10**powers, sizes[positions] / 10**powers
        is_flip = _is_whole(steps) & (steps < 2.5) & _is_whole(units) & (units < 1e13)
    fine = (units > 0.99 / FINE) & (powers != 0)
    return Flips(positions[is_flip], powers[is_flip].astype(int), fine[is_flip])


def _is_whole(numbers: Values) -> Values:
    whole: Values = abs(numbers - numbers.round()) < 0.005
    return whole
