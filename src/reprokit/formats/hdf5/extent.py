"""Finds which bytes of a file are HDF5. The library never looks at those before or after."""

from __future__ import annotations

from pathlib import Path

from reprokit.core.errors import ReadError
from reprokit.formats.io.leftovers import Span
from reprokit.formats.registry import HDF5_MAGIC, hdf5_start

_LONGEST_SUPERBLOCK = 256
_MEMORY_STEP = 1 << 16
_STAMP_LENGTH = 128
_STAMPS = (b"MATLAB 7.", b"HDF5-based Julia Data Format", b"Julia data file (HDF5)")
"""How the user blocks start in which a writer only notes its version, its platform or the date."""


def extent(path: Path) -> list[Span]:
    """Return the bytes from the superblock to the end-of-file address that it gives."""
    start = hdf5_start(path)
    if start is None:
        raise ReadError(f"{path.name} is damaged or not HDF5")
    with path.open("rb") as file:
        stamped = file.read(_STAMP_LENGTH).startswith(_STAMPS)
        file.seek(start)
        superblock = file.read(_LONGEST_SUPERBLOCK)
    version = superblock[8]
    width = superblock[13] if version < 2 else superblock[9]
    first = {0: 24, 1: 28}.get(version, 12)
    base, _, end = (
        int.from_bytes(superblock[first + i * width :][:width], "little") for i in range(3)
    )
    # A user block that was put in front of a finished file has moved it from its base address.
    stop = start + end - base
    spans = [Span(start, stop)]
    if _ends_in_spare_memory(path, stop):
        spans.append(
            Span(
                stop,
                stop + _MEMORY_STEP,
                "the unused end of the memory buffer in which it was written",
            )
        )
    if stamped:
        spans.append(Span(0, _STAMP_LENGTH, "the header that says when or by what it was written"))
    return spans


def _ends_in_spare_memory(path: Path, stop: int) -> bool:
    """Tell whether the bytes after `stop` only fill up a file that was made in memory.

    NetCDF hands out a file made in memory in whole steps, with anything in the last one.
    """
    size = path.stat().st_size
    if size % _MEMORY_STEP or not 0 < size - stop < _MEMORY_STEP:
        return False
    with path.open("rb") as file:
        file.seek(stop)
        return file.read(len(HDF5_MAGIC)) != HDF5_MAGIC
