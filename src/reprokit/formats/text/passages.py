"""Applies `ignore_lines` and `ignore_text` to many lines of a file at once."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from reprokit.core.line_batch import Texts
from reprokit.core.tree import Values
from reprokit.formats.text.ignored_text import IgnoredText

_LONE_RETURN = re.compile(rb"\r(?!\n)")


class MaskedLine(NamedTuple):
    """A line of which `ignore_text` has masked some pieces."""

    row: int
    pieces: int


class Passage(NamedTuple):
    """Consecutive whole lines of a file. Rows count from its first line."""

    first: int
    """That line's number."""
    in_file: bytes
    ends: Values
    """Where each line ends in there, after its line feed."""
    text: bytes
    """The same lines as the rules leave them. One that is set aside is blank."""
    skipped: Sequence[int] = ()
    masked: Sequence[MaskedLine] = ()

    def size_in_file(self, rows: int) -> int:
        """Return how many bytes the first rows take in the file."""
        return int(self.ends[rows - 1])

    def as_in_file(self, rows: Values) -> Texts:
        """Return some rows that are not blank, unmasked and without their endings."""
        starts, feeds = np.append(0, self.ends)[rows], self.ends[rows] - 1
        has_return = np.frombuffer(self.in_file, np.uint8)[feeds - 1] == ord("\r")
        return Texts(self.in_file[: feeds.max(initial=0)], starts, feeds - has_return - starts)

    def skipped_among(self, rows: int) -> int:
        """Count the lines that are set aside among the first rows."""
        return sum(row < rows for row in self.skipped)

    def pieces_among(self, rows: int) -> int:
        """Count the pieces that are masked in the first rows."""
        return sum(line.pieces for line in self.masked if line.row < rows)


def whole_lines(data: bytes) -> bytes:
    """Return the first lines that need no other decoding than UTF-8, and end in a line feed."""
    lone_return = _LONE_RETURN.search(data) if b"\r" in data else None
    data = data[: data.rfind(b"\n", 0, lone_return.start() if lone_return else None) + 1]
    if data.isascii():
        return data
    try:
        return data if unicodedata.is_normalized("NFC", data.decode()) else b""
    except UnicodeDecodeError as error:
        return whole_lines(data[: error.start])


def lines_of(text: bytes) -> list[str]:
    """Split what `whole_lines` gave into lines without their endings."""
    return (text.replace(b"\r", b"") if b"\r" in text else text).decode().split("\n")[:-1]


def of(
    data: bytes, first: int, unwanted: Sequence[re.Pattern[str]], ignored: IgnoredText
) -> Passage:
    """Apply the rules to what `whole_lines` gave."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    if not (unwanted or ignored.expressions):
        return Passage(first, data, ends, data)
    lines = lines_of(data)
    skipped, masked = _rows_that_match(unwanted, lines), []
    for row in skipped:
        lines[row] = ""
    for row in _rows_that_match(ignored.expressions, lines):
        line, before = lines[row], ignored.count
        if line.strip():
            lines[row] = ignored.in_line(line)
            masked.append(MaskedLine(row, ignored.count - before))
    return Passage(first, data, ends, "\n".join([*lines, ""]).encode(), skipped, masked)


def _rows_that_match(expressions: Sequence[re.Pattern[str]], lines: Sequence[str]) -> list[int]:
    rows: set[int] = set()
    for expression in expressions:
        rows.update(compress(count(), map(expression.search, lines)))
    return sorted(rows)
