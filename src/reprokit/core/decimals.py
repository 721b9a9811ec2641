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
_MARGIN = 4
"""How many steps of float64 the two numbers' rounding, and that of the limit, may add up to."""


def on_the_edge(reference: Values, candidate: Values, settings: Settings) -> list[int]:
    """Return the positions of the pairs that are within rounding of `atol` or `rtol` apart.

    A limit that is itself no more than rounding has no such edge.
    """
    if settings.bitwise or not (settings.atol or settings.rtol):
        return []
    with np.errstate(all="ignore"):
        r, c = _as_floats(reference), _as_floats(candidate)
        error, size = np.abs(c - r), np.maximum(np.abs(r), np.abs(c))
        rounding = _MARGIN * np.spacing(size)
        near = np.zeros(len(r), dtype=bool)
        for limit in (settings.atol or 0.0, (settings.rtol or 0.0) * size):
            near |= (np.abs(error - limit) <= rounding) & (rounding < limit)
    return list(np.flatnonzero(near).tolist())


def errors(reference: Number, candidate: Number) -> tuple[float, float]:
    """Return the absolute and the relative error of two unequal numbers, as they are printed."""
    r, c = Decimal(str(reference)), Decimal(str(candidate))
    with decimal.localcontext(_EXACT):
        return float(abs(c - r)), float(abs(c - r) / max(abs(r), abs(c)))


def _as_floats(values: Values) -> Values:
    if values.dtype.kind == "O":  # through Decimal, an integer that is too large becomes infinite
        return np.array([float(Decimal(value)) for value in values.tolist()])
    return values.astype(np.float64, copy=False)
