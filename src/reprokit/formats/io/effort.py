"""Refuses small files that stand for more values than can be gone through in a few seconds.

Cells that were never written, run lengths and compression all let a few kilobytes declare
petabytes. Work is counted in units of comparing one plain number.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reprokit.core.blocks import Shape, grid
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings

FREE = 1 << 30
"""The work that any array may take."""
PER_BYTE = 1000
"""The work that each stored byte adds to that."""

STRING = 60
LEAF = 20_000
"""The work for a cell that is a leaf of its own, such as a row of variable length."""


def of_cells(shape: Shape, dtype: np.dtype[Any]) -> int:
    """Return the work for an array of numbers, strings or records."""
    plain = dtype.base.kind in "biufcmM" or dtype.names
    return math.prod(shape) * max(dtype.itemsize // 8, 1 if plain else STRING)


def chunks_read(shape: Shape, chunks: Shape) -> int:
    """Return about how often a chunk is visited while an array is read block by block."""
    if 0 in shape:
        return 0
    steps = next(grid(shape)).shape
    sizes = zip(shape, steps, chunks, strict=True)
    return math.prod(math.ceil(n / max(min(step, chunk), 1)) for n, step, chunk in sizes)


def allowed(stored: int, settings: Settings | None = None) -> float:
    """Return the work that so many stored bytes justify. A rule that names the reader lifts it."""
    return math.inf if settings and settings.reader else FREE + PER_BYTE * stored


def require_stored(values: int, work: int, stored: int, settings: Settings | None = None) -> None:
    """Raise if the work is out of proportion to the `stored` bytes."""
    if work > allowed(stored, settings):
        fix = "set it aside with `ignore`"
        if settings:
            fix += ", or name its `reader` in a rule to have it read however long that takes"
        raise ReadError(
            f"it declares {values:,} values but stores only {stored:,} bytes, and reading them all "
            f"would take too long; if it is meant to be nearly empty, {fix}"
        )
