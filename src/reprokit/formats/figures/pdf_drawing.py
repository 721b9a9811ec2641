"""Splits what a PDF page draws into its operations, whose numbers tolerances apply to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from reprokit.core.tree import Line, Lines, Number
from reprokit.formats.text import numerals

_STRING = r"\((?:\\.|[^\\()]|\((?:\\.|[^\\()])*+\))*+\)"
_REGULAR = r"[^\s()<>\[\]/%]"
_TOKEN = re.compile(
    rf"(?P<number>[-+]?(?:[0-9]{{1,99}}\.?[0-9]{{0,99}}|\.[0-9]{{1,99}})(?!{_REGULAR}))"
    rf"|(?P<operator>ID\s.*?\sEI(?!{_REGULAR})|{_REGULAR}+)"  # an inline image is one token
    rf"|{_STRING}|<[0-9A-Fa-f\s]*>|/{_REGULAR}*|%[^\r\n]*|\S",
    re.ASCII | re.DOTALL,
)


def operations(content: bytes) -> Lines:
    """Return a content stream with a line for each operation, wherever its own lines break."""
    return Lines(partial(_lines, content.decode("latin-1")))


def _lines(content: str) -> Iterator[Line]:
    words, start, count = [""], 0, 0
    values: list[Number] = []
    for token in _TOKEN.finditer(content):
        if token["number"]:
            values.append(numerals.as_fraction(numerals.parse(token[0])))
            words.append("")
        else:
            words[-1] += f" {token[0]}"
        if token["operator"]:
            count += 1
            yield Line(count, content[start : token.end()].strip(), tuple(words), tuple(values))
            words, values, start = [""], [], token.end()
    if words != [""]:
        yield Line(count + 1, content[start:].strip(), tuple(words), tuple(values))
