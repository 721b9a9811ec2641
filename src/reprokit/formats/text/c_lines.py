"""Splits many lines into their words and numbers at once, with the C extension."""

from __future__ import annotations

from enum import IntFlag
from typing import NamedTuple

import numpy as np

from reprokit.core.line_batch import Kind, Numbers, is_wide
from reprokit.core.numerics import extension
from reprokit.core.tree import Values
from reprokit.formats.text import numerals
from reprokit.formats.text.c_numerals import powers_of_ten

_AFTER_LINE = b"\xfe"
_RECORD = np.dtype(
    [
        *[("text_end", "i8"), ("kinds_end", "i8"), ("values_end", "i8")],
        *[("cells", "i4"), ("digits", "u2"), ("traits", "u2")],
    ]
)


class Trait(IntFlag):
    """What a line may be by the rules of `log_rows`. A line without a trait surely is not that."""

    BLANK = 1
    """This one is certain."""
    ODD = 2
    """It has control characters, unusual blanks, an overflow, joined masks or empty cells."""
    ROW = 4
    MOSTLY_NUMBERS = 8
    ONLY_NUMBERS = 16
    HEADER = 32
    TITLED = 64
    """A header that starts with a label in capitals."""
    ASIDE = 128
    """A horizontal line or a message, either of which may stand between a header and its rows."""
    RULE = 256
    """A horizontal line."""


class SplitLines(NamedTuple):
    """The words and numbers of some lines."""

    joined_kinds: bytes
    ends: Values
    """Where each line's numbers end."""
    numbers: Numbers
    digits: int
    """The most significant digits among the fractions."""

    def kinds(self) -> list[Kind]:
        return self.joined_kinds.split(_AFTER_LINE)[:-1]


class Scan:
    """One pass over UTF-8 that ends in a line feed."""

    def __init__(self, text: bytes) -> None:
        records, kinds, values, is_integer, declined = extension.native.scan_lines(
            text, powers_of_ten()
        )
        self._text, self._kinds = text, kinds
        self._records = np.frombuffer(records, _RECORD)
        self._numbers = Numbers(np.frombuffer(values), np.frombuffer(is_integer, bool))
        self._declined = np.frombuffer(declined, np.int64).reshape(-1, 3)
        self.traits: Values = self._records["traits"].copy()
        self.cells: Values = self._records["cells"]
        """How many each line has, if it is a row."""

    def size_of(self, count: int) -> int:
        """Return how many bytes the first lines take."""
        return int(self._records["text_end"][count - 1])

    def split(self, count: int) -> SplitLines:
        """Return the words and numbers of the first lines."""
        records = self._records[:count]
        ends, digits = records["values_end"].copy(), int(records["digits"].max())
        numbers = self._numbers.at(slice(ends[-1]))
        declined = self._declined[self._declined[:, 0] < ends[-1]]
        if len(declined):
            tokens = [self._text[start:stop].decode() for _, start, stop in declined.tolist()]
            numbers = _with_parsed(numbers, declined[:, 0], tokens)
            digits = max(digits, numerals.most_digits(tokens))
        return SplitLines(self._kinds[: records["kinds_end"][-1]], ends, numbers, digits)


def _with_parsed(numbers: Numbers, positions: Values, tokens: list[str]) -> Numbers:
    """Fill in the numerals that the C extension has left to Python."""
    parsed = list(map(numerals.parse, tokens))
    values = numbers.values.astype(object if any(map(is_wide, parsed)) else np.float64)
    is_integer = numbers.is_integer.copy()
    values[positions] = parsed
    is_integer[positions] = [isinstance(number, int) for number in parsed]
    return Numbers(values, is_integer)
