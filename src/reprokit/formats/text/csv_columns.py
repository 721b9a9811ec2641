"""Reads a delimited file's columns as numbers with either decimal mark, truth values, or text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from reprokit.core.errors import ReadError
from reprokit.core.tree import Array
from reprokit.formats.text import numerals
from reprokit.formats.text.c_numerals import GROUPED, POINT, PlainColumn, plain_column
from reprokit.formats.text.ignored_text import MARK
from reprokit.formats.text.table import Parsed, Table

WORDS = "words"
"""Below a column of numbers: what stands in the cells that hold none."""
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", MARK})

# 007 is a code, whose zeros count.
_NUMERAL = rf"(?![-+]?0[0-9]+(?![^\0])){numerals.NUMERAL}"
_NUMBER = re.compile(_NUMERAL, re.ASCII)
_NUMBERS = re.compile(rf"(?:{_NUMERAL}\0)*+", re.ASCII)
_GROUPED = {
    mark: re.compile(
        rf"[-+]?[1-9][0-9]{{0,2}}([{other}' \u2019\xa0\u202f])[0-9]{{3}}(?:\1[0-9]{{3}})*"
        rf"(?:[{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}
_CLEAR_FRACTION = re.compile(r"(?<![^\0])(?![-+]?[1-9][0-9]{0,2}\.[0-9]{3}\0)[^\0.]*\.")
_FIRST_CHARACTERS = frozenset("0123456789+-\u2212.,nNiI")
_LIST = re.compile(r"[0-9],[0-9]")


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number with either decimal mark."""
    return bool(_as_numeral(cell, ".") or _as_numeral(cell, ","))


def is_word(cell: str) -> bool:
    """Tell whether a cell is neither a number nor a missing value."""
    return cell not in MISSING and not is_number(cell)


def _as_numeral(cell: str, mark: str) -> str:
    """Return a cell as a plain numeral, or "" if it is no number with this decimal mark."""
    if cell[:1] not in _FIRST_CHARACTERS:
        return ""
    cell = cell.replace("\u2212", "-")
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if mark == ",":
        cell = "" if "." in cell else cell.replace(",", ".")
    return cell if _NUMBER.fullmatch(cell) else ""


def _is_ambiguous(cell: str) -> bool:
    """Tell whether a cell is two different numbers under the two decimal marks."""
    point, comma = _as_numeral(cell, "."), _as_numeral(cell, ",")
    return bool(point and comma) and point != comma


class _JoinedNumerals(NamedTuple):
    mark: str
    """The decimal mark that the cells had."""
    text: str
    """The cells with decimal points, each followed by a zero character."""


def _joined_numerals(piece: Sequence[str]) -> _JoinedNumerals | None:
    """Join cells if all are numerals with one mark, which is quicker than one at a time."""
    joined = "\0".join(piece) + "\0"
    mark = "," if "," in joined and "." not in joined else "."
    joined = joined.replace(mark, ".")
    return _JoinedNumerals(mark, joined) if _NUMBERS.fullmatch(joined) else None


def _between_missing(piece: Sequence[str]) -> PlainColumn | None:
    """Read the cells that are not missing in C, if they are all plain numerals."""
    return plain_column([cell for cell in piece if cell not in MISSING])


@dataclass
class _Survey:
    """Counts what kinds of cell a column holds."""

    numbers: int = 0
    words: int = 0
    filled: int = 0
    marks: set[str] = field(default_factory=set)
    """Those that some cell shows to be decimal."""
    ambiguous: set[str] = field(default_factory=set)
    """Those that in some cell may as well part thousands."""
    lists: bool = False
    only_truths: bool = True

    @property
    def numeric(self) -> bool:
        return not self.filled or (3 * self.numbers >= max(self.words, 1) and not self.lists)

    def add(self, piece: Sequence[str]) -> None:
        """Count a piece of the column."""
        if isinstance(piece, Parsed):
            self._add_plain(len(piece), piece.marks)
            return
        if present := _between_missing(piece):
            self._add_plain(len(present.floats), present.marks)
            self._add_cells([cell for cell in piece if cell in MISSING])
            return
        plain = _joined_numerals(piece)
        if plain and "." not in plain.text:
            self._add_numerals(len(piece), "")
        elif plain and _CLEAR_FRACTION.search(plain.text):
            self._add_numerals(len(piece), plain.mark)
        else:
            self._add_cells(piece)

    def _add_plain(self, count: int, marks: int) -> None:
        if marks & (GROUPED | POINT) == GROUPED:
            self.ambiguous.add(".")
        self._add_numerals(count, "." if marks & POINT else "")

    def _add_numerals(self, count: int, mark: str) -> None:
        self.numbers += count
        self.filled += count
        self.only_truths = False
        self.marks.update(mark)

    def _add_cells(self, piece: Sequence[str]) -> None:
        for cell, count in Counter(piece).items():
            if cell:
                self.filled += count
            self.only_truths &= cell.lower() in ("true", "false")
            point, comma = _as_numeral(cell, "."), _as_numeral(cell, ",")
            if not (point or comma):
                if cell not in MISSING:
                    self.words += count
                self.lists |= bool(_LIST.search(cell))
                continue
            self.numbers += count
            if point and comma and point != comma:
                self.ambiguous.add("," if "," in cell else ".")
            elif "." in (point or comma):
                self.marks.add("." if point else ",")


