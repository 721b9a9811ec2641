"""Compares two ways to one value, such as a function and what its custom rule returns for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.probes.gradients.derivatives import Arrays, Twin
from reprokit.probes.gradients.differences import BITS, SAFETY, largest
from reprokit.probes.gradients.lines import draw, precision
from reprokit.probes.gradients.trials import relative_tolerance

_NUDGES = 4


def disagreements(
    twin: Twin, point: Arrays, settings: Sequence[Settings | None], random: np.random.Generator
) -> Iterator[tuple[int, str]]:
    """Yield the position of each leaf in which the two ways differ, and by how much.

    The two may round differently. A leaf without settings is set aside.
    """
    expected, found = twin.usual(point), twin.other(point)
    nudged: list[Arrays] = []
    for i, (usual, other, allowed) in enumerate(zip(expected, found, settings, strict=True)):
        if not allowed or np.array_equal(usual, other, equal_nan=True):
            continue
        if usual.shape != other.shape:
            yield i, f"has shape {other.shape} in place of {usual.shape}"
            continue
        nudged = nudged or [twin.usual(_nudged(point, random)) for _ in range(_NUDGES)]
        noise = np.nan_to_num(np.max([abs(values[i] - usual) for values in nudged], axis=0))
        epsilon = max(map(precision, [usual, *point]))
        rounding = SAFETY * np.maximum(noise, np.median(noise)) + epsilon * _largest_finite(usual)
        limit = np.maximum(relative_tolerance(allowed, epsilon) * abs(usual), allowed.atol or 0)
        gaps = abs(other - usual)
        same = (gaps <= rounding + limit) | (other == usual) | (np.isnan(other) & np.isnan(usual))
        if not same.all():
            count = f"{np.count_nonzero(~same):,} of {usual.size:,} elements"
            yield i, f"is off by up to {largest(np.extract(~same, gaps)):.2g} in {count}"


def _nudged(point: Arrays, random: np.random.Generator) -> Arrays:
    """Move each element in its last few bits, which shows how much rounding can change a value."""
    return [
        np.asarray(x + draw(random, x, 2**BITS * precision(x) * abs(x)), x.dtype) for x in point
    ]


def _largest_finite(values: Values) -> float:
    return largest(np.extract(np.isfinite(values), values))
