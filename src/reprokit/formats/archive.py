"""Zip archives, in which NumPy and torch keep their arrays."""

from __future__ import annotations

import struct
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from reprokit.core.errors import ReadError

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

MAGIC = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<26xHH")
"""Stands before each member, and ends with the lengths of its name and of its extra field."""


def opened(path: Path, resources: ExitStack) -> ZipFile:
    import zipfile

    try:
        return resources.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise ReadError(
            "not a whole zip archive: it is cut short or damaged; write or copy it again"
        ) from None


def names(path: Path, head: bytes) -> list[str]:
    """The members' names; of a damaged archive just the first, so that its reader says so."""
    if not head.startswith(MAGIC) or len(head) < LOCAL_HEADER.size:
        return []
    try:
        with ExitStack() as resources:
            return opened(path, resources).namelist()
    except (ReadError, ValueError, NotImplementedError):
        length, _ = LOCAL_HEADER.unpack_from(head)
        return [head[LOCAL_HEADER.size :][:length].decode(errors="replace")]


def by_name(zipped: ZipFile, shorten: Callable[[str], str]) -> dict[str, ZipInfo]:
    members: dict[str, ZipInfo] = {}
    for info in zipped.infolist():
        name = shorten(info.filename)
        if not info.is_dir() and members.setdefault(name, info) is not info:
            raise ReadError(f"the archive holds two members named {name!r}; write it anew")
    return members
