"""Lists the arrays in one of VTK's XML files, and how many values each really holds."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from xml.parsers import expat

import numpy as np

from reprokit.core.tree import Values
from reprokit.formats.meshes.cells import damaged

NUMERIC = re.compile(r"U?Int(?:8|16|32|64)|Float(?:32|64)")
"""The types of numbers."""
_AT_ONCE = 1 << 20
_APPENDED = re.compile(rb"<AppendedData\b[^>]*>\s*_?")
_END = re.compile(rb"</AppendedData\s*>\s*</VTKFile\s*>[\s\0]*\Z")
_BLANKS = b" \t\r\n"
_ARRAYS = ("DataArray", "Array")
_SECTIONS = {
    *("Piece", "FieldData", "PointData", "CellData", "Points", "Coordinates"),
    *("Cells", "Verts", "Lines", "Polys", "Strips"),
}


@dataclass(eq=False)
class Stored:
    """One array in the file."""

    section: str
    """The element that it lies in, such as `PointData`."""
    attributes: Mapping[str, str]
    piece: int | None
    values: Values | None = None
    """Its numbers, if it is text. Strings are the numbers of their bytes."""
    data: bytes | range = b""
    """Its header and values, if it is binary. Those that are raw are left in the file."""
    size: int = 0
    """How many bytes its values take once they are unpacked, if it is binary."""

    @property
    def name(self) -> str:
        return self.attributes.get("Name", "")

    @property
    def format(self) -> str:
        given = self.attributes.get(
            "format", "appended" if "offset" in self.attributes else "ascii"
        )
        return given.lower()


@dataclass
class Markup:
    """A file's structure."""

    file: Mapping[str, str] = field(default_factory=dict)
    """The attributes of `VTKFile`."""
    data_set: Mapping[str, str] = field(default_factory=dict)
    """Those of the element inside it."""
    pieces: list[Mapping[str, str]] = field(default_factory=list)
    """Those of each `Piece`."""
    arrays: list[Stored] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    """The kinds of remark that it has beside its data."""


def scan(path: Path) -> Markup:
    """Go through a file. Raise if it is cut short, or has bytes that belong to nothing."""
    if not path.stat().st_size:
        raise damaged("it is empty")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return _Scanner(content).markup()
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise damaged(f"it is not valid as VTK's XML ({error})") from None


