"""Numbers as programs print them, read without losing a digit."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from reprokit.core.tree import Number, Values

_FRACTION = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_DECIMAL = rf"(?:{_FRACTION}|[0-9]+)(?:[eEdD][-+]?[0-9]{{1,4}})?"
_BARE_EXPONENT = rf"{_FRACTION}[-+][0-9]{{3}}(?![0-9.eEdD])"  # Fortran drops the E in 3.14-114
_SPECIAL = r"(?i:nan|inf(?:inity)?)\b"

NUMERAL = rf"[-+]?(?:{_BARE_EXPONENT}|{_DECIMAL}|{_SPECIAL})"
IN_TEXT = re.compile(
    # Not the tail of a name (x1), and no part of a version (1.10.1). A sign may follow anything,
    # since fixed-width numbers run together.
    rf"((?:[-+]|(?<![\w.])|(?<=\.\.))(?>{_BARE_EXPONENT}|{_DECIMAL}|{_SPECIAL})(?![0-9]|\.[0-9]))",
    re.ASCII,
)

_INTEGER = re.compile(r"[-+]?[0-9]+")
_MISSING_E = re.compile(r"(?<=[0-9.])(?=[-+])")
_EXPONENT = re.compile(r"[eEdD].*|(?<=[0-9.])[-+].*")
_DOUBLE_DIGITS = 17


def parse(token: str) -> Number:
    """An int, a float, or a Decimal where float64 would lose something."""
    if _INTEGER.fullmatch(token):
        return -0.0 if token == "-0" else int(Decimal(token))
    token = _MISSING_E.sub("e", token.lower().replace("d", "e"))
    value = float(token)
    if token[-1].isalpha():
        return value
    digits = significant_digits(token)
    if not digits or (digits <= _DOUBLE_DIGITS and sys.float_info.min <= abs(value) < math.inf):
        return value
    exact = Decimal(token)
    printout = math.isfinite(value) and Decimal(f"{value:.{digits - 1}e}") == exact
    return value if printout else exact


def significant_digits(token: str) -> int:
    if token[-1].isalpha():
        return 0
    return len(_EXPONENT.sub("", token).replace(".", "").lstrip("+-0"))


def most_digits(tokens: Sequence[str]) -> int:
    """Among the tokens that are not integers."""
    fractions = (token for token in tokens if not _INTEGER.fullmatch(token))
    return max(map(significant_digits, fractions), default=0)


def parse_column(tokens: Sequence[str]) -> tuple[Values, int]:
    """As int64, float64 or, where neither holds them all, Python numbers; and `most_digits`."""
    if all(map(_INTEGER.fullmatch, tokens)) and "-0" not in tokens:
        try:
            return np.array(list(map(int, tokens)), dtype=np.int64), 0
        except (OverflowError, ValueError):
            return np.array(list(map(parse, tokens)), dtype=object), 0
    digits = most_digits(tokens)
    try:
        values = np.array(list(map(float, tokens)))
        size = np.abs(values)
        doubtful = ~((size >= sys.float_info.min) & (size < 2**53)) | (digits > _DOUBLE_DIGITS)
    except ValueError:
        values, doubtful = np.empty(len(tokens)), np.ones(len(tokens), dtype=bool)
    numbers = [as_fraction(parse(tokens[i])) for i in np.flatnonzero(doubtful).tolist()]
    if any(isinstance(number, Decimal) for number in numbers):
        values = values.astype(object)
    values[doubtful] = numbers
    return values, digits


def as_fraction(number: Number) -> float | Decimal:
    """An integer that stands among fractions is one too: %g prints 1.0 as 1."""
    if not isinstance(number, int):
        return number
    return float(number) if abs(number) < 2**1000 and float(number) == number else Decimal(number)
