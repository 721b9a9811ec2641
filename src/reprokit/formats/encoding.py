"""Text as people save it: with any line ending, a byte-order mark, or in Windows' Latin-1."""

from __future__ import annotations

import codecs
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from reprokit.core.errors import ReadError

LONGEST_LINE = 1 << 24
LARGEST_DOCUMENT = 1 << 30
"""In bytes, for the formats that are parsed as a whole."""

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WINDOWS = {byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 160)}


def looks_like_text(head: bytes) -> bool:
    if encoding := _wide_encoding(head):
        text = head.decode(encoding, errors="replace")
        return sum(map(str.isascii, text)) > len(text) * 0.7 and not _CONTROL.search(text)
    text = head.decode(errors="surrogateescape")
    if _CONTROL.search(text[:16]) or weight_of_binary(text) > len(text):
        return False
    return len(_UNDECODED.findall(text)) <= len(head) * 0.3


def weight_of_binary(text: str) -> float:
    """Above the length of the whole, it is no text. Fortran prints zeros for an unset string."""
    if not _CONTROL.search(text):
        return 0
    return math.inf if _CONTROL.search(text.replace("\0", "")) else 20 * text.count("\0")


def excerpt(text: str, line: int, column: int) -> str:
    """What stands around a place, with tabs and no-break spaces made visible. Both count from 1."""
    found = next(iter(text.split("\n", line)[line - 1 : line]), "")
    return repr(found[max(column - 40, 0) : column + 40]).replace("\\xa0", "<no-break space>")


def read_lines(path: Path, longest: int = LONGEST_LINE) -> Iterator[str]:
    with _open(path) as file:
        try:
            while line := file.readline(longest + 1):
                if len(line) > longest:
                    raise ReadError(
                        f"it has a line of over {longest:,} characters; "
                        "the rule `reader: bytes` compares it as it is"
                    )
                if not line.isascii() and _UNDECODED.search(line):
                    line = line.encode(errors="surrogateescape").decode("latin-1")
                    line = line.translate(_WINDOWS)
                yield line
        except UnicodeError:
            raise ReadError(
                f"it starts as {file.encoding} text, but is cut short or damaged; save it again"
            ) from None


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_DOCUMENT:
        raise ReadError(
            f"it has over {LARGEST_DOCUMENT:,} bytes, too many to hold in memory; "
            "`reader: text` compares it line by line"
        )
    return "".join(read_lines(path, LARGEST_DOCUMENT))


class WantedLines:
    """A file's lines with their numbers, less those that `ignore_lines` sets aside."""

    def __init__(self, path: Path, unwanted: Sequence[str]) -> None:
        self._path = path
        self._unwanted = [re.compile(expression) for expression in unwanted]
        self._skipped = 0

    def __iter__(self) -> Iterator[tuple[int, str]]:
        self._skipped = 0
        for number, line in enumerate(read_lines(self._path), 1):
            if self._unwanted and any(x.search(line.removesuffix("\n")) for x in self._unwanted):
                self._skipped += 1
            else:
                yield number, unicodedata.normalize("NFC", line)

    @property
    def note(self) -> str | None:
        count = self._skipped
        return f"{count:,} line{'s' * (count > 1)} set aside by ignore_lines" if count else None


def _wide_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)


def _open(path: Path) -> TextIO:
    with path.open("rb") as raw:
        encoding = _wide_encoding(raw.read(4))
    if encoding:
        return path.open(encoding=encoding)
    return path.open(encoding="utf-8-sig", errors="surrogateescape")
