"""Opens zip archives, in which NumPy and torch keep their arrays."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

from reprokit.core.errors import ReadError
from reprokit.formats.io.leftovers import Span

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

MAGIC = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<26xHH")
"""Stands before each member, and ends with the lengths of its name and of its extra field."""
_DIRECTORY = {
    b"PK\1\2": struct.Struct("<24xHHH12x"),
    b"PK\6\6": struct.Struct("<Q"),
    b"PK\6\7": struct.Struct("<16x"),
    b"PK\5\6": struct.Struct("<18x"),
}
"""The records that end an archive, by their signatures. Their numbers are lengths that follow."""
_HAS_DESCRIPTOR = 8


def opened(path: Path | IO[bytes], resources: ExitStack) -> ZipFile:
    """Open an archive until `resources` closes. Raise a `ReadError` if it is damaged."""
    import zipfile

    try:
        return resources.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise ReadError(
            "not a whole zip archive: it is cut short or damaged; write or copy it again"
        ) from None


def names(path: Path, head: bytes) -> list[str]:
    """Return the members' names, or none if the file is no archive.

    A damaged archive gives just its first name, so that its reader is chosen and reports the
    damage.
    """
    if not head.startswith(MAGIC) or len(head) < LOCAL_HEADER.size:
        return []
    try:
        with ExitStack() as resources:
            return opened(path, resources).namelist()
    except (ReadError, ValueError, NotImplementedError):
        length, _ = LOCAL_HEADER.unpack_from(head)
        return [head[LOCAL_HEADER.size :][:length].decode(errors="replace")]


def by_name(zipped: ZipFile, shorten: Callable[[str], str]) -> dict[str, ZipInfo]:
    """Return the members by their shortened names. Raise if two share one."""
    members: dict[str, ZipInfo] = {}
    for info in zipped.infolist():
        name = shorten(info.filename)
        if not info.is_dir() and members.setdefault(name, info) is not info:
            raise ReadError(f"the archive holds two members named {name!r}; write it anew")
    return members


def extent(path: Path) -> Iterator[Span]:
    """Yield the spans of the members that the file's last directory lists, and of that directory.

    The archive's comment is not among them. torch's older layout is its reader's to check.
    """
    with ExitStack() as resources:
        file = resources.enter_context(path.open("rb"))
        if file.read(1) == b"\x80":  # the pickle that torch's older layout starts with
            yield Span(0, path.stat().st_size)
            return
        zipped = opened(path, resources)
        for info in zipped.infolist():
            yield Span(info.header_offset, _end_of_member(file, info))
        yield Span(zipped.start_dir, _end_of_directory(file, zipped.start_dir))


def _end_of_member(file: IO[bytes], info: ZipInfo) -> int:
    file.seek(info.header_offset)
    lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
    start: int = info.header_offset + LOCAL_HEADER.size + sum(lengths)
    if info.is_dir() and info.file_size:
        return start  # no reader looks into a folder's own entry
    end = start + info.compress_size
    if info.flag_bits & _HAS_DESCRIPTOR:
        file.seek(end)
        following = file.read(24)
        for width in (8, 4):
            sizes = (n % 256**width for n in (info.compress_size, info.file_size))
            fields = [info.CRC.to_bytes(4, "little"), *(n.to_bytes(width, "little") for n in sizes)]
            for descriptor in (b"".join([b"PK\7\x08", *fields]), b"".join(fields)):
                if following.startswith(descriptor):
                    return end + len(descriptor)
    return end


def _end_of_directory(file: IO[bytes], position: int) -> int:
    file.seek(position)
    signature = file.read(4)
    while signature in _DIRECTORY:
        record = _DIRECTORY[signature]
        position = file.seek(sum(record.unpack(file.read(record.size))), os.SEEK_CUR)
        if signature == b"PK\5\6":
            break
        signature = file.read(4)
    return position
