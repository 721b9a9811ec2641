"""Reads numerals with the C extension, one by one or as a column."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from reprokit.core.numerics import extension
from reprokit.core.tree import Values

# The bits of a column's `marks`.
FRACTION = 1
"""It has a number that is not an integer."""
POINT = 2
"""It has a point that can only be decimal."""
GROUPED = 4
"""It has a point that could separate thousands, as in 1.234."""


class PlainColumn(NamedTuple):
    """Numerals that float64 holds without loss."""

    floats: Values
    digits: int
    marks: int


def plain_column(cells: Sequence[str]) -> PlainColumn | None:
    """Read cells as numbers. None if C declines one of them, as it does a code such as 007."""
    if not (extension.enabled and cells):
        return None
    text = "\n".join([*cells, ""]).encode(errors="replace")
    floats, seen = np.empty(len(cells)), np.zeros(2, np.uint8)
    done = extension.native.read_rows(text, b",", powers_of_ten(), floats, seen)
    return PlainColumn(floats, *seen.tolist()) if done == (len(cells), len(text)) else None


def typed(floats: Values, marks: int) -> Values:
    """Return a column as integers if none of its numerals has a fraction."""
    return floats if marks & FRACTION else floats.astype(np.int64)


def sped_up(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Return a parser that reads plain numerals in C, and hands all others to `parse`."""
    if not extension.enabled:
        return parse
    return partial(extension.native.parse_numeral, powers_of_ten(), parse)


@cache
def powers_of_ten() -> bytes:
    """Return the C parser's table of the powers of ten from 10^-342 to 10^308.

    Each entry holds the leading 128 bits, and the power of two of the upper 64.
    """
    table = []
    for power in range(-342, 309):
        wide = 10**power << 1300 if power >= 0 else (1 << 1300) // 10**-power
        excess = wide.bit_length() - 128
        table.append(struct.pack("=QQq", *divmod(wide >> excess, 2**64), excess + 64 - 1300))
    return b"".join(table)
