"""The grid on which arrays are read. It depends on the shape alone, so results do too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

Shape = tuple[int, ...]
Index = tuple[int, ...]

BLOCK_SIZE = 1 << 17


@dataclass(frozen=True, slots=True)
class Block:
    """A box in an array that is also one unbroken range of its elements in C order."""

    slices: tuple[slice, ...]
    start: int
    stop: int

    @classmethod
    def of(cls, shape: Shape, slices: tuple[slice, ...]) -> Block:
        start = 0
        for length, part in zip(shape, slices, strict=True):
            start = start * length + part.start
        return cls(slices, start, start + math.prod(part.stop - part.start for part in slices))

    @property
    def shape(self) -> Shape:
        return tuple(part.stop - part.start for part in self.slices)


def whole(shape: Shape) -> Block:
    return Block.of(shape, tuple(slice(0, length) for length in shape))


def grid(shape: Shape, size: int | None = None) -> Iterator[Block]:
    """Blocks of at most `size` elements that cover the array once, in order."""
    size = size or BLOCK_SIZE
    if math.prod(shape) <= size:
        if math.prod(shape):
            yield whole(shape)
        return
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step = size // math.prod(shape[cut + 1 :])
    inner = whole(shape[cut + 1 :]).slices
    for outer in itertools.product(*map(range, shape[:cut])):
        fixed = tuple(slice(i, i + 1) for i in outer)
        for first in range(0, shape[cut], step):
            yield Block.of(shape, (*fixed, slice(first, min(first + step, shape[cut])), *inner))


def unravel(flat: int, shape: Shape) -> Index:
    index = []
    for length in reversed(shape):
        flat, position = divmod(flat, length)
        index.append(position)
    return tuple(reversed(index))
