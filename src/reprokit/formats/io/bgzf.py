"""BGZF, the gzip of `bgzip`, BAM and BCF. Its blocks are small, and an empty one ends the file."""

from __future__ import annotations

import os
import zlib
from pathlib import Path

MAGIC = b"\x1f\x8b\x08\x04"
_SUBFIELD = b"BC\x02\x00"
_END = (
    MAGIC + bytes.fromhex("00000000 00ff 0600") + _SUBFIELD + bytes.fromhex("1b00 0300") + bytes(8)
)
_HEAD = 8192


def lacks_end(path: Path) -> bool:
    """Tell whether a file is BGZF without its last block. Cut after any block, it is valid gzip."""
    with path.open("rb") as file:
        head = file.read(len(_END))
        if not (head.startswith(MAGIC) and head[12:].startswith(_SUBFIELD)):
            return False
        file.seek(-len(head), os.SEEK_END)
        return not file.read().endswith(_END[10:])


def start_of(path: Path) -> bytes:
    """Return the first bytes of a file's content, whether it is compressed or not."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    try:
        return zlib.decompressobj(wbits=31).decompress(head, 64)
    except zlib.error:
        return head


def is_bam(path: Path, head: bytes) -> bool:
    return start_of(path).startswith(b"BAM\1")


def is_bcf(path: Path, head: bytes) -> bool:
    return start_of(path).startswith(b"BCF\2")
