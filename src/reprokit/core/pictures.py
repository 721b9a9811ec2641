"""Small pictures of two arrays and their difference: a curve, or a plane through the worst cell.

Each pixel shows the one element under it that differs most, so a single bad one stays visible.
"""

from __future__ import annotations

import math
from binascii import b2a_base64
from typing import Any, NamedTuple

import numpy as np

from reprokit.core import sweeps
from reprokit.core.blocks import Block, Index
from reprokit.core.tree import Array, Values

CURVE, PLANE = 320, 72
"""The most pixels along an axis."""
LEVELS, BLANK = 250, 255
"""A pixel is a level from 0 to `LEVELS`, or blank for NaN, infinity and masked cells."""


class _Pixels(NamedTuple):
    error: Values
    position: Values
    sides: Values

    def joined(self, other: _Pixels) -> _Pixels:
        earlier = (self.error == other.error) & (self.position < other.position)
        ours = (self.error > other.error) | earlier
        return _Pixels(*(np.where(ours, a, b) for a, b in zip(self, other, strict=True)))


def of(reference: Array, candidate: Array, worst: Index) -> dict[str, Any]:
    shape = reference.shape
    longest = sorted(range(len(shape)), key=lambda axis: (shape[axis], axis))[-2:]
    axes = sorted(axis for axis in longest if shape[axis] > 1)
    lengths = [shape[axis] for axis in axes]
    size = [min(length, CURVE if len(axes) == 1 else PLANE) for length in lengths]
    spot = [worst[axis] * n // shape[axis] for axis, n in zip(axes, size, strict=True)]
    fixed = [axis for axis in range(len(shape)) if axis not in axes]

    def crosses(block: Block) -> bool:
        return all(block.slices[a].start <= worst[a] < block.slices[a].stop for a in fixed)

    def part(block: Block, *sides: Values) -> _Pixels:
        cut = [
            worst[a] - s.start if a in fixed else slice(None) for a, s in enumerate(block.slices)
        ]
        r, c = (_floats(side.reshape(block.shape)[tuple(cut)]).ravel() for side in sides)
        along = np.ix_(*(np.arange(block.slices[a].start, block.slices[a].stop) for a in axes))
        cells = [i * n // shape[a] for i, n, a in zip(along, size, axes, strict=True)]
        pixel = np.ravel_multi_index(cells, size).ravel()
        position = np.ravel_multi_index(along, lengths).ravel()
        with np.errstate(all="ignore"):
            error = np.where((r == c) | ((r != r) & (c != c)), 0, np.fmin(abs(c - r), 1e308))
        error[position == np.ravel_multi_index([worst[a] for a in axes], lengths)] = np.inf
        largest, first = np.full(math.prod(size), -1.0), np.full(math.prod(size), len(r) - 1)
        np.maximum.at(largest, pixel, error)
        tops = np.flatnonzero(error == largest[pixel])
        np.minimum.at(first, pixel[tops], tops)
        return _Pixels(largest, position[first], np.array([r[first], c[first]], np.complex128))

    pixels = sweeps.over(reference, candidate, part, _Pixels.joined, crosses)
    assert pixels
    is_complex = "complex" in reference.type + candidate.type
    r, c = abs(pixels.sides) if is_complex else pixels.sides.real
    with np.errstate(all="ignore"):
        change = abs(pixels.sides[1] - pixels.sides[0]) if is_complex else c - r
        change[pixels.error == 0] = 0
        both = np.append(r, c)[np.isfinite(np.append(r, c))]
        low, high = (float(both.min()), float(both.max())) if len(both) else (0.0, 0.0)
        most = float(np.abs(change[np.isfinite(change)]).max(initial=0))
        steps = np.sign(change) * np.ceil(abs(change) / (most or 1) * (LEVELS // 2))
        levels = [(x / 2 - low / 2) / ((high / 2 - low / 2) or 1) * LEVELS for x in (r, c)]
    return {
        "axes": axes,
        "names": [reference.dimensions[a] for a in axes] if reference.dimensions else None,
        "shape": shape,
        "through": worst,
        "size": size,
        "spot": spot,
        "range": (low, high),
        "largest": most,
        "complex": is_complex,
        "pixels": list(map(_encoded, [*levels, steps + LEVELS // 2])),
    }


def _floats(values: Values) -> Values:
    with np.errstate(over="ignore"):
        wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    return wide.filled(np.nan) if hasattr(wide, "filled") else wide


def _encoded(levels: Values) -> str:
    pixels = np.where(np.isfinite(levels), levels.round(), BLANK).astype(np.uint8)
    return b2a_base64(pixels.data, newline=False).decode()
