"""Asks charset-normalizer which of the documented encodings some bytes are in.

The library is shown only the few bytes that decide the matter. Given a whole file, it would hold it
in memory, read every line as Windows-1252 for the sake of one, and take damaged UTF-16 for Latin-1.
"""

from __future__ import annotations

import codecs
import math
from functools import cache

_WIDE = ("utf_32", "utf_16")
_EIGHT_BIT = ("cp1252", "latin_1")


def wide_encoding(head: bytes) -> str | None:
    """Return "utf-16" or "utf-32" if a file starts with that byte-order mark, or else None."""
    if 0xFF not in head[:4]:  # all these marks have it, so most files are spared the import
        return None
    return _first_that_fits(head[:4] if b"\0\0" in head[:4] else head[:2], _WIDE)


def decode_eight_bit(data: bytes) -> str:
    """Decode a line that is not UTF-8. A byte is the same character whatever stands around it."""
    return codecs.charmap_decode(data, "strict", _eight_bit_characters())[0]


@cache
def _eight_bit_characters() -> str:
    every_byte = (bytes([value]) for value in range(256))
    return "".join(byte.decode(str(_first_that_fits(byte, _EIGHT_BIT))) for byte in every_byte)


def _first_that_fits(data: bytes, encodings: tuple[str, ...]) -> str | None:
    """Return the first of the encodings that the library finds possible.

    Its ranking by what looks like language is not used, since that misreads short texts.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=list(encodings), threshold=math.inf)
    possible = {name for match in matches for name in match.could_be_from_charset}
    return next((codecs.lookup(name).name for name in encodings if name in possible), None)
