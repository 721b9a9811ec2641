"""Small pictures of two arrays and their difference: a curve, or a plane through the worst cell.

Each pixel shows the one element under it that differs most, so a single bad one stays visible.
"""

from __future__ import annotations

from binascii import b2a_base64
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Block, Index, Shape
from reprokit.core.finding import Picture
from reprokit.core.parallel import blockwise
from reprokit.core.tree import Array, Values

CURVE, PLANE = 320, 72
"""The most pixels along an axis."""
LEVELS, OUTSIDE, BLANK = 250, 254, 255
"""A pixel is a level from 0 to `LEVELS`, outside a mesh, or blank: NaN, infinite or masked."""


class Colours(NamedTuple):
    """The pixels of the reference, the candidate and their difference, with their scales."""

    range: tuple[float, float]
    largest: float
    pixels: list[str]

    @classmethod
    def of(
        cls,
        reference: Values,
        candidate: Values,
        is_complex: bool,
        is_outside: Values | bool = False,
    ) -> Colours:
        r, c = (abs(side) if is_complex else side.real for side in (reference, candidate))
        with np.errstate(all="ignore"):
            change = abs(candidate - reference) if is_complex else c - r
            change[errors_of(reference, candidate) == 0] = 0
            both = np.append(r, c)[np.isfinite(np.append(r, c))]
            low, high = (float(both.min()), float(both.max())) if len(both) else (0.0, 0.0)
            most = float(np.abs(change[np.isfinite(change)]).max(initial=0))
            steps = np.sign(change) * np.ceil(abs(change) / (most or 1) * (LEVELS // 2))
            levels = [(x / 2 - low / 2) / ((high / 2 - low / 2) or 1) * LEVELS for x in (r, c)]
        shown = (np.where(is_outside, OUTSIDE, x) for x in (*levels, steps + LEVELS // 2))
        return cls((low, high), most, list(map(_encoded, shown)))


class _Pixels(NamedTuple):
    """For each pixel, the element that differs most: its error, position and both values."""

    error: Values
    position: Values
    sides: Values

    @classmethod
    def blank(cls, shape: Shape) -> _Pixels:
        return cls(np.full(shape, -1.0), np.zeros(shape, int), np.zeros((2, *shape), complex))

    def joined(self, other: _Pixels) -> _Pixels:
        """Keep the larger error of each pixel, and of equal ones the earlier."""
        earlier = (self.error == other.error) & (self.position < other.position)
        ours = (self.error > other.error) | earlier
        return _Pixels(*(np.where(ours, a, b) for a, b in zip(self, other, strict=True)))


class _Span(NamedTuple):
    """What a block covers of an axis."""

    start: int
    pixels: slice
    edges: list[int]
    """Of those pixels, counted from `start`."""

    @classmethod
    def of(cls, part: slice, length: int, size: int) -> _Span:
        first, last = part.start * size // length, (part.stop - 1) * size // length
        starts = ((pixel * length + size - 1) // size for pixel in range(first + 1, last + 1))
        inner = (start - part.start for start in starts)
        return cls(part.start, slice(first, last + 1), [0, *inner, part.stop - part.start])


def of(reference: Array, candidate: Array, worst: Index) -> Picture:
    """Draw the two arrays and their difference along their longest axes, through `worst`."""
    shape = reference.shape
    longest = sorted(range(len(shape)), key=lambda axis: (shape[axis], axis))[-2:]
    axes = sorted(axis for axis in longest if shape[axis] > 1)
    size = {axis: min(shape[axis], CURVE if len(axes) == 1 else PLANE) for axis in axes}
    fixed = [axis for axis in range(len(shape)) if axis not in axes]

    def crosses(block: Block, along: list[int] = fixed) -> bool:
        """Whether a block holds the worst element's position along each of these axes."""
        return all(block.slices[a].start <= worst[a] < block.slices[a].stop for a in along)

    def part(block: Block, *sides: Values) -> _Pixels:
        cut = [
            worst[a] - s.start if a in fixed else slice(None) for a, s in enumerate(block.slices)
        ]
        r, c = (np.atleast_2d(as_floats(side.reshape(block.shape)[tuple(cut)])) for side in sides)
        spans = [_Span.of(block.slices[axis], shape[axis], size[axis]) for axis in axes]
        rows, columns = [_Span.of(slice(0, 1), 1, 1), *spans][-2:]
        error = errors_of(r, c)
        if crosses(block, axes):
            error[(0, *(worst[a] - block.slices[a].start for a in axes))[-2:]] = np.inf
        in_row = _largest(error, columns)
        row = _largest(np.take_along_axis(error, in_row, axis=1).T, rows).T
        column = np.take_along_axis(in_row, row, axis=0)
        found = _Pixels.blank((1, *size.values())[-2:])
        place = rows.pixels, columns.pixels
        found.error[place] = error[row, column]
        found.position[place] = (rows.start + row) * shape[axes[-1]] + columns.start + column
        found.sides[:, *place] = r[row, column], c[row, column]
        return found

    pixels = blockwise.over(reference, candidate, part, _Pixels.joined, crosses)
    assert pixels
    is_complex = "complex" in reference.type + candidate.type
    colours = Colours.of(pixels.sides[0], pixels.sides[1], is_complex)
    return Picture(
        axes=axes,
        names=[reference.dimensions[a] for a in axes] if reference.dimensions else None,
        shape=shape,
        through=worst,
        size=list(size.values()),
        spot=[worst[axis] * size[axis] // shape[axis] for axis in axes],
        range=colours.range,
        largest=colours.largest,
        complex=is_complex,
        pixels=colours.pixels,
    )


def errors_of(r: Values, c: Values) -> Values:
    """Return the absolute errors, all finite, and largest where only one side is finite."""
    with np.errstate(all="ignore"):
        errors: Values = abs(c - r)
    if errors.max() < 1e308:
        return errors
    return np.where((r == c) | (np.isnan(r) & np.isnan(c)), 0, np.fmin(errors, 1e308))


def _largest(errors: Values, span: _Span) -> Values:
    """Return, for each row, where each pixel's largest error first lies."""
    return np.stack([a + errors[:, a:b].argmax(axis=1) for a, b in pairwise(span.edges)], axis=1)


def as_floats(values: Values) -> Values:
    with np.errstate(over="ignore"):
        wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
    return wide.filled(np.nan) if hasattr(wide, "filled") else wide


def _encoded(levels: Values) -> str:
    pixels = np.where(np.isfinite(levels), levels.round(), BLANK).astype(np.uint8)
    return b2a_base64(pixels.tobytes(), newline=False).decode()
