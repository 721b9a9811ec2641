"""Tells what a line of text may be to a table: a row, a header, or something in between."""

from __future__ import annotations

import re
from typing import NamedTuple

from reprokit.formats.text import numerals, prose
from reprokit.formats.text.ignored_text import MARK
from reprokit.formats.text.table import MOST_COLUMNS

MOST_STRAY_LINES = 10
"""How many lines may stand in one place inside a table."""
OVERFLOW = ""
"""The cell for the stars that Fortran prints where a number does not fit."""
EMPTY = "<empty>"
"""Stands in a line for a cell between tabs that holds nothing. It is masked, as stars are."""

_PLAIN_ROW = re.compile(rf"(?:[ \t]*+{numerals.NUMERAL}(?![^ \t\n]))++\s*", re.ASCII)
_STARS = re.compile(r"\*{3,}")
_COMMENT_MARK = re.compile(r"^\s*[#%!]+")
_WIDE_GAP = re.compile(r"\t\s*|\s{2,}")
_RESERVED = re.compile(rf"{prose.NAME}|table \d+")
_RULE = re.compile(r"[#%!]?[-=_+~\s]+")
_MESSAGE = re.compile(r"(?i)\W*+(?:warning\b|(?:note|info|error|debug|warn)\s*[:!\]])")
_OF_SENTENCES = frozenset({"the", "is", "are", "was", "of", "and", "with", "for", "has", "not"})


class Row(NamedTuple):
    """A line, with its cells if it could be a table's row."""

    number: int
    line: str
    cells: list[str]
    numeric: tuple[bool, ...]
    unmasked: str | None = None
    """The line as it stands in the file, if `ignore_text` has masked part of it."""

    @property
    def text(self) -> str:
        return self.line.removesuffix("\n")

    @property
    def only_numbers(self) -> bool:
        return bool(self.cells) and all(self.numeric)

    @property
    def is_rule(self) -> bool:
        """Whether it is a horizontal line, such as `-----`."""
        return bool(_RULE.fullmatch(self.line))

    @property
    def is_message(self) -> bool:
        """Whether it starts as a warning or another logged message does."""
        return bool(_MESSAGE.match(self.line))


class Header(NamedTuple):
    """The names that a line gives to columns, and any label before them."""

    title: str
    names: list[str]


def split(number: int, line: str, unmasked: str | None = None) -> Row:
    """Split a line into cells if it could be a row.

    A row holds numbers, and at most as many plain words, such as an element's name.
    """
    if _PLAIN_ROW.fullmatch(line):
        cells = line.split()
        numeric = [True] * len(cells)
    else:
        cells, numeric = _mixed(line)
    banner = bool(cells) and cells[0] == cells[-1] == OVERFLOW
    if unmasked and "***" not in line:
        banner = not any(cells)
    if banner or 2 * sum(numeric) < len(cells) or len(cells) > MOST_COLUMNS:
        return Row(number, line, [], (), unmasked)
    return Row(number, line, cells, tuple(numeric), unmasked)


def _mixed(line: str) -> tuple[list[str], list[bool]]:
    """Return the cells of a line with words or stars in it, and which of them are numbers."""
    cells: list[str] = []
    numeric: list[bool] = []
    for token in _STARS.sub(" *** ", line).split():
        pieces = numerals.IN_TEXT.split(token)
        if len(pieces) > 1 and any(pieces[::2]):
            return [], []
        # A token holds several numbers if they run together.
        found = [OVERFLOW] if token in ("***", EMPTY, MARK) else pieces[1::2]
        if found:
            cells += found
            numeric += [True] * len(found)
        else:
            cells.append(token)
            numeric.append(False)
    return cells, numeric


def header(line: Row, first: Row, second: Row | None) -> Header | None:
    """Return the names that a line gives to the columns of the rows below it, if it does."""
    if not first.cells or line.is_message or (line.unmasked and line.cells):
        return None
    found = names_in(line.text, len(first.cells))
    if not found:
        return None
    if first.only_numbers or found.title.isupper():
        return found
    # `energy 1e5` and `residual 1e-9` are no column: one's size would excuse the other's error.
    mostly_numbers = 2 * sum(first.numeric) > len(first.cells)
    return found if mostly_numbers and second and second.numeric == first.numeric else None


def names_in(text: str, width: int) -> Header | None:
    """Split a line into `width` names of columns, or return None if it does not hold them."""
    text = without_comment_mark(text)
    words, title = text.split(), []
    spaced = _WIDE_GAP.split(text)
    if len(spaced) == width:
        names = [" ".join(name.split()) for name in spaced]
    else:
        title, names = words[:-width], words[-width:]
    # More words than columns: only a label as in `ITEM: ATOMS id x` leaves no doubt which is which.
    labelled = width > 1 and title and (title[-1].endswith(":") or " ".join(title).isupper())
    if (title and not labelled) or len(set(names) - {""}) != width:
        return None
    if (width == 1 and len(words) > 1) or not all(map(is_name, names)):
        return None
    return Header(" ".join(title), names)


def without_comment_mark(text: str) -> str:
    return _COMMENT_MARK.sub("", text).strip()


def is_name(name: str) -> bool:
    """Tell whether some words may be the name of a column."""
    if name[0] in "([" or name in _OF_SENTENCES or not any(map(str.isalpha, name)):
        return False
    if _RESERVED.fullmatch(name) or numerals.WHOLE.fullmatch(name):
        return False
    return all(number.isdigit() for number in numerals.IN_TEXT.findall(name))
