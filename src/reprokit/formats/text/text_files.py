"""Reads text as people save it: with any line ending, and in any of the documented encodings."""

from __future__ import annotations

import codecs
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from reprokit.core.errors import ReadError
from reprokit.core.numerics import extension
from reprokit.formats.text import c_rows, passages
from reprokit.formats.text.c_rows import RowBatch
from reprokit.formats.text.encodings import decode_eight_bit, wide_encoding
from reprokit.formats.text.ignored_text import IgnoredText
from reprokit.formats.text.passages import Passage

_LINES_NAMED = 30
LONGEST_LINE = 1 << 24
LARGEST_DOCUMENT = 1 << 30
"""In bytes, for the formats that are parsed as a whole."""

_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_UNDECODED = re.compile("[\udc80-\udcff]")


def looks_like_text(head: bytes) -> bool:
    """Tell from a file's first bytes whether it is text."""
    if encoding := wide_encoding(head):
        text = head.decode(encoding, errors="replace")
        return sum(map(str.isascii, text)) > len(text) * 0.7 and not _CONTROL.search(text)
    text = head.decode(errors="surrogateescape")
    if _CONTROL.search(text[:16]) or weight_of_binary(text) > len(text):
        return False
    return len(_UNDECODED.findall(text)) <= len(head) * 0.3


