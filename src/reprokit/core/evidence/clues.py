"""Finds out how and where two arrays differ, if that is by more than rounding."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence

import numpy as np

from reprokit.core.align import signs
from reprokit.core.blocks import Block, whole
from reprokit.core.finding import Clues
from reprokit.core.numerics.deviation import Sample
from reprokit.core.parallel import blockwise
from reprokit.core.tree import Array, Node, Values, is_masked

SORTED_AT_MOST = 1 << 20
_MOST_BANDS = 64
_LARGE_SHARE = 0.03
"""An error counts towards the place of a fault if it is this share of the largest."""

_Marks = tuple[int, list[int]]
"""How many errors are large, and for each axis the positions that hold one, as bits."""


def precision(reference: Node, candidate: Node, samples: Sequence[Sample]) -> tuple[float, bool]:
    """Return the relative step of the coarser side, and whether that is one of printed digits."""
    steps = [(float(np.finfo(np.float64).eps), False)]
    for node in (reference, candidate):
        name = getattr(node, "type", "")
        if name == "bfloat16":
            steps.append((2.0**-7, False))
        elif re.fullmatch(r"float(16|32)|complex64", name):
            steps.append((float(np.finfo(name).eps), False))
    digits = [node.digits for node in (reference, candidate) if node.digits]
    if digits:
        steps.append((10.0 ** (1 - max(digits)), True))
        sides = zip(*((sample.reference, sample.candidate) for sample in samples), strict=True)
        if samples and all(_are_printed_singles(values, max(digits)) for values in sides):
            steps.append((float(np.finfo(np.float32).eps), False))
    return max(steps)


def _are_printed_singles(values: Sequence[object], digits: int) -> bool:
    """Whether these are float32 in more digits than it has. Short ones are so by chance."""
    long = {v for v in values if isinstance(v, float) and abs(v) < 1e38 and float(f"{v:.7g}") != v}
    singles = all(f"{float(np.float32(v)):.{digits}g}" == f"{v:.{digits}g}" for v in long)
    return digits > 8 and len(long) > 2 and singles


def examine(reference: Array, candidate: Array, largest: float, noise: float) -> Clues:
    """Find out whether the values were rearranged, or else where the large errors lie.

    `largest` is their largest error, and `noise` one that rounding could explain.
    """
    clues = None
    with np.errstate(all="ignore"):
        if reference.size <= SORTED_AT_MOST:
            clues = _rearranged(reference, candidate, noise)
        return clues or _bands(reference, candidate, largest)


def _wide(values: Values) -> Values:
    """Return the values in double precision, with 0 for those that are masked."""
    plain: Values = np.ma.filled(values, 0) if is_masked(values) else np.asarray(values)
    return plain.astype(np.complex128 if plain.dtype.kind == "c" else np.float64, copy=False)


def _all_of(array: Array) -> Values:
    return _wide(array.flat(whole(array.shape))).reshape(array.shape)


def _rearranged(reference: Array, candidate: Array, noise: float) -> Clues | None:
    """Find out whether the two hold the same values, but for their signs or their order."""
    r = _all_of(reference)
    for axis in dict.fromkeys([0, r.ndim - 1]):
        turned, count = signs.aligned(reference, candidate, axis)
        if count and r.shape[axis] > 1 and abs(_all_of(turned) - r).max() <= noise:
            return Clues(sign_axis=axis)
    ordered = np.sort(r, axis=None)
    if abs(np.sort(_all_of(candidate), axis=None) - ordered).max() > noise:
        return None
    names_rows = r.ndim == 1 and (r == r.real.round()).all() and np.diff(ordered).all()
    return Clues(reordered=True, could_be_key=bool(names_rows))


def _bands(reference: Array, candidate: Array, largest: float) -> Clues:
    """Find the ranges that hold the large errors, along the axis where they are narrowest."""
    shape = reference.shape
    axes = [axis for axis, length in enumerate(shape) if length <= 1 << 24]

    def marks(block: Block, r: Values, c: Values) -> _Marks:
        if not (is_masked(r) or is_masked(c)) and np.array_equal(r, c):
            return 0, [0] * len(axes)
        with np.errstate(all="ignore"):
            large = (abs(_wide(c) - _wide(r)) >= _LARGE_SHARE * largest).reshape(block.shape)
        count = int(np.count_nonzero(large))
        if not count:
            return 0, [0] * len(axes)
        lines = (large.any(axis=tuple({*range(len(shape))} - {axis})) for axis in axes)
        packed = (int.from_bytes(np.packbits(x, bitorder="little").data, "little") for x in lines)
        return count, [x << block.slices[axis].start for axis, x in zip(axes, packed, strict=True)]

    def add(one: _Marks, other: _Marks) -> _Marks:
        return one[0] + other[0], list(map(operator.or_, one[1], other[1]))

    count, bits = blockwise.over(reference, candidate, marks, add) or (0, [])
    touched = {axis: _unpacked(x, shape[axis]) for axis, x in zip(axes, bits, strict=True)}
    if count == 1 or not touched:
        return Clues(elements=count)
    axis = min(touched, key=lambda axis: touched[axis].mean())
    edges = np.flatnonzero(np.diff(touched[axis], prepend=False, append=False)).reshape(-1, 2)
    if touched[axis].mean() > 0.6 or len(edges) == 0 or len(edges) > _MOST_BANDS:
        return Clues()
    return Clues(elements=count, axis=axis, length=shape[axis], bands=edges.tolist())


def _unpacked(bits: int, length: int) -> Values:
    packed = np.frombuffer(bits.to_bytes(length // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=length, bitorder="little").view(bool)
