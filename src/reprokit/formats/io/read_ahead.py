"""Reads ahead in chunked arrays, so that a chunk is not decoded anew for every block in it."""

from __future__ import annotations

import math

import numpy as np

from reprokit.core.arrays import Read
from reprokit.core.blocks import BLOCK_SIZE, Block, Shape, grid, whole
from reprokit.core.parallel import workers
from reprokit.core.spool import concatenate
from reprokit.core.tree import Values

MOST_BYTES = 32 << 20


def by_chunks(shape: Shape, chunks: Shape, itemsize: int, read: Read) -> Read:
    """Wrap `read` so that it holds a whole layer of chunks, or what fits in `MOST_BYTES`."""
    axis = next((axis for axis, length in enumerate(chunks) if length > 1), None)
    if axis is None or 0 in shape:
        return read
    if workers.is_concurrent(read) and _lie_in_blocks(shape, chunks):
        return read
    layer = min(chunks[axis], shape[axis]) * math.prod(shape[axis + 1 :])
    wanted = max(4 * BLOCK_SIZE, workers.current().threads * math.prod(chunks))
    size = layer * math.ceil(wanted / layer)
    return buffered(shape, min(size, MOST_BYTES // max(itemsize, 1)), read)


def _lie_in_blocks(shape: Shape, chunks: Shape) -> bool:
    """Tell whether the blocks cut no chunk, or only a few of many."""
    steps = next(grid(shape)).shape
    return all(
        step == length or step % chunk == 0 or step >= 8 * chunk
        for length, step, chunk in zip(shape, steps, chunks, strict=True)
    )


def buffered(shape: Shape, size: int, read: Read) -> Read:
    """Serve blocks from slabs of at most `size` elements, one of which is held at a time."""
    if not shape or 0 in shape or size < 1:
        return read
    cut = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    step = size // math.prod(shape[cut + 1 :])
    held: list[tuple[Block, Values]] = []

    def around(position: int) -> Block:
        index = [int(i) for i in np.unravel_index(position, shape)]
        first = index[cut] - index[cut] % step
        outer = (slice(i, i + 1) for i in index[:cut])
        along = slice(first, min(first + step, shape[cut]))
        return Block.of(shape, (*outer, along, *whole(shape[cut + 1 :]).slices))

    def piece(start: int, stop: int) -> Values:
        if not (held and held[0][0].start <= start < held[0][0].stop):
            held.clear()
            slab = around(start)
            values = read(slab)
            held.append((slab, values.reshape(-1, *values.shape[len(shape) :])))
        slab, values = held[0]
        return values[start - slab.start : stop - slab.start].copy()  # a view would keep the slab

    def read_block(block: Block) -> Values:
        if not (0 < block.stop - block.start < size and is_unbroken(block, shape)):
            return read(block)
        pieces, start = [], block.start
        while start < block.stop:
            pieces.append(piece(start, block.stop))
            start += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else concatenate(pieces)

    return read_block


def is_unbroken(block: Block, shape: Shape) -> bool:
    """Tell whether a block has no gaps in C order. One record along an inner axis has."""
    last = 0
    for length, part in zip(shape, block.slices, strict=True):
        last = last * length + part.stop - 1
    return last + 1 == block.stop
