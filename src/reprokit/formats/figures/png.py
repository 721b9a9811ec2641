"""Reads PNG with Pillow, as its pixels. The other chunks are attributes."""

from __future__ import annotations

import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from reprokit.core import arrays
from reprokit.core.blocks import Index
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Array, Group, Tree, constant
from reprokit.formats.io import effort, raw
from reprokit.formats.io.leftovers import Span

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK = struct.Struct(">I4s")
_IMAGE = struct.Struct(">IIBB")
_PIXELS = (b"IHDR", b"PLTE", b"IDAT", b"fdAT", b"IEND")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_BOOKKEEPING = re.compile(r"tIME|Software|Creation Time|date:\w+|(?:create|modify)-date")
_CHANNELS = ("red", "green", "blue", "alpha")
_DAMAGED = "it is damaged, cut short or not PNG; write it again"


class _Chunk(NamedTuple):
    type: bytes
    data: bytes
    stop: int


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the pixels, by row, column and channel."""
    header, *chunks = (c for c in _chunks(path) if c.type == b"IHDR" or c.type not in _PIXELS)
    width, height, depth, colours = _IMAGE.unpack_from(header.data)
    if depth > 8 and colours:
        return raw.undecoded(path, resources, "Pillow reads only 8 of each colour's 16 bits")
    try:
        with PngImageFile(path) as image:
            count = 4 * width * height * image.n_frames
            effort.require_stored(count, count, path.stat().st_size, settings)
            pixels = _pixels(image, deep=depth > 8)
            texts = image.text
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ReadError(f"{_DAMAGED} ({error})") from None
    notes: dict[str, list[str]] = defaultdict(list)
    for chunk in chunks:
        if chunk.type in _TEXTS:
            name = chunk.data.partition(b"\0")[0].decode("latin-1")
            # Of several texts with one name, Pillow keeps the last.
            repeated = sum(other.data.startswith(f"{name}\0".encode("latin-1")) for other in chunks)
            notes[name].append(
                str(texts[name]) if repeated == 1 and name in texts else chunk.data.hex()
            )
        elif chunk.type != b"tRNS" or depth > 8:  # otherwise it is among the pixels
            notes[chunk.type.decode("latin-1")].append(chunk.data.hex())
    aside = [] if settings.all_attributes else sorted(filter(_BOOKKEEPING.fullmatch, notes))
    children: dict[Name, Tree] = {
        Attribute(name): constant(TEXT, "\n".join(values))
        for name, values in notes.items()
        if name not in aside
    }
    skipped = f"when and how it was written: {', '.join(aside)} (all_attributes compares them)"
    return Group(children={"pixels": pixels, **children}, skipped=skipped if aside else None)


def extent(path: Path) -> list[Span]:
    """Return the span from the signature to the chunk that ends the image."""
    return [Span(0, max(chunk.stop for chunk in _chunks(path)))]


def _chunks(path: Path) -> Iterator[_Chunk]:
    """Yield the chunks. Pillow neither checks them all nor tells of all."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise ReadError(_DAMAGED)
        type = b""
        while type != b"IEND":
            length, type = _CHUNK.unpack(file.read(_CHUNK.size).ljust(_CHUNK.size, b"\xff"))
            data = file.read(min(length, size))
            if file.read(4) != zlib.crc32(data, zlib.crc32(type)).to_bytes(4):
                raise ReadError(_DAMAGED)
            yield _Chunk(type, data, file.tell())


def _pixels(image: Any, *, deep: bool) -> Array:
    """Return colours as RGBA however they are stored, and grey of 16 bits as it is."""
    frames = []
    for frame in range(image.n_frames):
        image.seek(frame)
        frames.append(np.asarray(image, np.uint16) if deep else np.asarray(image.convert("RGBA")))
    axes = ["frame"] if len(frames) > 1 else []
    axes += ["y", "x"]

    def label(index: Index) -> str:
        place = [f"{axis}={position}" for axis, position in zip(axes, index, strict=False)]
        return ", ".join(place if deep else [*place, _CHANNELS[index[-1]]])

    array = arrays.in_memory(np.stack(frames) if len(frames) > 1 else frames[0])
    assert isinstance(array, Array)
    return replace(array, label=label)
