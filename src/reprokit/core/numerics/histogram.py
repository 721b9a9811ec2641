"""Counts errors by size, in five bins a decade. Bin k is centred on 10^(k/5)."""

from __future__ import annotations

from collections import Counter
from functools import cache

import numpy as np

from reprokit.core.tree import Values

BINS_PER_DECADE = 5
LOWEST, _HIGHEST = -1617, 1541  # the bins of the smallest and the largest float64
_CELL_SHIFT = np.uint64(51)


@cache
def _tables() -> tuple[Values, Values, Values]:
    """Return the bins' lower edges, and for each half of a binade its first bin and next edge."""
    with np.errstate(under="ignore"):
        edges = 10.0 ** ((np.arange(LOWEST + 1, _HIGHEST + 1) - 0.5) / BINS_PER_DECADE)
    starts = (np.arange(2047 * 2, dtype=np.uint64) << _CELL_SHIFT).view(np.float64)
    first = np.searchsorted(edges, starts, side="right")
    return edges, first, np.append(edges, np.inf)[first]


@cache
def packed_tables() -> tuple[bytes, bytes]:
    """Return each bin's upper edge and the first bins, packed for the C kernel."""
    edges, first, _ = _tables()
    return np.append(edges, np.inf).tobytes(), first.astype(np.int16).tobytes()


def count_by_size(errors: Values) -> Counter[int]:
    """Bin float64 errors that are finite and above zero."""
    edges, first, next_edge = _tables()
    # Half a binade is narrower than a bin, so the top bits leave one edge to test.
    cells = (errors.view(np.uint64) >> _CELL_SHIFT).astype(np.intp)
    bins = first[cells] + (errors >= next_edge[cells])
    denormal = cells < 2
    if denormal.any():
        bins[denormal] = np.searchsorted(edges, errors[denormal], side="right")
    counts = np.bincount(bins)
    return Counter({int(k) + LOWEST: int(counts[k]) for k in np.flatnonzero(counts)})
