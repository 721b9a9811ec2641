"""Judges printed numbers by their digits, where rounding them to float64 could tip the verdict.

0.007812 and 0.007813 are exactly 1e-6 apart, but the nearest floats are a little farther.
"""

from __future__ import annotations

import decimal
from decimal import Decimal

import numpy as np

from reprokit.core.rules import Settings
from reprokit.core.tree import Number, Values

_EXACT = decimal.Context(prec=100)
_POWERS = np.array([float(10**n) for n in range(23)])
"""The powers of ten that float64 holds exactly."""
_MARGIN = 4
"""How many steps of float64 the two numbers' rounding, and that of the limit, may add up to."""


def on_the_edge(reference: Values, candidate: Values, settings: Settings) -> Values | None:
    """Return the positions of the pairs that are within rounding of `atol` or `rtol` apart.

    None if there are none. A limit that is itself no more than rounding has no such edge.
    """
    if settings.bitwise or not (settings.atol or settings.rtol):
        return None
    with np.errstate(all="ignore"):
        r, c = as_floats(reference), as_floats(candidate)
        error, size = np.abs(c - r), np.maximum(np.abs(r), np.abs(c))
        rounding = _MARGIN * np.spacing(size)
        near = np.zeros(len(r), dtype=bool)
        for limit in (settings.atol or 0.0, (settings.rtol or 0.0) * size):
            near |= (np.abs(error - limit) <= rounding) & (rounding < limit)
    return np.flatnonzero(near) if near.any() else None


def errors(reference: Values, candidate: Values) -> tuple[Values, Values]:
    """Return the absolute and the relative errors of unequal numbers, as they are printed."""
    # Up to 15 digits, shifting the point gives integers, with which float64 computes exactly.
    r, c = as_floats(reference), as_floats(candidate)
    places = 14 - np.floor(np.log10(np.maximum(np.abs(r), np.abs(c))))
    shift = _POWERS[np.clip(places, 0, len(_POWERS) - 1).astype(int)]
    whole_r, whole_c = np.rint(r * shift), np.rint(c * shift)
    steps = np.abs(whole_c - whole_r)
    absolute, relative = steps / shift, steps / np.maximum(np.abs(whole_r), np.abs(whole_c))
    short = (places >= 0) & (whole_r / shift == reference) & (whole_c / shift == candidate)
    for i in np.flatnonzero(~short).tolist():
        absolute[i], relative[i] = _errors_of(reference.item(i), candidate.item(i))
    return absolute, relative


def _errors_of(reference: Number, candidate: Number) -> tuple[float, float]:
    r, c = Decimal(str(reference)), Decimal(str(candidate))
    with decimal.localcontext(_EXACT):
        return float(abs(c - r)), float(abs(c - r) / max(abs(r), abs(c)))


def as_floats(values: Values) -> Values:
    """Return the nearest float64 of numbers of any type."""
    if values.dtype.kind == "O":  # through Decimal, an integer that is too large becomes infinite
        return np.array([float(Decimal(value)) for value in values.tolist()])
    return values.astype(np.float64, copy=False)
