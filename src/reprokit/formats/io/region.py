"""Reads a stretch of a file as an array, block by block."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from reprokit.core.arrays import Read
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.parallel.workers import concurrent
from reprokit.core.tree import Values
from reprokit.formats.io import effort

CUT_SHORT = "the file is cut short; write or copy it again"
MOST_AXES = 32


@dataclass(frozen=True, eq=False)
class Region:
    """The `size` bytes of an open file from `start` on."""

    file: IO[bytes]
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> Region:
        """Return a region of bytes that are in memory."""
        return cls(io.BytesIO(data), 0, len(data))

    def take(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from an offset in the region. Raise if the file ends before."""
        self.file.seek(self.start + offset)
        data = self.file.read(size)
        if len(data) < size:
            raise ReadError(CUT_SHORT)
        return data

    def load(self) -> bytes:
        """Return all the region's bytes."""
        return self.take(0, self.size)

    def elements(
        self, dtype: np.dtype[Any], shape: Shape, strides: Shape | None = None, first: int = 0
    ) -> Read:
        """Return a function that reads blocks of an array which lies in the region.

        `strides` and `first` count elements. Without strides they lie in C order.
        """
        strides = c_strides(shape) if strides is None else strides
        last = first + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
        if 0 not in shape and (last + 1) * dtype.itemsize > self.size:
            raise ReadError(f"an array of shape {shape} needs more than its {self.size:,} bytes")
        width = dtype.itemsize
        if not width:
            effort.require_stored(math.prod(shape), effort.of_cells(shape, dtype), self.size)
        on_disk = type(getattr(self.file, "raw", None)) is io.FileIO and not self.file.writable()

        def in_order(block: Block) -> Values:
            count = block.stop - block.start
            if not width:
                return np.zeros(count, dtype)
            if on_disk:
                offset = self.start + (first + block.start) * width
                return read_at(self.file.fileno(), offset, count, dtype)
            return np.frombuffer(self.take((first + block.start) * width, count * width), dtype)

        def scattered(block: Block) -> Values:
            steps = [step * width for step in strides]
            view: Values = np.ndarray(shape, dtype, self._mapped(), first * width, steps)
            return np.array(view[block.slices], order="C")

        read = in_order if strides == c_strides(shape) or 0 in (*shape, width) else scattered
        return concurrent(read) if on_disk and read is in_order else read

    def _mapped(self) -> Any:
        # Mapped anew for each block, so that the pages read do not pile up in memory.
        if can_be_mapped(self.file):
            return np.memmap(self.file, np.uint8, "r", self.start, self.size)
        return self._loaded

    @cached_property
    def _loaded(self) -> bytes:
        return self.load()


class Window(io.RawIOBase):
    """A region as a file of its own, for a library that takes files."""

    def __init__(self, region: Region) -> None:
        self._region, self._position = region, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("a position before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._region.size - self._position), 0)
        buffer[:count] = self._region.take(self._position, count)
        self._position += count
        return count


def read_at(file: int, offset: int, count: int, dtype: np.dtype[Any]) -> Values:
    """Read `count` elements at an offset of a file descriptor.

    It moves no file position, so threads can share the file. Mapping each block would be slower.
    """
    data, done = np.empty(count * dtype.itemsize, np.uint8), 0
    while done < len(data):
        got = os.preadv(file, [data[done:].data], offset + done)
        if not got:
            raise ReadError(CUT_SHORT)
        done += got
    return np.frombuffer(data.data, dtype)


def copied(member: IO[bytes], resources: ExitStack) -> IO[bytes]:
    """Copy a member of an archive to a scratch file, which can be mapped."""
    import shutil
    import tempfile

    copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    member.seek(0)
    shutil.copyfileobj(member, copy)
    copy.flush()
    return copy


def can_be_mapped(file: IO[bytes]) -> bool:
    """Tell whether a file has a descriptor, which a member of an archive has not."""
    try:
        file.fileno()
    except OSError:
        return False
    return True


def c_strides(shape: Shape) -> Shape:
    """Return the strides of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def fortran_strides(shape: Shape) -> Shape:
    """Return the strides of Fortran order, in elements."""
    return c_strides(shape[::-1])[::-1]


def counts(values: object) -> Shape:
    """Check that a shape, strides or offsets from a file are valid, and return them as a tuple."""
    if not (
        isinstance(values, Sequence)
        and len(values) <= MOST_AXES
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    ):
        raise ReadError(f"an array's layout is damaged, or has over {MOST_AXES} axes")
    return tuple(values)
