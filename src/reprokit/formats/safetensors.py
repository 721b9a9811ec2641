"""Reads safetensors files: a JSON header that says where each tensor lies, and then the tensors."""

from __future__ import annotations

import math
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Group, Tree, later
from reprokit.formats.io import raw, tensors
from reprokit.formats.io.region import CUT_SHORT, Region, counts

LONGEST_HEADER = 100_000_000

_START = re.compile(rb'.{4}\0{4}\{\s*["}]', re.DOTALL)
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
_OTHERS = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}
_DAMAGED = "the safetensors header is damaged; write or copy the file again"


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file starts with a safetensors header."""
    return bool(_START.match(head)) and (b'"dtype"' in head or b'"__metadata__"' in head)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the tensors, with the file's metadata as attributes."""
    from reprokit.formats.documents import json

    content = raw.entire(path, resources)
    length = int.from_bytes(content.take(0, 8), "little")
    if length > LONGEST_HEADER:
        raise ReadError(f"not safetensors, or its header is over {LONGEST_HEADER:,} bytes long")
    header = content.take(8, length)
    try:
        entries = json.parse(header.decode())
        metadata = (entries.pop("__metadata__", None) or {}).items()
        layout = sorted(_entry(name, entry) for name, entry in entries.items())
    except (ReadError, ValueError, KeyError, TypeError, AttributeError):
        raise ReadError(_DAMAGED) from None

    children: dict[Name, Tree] = {Attribute(name): to_tree(text) for name, text in metadata}
    position = 0
    for start, stop, name, code, shape in layout:
        if start != position or stop < start:
            raise ReadError(_DAMAGED)
        region = Region(content.file, 8 + length + start, stop - start)
        children[name], position = later(_tensor, region, _type_name(code), shape), stop
    end = 8 + length + position
    if end != content.size:
        problem = CUT_SHORT if end > content.size else _DAMAGED
        raise ReadError(f"it has {content.size:,} bytes in place of {end:,}: {problem}")
    return Group(children=children)


class _HeaderEntry(NamedTuple):
    """What the header says of a tensor. Entries sort by their place in the file."""

    start: int
    stop: int
    name: str
    type_code: str
    shape: Shape


def _entry(name: str, entry: Any) -> _HeaderEntry:
    start, stop = counts(entry["data_offsets"])
    return _HeaderEntry(start, stop, name, str(entry["dtype"]), counts(entry["shape"]))


def _type_name(code: str) -> str:
    """Turn a code such as `F32` into a name such as `float32`."""
    name = re.sub(r"^(BF|[FIUC])(?=\d)", lambda kind: _KINDS[kind[1]], code)
    return _OTHERS.get(code, name.lower())


def _tensor(region: Region, name: str, shape: Shape) -> Tree:
    dtype = tensors.storage_dtype(name)
    if math.prod(shape) * dtype.itemsize != region.size:
        raise ReadError(_DAMAGED)
    return tensors.tensor(name, shape, region.elements(dtype, shape))
