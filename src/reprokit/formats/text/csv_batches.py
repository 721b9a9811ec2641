"""Reads many rows of a delimited file at once, for as long as they simply fill its columns."""

from __future__ import annotations

import csv
from collections.abc import Sequence

import numpy as np

from reprokit.formats.text import passages
from reprokit.formats.text.table import Table
from reprokit.formats.text.text_files import WantedLines

FIRST_BYTES, MOST_BYTES = 1 << 13, 1 << 19


class Batches:
    """Moves plain rows into a table in bulk. Each success makes it look further ahead."""

    def __init__(
        self, source: WantedLines, delimiter: str, width: int, names: Sequence[str] | None
    ) -> None:
        self._source, self._delimiter, self._width = source, delimiter, width
        self._names = names
        self._size = FIRST_BYTES

    def move_to(self, table: Table) -> None:
        """Add the rows that follow the last line that was read, and go on after them."""
        start = self._source.bookmark()
        passage = self._source.passage(start, self._size)
        self._size, larger = FIRST_BYTES, min(4 * self._size, MOST_BYTES)
        if not passage or b"\0" in passage.text:
            return
        lines = passages.lines_of(passage.text)[1:]
        rows = list(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))
        if len(rows) < len(lines):
            return  # a cell goes on over several lines, as that of the last line may in any case
        widths = np.fromiter(map(len, rows[:-1]), int)
        misfits = np.flatnonzero((widths != self._width) & (widths != 0))
        count = int(misfits[0]) if len(misfits) else len(widths)
        kept = np.flatnonzero(widths[:count])
        by_column = zip(*filter(None, rows[:count]), strict=True)
        columns = [list(map(str.strip, cells)) for cells in by_column]
        if not columns or self._has_odd_row(columns):
            return
        table.extend(start.number + 1 + kept, columns)
        self._source.go_on_after(start, passage, count + 1)
        if count == len(widths):
            self._size = larger

    def _has_odd_row(self, columns: Sequence[Sequence[str]]) -> bool:
        """Tell whether a row has nothing in any cell, or repeats the header."""
        odd = [row for row in ([""] * self._width, self._names) if row and row[0] in columns[0]]
        return bool(odd) and any(list(row) in odd for row in zip(*columns, strict=True))
