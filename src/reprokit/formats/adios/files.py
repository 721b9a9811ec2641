"""Reads what the ADIOS library does not tell: whether a BP file is whole, and writers' scalars."""

from __future__ import annotations

import io
import mmap
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from reprokit.core.errors import ReadError

_TAG = b"ADIOS-BP"
_INDEX_HEADER = _INDEX_RECORD = 64
_FOOTER = 28
_OWN_FILE = re.compile(r"md\.idx|md\.0|mmd\.0|data\.[0-9]+|profiling\.json|\.bpversion")
_OWN_BP3_FILE = re.compile(r".*\.[0-9]+|profiling\.json")
_STRING = 9
_DTYPES = {0: "i1", 1: "i2", 2: "i4", 4: "i8", 5: "f4", 6: "f8", 7: "g", 10: "c8", 11: "c16"}
_DTYPES |= {50: "u1", 51: "u2", 52: "u4", 54: "u8", 55: "i1"}
_VALUE, _DIMENSIONS, _STEP = 0, 4, 8
_FIELD_WIDTHS = {3: 8, 5: 4, 6: 8, 7: 4}
# BP5 spells a variable as its kind, width, type (16 is a struct), the struct's id, and its name.
_STRUCT = re.compile(rb"\0BP[^\0_]+_\d+_16_[0-9a-f]+_([^\0]+)")


@dataclass(frozen=True)
class BpLayout:
    """What a BP file's index and footer say of it."""

    engine: str
    finished: bool = True
    """Whether the writer closed it."""
    steps: int | None = None
    metadata: Path | None = None
    order: str = "<"
    indices: tuple[int, ...] = ()
    """Where in the metadata of BP3 and BP4 the lists of variables start."""
    structs: frozenset[str] = frozenset()
    """Variables that the library's Python side does not even list."""
    may_be_compressed: bool = True
    """Only BP5 says at one place that no variable has an operator."""


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file is BP3, which is known by its end."""
    return _tail(path, 2 * _FOOTER).startswith(_TAG)


def strays(folder: Path) -> list[Path]:
    """Return what lies in a BP file's folder besides its data, its metadata and its timers."""
    own = _OWN_FILE if (folder / "md.idx").exists() else _OWN_BP3_FILE
    return [entry for entry in folder.iterdir() if not own.fullmatch(entry.name)]


def survey(path: Path) -> BpLayout:
    """Return the layout of a BP file, and raise if it is not whole.

    The library reads a short index as fewer steps, and waits for ever on short BP3 data.
    """
    if not path.is_dir():
        for part in Path(f"{path}.dir").glob("*.[0-9]*"):
            _footer(part)
        order, start = _footer(path)
        return BpLayout("BP3", True, None, path, order, (start,))
    _require((path / "md.idx").is_file() and (path / "md.0").is_file(), path / "md.idx")
    index = (path / "md.idx").read_bytes()
    _require(len(index) >= _INDEX_HEADER and index.startswith(_TAG), path / "md.idx")
    order, version = ">" if index[36] else "<", index[37]
    if version == 4:
        _require(len(index) % _INDEX_RECORD == 0, path / "md.idx")
        records = list(struct.iter_unpack(f"{order}8Q", index[_INDEX_HEADER:]))
        end = max((record[5] for record in records), default=_INDEX_HEADER)
        indices = tuple(record[3] for record in records)
        layout = BpLayout("BP4", not index[38], len(records), path / "md.0", order, indices)
    else:
        ends = list(_step_ends(index, order, path / "md.idx"))
        end, layout = max(ends, default=0), BpLayout(f"BP{version}", not index[39], len(ends))
        _require((path / "mmd.0").is_file(), path / "mmd.0")
        types = (path / "mmd.0").read_bytes()
        structs = frozenset(map(os.fsdecode, _STRUCT.findall(types)))
        layout = replace(layout, structs=structs, may_be_compressed=b"MetaArrayOp" in types)
    size = (path / "md.0").stat().st_size
    _require(size >= end, path / "md.0")
    _require(size == end or not layout.finished, path / "md.idx")
    return layout


