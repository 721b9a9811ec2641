"""Gives a text file's lines in batches, so that a reader can work on whole columns at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, TextIO, TypeVar

from reprokit.core.errors import ReadError
from reprokit.formats.text.encodings import decode_eight_bit, wide_encoding

T = TypeVar("T")

BATCH = 1 << 21
"""About how many characters are read at a time."""
_UNENDED = "its last line has no line ending, so it may be cut short"


class Source:
    """Iterates over batches of lines, without their endings and without blank lines."""

    def __init__(self, path: Path, unwanted: Sequence[str] = ()) -> None:
        self.warning: str | None = None
        self._path = path
        self._unwanted = [re.compile(expression) for expression in unwanted]
        self._skipped = 0

    def __iter__(self) -> Iterator[list[str]]:
        for lines in self.with_blank_lines():
            yield list(filter(str.strip, lines))

    def with_blank_lines(self) -> Iterator[list[str]]:
        with self.open() as file:
            while text := file.read(BATCH):
                text += file.readline()
                if not text.endswith("\n"):
                    self.warning = _UNENDED
                yield self.lines(text)

    def open(self) -> TextIO:
        with self._path.open("rb") as file:
            wide = wide_encoding(file.read(4))
        errors = "strict" if wide else "surrogateescape"
        return self._path.open(encoding=wide or "utf-8-sig", errors=errors)

    def lines(self, text: str) -> list[str]:
        """Split text into its lines, less those that `ignore_lines` matches."""
        if "\0" in text:
            damaged("it holds a zero byte")
        lines = text.removesuffix("\n").split("\n")
        if " \n" in text or text.endswith(" "):
            lines = [line.rstrip(" ") for line in lines]
        if not text.isascii():
            lines = list(map(_decoded, lines))
        if not self._unwanted:
            return lines
        kept = [line for line in lines if not any(x.search(line) for x in self._unwanted)]
        self._skipped += len(lines) - len(kept)
        return kept

    @property
    def note(self) -> str | None:
        """A note on how many lines were set aside, or None if none were."""
        noun = "line" if self._skipped == 1 else "lines"
        return f"{self._skipped:,} {noun} set aside by ignore_lines" if self._skipped else None


def in_batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Gather lines or records into batches of about `BATCH` characters."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _decoded(line: str) -> str:
    data = line.encode(errors="surrogateescape")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return decode_eight_bit(data)


def damaged(cause: str, line: str | None = None) -> NoReturn:
    """Raise the error of a file that does not follow its format, and quote the line at fault."""
    quoted = f": {line[:100]!r}" if line is not None else ""
    raise ReadError(
        f"{cause}{quoted}. The file is damaged or cut short; write it again, "
        "or compare it with `reader: text`"
    )
