"""NumPy's .npy files, read block by block."""

from __future__ import annotations

import ast
import math
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Group, Tree, Values

_LONGEST_HEADER = 1 << 20


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    return from_stream(resources.enter_context(path.open("rb")), path.stat().st_size, resources)


def from_stream(file: IO[bytes], size: int, resources: ExitStack) -> Tree:
    """One array, or a list of them where `np.save` was called on the open file again."""
    found: list[Tree] = []
    position = 0
    while not found or position < size:
        file.seek(position)
        shape, fortran_order, dtype = _header(file)
        start = file.tell()
        position = start + math.prod(shape) * dtype.itemsize
        if position > size:
            raise ReadError(f"the array is cut short: {size:,} bytes of {position:,}")
        if fortran_order:
            read_block = _transposed(file, start, shape, dtype, resources)
        else:
            read_block = _in_order(file, start, dtype)
        found.append(arrays.typed(shape, dtype, read_block))
    if len(found) == 1:
        return found[0]
    return Group(LIST, children={str(i): array for i, array in enumerate(found)})


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    # NumPy has no public reader for version 3 headers, which it writes for non-Latin field names.
    try:
        major, _ = np.lib.format.read_magic(file)
    except ValueError:
        raise ReadError("not an npy array, or followed by something that is not one") from None
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    try:
        text = file.read(min(length, _LONGEST_HEADER)).decode("utf-8" if major > 2 else "latin-1")
        header = ast.literal_eval(text)
        dtype = np.lib.format.descr_to_dtype(header["descr"])
        shape, fortran_order = tuple(header["shape"]), header["fortran_order"]
    except (ValueError, SyntaxError, KeyError, TypeError):
        raise ReadError("the npy header is damaged") from None
    if any(not isinstance(length, int) or length < 0 for length in shape):
        raise ReadError("the npy header is damaged")
    if dtype.hasobject:
        raise ReadError("it holds pickled objects, which are not loaded; save plain arrays")
    return shape, fortran_order, dtype


def _in_order(file: IO[bytes], start: int, dtype: np.dtype[Any]) -> arrays.Read:
    def read_block(block: Block) -> Values:
        file.seek(start + block.start * dtype.itemsize)
        return np.frombuffer(file.read((block.stop - block.start) * dtype.itemsize), dtype)

    return read_block


def _transposed(
    file: IO[bytes], start: int, shape: Shape, dtype: np.dtype[Any], resources: ExitStack
) -> arrays.Read:
    try:
        file.fileno()
    except OSError:  # a member of an archive cannot be mapped
        copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
        file = copy

    def read_block(block: Block) -> Values:
        # Mapped anew for each block, so that the pages read do not pile up in memory.
        mapped: Values = np.memmap(file, dtype, "r", start, shape, "F")
        return np.array(mapped[block.slices], order="C")

    return read_block
