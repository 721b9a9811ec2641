"""Tells the empty cells of tab-separated text from tabs that only indent or align it.

A cell is empty if a line next to it, with as many tabs, has something in that column.
"""

from __future__ import annotations

import re
from collections.abc import Container

from reprokit.formats.text import log_rows
from reprokit.formats.text.log_rows import EMPTY, Row

_BLANK_CELL = re.compile(r"^ *\t|\t *(?:\t|$)")


class TabColumns:
    """Tracks which columns are filled, for as long as the lines have equally many tabs."""

    def __init__(self) -> None:
        self._tabs = 0
        self._filled: set[int] = set()

    def shown(self, row: Row) -> Row:
        """Return the next line, with `EMPTY` in each blank cell below one that is filled."""
        tabs = row.line.count("\t")
        if tabs != self._tabs:
            self._tabs, self._filled = tabs, set()
        if not tabs:
            return row
        if len(self._filled) <= tabs:
            self._filled |= filled_columns(row)
        return marked(row, self._filled) if _BLANK_CELL.search(row.line) else row


def in_view_of(row: Row, below: Row) -> Row:
    """Return a row with `EMPTY` in each blank cell above one that is filled."""
    tabs = row.line.count("\t")
    if tabs and tabs == below.line.count("\t") and _BLANK_CELL.search(row.line):
        return marked(row, filled_columns(below))
    return row


def filled_columns(row: Row) -> set[int]:
    """Return the positions of the cells between tabs that hold something."""
    return {i for i, cell in enumerate(row.text.split("\t")) if cell.strip()}


def marked(row: Row, filled: Container[int]) -> Row:
    """Return a row with `EMPTY` in each blank cell of these columns."""
    cells = row.text.split("\t")
    shown = [EMPTY if i in filled and not cell.strip() else cell for i, cell in enumerate(cells)]
    if shown == cells:
        return row
    return log_rows.split(row.number, "\t".join(shown) + row.line[len(row.text) :], row.unmasked)
