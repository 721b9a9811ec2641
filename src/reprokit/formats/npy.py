"""Reads NumPy's .npy files, block by block."""

from __future__ import annotations

import ast
import io
import math
import os
import stat
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Group, Small, Tree
from reprokit.formats.io.region import (
    CUT_SHORT,
    Region,
    can_be_mapped,
    copied,
    counts,
    fortran_strides,
)

LONGEST_HEADER = 1 << 20
LARGEST_SMALL = 1 << 16

_VERSION_1 = b"\x93NUMPY\x01\x00"


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the array in a file, or a list of them if there are several."""
    return from_stream(resources.enter_context(path.open("rb")), path.stat().st_size, resources)


def small(path: Path, settings: Settings) -> Small | None:
    """Read a small file in one go. None unless it holds just one array of plain numbers."""
    if settings.reader or settings.extract:
        return None
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_SMALL:
            return None
        file = os.open(path, os.O_RDONLY)  # Python's own files take twice as long
        try:
            content = os.read(file, status.st_size)
        finally:
            os.close(file)
    except OSError:
        return None  # the usual way says what is wrong
    start = len(_VERSION_1) + 2 + int.from_bytes(content[len(_VERSION_1) :][:2], "little")
    layout = _plain_layout(content[:start]) if content.startswith(_VERSION_1) else None
    if not (layout and start + layout.size == len(content) == status.st_size):
        return None
    return Small(layout.type, layout.shape, content[start:])


class _Layout(NamedTuple):
    """An array's type, its shape, and its size in bytes."""

    type: str
    shape: Shape
    size: int


@lru_cache(maxsize=256)
def _plain_layout(header: bytes) -> _Layout | None:
    """Return what a header says, if that is some real numbers in native order and in C order."""
    try:
        shape, fortran_order, dtype = _header(io.BytesIO(header))
    except ReadError:
        return None
    if fortran_order or 0 in shape or dtype.kind not in "fiu" or not dtype.isnative:
        return None
    return _Layout(dtype.name, shape, math.prod(shape) * dtype.itemsize)


def from_stream(file: IO[bytes], size: int, resources: ExitStack) -> Tree:
    """Return one array, or a list of them where `np.save` was called on the open file again."""
    found: list[Tree] = []
    position = 0
    while not found or position < size:
        file.seek(position)
        shape, fortran_order, dtype = _header(file)
        if dtype.hasobject:
            found.append(_objects(file, size))
            position = file.tell()
            continue
        region = Region(file, file.tell(), math.prod(shape) * dtype.itemsize)
        position = region.start + region.size
        if position > size:
            raise ReadError(f"it has {size:,} bytes but needs {position:,}: {CUT_SHORT}")
        if fortran_order and not can_be_mapped(file):
            region = Region(copied(file, resources), region.start, region.size)
        strides = fortran_strides(shape) if fortran_order else None
        found.append(arrays.typed(shape, dtype, region.elements(dtype, shape, strides)))
    if len(found) == 1:
        return found[0]
    return Group(LIST, children={str(i): array for i, array in enumerate(found)})


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """Read an array's shape, whether it is in Fortran order, and its dtype."""
    # NumPy has no public reader for version 3 headers, which it writes for non-Latin field names.
    try:
        major, _ = np.lib.format.read_magic(file)
    except ValueError:
        raise ReadError(
            "not an npy array, or followed by something that is not one; "
            "`reader: bytes` compares it as it is"
        ) from None
    length = int.from_bytes(file.read(2 if major == 1 else 4), "little")
    if length > LONGEST_HEADER:
        raise ReadError(f"the npy header is damaged, or longer than {LONGEST_HEADER:,} bytes")
    try:
        header = ast.literal_eval(file.read(length).decode("utf-8" if major > 2 else "latin-1"))
        dtype = np.lib.format.descr_to_dtype(header["descr"])
        return counts(header["shape"]), header["fortran_order"], dtype
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        raise ReadError("the npy header is damaged; write or copy the file again") from None


def _objects(file: IO[bytes], size: int) -> Tree:
    """Read an array of objects, which is a pickle, without running it."""
    from reprokit.core.objects import to_tree
    from reprokit.formats.pickles import reader

    return to_tree(reader.next_value(file, size))
