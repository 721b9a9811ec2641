"""The grid on which arrays are read. It depends on the shape alone, so results do too."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

Shape = tuple[int, ...]
Index = tuple[int, ...]

BLOCK_SIZE = 1 << 18


def _keep_freed_memory() -> None:
    """Make glibc keep the memory of freed blocks for the next ones.

    It does so once it has freed one large allocation. Otherwise it gives the memory back each time,
    and the page faults take longer than all the rest.
    """
    large = bytes(16 << 20)
    del large


_keep_freed_memory()


class Block(NamedTuple):
    """A box in an array that is also one unbroken range of its elements in C order."""

    slices: tuple[slice, ...]
    start: int
    stop: int

    @classmethod
    def of(cls, shape: Shape, slices: tuple[slice, ...]) -> Block:
        """Return the block at these slices of an array."""
        start, size = 0, 1
        for length, part in zip(shape, slices, strict=True):
            start = start * length + part.start
            size *= part.stop - part.start
        return cls(slices, start, start + size)

    @property
    def shape(self) -> Shape:
        return tuple([part.stop - part.start for part in self.slices])


def whole(shape: Shape) -> Block:
    """Return the block that covers a whole array."""
    return Block(tuple([slice(0, length) for length in shape]), 0, math.prod(shape))


def grid(shape: Shape, size: int | None = None, part: int = 0, parts: int = 1) -> Iterator[Block]:
    """Yield blocks of at most `size` elements that cover the array once, in order.

    They are shared out in `parts` unbroken runs, of which this gives one.
    """
    size = size or BLOCK_SIZE
    if math.prod(shape) <= size:
        if math.prod(shape) and not part:
            yield whole(shape)
        return
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step = size // math.prod(shape[cut + 1 :])
    inner = whole(shape[cut + 1 :]).slices
    counts = (*shape[:cut], (shape[cut] + step - 1) // step)
    total = math.prod(counts)
    for number in range(total * part // parts, total * (part + 1) // parts):
        *outer, along = unravel(number, counts)
        cut_out = slice(along * step, min(along * step + step, shape[cut]))
        yield Block.of(shape, (*[slice(i, i + 1) for i in outer], cut_out, *inner))


def unravel(flat: int, shape: Shape) -> Index:
    """Turn a position in C order into an index."""
    index = []
    for length in reversed(shape):
        flat, position = divmod(flat, length)
        index.append(position)
    return tuple(reversed(index))