def _step_ends(index: bytes, order: str, path: Path) -> Iterator[int]:
    """Yield where in BP5's metadata each step of the index ends."""
    position = _INDEX_HEADER
    while position < len(index):
        _require(position + 25 <= len(index), path)
        kind, length, start, size = struct.unpack_from(f"{order}c3Q", index, position)
        position += 9 + length
        if kind == b"s":
            yield start + size
    _require(position == len(index), path)


def _footer(path: Path) -> tuple[str, int]:
    """Check a BP3 footer, and return the byte order and where the list of variables starts."""
    footer = _tail(path, _FOOTER)
    _require(len(footer) == _FOOTER, path)
    order = ">" if footer[-4] else "<"
    groups, variables, attributes = struct.unpack_from(f"{order}3Q", footer)
    _require(footer[-1] == 3 and groups < variables < attributes < path.stat().st_size, path)
    # Of two files end to end, the last footer's offsets lead into the first file, up to its footer.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(footer, attributes) < len(content) - _FOOTER:
            raise ReadError(f"{path.name} holds several files end to end; store each by itself")
    return order, variables


def _tail(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - count, 0))
        return file.read()


def _require(condition: bool, path: Path) -> None:
    if not condition:
        raise ReadError(f"{path.name} is missing, damaged or cut short; write or copy it again")


def scalars(layout: BpLayout) -> dict[str, list[list[Any]]]:
    """Return every writer's value for each scalar of BP3 or BP4, and each step that has it."""
    assert layout.metadata
    found: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    with layout.metadata.open("rb") as file:
        for start in layout.indices:
            file.seek(start)
            for name, step, value in _Cursor(file, layout.order).scalars(layout.engine == "BP3"):
                found[name][step].append(value)
    return {name: [steps[step] for step in sorted(steps)] for name, steps in found.items()}


@dataclass(frozen=True)
class _Cursor:
    """Parses the index of variables in BP3 and BP4."""

    file: IO[bytes]
    order: str

    def scalars(self, with_folders: bool) -> Iterator[tuple[str, int, Any]]:
        """Yield the name, step and value of each block of a scalar."""
        count, _ = self._numbers("IQ")
        for _ in range(count):
            entry = self._part("I")
            _number, _group, name = entry._numbers("I"), entry._text(), entry._text()
            if with_folders:
                name = "/".join(filter(None, [entry._text(), name]))
            else:
                entry._numbers("H")
            kind, blocks = entry._numbers("BQ")
            for _ in range(blocks):
                entry._numbers("B")
                found = entry._part("I")._scalar(kind)
                if not found:
                    break
                yield name, *found

    def _scalar(self, kind: int) -> tuple[int, Any] | None:
        """Read a block's step and value from its tagged fields. Return None for an array."""
        fields: dict[int, Any] = {}
        while len(fields) < 2:
            tag = self.file.read(1)
            if not tag:
                break
            if tag[0] == _STEP:
                (fields[_STEP],) = self._numbers("I")
            elif tag[0] == _VALUE and kind == _STRING:
                fields[_VALUE] = self._text()
            elif tag[0] == _VALUE and kind in _DTYPES:
                dtype = np.dtype(self.order + _DTYPES[kind])
                fields[_VALUE] = np.frombuffer(self.file.read(dtype.itemsize), dtype)[0]
            elif tag[0] == _DIMENSIONS:
                self._numbers("B")
                self._part("H")
            elif tag[0] in _FIELD_WIDTHS:
                self.file.read(_FIELD_WIDTHS[tag[0]])
            else:
                break
        return (fields[_STEP], fields[_VALUE]) if len(fields) == 2 else None

    def _numbers(self, codes: str) -> tuple[int, ...]:
        layout = struct.Struct(self.order + codes)
        return layout.unpack(self.file.read(layout.size))

    def _part(self, length: str) -> _Cursor:
        return _Cursor(io.BytesIO(self.file.read(*self._numbers(length))), self.order)

    def _text(self) -> str:
        return os.fsdecode(self._part("H").file.read())
