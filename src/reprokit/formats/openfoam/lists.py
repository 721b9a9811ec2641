"""Reads OpenFOAM's long lists of numbers, in ASCII and in binary."""

from __future__ import annotations

import re
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.tree import NUMBER, Array, Values
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.text import numerals

WIDTHS = {
    "label": (),
    "bool": (),
    "scalar": (),
    "vector": (3,),
    "vector2D": (2,),
    "sphericalTensor": (1,),
    "symmTensor": (6,),
    "tensor": (9,),
}
"""The shape of one item, for the types whose lists are binary in a binary file."""

_PLAIN = rb"[-+.0-9a-zA-Z\s]*+"
_FLAT = re.compile(_PLAIN + rb"(?=\))")
_TUPLES = re.compile(rb"(?:\s*+\(" + _PLAIN + rb"\))++\s*+(?=\))")
_COUNTED = re.compile(rb"(?:\s*+[0-9]++\s*+\([-0-9\s]*+\))++\s*+(?=\))")
_ONE_COUNTED = re.compile(r"([0-9]+)\s*\(([^)]*)\)")
_BLANK, _CLOSE = re.compile(rb"\s"), re.compile(rb"\)")
_PIECE = 1 << 20


class Ragged(NamedTuple):
    """A list of lists of integers, such as the points of each face."""

    sizes: Values
    values: Values


class Found(NamedTuple):
    """A list that was read, and the position of the bracket that closes it."""

    content: Array | Ragged
    end: int


def binary(data: mmap, start: int, count: int, item: str, arch: str) -> Found:
    """Return a binary list of items of one type, which is read when it is compared."""
    bits = dict(re.findall(r"(label|scalar)=(32|64)\b", arch))
    names = {"label": f"int{bits.get('label', 32)}", "bool": "uint8"}
    name = names.get(item, f"float{bits.get('scalar', 64)}")
    dtype = np.dtype(name).newbyteorder(">" if "MSB" in arch else "<")

    def read(block: Block) -> Values:
        stored = data[start + block.start * dtype.itemsize : start + block.stop * dtype.itemsize]
        return np.frombuffer(stored, dtype).astype(name)

    array = Array((count, *WIDTHS[item]), name, read)
    return Found(array, start + array.size * dtype.itemsize)


def printed(data: mmap, start: int) -> Found | None:
    """Read a list of numbers, of tuples or of counted lists. None if it holds anything else."""
    for pattern, parse in ((_FLAT, _flat), (_TUPLES, _tuples), (_COUNTED, _counted)):
        match = pattern.match(data, start)
        if match:
            content = parse(data, start, match.end())
            return None if content is None else Found(content, match.end())
    return None


def _pieces(data: mmap, start: int, stop: int, ending: re.Pattern[bytes]) -> Iterator[str]:
    """Yield a stretch of the file in pieces, each up to some `ending`."""
    while start < stop:
        cut = ending.search(data, min(start + _PIECE, stop), stop)
        end = cut.end() if cut else stop
        yield data[start:end].decode()
        start = end


def _flat(data: mmap, start: int, stop: int) -> Array | None:
    parts = []
    for piece in _pieces(data, start, stop, _BLANK):
        if not columns.are_numerals(piece):
            return None
        parts.append(numerals.parse_column(piece.split()))
    return _joined(parts, ())


def _tuples(data: mmap, start: int, stop: int) -> Array | None:
    parts, widths = [], set()
    for piece in _pieces(data, start, stop, _CLOSE):
        widths |= {len(row.split()) for row in piece.replace("(", " ").split(")")[:-1]}
        plain = piece.replace("(", " ").replace(")", " ")
        if len(widths) > 1 or 0 in widths or not columns.are_numerals(plain):
            return None
        parts.append(numerals.parse_column(plain.split()))
    return _joined(parts, (widths.pop(),))


def _counted(data: mmap, start: int, stop: int) -> Ragged | None:
    sizes, values = [], []
    for piece in _pieces(data, start, stop, _CLOSE):
        rows = _ONE_COUNTED.findall(piece)
        listed = " ".join(row for _, row in rows)
        if any(int(size) != len(row.split()) for size, row in rows):
            return None
        if not columns.are_numerals(listed):
            return None
        sizes.append(np.array([int(size) for size, _ in rows], np.int64))
        values.append(np.array(listed.split(), np.int64))
    return Ragged(np.concatenate(sizes), np.concatenate(values))


def _joined(parts: list[tuple[Values, int]], width: tuple[int, ...]) -> Array:
    """Join parsed pieces into an array whose items have this shape."""
    values = np.concatenate([np.empty(0, np.int64), *(values for values, _ in parts)])
    count = len(values) // width[0] if width else len(values)
    digits = max((digits for _, digits in parts), default=0)
    return columns.held(values, Axes((count, *width)), NUMBER, digits)
