"""Reads plain numbers of an HDF5 dataset past the library, whose lock lets one thread in at a time.

The library still says where they lie, and it reads whatever is in any way unusual.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from h5py import h5f, h5i, h5z

from reprokit.core.arrays import Read
from reprokit.core.blocks import Block, Shape
from reprokit.core.numerics import extension
from reprokit.core.parallel import workers
from reprokit.core.tree import Values
from reprokit.formats.io import read_ahead
from reprokit.formats.io.region import read_at

SMALLEST_CHUNK = 1 << 14
"""In bytes. Smaller ones cost more to hand out than to inflate."""


def descriptor(item: Any) -> int | None:
    """Return the descriptor of an item's file, or None if it may have unwritten changes."""
    file = h5i.get_file_id(item)
    if file.get_intent() != h5f.ACC_RDONLY:
        return None
    with suppress(NotImplementedError):  # another driver, chosen by HDF5_DRIVER
        return int(file.get_vfd_handle())
    return None


def offset_of(stored: Any, size: int) -> int | None:
    """Return where a dataset lies in its file, if it was written in one piece of that size."""
    return stored.get_offset() if size and stored.get_storage_size() == size else None


def contiguous(file: int, offset: int, shape: Shape, dtype: np.dtype[Any], slow: Read) -> Read:
    """Return a reader for a dataset in one piece. Blocks with gaps are left to `slow`."""

    def read(block: Block) -> Values:
        if not read_ahead.is_unbroken(block, shape):
            return slow(block)
        start = offset + block.start * dtype.itemsize
        return read_at(file, start, block.stop - block.start, dtype)

    return workers.concurrent(read)


def inflating(dataset: Any, slow: Read) -> Read | None:
    """Return a reader that inflates large gzip chunks in threads, or None for other datasets.

    The chunks may be shuffled. Any that it cannot decode is left to `slow`.
    """
    shape, chunks, dtype, stored = dataset.shape, dataset.chunks, dataset.dtype, dataset.id
    properties = stored.get_create_plist()
    filters = [properties.get_filter(i)[:3] for i in range(properties.get_nfilters())]
    size = math.prod(chunks) * dtype.itemsize
    match filters:
        case [(h5z.FILTER_DEFLATE, _, _)]:
            width = 1
        case [(h5z.FILTER_SHUFFLE, _, (width,)), (h5z.FILTER_DEFLATE, _, _)]:
            pass
        case _:
            return None
    if size < SMALLEST_CHUNK or not width or size % width:
        return None
    inflate = _inflater()

    def decode(corner: tuple[int, ...], into: Values) -> bool:
        """Decode a chunk. Return False if it is absent, damaged, or skips a filter."""
        try:
            skipped, packed = stored.read_direct_chunk(corner)
            if skipped:
                return False
            planes = inflate(packed, size)
        except Exception:
            return False
        if len(planes) != size:
            return False
        _unshuffle(planes, into.reshape(-1).view(np.uint8), width)
        return True

    def read(block: Block) -> Values:
        values = np.empty(block.shape, dtype)

        def fill(corner: tuple[int, ...]) -> None:
            spans = list(zip(block.slices, corner, chunks, strict=True))
            box = [slice(max(s.start, at), min(s.stop, at + n)) for s, at, n in spans]
            target = values[_relative(box, [part.start for part in block.slices])]
            whole = target.shape == chunks and target.flags.c_contiguous
            chunk = target if whole else np.empty(chunks, dtype)
            if not decode(corner, chunk):
                target[...] = slow(Block.of(shape, tuple(box)))
            elif not whole:
                target[...] = chunk[_relative(box, corner)]

        spans = zip(block.slices, chunks, strict=True)
        starts = [range(s.start - s.start % n, s.stop, n) for s, n in spans]
        if values.size:
            workers.each(fill, list(itertools.product(*starts)))
        return values

    return workers.concurrent(read)


def _relative(box: list[slice], origin: Any) -> tuple[slice, ...]:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(box, origin, strict=True))


def _inflater() -> Callable[[bytes, int], bytes]:
    """Return libdeflate's decompressor, which is twice as fast, or else zlib's.

    Both check the stream's checksum.
    """
    try:
        from deflate import zlib_decompress
    except ImportError:
        return lambda packed, size: zlib.decompress(packed, bufsize=size)
    inflate: Callable[[bytes, int], bytes] = zlib_decompress
    return inflate


def _unshuffle(planes: bytes, values: Values, width: int) -> None:
    if extension.enabled:
        extension.native.unshuffle(planes, values, width)
    else:
        values.reshape(-1, width)[...] = np.frombuffer(planes, np.uint8).reshape(width, -1).T
