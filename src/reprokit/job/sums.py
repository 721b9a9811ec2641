"""Sums so that the bits depend on the values alone: not on their order, nor on their split.

Each value is rounded to a grid 94 bits below the largest of them all, in two steps of 47 bits, and
the grid's integers are added exactly. The error is thus at most n * 2^-94 of the largest value
before the one rounding at the end.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reprokit.core.errors import UsageError
from reprokit.core.numerics import extension
from reprokit.core.tree import Values
from reprokit.job.world import Comm, world

_BITS = 47
_BLOCK = 1 << 15
"""It stays in the cache, and the sum of so many 47-bit integers fits in 63 bits."""
_LOWEST, _HIGHEST = -1074 + 2 * _BITS, 1000


def sum(local: ArrayLike, comm: Comm = None) -> Any:
    """Sum every rank's part of an array to a float, a complex or an int. All ranks must call it."""
    comm = world() if comm is None else comm
    values = np.asanyarray(local)
    values = values.compressed() if isinstance(values, np.ma.MaskedArray) else values.ravel("K")
    if values.dtype.kind not in "biufc" or values.real.itemsize > 8:
        raise UsageError(f"cannot sum {values.dtype}; give integers, or floats of up to 64 bits")
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    # An empty part may well be of another type, as [] is; the others decide.
    facts = comm.allgather((values.dtype.kind if values.size else "", list(map(_extremes, parts))))
    kinds = {kind for kind, _ in facts} - {""}
    if kinds and kinds <= set("biu"):
        wide = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
        halves = ((int((b >> 32).sum()), int((b & 0xFFFFFFFF).sum())) for b in _blocks(wide))
        return comm.allreduce(builtins.sum((high << 32) + low for high, low in halves))
    totals = []
    for i in range(2 if "c" in kinds else 1):
        ends = [end for _, found in facts if i < len(found) for end in found[i]]
        totals.append(_total(parts[i] if i < len(parts) else values[:0], ends, comm))
    return complex(*totals) if "c" in kinds else totals[0]


def dot(left: ArrayLike, right: ArrayLike, comm: Comm = None) -> Any:
    """Return the sum of conj(left) * right, over arrays that are split alike."""
    a, b = np.asanyarray(left), np.asanyarray(right)
    if a.shape != b.shape:
        raise UsageError(
            f"this rank's parts have the shapes {a.shape} and {b.shape}; split both arrays over "
            "the ranks in the same way"
        )
    if "c" not in (a.dtype.kind, b.dtype.kind):
        return sum(np.multiply(a, b, dtype=np.float64), comm)
    # By parts, since NumPy's complex product may fuse operations in some elements and not others.
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    real, imaginary = a.real * b.real + a.imag * b.imag, a.real * b.imag - a.imag * b.real
    products = real.astype(np.complex128)
    products.imag = imaginary
    return sum(products, comm)


def _blocks(values: Values) -> Iterator[Values]:
    return (values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK))


def _extremes(values: Values) -> tuple[float, float]:
    """Return a lower and an upper bound of the values.

    Only the larger magnitude of the two is exact, unless a value is not finite.
    """
    if extension.takes(values, "float64"):
        largest = extension.native.largest(values)
        if largest < math.inf:
            return -largest, largest
    ends = np.array([(block.min(), block.max()) for block in _blocks(values)], np.float64)
    return float(ends.min(initial=0)), float(ends.max(initial=0))


def _total(values: Values, ends: list[float], comm: Comm) -> float:
    """Sum real values over the ranks. `ends` holds every rank's `_extremes`."""
    if not_finite := {end for end in ends if not math.isfinite(end)}:
        infinite = len(not_finite) == 1 and not math.isnan(min(not_finite))
        return min(not_finite) if infinite else math.nan
    exponent = max(math.frexp(max(map(abs, ends)))[1], _LOWEST)
    shift = max(exponent - _HIGHEST, 0)
    scaled = np.ldexp(values, -shift) if shift else values
    steps = comm.allreduce(_on_grid(scaled, exponent - shift))
    try:
        return float(steps * Fraction(2) ** (exponent - 2 * _BITS))
    except OverflowError:
        return math.inf if steps > 0 else -math.inf


def _on_grid(values: Values, exponent: int) -> int:
    """Return the sum of the values in steps of 2^(exponent-94).

    Added to 1.5 * 2^52 steps, a value is rounded to whole steps, and the bits of the result count
    them.
    """
    coarse, fine = (np.ldexp(1.5, exponent + 52 - bits) for bits in (_BITS, 2 * _BITS))
    if extension.takes(values, "float64"):
        parts = (extension.native.on_grid(block, coarse, fine) for block in _blocks(values))
        return builtins.sum((high << _BITS) + low for high, low in parts)
    total, scratch = 0, np.empty(min(len(values), _BLOCK))
    for block in _blocks(values):
        rounded = scratch[: len(block)]
        np.add(block, coarse, out=rounded, dtype=np.float64)
        total += _steps(rounded, coarse) << _BITS
        rounded -= coarse + fine  # exact, since `fine` is a whole number of coarse steps
        np.subtract(block, rounded, out=rounded, dtype=np.float64)
        total += _steps(rounded, fine)
    return total


def _steps(rounded: Values, offset: np.float64) -> int:
    """Return by how many steps in all the rounded values lie above `offset`."""
    wrapped = int(np.add.reduce(rounded.view(np.int64))) - len(rounded) * int(offset.view(np.int64))
    return (wrapped + 2**63) % 2**64 - 2**63