class CsvColumns:
    """Gives each column of a table the type that its cells suggest."""

    def __init__(self, table: Table, width: int, delimiter: str) -> None:
        self._table, self._width, self._delimiter = table, width, delimiter
        self._surveys: dict[int, _Survey] = {}

    def is_empty(self, column: int) -> bool:
        return not any(isinstance(x, Parsed) or any(x) for x in self._table.cells(column))

    def array(self, column: int, is_key: bool, resources: ExitStack) -> Array:
        """Return a column as truth values, text, or numbers with any words as a child."""
        table, survey = self._table, self._survey(column)
        if survey.filled and survey.only_truths:
            truths = ([cell.lower() == "true" for cell in piece] for piece in table.cells(column))
            return table.array("bool", map(np.array, truths), resources)
        if not survey.numeric or (is_key and survey.words):
            return table.words(table.cells(column), resources)
        mark, warning = self._mark(column, survey)
        numbers = table.numbers((_numerals(x, mark) for x in table.cells(column)), resources)
        if not survey.words:
            return replace(numbers, warning=warning)
        words = ([cell if is_word(cell) else "" for cell in piece] for piece in table.cells(column))
        return replace(numbers, warning=warning, children={WORDS: table.words(words, resources)})

    def _survey(self, column: int) -> _Survey:
        if column not in self._surveys:
            survey = _Survey()
            for piece in self._table.cells(column):
                survey.add(piece)
            self._surveys[column] = survey
        return self._surveys[column]

    def _mark(self, column: int, survey: _Survey) -> tuple[str, str | None]:
        """Return a column's decimal mark, and a warning if it is a guess.

        What 1,234 and 1.234 mean is told by their own column, or else by the others.
        """
        marks = survey.marks
        if not survey.ambiguous:
            return min(marks, default="."), None
        if not marks and ("," in survey.ambiguous or self._delimiter != ","):
            others = filter(lambda other: other.numeric, map(self._survey, range(self._width)))
            marks = {mark for other in others for mark in other.marks}
        if len(marks) == 1:
            return min(marks), None
        mark = min(survey.ambiguous)
        if len(survey.ambiguous) == 1 and len(survey.marks) < 2:
            if mark == "." and self._delimiter == ";":
                return mark, f"{self._describe_ambiguity(column, mark)}; it was read as the first"
            if mark == "." or self._delimiter == ";":  # which is used because the comma is decimal
                return mark, None
        raise ReadError(
            f"{self._describe_ambiguity(column, mark)}, since {mark!r} may be a decimal mark or a "
            "thousands separator, and no other cell tells which; save the file with decimal points "
            "and no thousands separators"
        )

    def _describe_ambiguity(self, column: int, mark: str) -> str:
        cells = enumerate(chain.from_iterable(self._table.cells(column)))
        row, cell = next((row, cell) for row, cell in cells if mark in cell and _is_ambiguous(cell))
        as_fraction, as_integer = cell.replace(mark, "."), cell.replace(mark, "")
        return f"{cell!r} in {self._table.label((row,))} may be {as_fraction} or {as_integer}"


def _numerals(piece: Sequence[str], mark: str) -> Sequence[str]:
    """Return cells as plain numerals, with "" for each that is no number."""
    if isinstance(piece, Parsed) and mark == ".":
        return piece
    if mark == "." and _between_missing(piece):
        return ["" if cell in MISSING else cell for cell in piece]
    plain = _joined_numerals(piece)
    if plain and (plain.mark == mark or "." not in plain.text):
        return plain.text.split("\0")[:-1]
    other = "," if mark == "." else "."
    plain_numerals = {
        cell: _as_numeral(cell, mark) or _as_numeral(cell, other) for cell in set(piece)
    }
    return [plain_numerals[cell] for cell in piece]
