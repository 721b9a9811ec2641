"""A finding's picture as three curves, or as three images in colours that anyone can tell apart."""

from __future__ import annotations

import struct
import zlib
from base64 import b64decode, b64encode
from functools import cache
from typing import NamedTuple

import numpy as np

from reprokit.core.evidence.pictures import BLANK, LEVELS, OUTSIDE
from reprokit.core.finding import Picture

VALUES = ("1b1840", "2c5586", "2f9096", "8cc678", "fbf1a2")
CHANGES = ("123f85", "6ba3d6", "f6f6f4", "f0a35e", "96300a")
"""Lightness rises evenly through the first, and falls to both sides of the second."""
_BLANK = "e040c8"


class Panel(NamedTuple):
    """One of a picture's three parts, with the ends of its scale."""

    title: str
    image: str
    """A data URL; or for a curve, a path in a box of its pixels by `LEVELS`."""
    blanks: str
    colours: tuple[str, ...]
    low: str
    high: str


def panels(picture: Picture) -> list[Panel]:
    """Draw the reference, the candidate and their difference."""
    low, high = picture.range
    digits = next((n for n in range(3, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 3)
    values = f"{low:.{digits}g}", f"{high:.{digits}g}"
    changes = f"{-picture.largest:.2g}", f"{picture.largest:.2g}"
    reference, candidate, difference = map(b64decode, picture.pixels)
    return [
        _panel("Reference", reference, picture.size, VALUES, values),
        _panel("Candidate", candidate, picture.size, VALUES, values),
        _panel("Difference", difference, picture.size, CHANGES, changes),
    ]


def _panel(
    title: str, pixels: bytes, size: list[int], colours: tuple[str, ...], span: tuple[str, str]
) -> Panel:
    if len(size) == 2:
        return Panel(title, _png(pixels, size[1], colours), "", colours, *span)
    line = "".join(
        f"{'L' if i and pixels[i - 1] != BLANK else 'M'}{i + 0.5} {LEVELS - level}"
        for i, level in enumerate(pixels)
        if level != BLANK
    )
    blanks = "".join(f"M{i} 0h1v{LEVELS}h-1z" for i, level in enumerate(pixels) if level == BLANK)
    return Panel(title, line, blanks, colours, *span)


def caption(picture: Picture) -> str:
    """Say which part of the array a picture shows, and how to read it."""
    if picture.borders is not None:
        return _caption_on_mesh(picture)
    axes, shape = picture.axes, picture.shape
    part = "The whole array"
    if len(axes) < len(shape):
        cut = ", ".join(":" if axis in axes else str(i) for axis, i in enumerate(picture.through))
        part = f"[{cut}] of an array of shape {tuple(map(int, shape))}"
    if len(axes) == 2:
        names = zip(picture.names or [None, None], axes, strict=True)
        down, across = (name or f"axis {axis}" for name, axis in names)
        sentences = [
            f"{part}, with {down} running down and {across} across",
            "The ring marks the worst element",
        ]
    else:
        sentences = [part, "The dotted line marks the worst element"]
    if picture.size != [shape[axis] for axis in axes]:
        sentences.append("Each point shows the element there that differs most")
    if picture.complex:
        sentences.append("Magnitudes are shown")
    if any(BLANK in b64decode(text) for text in picture.pixels):
        sentences.append("Pink is NaN, infinite or masked")
    return ". ".join(sentences) + "."


def _caption_on_mesh(picture: Picture) -> str:
    up, across = picture.names or "yx"
    sentences = [
        f"The mesh, with {across} running across and {up} up",
        "Each point shows the element behind it that differs most, and the ring marks the worst",
    ]
    if picture.borders:
        sentences.append(
            "The lines are the borders between the mesh's pieces, at the depth of the worst element"
        )
    return ". ".join(sentences) + "."


def _png(pixels: bytes, width: int, colours: tuple[str, ...]) -> str:
    """Return the pixels as the data URL of a PNG with a palette."""
    rows = b"".join(b"\0" + pixels[i : i + width] for i in range(0, len(pixels), width))
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, len(pixels) // width, 8, 3, 0, 0, 0),
        b"PLTE" + _palette(colours),
        b"tRNS" + b"\xff" * OUTSIDE + b"\0",
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return "data:image/png;base64," + b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


@cache
def _palette(colours: tuple[str, ...]) -> bytes:
    anchors = np.array([list(bytes.fromhex(colour)) for colour in colours])
    shares = np.linspace(0, 1, LEVELS + 1)
    if colours is CHANGES:  # by the root, so that a small difference shows beside a large one
        shares = (1 + np.sign(2 * shares - 1) * abs(2 * shares - 1) ** 0.5) / 2
    ramp = [np.interp(shares, np.linspace(0, 1, len(colours)), channel) for channel in anchors.T]
    return np.array(ramp, np.uint8).T.tobytes() + bytes.fromhex(_BLANK) * (BLANK - LEVELS)
