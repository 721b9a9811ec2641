"""A second look at two arrays that differ by more than rounding: how, and where."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from reprokit.core import signs
from reprokit.core.blocks import Block, grid, whole
from reprokit.core.deviation import Sample
from reprokit.core.tree import Array, Node, Values

SORTED_AT_MOST = 1 << 20
_MOST_BANDS = 64
_TELLING = 0.03
"""An error counts towards the place of a fault if it is this share of the largest."""


def precision(reference: Node, candidate: Node, samples: Sequence[Sample]) -> tuple[float, bool]:
    """The relative step of the coarser side, and whether that is one of printed digits."""
    steps = [(float(np.finfo(np.float64).eps), False)]
    for node in (reference, candidate):
        name = getattr(node, "type", "")
        if name == "bfloat16":
            steps.append((2.0**-7, False))
        elif re.fullmatch(r"float(16|32)|complex64", name):
            steps.append((float(np.finfo(name).eps), False))
    if digits := [node.digits for node in (reference, candidate) if node.digits]:
        steps.append((10.0 ** (1 - max(digits)), True))
        sides = zip(*((sample.reference, sample.candidate) for sample in samples), strict=True)
        if samples and all(_printed_singles(values, max(digits)) for values in sides):
            steps.append((float(np.finfo(np.float32).eps), False))
    return max(steps)


def _printed_singles(values: Sequence[object], digits: int) -> bool:
    """Whether these are float32 in more digits than it has. Short ones are so by chance."""
    long = {v for v in values if isinstance(v, float) and abs(v) < 1e38 and float(f"{v:.7g}") != v}
    singles = all(f"{float(np.float32(v)):.{digits}g}" == f"{v:.{digits}g}" for v in long)
    return digits > 8 and len(long) > 2 and singles


def examine(reference: Array, candidate: Array, largest: float, noise: float) -> dict[str, Any]:
    """`largest` is their largest error, and `noise` one that rounding could explain."""
    clues: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        if reference.size <= SORTED_AT_MOST:
            clues |= _rearranged(reference, candidate, noise)
        return clues or _bands(reference, candidate, largest)


def _wide(array: Array, block: Block) -> Values:
    values = np.ma.filled(array.flat(block), 0).reshape(block.shape)
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _rearranged(reference: Array, candidate: Array, noise: float) -> dict[str, Any]:
    everything = whole(reference.shape)
    r = _wide(reference, everything)
    for axis in dict.fromkeys([0, r.ndim - 1]):
        turned, count = signs.aligned(reference, candidate, axis)
        if count and r.shape[axis] > 1 and abs(_wide(turned, everything) - r).max() <= noise:
            return {"sign_axis": axis}
    ordered = np.sort(r, axis=None)
    if abs(np.sort(_wide(candidate, everything), axis=None) - ordered).max() > noise:
        return {}
    names_rows = r.ndim == 1 and (r == r.real.round()).all() and np.diff(ordered).all()
    return {"reordered": True, "could_be_key": bool(names_rows)}


def _bands(reference: Array, candidate: Array, largest: float) -> dict[str, Any]:
    """The ranges that hold the large errors, along the axis where they are narrowest."""
    shape = reference.shape
    axes = [axis for axis, length in enumerate(shape) if length <= 1 << 24]
    touched, count = {axis: np.zeros(shape[axis], bool) for axis in axes}, 0
    for block in grid(shape):
        large = abs(_wide(candidate, block) - _wide(reference, block)) >= _TELLING * largest
        count += int(large.sum())
        for axis, marks in touched.items():
            others = tuple(other for other in range(len(shape)) if other != axis)
            marks[block.slices[axis]] |= large.any(axis=others)
    if count == 1 or not touched:
        return {"elements": count}
    axis = min(touched, key=lambda axis: touched[axis].mean())
    edges = np.flatnonzero(np.diff(touched[axis], prepend=False, append=False)).reshape(-1, 2)
    if touched[axis].mean() > 0.6 or not 0 < len(edges) <= _MOST_BANDS:
        return {}
    return {"elements": count, "axis": axis, "length": shape[axis], "bands": edges.tolist()}
