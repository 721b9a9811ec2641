"""Calls the C kernel for `kernel.measure`, and unpacks its records into deviations."""

from __future__ import annotations

import bisect
import math
import struct
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reprokit.core.numerics import extension, histogram
from reprokit.core.numerics.deviation import Deviation, Sample, over_scale
from reprokit.core.rules import Settings
from reprokit.core.tree import Values

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_FIGURES = struct.Struct("=qqddddqQqqqddd")
_SAMPLE = struct.Struct("=qqd")


class Summaries(NamedTuple):
    """The first figures of several records, as arrays."""

    differing: Values
    mismatches: Values
    max_abs: Values
    max_rel: Values
    scale: Values


def measure(
    r: Values, c: Values, settings: Settings, scale: float | None = None, start: int = 0
) -> Deviation | None:
    """Measure two blocks in C. Return None for those that are left to NumPy."""
    if not (extension.enabled and r.dtype == c.dtype and r.dtype in _FLOATS):
        return None
    r, c = _contiguous(r), _contiguous(c)
    (record,) = records(r, c, [len(r)], settings, scale)
    return unpacked(record, r, c, start) if record else None


def records(
    r: Values, c: Values, ends: list[int], settings: Settings, scale: float | None = None
) -> list[bytes]:
    """Measure the stretches that stop at `ends`. An empty record leaves one to NumPy."""
    atol = (settings.atol or 0.0) if settings.judges_elements else math.inf
    excused = _largest_excused_error(settings.scaled, scale) if settings.scaled and scale else 0.0
    if settings.bitwise:
        limits = (0.0, 0.0, 0, True)
    else:
        limits = (max(atol, excused), settings.rtol or 0.0, settings.ulp or 0, False)
    return extension.native.measure(r, c, r.itemsize, ends, limits, histogram.packed_tables())


def summaries(found: list[bytes]) -> Summaries:
    """Unpack the first figures of many records at once. An empty one counts as a mismatch."""
    layout = np.dtype("i8,i8,f8,f8,f8")
    declined = np.ones(1, layout).tobytes()
    table = np.frombuffer(b"".join([x[: len(declined)] or declined for x in found]), layout)
    return Summaries(*(table[name] for name in layout.names or ()))


def unpacked(record: bytes, r: Values, c: Values, start: int = 0) -> Deviation:
    """Turn a record into a deviation, with indices that count from `start`."""
    (differing, mismatches, max_abs, max_rel, scale, unexcused, peak, max_ulp, *rest) = (
        _FIGURES.unpack_from(record)
    )
    nans, samples, lowest_bin, *squares = rest
    found = Deviation(len(r), differing, mismatches, shared_nans=nans, scale=scale)
    found.reference_squares = found.candidate_squares = Fraction(squares[0])
    if not differing:
        return found
    end = _FIGURES.size + samples * _SAMPLE.size
    counts = enumerate(memoryview(record)[end:].cast("q"), lowest_bin + histogram.LOWEST)
    found.candidate_squares, found.error_squares = map(Fraction, squares[1:])
    found.max_abs, found.max_abs_index = max_abs, (start + peak,)
    found.max_rel, found.max_ulp = max_rel, max_ulp
    found.max_unexcused = unexcused
    found.histogram = Counter({bin: count for bin, count in counts if count})
    found.worst = tuple(
        Sample((start + i,), r[i], c[i], error, bool(fails))
        for i, fails, error in _SAMPLE.iter_unpack(record[_FIGURES.size : end])
    )
    return found


def _contiguous(values: Values) -> Values:
    flags = values.flags
    return values if flags.c_contiguous and flags.aligned else values.copy()


@lru_cache(maxsize=1)
def _largest_excused_error(limit: float, scale: float) -> float:
    """Find the largest error that `scaled` lets pass, by bisecting the bits of all floats."""

    def as_float(bits: int) -> float:
        return float(struct.unpack("d", struct.pack("q", bits))[0])

    every = range(0x7FF << 52)
    passing = bisect.bisect(every, limit, key=lambda bits: over_scale(as_float(bits), scale))
    return as_float(passing - 1)
