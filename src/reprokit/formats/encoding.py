"""Text as people save it: with any line ending, a byte-order mark, or in Latin-1."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from reprokit.core.errors import ReadError

LONGEST_LINE = 1 << 26

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_UNDECODED = re.compile("[\udc80-\udcff]")


def looks_like_text(head: bytes) -> bool:
    if head.startswith(_UTF16):
        text = head.decode("utf-16", errors="replace")
        return sum(map(str.isascii, text)) > len(text) * 0.7 and not _CONTROL.search(text.encode())
    undecoded = _UNDECODED.findall(head.decode(errors="surrogateescape"))
    return not _CONTROL.search(head) and len(undecoded) <= len(head) * 0.3


def read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as raw:
        encoding = "utf-16" if raw.read(2) in _UTF16 else "utf-8-sig"
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        while line := file.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise ReadError(
                    f"{path} has a line of over {LONGEST_LINE:,} characters; "
                    "the rule `reader: bytes` compares it as it is"
                )
            if not line.isascii() and _UNDECODED.search(line):
                line = line.encode(errors="surrogateescape").decode("latin-1")
            yield line


def read_text(path: Path) -> str:
    return "".join(read_lines(path))
