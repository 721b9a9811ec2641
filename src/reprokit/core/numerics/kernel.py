"""The one numeric kernel: two blocks and a tolerance in, a deviation out.

This is its definition, in NumPy. `c_kernel` gives the same bits in one pass, where it can.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reprokit.core.numerics import c_kernel, decimals
from reprokit.core.numerics.deviation import TINY, WORST_KEPT, Deviation, Sample
from reprokit.core.numerics.distance import Distances, bits, distances, magnitude, widened
from reprokit.core.numerics.histogram import count_by_size
from reprokit.core.rules import Settings
from reprokit.core.tree import Values, is_masked

MASKED = "masked"


def measure(
    reference: Values,
    candidate: Values,
    settings: Settings,
    *,
    numeric: bool = True,
    printed: bool = False,
    scale: float | None = None,
    start: int = 0,
) -> Deviation:
    """Compare flat blocks of one length. Indices in the answer count from `start`.

    `scaled` excuses nothing until the whole array's `scale` is given. `printed` numbers were
    read from decimal digits, and are judged by those.
    """
    if is_masked(reference) or is_masked(candidate):
        found = _measure_masked(reference, candidate, settings, numeric, printed, scale)
    else:
        r, c = _in_native_byte_order(reference), _in_native_byte_order(candidate)
        in_c = c_kernel.measure(r, c, settings, scale, start) if numeric else None
        doubtful = printed and (not in_c or in_c.mismatches)
        edge = decimals.on_the_edge(r, c, settings) if doubtful else None
        if in_c and edge is None:
            return in_c
        found = _measure_plain(r, c, settings, numeric, edge, scale)
    return found.located(lambda index: ((start + index[0],), None)) if start else found


def _in_native_byte_order(values: Values) -> Values:
    values = np.asarray(values)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _measure_plain(
    r: Values,
    c: Values,
    settings: Settings,
    numeric: bool,
    edge: Values | None,
    scale: float | None,
) -> Deviation:
    """Measure unmasked blocks in NumPy. The pairs at `edge` are judged by their digits."""
    if not len(r):
        return Deviation()
    with np.errstate(all="ignore"):
        if r.dtype == c.dtype and r.dtype.kind != "O" and np.array_equal(bits(r), bits(c)):
            return _measure_equal(r, numeric)
        found = distances(r, c, numeric)
        if edge is not None:
            found.absolute[edge], found.relative[edge] = decimals.errors(r[edge], c[edge])
        return _summarise(r, c, found, settings, scale)


def _measure_equal(values: Values, numeric: bool) -> Deviation:
    """Measure a block with the same bits on both sides, for its array's scale and norms."""
    if not numeric:
        return Deviation(count=len(values))
    wide, nans = widened(values), 0
    if in_c := c_kernel.measure(wide, wide, Settings()):
        return in_c
    if not np.isfinite(wide).all():
        nans = int(np.count_nonzero(np.isnan(wide)))
        wide = np.nan_to_num(wide, nan=0, posinf=0, neginf=0)
    largest, squares = magnitude(wide)
    return Deviation(
        count=len(values),
        shared_nans=nans,
        scale=largest,
        reference_squares=squares,
        candidate_squares=squares,
    )


def _failing(found: Distances, settings: Settings, scale: float | None) -> tuple[Values, Values]:
    """Return which elements fail, and which of those no tolerance applies to."""
    if settings.bitwise:
        return found.differs, found.differs
    strict = found.unlike
    if not settings.integers:
        strict = strict | (found.integer & found.differs)
    if not settings.judges_elements:
        return strict, strict
    beyond = found.absolute > (settings.atol or 0.0)
    if settings.rtol:
        beyond &= found.relative > settings.rtol
    if settings.ulp:
        beyond &= found.steps > np.uint64(settings.ulp)
    if settings.scaled and scale:
        beyond &= np.maximum(found.absolute / scale, TINY) > settings.scaled
    return beyond | strict, strict


def _summarise(
    reference: Values, candidate: Values, found: Distances, settings: Settings, scale: float | None
) -> Deviation:
    totals = Deviation(
        count=len(reference),
        shared_nans=found.shared_nans,
        scale=found.reference.largest,
        reference_squares=found.reference.squares,
        candidate_squares=found.candidate_squares,
        error_squares=found.error_squares,
    )
    if not found.differs.any():
        return totals
    fails, strict = _failing(found, settings, scale)
    errors = found.absolute
    worst = _largest(errors, fails, WORST_KEPT)
    worst += _largest(errors, found.differs & ~fails, WORST_KEPT - len(worst))
    (peak,) = _largest(errors, found.differs, 1)
    infinite = np.isinf(errors)
    return replace(
        totals,
        differing=int(np.count_nonzero(found.differs)),
        mismatches=int(np.count_nonzero(fails)),
        unlike=int(np.count_nonzero(found.unlike)),
        integers=int(np.count_nonzero(found.integer & found.differs)),
        max_abs=float(errors[peak]),
        max_abs_index=(peak,),
        max_rel=float(found.relative.max()),
        max_ulp=int(found.steps.max()),
        max_unexcused=np.inf if strict.any() else float(errors.max(where=fails, initial=0)),
        histogram=count_by_size(errors[(errors > 0) & ~infinite]),
        infinite_errors=int(np.count_nonzero(infinite)),
        worst=tuple(
            Sample((i,), reference[i], candidate[i], float(errors[i]), bool(fails[i]))
            for i in worst
        ),
    )


def _largest(errors: Values, among: Values, count: int) -> list[int]:
    """Return the positions of the largest errors. Ties go to the lowest position."""
    count = min(count, int(np.count_nonzero(among)))
    remaining = np.where(among, errors, -1.0) if count else errors
    positions = []
    for _ in range(count):
        positions.append(int(remaining.argmax()))
        remaining[positions[-1]] = -1.0
    return positions


def _measure_masked(
    reference: Values,
    candidate: Values,
    settings: Settings,
    numeric: bool,
    printed: bool,
    scale: float | None,
) -> Deviation:
    """Measure the elements that both sides show. One that only one side masks is a mismatch."""
    r_mask, c_mask = np.ma.getmaskarray(reference), np.ma.getmaskarray(candidate)
    r, c = np.ma.getdata(reference), np.ma.getdata(candidate)
    shown = np.flatnonzero(~(r_mask | c_mask))
    total = measure(r[shown], c[shown], settings, numeric=numeric, printed=printed, scale=scale)
    total = total.located(lambda index: ((int(shown[index[0]]),), None))
    shared = int(np.count_nonzero(r_mask & c_mask))
    total += Deviation(count=shared, shared_masks=shared)
    lone = np.flatnonzero(r_mask != c_mask)
    if not len(lone):
        return total
    worst = tuple(
        Sample((i,), MASKED if r_mask[i] else r[i], MASKED if c_mask[i] else c[i], np.inf, True)
        for i in lone[:WORST_KEPT].tolist()
    )
    return total + replace(unlike(len(lone), worst), lone_masks=len(lone))


def unlike(count: int, worst: tuple[Sample, ...]) -> Deviation:
    """Return the deviation of `count` elements that no tolerance can excuse."""
    return Deviation(
        count=count,
        differing=count,
        mismatches=count,
        unlike=count,
        max_abs=np.inf,
        max_abs_index=worst[0].index,
        max_rel=np.inf,
        max_unexcused=np.inf,
        infinite_errors=count,
        worst=worst,
    )