class _Scanner:
    """Builds the markup from expat's events."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        self._first = max(content.find(b"<", 0, _AT_ONCE), 0)
        self._found = Markup()
        self._open: list[str] = []
        self._text: list[str] = []
        self._is_raw = False
        self._parser = expat.ParserCreate()

    def markup(self) -> Markup:
        content, parser = self._content, self._parser
        if content[: self._first].removeprefix(b"\xef\xbb\xbf").strip():
            raise ValueError("there is other text before its first tag")
        parser.buffer_text, parser.buffer_size = True, _AT_ONCE
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        parser.CommentHandler = lambda _: self._found.notes.setdefault("comments")
        appended = _APPENDED.search(content)
        stop = appended.end() if appended else len(content)
        for offset in range(self._first, stop, _AT_ONCE):
            parser.Parse(content[offset : min(offset + _AT_ONCE, stop)], False)
        parser.Parse(b"</AppendedData></VTKFile>" if appended else b"", True)
        del self._parser  # its handlers hold this object
        self._measure_appended(stop, is_there=bool(appended))
        return self._found

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        found, depth = self._found, len(self._open)
        if depth == 0:
            found.file = attributes
        elif depth == 1 and tag == found.file.get("type"):
            found.data_set = attributes
        elif tag == "AppendedData":
            self._is_raw = attributes.get("encoding") == "raw"
        elif tag == "Piece":
            found.pieces.append(attributes)
        elif tag in _ARRAYS:
            self._start_array(attributes)
        elif tag == "InformationKey" and attributes.get("name", "").endswith("_RANGE"):
            pass  # VTK's cache of what it has worked out from the values
        elif tag not in _SECTIONS and "InformationKey" not in self._open:
            found.notes.setdefault(f"elements {tag}")
        self._open.append(tag)

    def _start_array(self, attributes: dict[str, str]) -> None:
        if any(outer in _ARRAYS for outer in self._open):
            raise ValueError("an array lies inside another")
        piece = len(self._found.pieces) - 1 if "Piece" in self._open else None
        self._found.arrays.append(Stored(self._open[-1], attributes, piece))
        if any(name.startswith("ComponentName") for name in attributes):
            self._found.notes.setdefault("names of components")

    def _characters(self, text: str) -> None:
        if self._open[-1] in _ARRAYS:
            self._text.append(text)
        elif text.strip() and self._open[-1] in (*_SECTIONS, "VTKFile"):
            self._found.notes.setdefault("text outside the arrays")

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag not in _ARRAYS:
            return
        array = self._found.arrays[-1]
        if array.format == "ascii":
            array.values = _parsed(self._text, array)
        elif array.format == "binary":
            array.data = _decoded("".join(self._text).encode())
            array.size = self._size(array.data)
        elif array.format != "appended" or "".join(self._text).strip():
            raise ValueError(f"{array.name} does not have the format {array.format}")
        self._text = []

    def _measure_appended(self, start: int, *, is_there: bool) -> None:
        """Give each appended array the bytes up to the next one."""
        content = self._content
        arrays = [array for array in self._found.arrays if array.format == "appended"]
        end = _END.search(content, max(start, len(content) - 4096))
        if (arrays or is_there) and not end:
            raise ValueError("its appended data is missing, or does not end the file")
        stop = end.start() if end else start
        starts = sorted({start + int(array.attributes["offset"]) for array in arrays})
        if content[start : min([*starts, stop])].strip():
            raise ValueError("some of its appended data belongs to no array")
        ends = dict(zip(starts, [*starts[1:], stop], strict=False))
        for array in arrays:
            first = start + int(array.attributes["offset"])
            last = min(ends[first], stop)
            if self._is_raw:
                array.data = range(first, last)
                with memoryview(content) as view, view[first:last] as own:
                    array.size = self._size(own, may_be_padded=True)
            else:
                array.data = _decoded(content[first:last])
                array.size = self._size(array.data)

    def _size(self, data: bytes | memoryview, *, may_be_padded: bool = False) -> int:
        """Return the unpacked size of a binary array's values, which follow its header."""
        file = self._found.file
        order: Literal["big", "little"] = (
            "big" if file.get("byte_order") == "BigEndian" else "little"
        )
        width = 8 if file.get("header_type") == "UInt64" else 4

        def word(number: int) -> int:
            if (number + 1) * width > len(data):
                raise ValueError("an array ends inside its header")
            return int.from_bytes(data[number * width : (number + 1) * width], order)

        def ends_at(stop: int) -> bool:
            return stop == len(data) or (may_be_padded and bytes(data[stop:]).isspace())

        if not len(data):
            return 0
        count = word(0)
        if not file.get("compressor"):
            return count if ends_at(width + count) else len(data) - width  # some count wrongly
        if not count:
            return 0
        if not ends_at((3 + count) * width + sum(word(3 + block) for block in range(count))):
            raise ValueError("a compressed array is not as long as its header says")
        return word(1) * (count - 1) + (word(2) or word(1))


def _parsed(texts: list[str], array: Stored) -> Values:
    """Parse an array's text. VTK would read `-inf` as `inf`, and `1.0-100` as two numbers."""
    type = array.attributes.get("type", "")
    dtype = np.dtype(type.lower() if NUMERIC.fullmatch(type) else np.int64)
    parts, rest = [], ""
    for text in [*texts, " "]:
        words = (rest + text).split()
        rest = "" if text[-1].isspace() else words.pop()
        try:
            with np.errstate(over="ignore"):
                parts.append(np.array(words, dtype))
        except (ValueError, OverflowError) as error:
            raise damaged(f"{array.name or array.section} is not all {type} ({error})") from None
    return np.concatenate(parts)


def _decoded(text: bytes) -> bytes:
    """Decode base64 whose header and values may be encoded apart, each with its own padding."""
    import pybase64  # of the extra; many times as fast as Python's own

    text, start, parts = text.strip(), 0, []
    if any(blank in text for blank in _BLANKS):
        text = text.translate(None, _BLANKS)
    while start < len(text):
        padding = text.find(b"=", start)
        stop = len(text) if padding < 0 else padding
        parts.append(
            pybase64.b64decode(text[start:stop] + b"=" * ((start - stop) % 4), validate=True)
        )
        start = stop + 1
    return b"".join(parts)
