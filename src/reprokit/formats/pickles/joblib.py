"""Reads a pickle inside zlib, LZMA or LZ4, as joblib compresses it. Nothing in it is run."""

from __future__ import annotations

import lzma
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.io import compression, raw
from reprokit.formats.pickles import reader

_LZ4 = b'\x04"M\x18'
_HEAD = 8192
_FIRST_BLOCK = 1 << 17
"""Enough of a compressed file to unpack its head. LZ4 needs a whole block for that."""


class _Zlib:
    """zlib's decoder, with the members that those of LZMA and LZ4 have."""

    def __init__(self) -> None:
        self._decoder = zlib.decompressobj()
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, most: int) -> bytes:
        decoder = self._decoder
        content = decoder.decompress(decoder.unconsumed_tail + data, most)
        self.eof, self.unused_data = decoder.eof, decoder.unused_data
        self.needs_input = len(content) < most
        return content


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a compressed file holds a pickle."""
    decoder = _decoder(head)
    if not decoder:
        return False
    with path.open("rb") as file:
        start = file.read(_FIRST_BLOCK)
    try:
        return reader.claims(path, decoder().decompress(start, _HEAD))
    except (zlib.error, lzma.LZMAError, RuntimeError):
        return False


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the dumped value as a tree."""
    with path.open("rb") as file:
        head = file.read(len(_LZ4))
    if decoder := _decoder(head):
        path = compression.unpacked_by(decoder, path, resources, settings)
    elif head == _LZ4:
        return raw.undecoded(path, resources, "it is compressed with LZ4; install the package lz4")
    return reader.read(path, settings, resources)


def _decoder(head: bytes) -> Callable[[], Any] | None:
    if head.startswith(b"x"):
        return _Zlib
    if head.startswith(b"]\0"):
        return lzma.LZMADecompressor
    if head.startswith(_LZ4) and find_spec("lz4"):
        return import_module("lz4.frame").LZ4FrameDecompressor  # type: ignore[no-any-return]
    return None
