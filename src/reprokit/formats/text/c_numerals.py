"""Reads single numerals with the C extension."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, partial

from reprokit.core.numerics import extension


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
