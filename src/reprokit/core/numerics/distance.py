"""Measures how far apart two flat arrays are, element by element, for each kind of number.

Errors come out as float64. One too small for that is rounded up, never to zero.
"""

from __future__ import annotations

import decimal
import math
import struct
import sys
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.numerics.deviation import TINY
from reprokit.core.tree import Number, Values

FARTHEST = 2**64 - 1
"""The distance in representable values where there is none to count."""
STRIP, LANES = 512, 4
"""Squares are summed as the C kernel sums them: in each strip by lanes, then strips, then lanes."""
_EXACT = decimal.Context(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


class Magnitude(NamedTuple):
    """The largest finite absolute value, and the sum of the finite squares."""

    largest: float = 0.0
    squares: Fraction = Fraction(0)


class Distances(NamedTuple):
    """The errors of each element, and the sums over them."""

    differs: Values
    """In their bits."""
    unlike: Values
    """Beyond any tolerance."""
    integer: Values
    absolute: Values
    relative: Values
    steps: Values
    shared_nans: int = 0
    reference: Magnitude = Magnitude()
    candidate_squares: Fraction = Fraction(0)
    error_squares: Fraction = Fraction(0)


def distances(reference: Values, candidate: Values, numeric: bool) -> Distances:
    """Measure two flat arrays in the arithmetic that suits their types."""
    if not numeric:
        return _non_numeric(reference, candidate)
    kinds = {reference.dtype.kind, candidate.dtype.kind}
    if kinds <= set("iu") and np.result_type(reference, candidate).kind in "iu":
        return _integers(reference, candidate)
    if "c" in kinds or ("f" in kinds and _fits_float(reference) and _fits_float(candidate)):
        return _floats(_inexact(reference), _inexact(candidate))
    return _exact(reference.tolist(), candidate.tolist())


def bits(values: Values) -> Values:
    """Return each element's significant bytes, as a row of unsigned integers."""
    values = np.ascontiguousarray(values)
    if values.dtype.kind in "fc" and np.finfo(values.dtype).nmant == 63:
        # x87 long doubles fill 10 bytes; the padding after them holds anything.
        parts = 2 if values.dtype.kind == "c" else 1
        return (
            values.view(np.uint16).reshape(len(values), parts, -1)[..., :5].reshape(-1, 5 * parts)
        )
    return values.view(f"u{math.gcd(values.itemsize, 8)}").reshape(len(values), -1)


def magnitude(values: Values) -> Magnitude:
    """Return the magnitude of finite floats or complex numbers, without overflow or underflow."""
    largest = np.abs(values).max(initial=0)
    if not largest:
        return Magnitude()
    # Rounding a scale down can only make `scaled` stricter.
    scale = min(float(largest), sys.float_info.max)
    parts = np.concatenate([values.real, values.imag]) if values.dtype.kind == "c" else values
    exponent = 0
    if not 1e-100 < largest < 1e100:
        exponent = int(np.frexp(np.abs(parts).max())[1])
        parts = np.ldexp(parts, -exponent)
    return Magnitude(scale, _sum_of_squares(parts) * Fraction(4) ** exponent)


def _sum_of_squares(values: Values) -> Fraction:
    # Not np.dot: its last bits depend on the BLAS and its thread count.
    squares = np.zeros(math.ceil(len(values) / STRIP) * STRIP, values.dtype)
    np.square(values, out=squares[: len(values)])
    rows = squares.reshape(-1, STRIP // LANES, LANES).swapaxes(0, 1).reshape(STRIP // LANES, -1)
    lanes = rows.sum(axis=0).reshape(-1, LANES).sum(axis=0)
    return Fraction(*lanes.cumsum()[-1].as_integer_ratio())


def widened(values: Values) -> Values:
    """Return the values in float64, or in their own type if that is wider."""
    return values.astype(np.result_type(values, np.float64), copy=False)


def _non_numeric(reference: Values, candidate: Values) -> Distances:
    if "O" in (reference.dtype.kind, candidate.dtype.kind) or reference.dtype != candidate.dtype:
        differs = np.asarray(reference != candidate, dtype=bool)
    elif reference.dtype.kind == "b":
        differs = reference != candidate
    else:
        differs = (bits(reference) != bits(candidate)).any(axis=1)
    errors = np.where(differs, np.inf, 0.0)
    return Distances(differs, differs, np.zeros_like(differs), errors, errors, errors.astype(bool))


def _integers(reference: Values, candidate: Values) -> Distances:
    # Unsigned subtraction wraps to the true distance, even from the least int64 to the greatest.
    high, low = np.maximum(reference, candidate), np.minimum(reference, candidate)
    steps = high.astype(np.uint64) - low.astype(np.uint64)
    absolute, r, c = (values.astype(np.float64) for values in (steps, reference, candidate))
    return Distances(
        differs=steps != 0,
        unlike=np.zeros(len(steps), dtype=bool),
        integer=np.ones(len(steps), dtype=bool),
        absolute=absolute,
        relative=_ratio(absolute, np.maximum(np.abs(r), np.abs(c))),
        steps=steps,
        reference=magnitude(r),
        candidate_squares=magnitude(c).squares,
        error_squares=magnitude(absolute).squares,
    )


def _fits_float(values: Values) -> bool:
    """Tell whether a floating-point type of NumPy's holds the values exactly."""
    if values.dtype.kind in "iu":
        return int(values.min()) >= -(2**53) and int(values.max()) <= 2**53
    return values.dtype.kind != "O"


def _inexact(values: Values) -> Values:
    if values.dtype.kind in "fc":
        return values
    return values.astype(np.float64 if _fits_float(values) else np.longdouble)


def _floats(reference: Values, candidate: Values) -> Distances:
    common = np.result_type(reference, candidate)
    r, c = reference.astype(common, copy=False), candidate.astype(common, copy=False)
    differs = (bits(r) != bits(c)).any(axis=1)
    unlike = np.zeros(len(r), dtype=bool)
    shared_nans = 0
    if not (np.isfinite(r).all() and np.isfinite(c).all()):
        shared_nans = int(np.count_nonzero(np.isnan(r) & np.isnan(c)))
        r, c = r.copy(), c.copy()
        for r_part, c_part in zip(_parts(r), _parts(c), strict=True):
            special = ~(np.isfinite(r_part) & np.isfinite(c_part))
            unlike |= special & (r_part != c_part) & ~(np.isnan(r_part) & np.isnan(c_part))
            r_part[special] = c_part[special] = 0

    coarser = min(np.finfo(reference.dtype), np.finfo(candidate.dtype), key=lambda info: info.nmant)
    parts = zip(_parts(r), _parts(c), strict=True)
    steps = np.maximum.reduce([_steps(a, b, coarser.dtype) for a, b in parts])
    r, c = widened(r), widened(c)
    absolute, size = np.abs(c - r), np.maximum(np.abs(r), np.abs(c))
    relative = _ratio(absolute, size)
    overflowed = np.isinf(absolute) | np.isinf(size)
    if overflowed.any():
        quarter, quarter_size = np.abs(c / 4 - r / 4), np.maximum(np.abs(r / 4), np.abs(c / 4))
        relative[overflowed] = _ratio(quarter, quarter_size)[overflowed]
        error_squares = magnitude(quarter).squares * 16
    else:
        error_squares = magnitude(absolute).squares
    floor = np.where(absolute > 0, TINY, 0.0)
    return Distances(
        differs=differs,
        unlike=unlike,
        integer=np.zeros(len(r), dtype=bool),
        absolute=np.where(unlike, np.inf, np.maximum(absolute.astype(np.float64), floor)),
        relative=np.where(unlike, np.inf, np.maximum(relative.astype(np.float64), floor)),
        steps=steps,
        shared_nans=shared_nans,
        reference=magnitude(r),
        candidate_squares=magnitude(c).squares,
        error_squares=error_squares,
    )


def _parts(values: Values) -> tuple[Values, ...]:
    return (values.real, values.imag) if values.dtype.kind == "c" else (values,)


def _ratio(error: Values, size: Values) -> Values:
    # Dividing, since rtol * size can overflow, or round up among the denormals.
    ratio: Values = np.divide(error, size, out=np.zeros_like(error), where=size > 0)
    return ratio


def _steps(reference: Values, candidate: Values, dtype: np.dtype[Any]) -> Values:
    """Count the values of `dtype` between finite reals. Unequal ones are at least 1 apart."""
    r, c = reference.astype(dtype, copy=False), candidate.astype(dtype, copy=False)
    if dtype.itemsize > 8:
        (r_binade, r_offset), (c_binade, c_offset) = _wide_ordinal(r), _wide_ordinal(c)
        span = np.abs(np.ldexp(c_binade - r_binade, np.finfo(dtype).nmant) + (c_offset - r_offset))
        steps = np.minimum(span, np.nextafter(dtype.type(2**64), 0)).astype(np.uint64)
    else:
        a, b = _ordinal(r), _ordinal(c)
        steps = np.maximum(a, b).view(np.uint64) - np.minimum(a, b).view(np.uint64)
    if dtype != reference.dtype:
        steps = np.maximum(steps, reference != candidate)
        steps[np.isinf(r) | np.isinf(c)] = FARTHEST
    return np.asarray(steps)


def _ordinal(values: Values) -> Values:
    """Return the position of each float among all those of its type, with both zeros at 0."""
    signed = np.ascontiguousarray(values).view(f"i{values.itemsize}")
    size = (signed & np.iinfo(signed.dtype).max).astype(np.int64)
    return np.asarray(np.where(signed < 0, -size, size))


def _wide_ordinal(values: Values) -> tuple[Values, Values]:
    """Return long doubles' positions as binade * 2^nmant + offset, which no integer type holds."""
    info = np.finfo(values.dtype)
    exponent = np.frexp(np.maximum(np.abs(values), info.smallest_normal))[1] - 1
    binade = np.copysign((exponent - info.minexp).astype(values.dtype), values)
    return binade, np.ldexp(values, info.nmant - exponent)


def _exact(reference: list[Number], candidate: list[Number]) -> Distances:
    """Measure Python numbers that no common dtype holds, slowly, in decimal arithmetic."""
    with decimal.localcontext(_EXACT):
        rows = [_exact_pair(r, c) for r, c in zip(reference, candidate, strict=True)]
        differs, unlike, integer, nans, steps, r, c = zip(*rows, strict=True)
        errors = [abs(b - a) for a, b in zip(r, c, strict=True)]
        ratios = [e / max(abs(a), abs(b)) if e else e for e, a, b in zip(errors, r, c, strict=True)]
        squares = [Fraction(sum(x * x for x in values)) for values in (r, c, errors)]
        scale = min(float(max(map(abs, r))), sys.float_info.max)

    def rounded(values: list[Decimal]) -> Values:
        return np.where(unlike, np.inf, [max(float(x), TINY) if x else 0.0 for x in values])

    return Distances(
        differs=np.array(differs),
        unlike=np.array(unlike),
        integer=np.array(integer),
        absolute=rounded(errors),
        relative=rounded(ratios),
        steps=np.array(steps, dtype=np.uint64),
        shared_nans=sum(nans),
        reference=Magnitude(scale, squares[0]),
        candidate_squares=squares[1],
        error_squares=squares[2],
    )


def _exact_pair(
    reference: Number, candidate: Number
) -> tuple[bool, bool, bool, bool, int, Decimal, Decimal]:
    """Return differs, unlike, integer, both NaN, the steps, and the two finite values."""
    r, c = _decimal(reference), _decimal(candidate)
    nans = r.is_nan() and c.is_nan()
    equal = nans or (not r.is_nan() and not c.is_nan() and r == c)
    differs = not equal or r.is_signed() != c.is_signed()
    if not (r.is_finite() and c.is_finite()):
        return differs, not equal, False, nans, 0, Decimal(0), Decimal(0)
    if isinstance(reference, int) and isinstance(candidate, int):
        return differs, False, True, False, min(abs(candidate - reference), FARTHEST), r, c
    a, b = _float_ordinal(r), _float_ordinal(c)
    if equal:
        steps = 0
    elif a is None or b is None:
        steps = FARTHEST
    else:
        steps = max(abs(b - a), 1)
    return differs, False, False, False, steps, r, c


def _decimal(number: Number | np.floating[Any]) -> Decimal:
    if isinstance(number, int | float | Decimal):
        return Decimal(number)
    if not np.isfinite(number) or not number:
        return Decimal(float(number))
    numerator, denominator = number.as_integer_ratio()
    return Decimal(numerator) / denominator


def _float_ordinal(number: Decimal) -> int | None:
    """Return the position of the nearest float64, or None if it over- or underflows."""
    size = abs(float(number))
    if size == math.inf or (number and not size):
        return None
    position: int = struct.unpack("q", struct.pack("d", size))[0]
    return -position if number.is_signed() else position