def is_text_file(path: Path) -> bool:
    """Tell whether a path is a file that starts as text does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return looks_like_text(file.read(8192))


def weight_of_binary(text: str) -> float:
    """Weigh the control characters in a piece of text.

    A file whose weight exceeds its length is not text. A few zeros are allowed, since Fortran
    prints them for an unset string.
    """
    if not _CONTROL.search(text):
        return 0
    return math.inf if _CONTROL.search(text.replace("\0", "")) else 20 * text.count("\0")


def excerpt(text: str, line: int, column: int) -> str:
    """Quote the text around a line and column, which count from 1.

    Tabs and no-break spaces are made visible.
    """
    found = next(iter(text.split("\n", line)[line - 1 : line]), "")
    return repr(found[max(column - 40, 0) : column + 40]).replace("\\xa0", "<no-break space>")


def read_text(path: Path) -> str:
    """Return a whole file's text, with every line ending as a line feed."""
    if path.stat().st_size > LARGEST_DOCUMENT:
        raise ReadError(
            f"it has over {LARGEST_DOCUMENT:,} bytes, too many to hold in memory; "
            "`reader: text` compares it line by line"
        )
    with suppress(UnicodeDecodeError):
        text = path.read_bytes().decode("utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return "".join(WantedLines(path, ()).all(LARGEST_DOCUMENT))


class Bookmark(NamedTuple):
    """Where a line starts in a narrow file, and how much was set aside above it."""

    number: int
    offset: int
    skipped: int
    pieces: int


class WantedLines:
    """Iterates over a file's lines with their numbers, less those that `ignore_lines` matches.

    What the expressions of `ignore_text` capture is masked. The lines count from `first`.
    """

    def __init__(
        self, path: Path, unwanted: Sequence[str], ignored: Sequence[str] = (), first: int = 1
    ) -> None:
        self._first = first
        self.number = first - 1
        """Of the last line that was read."""
        self.unmasked: str | None = None
        """The last line as it stands in the file, if part of it was masked."""
        self._ignored = IgnoredText(ignored)
        self._path = path
        self._unwanted = [re.compile(expression) for expression in unwanted]
        self._skipped = 0
        self._first_skipped: dict[int, str] = {}
        """The first lines that were set aside, by their numbers."""
        self._file: io.TextIOWrapper | None = None
        self._offset = 0
        """Where in a narrow file the next line starts."""
        self._last_start = self._pieces_above = 0

    def __iter__(self) -> Iterator[tuple[int, str]]:
        self.number = self._first - 1
        self._skipped = self._ignored.count = 0
        for line in self.all(LONGEST_LINE):
            if self._unwanted and any(x.search(line.removesuffix("\n")) for x in self._unwanted):
                self._skipped += 1
                if len(self._first_skipped) < _LINES_NAMED:
                    self._first_skipped[self.number] = line.removesuffix("\n")
                continue
            masked, self._pieces_above = line, self._ignored.count
            if self._ignored.expressions and not line.isspace():
                masked = self._ignored.in_line(line)
            self.unmasked = None if masked == line else line.removesuffix("\n")
            yield self.number, unicodedata.normalize("NFC", masked)

    def all(self, longest: int) -> Iterator[str]:
        """Yield every line, also the unwanted ones. Raise at one that is longer than `longest`."""
        with self._path.open("rb") as raw:
            head = raw.read(4)
            encoding = wide_encoding(head)
            self._offset = raw.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
            self._file = _decoding(raw, encoding)
            try:
                while line := self._file.readline(longest + 2):
                    self.number += 1
                    yield self._tidied(line, longest)
            except UnicodeError:
                raise ReadError(
                    f"it starts as {encoding} text, but is cut short or damaged; save it again"
                ) from None
            finally:
                self._file.close()
                self._file = None

    def numbers(self, width: int, delimiter: str = "") -> Iterator[tuple[int, RowBatch]]:
        """Read the next lines in C while they are plain rows of numbers.

        Yields each batch with the number of its first line. Iteration over the lines goes on after
        them.
        """
        file = self._file
        has_rules = self._unwanted or self._ignored.expressions
        if not (extension.enabled and file and file.encoding == "utf-8") or has_rules:
            return
        raw = cast(BinaryIO, file.detach())
        try:
            for run in c_rows.runs(raw, self._offset, width, delimiter):
                first, self._offset = self.number + 1, run.stop
                self.number += run.columns.shape[1]
                yield first, run
        finally:
            raw.seek(self._offset)
            self._file = _decoding(raw, None)

    def bookmark(self) -> Bookmark:
        """Return the place of the last line that was read."""
        return Bookmark(self.number, self._last_start, self._skipped, self._pieces_above)

    def passage(self, start: Bookmark, size: int) -> Passage | None:
        """Return the lines within `size` bytes from a bookmark on, without moving there.

        None if they are not UTF-8 in its composed form.
        """
        if not (self._file and self._file.encoding == "utf-8"):
            return None
        data = passages.whole_lines(os.pread(self._file.fileno(), size, start.offset))
        if not data:
            return None
        ignored = IgnoredText([expression.pattern for expression in self._ignored.expressions])
        ignored.used = self._ignored.used
        return passages.of(data, start.number, self._unwanted, ignored)

    def go_on_after(self, start: Bookmark, passage: Passage, count: int) -> None:
        """Go on after the first `count` lines of a passage."""
        assert self._file
        raw = cast(BinaryIO, self._file.detach())
        self._offset = raw.seek(start.offset + passage.size_in_file(count))
        self._file = _decoding(raw, None)
        self.number = start.number + count - 1
        self._skipped = start.skipped + passage.skipped_among(count)
        if rows := [
            x for x in passage.skipped[: _LINES_NAMED - len(self._first_skipped)] if x < count
        ]:
            lines = passages.lines_of(passage.in_file[: passage.size_in_file(rows[-1] + 1)])
            self._first_skipped |= {start.number + row: lines[row] for row in rows}
        self._ignored.count = start.pieces + passage.pieces_among(count)

    def again(self, start: int, stop: int) -> list[str]:
        """Read the lines of a batch again, between two offsets in the file."""
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start).decode().splitlines(keepends=True)

    def _tidied(self, line: str, longest: int) -> str:
        """Move the offset past a line, and return it fully decoded with a plain ending."""
        self._last_start = self._offset
        self._offset += len(line if line.isascii() else line.encode(errors="surrogateescape"))
        if "\r" in line:
            line = line.rstrip("\r\n") + "\n"
        if len(line) > longest:
            raise ReadError(
                f"it has a line of over {longest:,} characters; "
                "the rule `reader: bytes` compares it as it is"
            )
        if not line.isascii() and _UNDECODED.search(line):
            return decode_eight_bit(line.encode(errors="surrogateescape"))
        return line

    @property
    def note(self) -> str | None:
        """A note on how much was set aside, or None if nothing was."""
        if not self._skipped:
            return self._ignored.note
        noun = "line" if self._skipped == 1 else "lines"
        lines = f"{self._skipped:,} {noun} set aside by ignore_lines"
        by_rule: dict[str, list[str]] = {}
        for number, line in sorted(self._first_skipped.items()):
            rule = next((x.pattern for x in self._unwanted if x.search(line)), "")
            by_rule.setdefault(rule, []).append(str(number))
        named = [f"'{rule}' at {', '.join(numbers)}" for rule, numbers in by_rule.items()]
        more = ["and so on"] if self._skipped > len(self._first_skipped) else []
        return "; ".join(filter(None, [f"{lines} ({'; '.join(named + more)})", self._ignored.note]))


def _decoding(raw: BinaryIO, wide: str | None) -> io.TextIOWrapper:
    errors = "strict" if wide else "surrogateescape"
    return io.TextIOWrapper(raw, wide or "utf-8", errors, newline="")
