"""Parses numbers as programs print them, without losing a digit."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from reprokit.core.tree import Number, Values
from reprokit.formats.text import c_numerals

LONGEST = 4000
"""How many digits may stand on either side of the point. A longer number is a word."""

_DIGITS = rf"[0-9]{{1,{LONGEST}}}"
_MANTISSA = rf"(?:{_DIGITS}(?:\.[0-9]{{0,{LONGEST}}})?|\.{_DIGITS})"
_DECIMAL = rf"{_MANTISSA}(?:[eEdD][-+]?[0-9]{{1,4}})?"
# Fortran drops the E in 3.14-114. Nothing else may be read so, or the ranges 1.5-100 and 1.5-200
# would both be next to zero.
_BARE_EXPONENT = rf"[0-9]?\.[0-9]{{2,{LONGEST}}}+[-+][1-9][0-9]{{2}}(?![0-9.eEdD])"
_SPECIAL = r"(?i:nan|inf(?:inity)?)\b"
_UNSIGNED = rf"(?>{_BARE_EXPONENT}|{_DECIMAL}|{_SPECIAL})"
_BEFORE_ANOTHER = rf"[0-9]\.{_DIGITS}[eEdD][-+][0-9]{{2}}(?=[0-9]\.[0-9])"  # 1.5E+002.5E+00

NUMERAL = rf"[-+]?{_UNSIGNED}"
WHOLE = re.compile(NUMERAL, re.ASCII)
IN_TEXT = re.compile(
    # Not the tail of a name (x1), and no part of a version (1.10.1). A sign may follow anything,
    # since fixed-width numbers run together.
    r"((?=[-+.0-9nNiI])(?:[-+]|(?<![\w.])|(?<=\.\.)|(?<=[0-9][eEdD][-+][0-9]{2})(?=[0-9]\.))"
    rf"(?:{_BEFORE_ANOTHER}|{_UNSIGNED}(?![0-9]|\.[0-9])))",
    re.ASCII,
)

_INTEGER = re.compile(r"[-+]?[0-9]+")
_MISSING_E = re.compile(r"(?<=[0-9.])(?=[-+])")
_SIGNIFICANT = re.compile(r"^[-+]?+(?![0-9]+$)[0.]*([0-9.]*)", re.MULTILINE)
_DOUBLE_DIGITS = 17


def parse(token: str) -> Number:
    """Return a numeral as an int, a float, or a Decimal where float64 would lose something."""
    if _INTEGER.fullmatch(token):
        return -0.0 if token == "-0" else int(token)
    try:
        value = float(token)
    except ValueError:
        token = _MISSING_E.sub("e", token.lower().replace("d", "e"))
        value = float(token)
    normal = sys.float_info.min <= abs(value) < math.inf
    if normal and len(token) <= _DOUBLE_DIGITS:
        return value
    significant = _SIGNIFICANT.match(token)
    digits = len(significant[1].replace(".", "")) if significant else 0
    if not digits or (normal and digits <= _DOUBLE_DIGITS):
        return value
    printout = f"{value:.{digits - 1}e}"
    if printout == token or Decimal(printout) == Decimal(token):
        return value
    padded = not normal and Decimal(repr(value)) == Decimal(token)  # as 5.0e-324 is
    return value if padded else Decimal(token)


def most_digits(tokens: Sequence[str]) -> int:
    """Return the most significant digits that any token has, apart from integers."""
    significant = " ".join(_SIGNIFICANT.findall("\n".join(tokens)))
    return max(map(len, significant.replace(".", "").split()), default=0)


def parse_column(tokens: Sequence[str]) -> tuple[Values, int]:
    """Parse a column of numerals, and return its values and its `most_digits`.

    The values are int64, float64 or, where neither holds them all, Python numbers.
    """
    if plain := c_numerals.plain_column(tokens):
        return c_numerals.typed(plain.floats, plain.marks), plain.digits
    if all(map(_INTEGER.fullmatch, tokens)) and "-0" not in tokens:
        integers = list(map(int, tokens))
        try:
            return np.array(integers, dtype=np.int64), 0
        except OverflowError:
            return np.array(integers, dtype=object), 0
    digits = most_digits(tokens)
    try:
        values = np.array(list(map(float, tokens)))
        size = np.abs(values)
        doubtful = ~((size >= sys.float_info.min) & (size < 2**53)) | (digits > _DOUBLE_DIGITS)
    except ValueError:
        values, doubtful = np.empty(len(tokens)), np.ones(len(tokens), dtype=bool)
    again = [tokens[i] for i in np.flatnonzero(doubtful).tolist()]
    exact = {token: as_fraction(parse(token)) for token in set(again)}
    if any(isinstance(number, Decimal) for number in exact.values()):
        values = values.astype(object)
    values[doubtful] = [exact[token] for token in again]
    return values, digits


def as_fraction(number: Number) -> float | Decimal:
    """Return a number as a float, or as a Decimal if that would change it.

    An integer that stands among fractions is one too, since %g prints 1.0 as 1.
    """
    if not isinstance(number, int):
        return number
    return float(number) if abs(number) < 2**1000 and float(number) == number else Decimal(number)
