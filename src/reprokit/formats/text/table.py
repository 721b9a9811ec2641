"""Collects rows of printed cells and gives them back as columns, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.blocks import Block, Index
from reprokit.core.parallel import workers
from reprokit.core.spool import Column, Spool, concatenate
from reprokit.core.tree import NUMBER, TEXT, Array, Values
from reprokit.formats.text import c_numerals
from reprokit.formats.text.c_numerals import FRACTION
from reprokit.formats.text.c_rows import FEWEST_ROWS
from reprokit.formats.text.numerals import as_fraction, parse_column
from reprokit.formats.text.text_files import WantedLines

MOST_COLUMNS = 100_000
CHARACTERS_HELD = 2_000_000
"""Each cell counts ten more than it has, for what Python adds to it."""


class Parsed(Sequence[str]):
    """A piece of a column whose numbers are read already. Its text is seldom needed."""

    def __init__(
        self,
        length: int,
        digits: int,
        marks: int,
        floats: Callable[[], Values],
        cells: Callable[[], Sequence[str]],
    ) -> None:
        self.digits, self.marks = digits, marks
        self._length, self._floats, self._read_cells = length, floats, cells

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        return self._cells[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def values(self) -> Values:
        """Return the numbers, as integers if none has a fraction."""
        return c_numerals.typed(self._floats(), self.marks)

    @cached_property
    def _cells(self) -> Sequence[str]:
        return self._read_cells()


class _StoredBatch(NamedTuple):
    """A batch of rows that the C parser read, with its numbers in scratch storage."""

    length: int
    digits: list[int]
    marks: list[int]
    floats: Callable[[int, int], Values]
    lines: Callable[[], list[str]]
    delimiter: str

    def column(self, column: int) -> Parsed:
        def cells() -> list[str]:
            return [line.split(self.delimiter or None)[column].strip() for line in self.lines()]

        floats = partial(self.floats, column * self.length, self.length)
        return Parsed(self.length, self.digits[column], self.marks[column], floats, cells)


class _StoredNumerals(NamedTuple):
    """A piece of a column of plain numerals, with the handles of its numbers and of its text."""

    length: int
    digits: int
    marks: int
    floats: int
    text: int

    def parsed(self, spool: Spool) -> Parsed:
        floats = partial(spool.get_floats, self.floats, 0, self.length)
        return Parsed(
            self.length, self.digits, self.marks, floats, lambda: spool.get(self.text).split()
        )


class Table:
    """Rows of cells, kept in scratch storage and read back by column."""

    def __init__(self, spool: Spool) -> None:
        self.length = 0
        self._spool = spool
        self._numbers = Column(spool)
        self._pieces: list[Values | _StoredBatch] = []
        self._rows: list[Sequence[str]] = []
        self._lines: list[int] = []
        self._held = 0

    def append(self, line: int, text: str, cells: Sequence[str]) -> None:
        """Add a row, given its line's number and text."""
        self.length += 1
        self._lines.append(line)
        self._rows.append(cells)
        self._held += len(text) + 10 * len(cells)
        if self._held >= CHARACTERS_HELD:
            self.flush()

    def extend(self, lines: Values, columns: Iterable[Sequence[str]]) -> None:
        """Add many rows, given their lines' numbers and each column's cells."""
        self.flush()
        self.length += len(lines)
        self._store(columns, lines)

    @property
    def is_bulk_due(self) -> bool:
        """Whether it is time to look again for rows that can be read in bulk."""
        return len(self._rows) % FEWEST_ROWS == FEWEST_ROWS - 1

    def append_plain(self, source: WantedLines, width: int, delimiter: str = "") -> list[str]:
        """Take the rows of plain numerals that come next, if it is time to look for them again.

        Return the last two of their lines.
        """
        tail: list[str] = []
        if self.is_bulk_due:
            for first, run in source.numbers(width, delimiter):
                self.flush()
                length = run.columns.shape[1]
                floats = partial(self._spool.get_floats, self._spool.put_floats(run.columns))
                lines = partial(source.again, run.start, run.stop)
                self._pieces.append(
                    _StoredBatch(length, run.digits, run.marks, floats, lines, delimiter)
                )
                self._numbers.refer(length, partial(np.arange, first, first + length))
                self.length += length
                tail = [*tail, *run.tail][-2:]
        return tail

    def flush(self) -> None:
        """Move the rows that are in memory to scratch storage."""
        workers.current().progress(None, None)
        if self._rows:
            self._store(zip(*self._rows, strict=True), np.array(self._lines))
            self._rows, self._lines, self._held = [], [], 0

    def cells(self, column: int) -> Iterator[Sequence[str]]:
        """Yield a column's cells, a piece at a time."""
        self.flush()
        for piece in self._pieces:
            if isinstance(piece, _StoredBatch):
                yield piece.column(column)
            else:
                stored = self._spool.get(int(piece[column]))
                yield stored.parsed(self._spool) if isinstance(stored, _StoredNumerals) else stored

    def label(self, index: Index) -> str:
        """Name the line on which a row stands."""
        (row,) = index
        return f"line {self._numbers.read(Block((), row, row + 1))[0]}"

    def array(self, type: str, pieces: Iterable[Values], resources: ExitStack) -> Array:
        """Return the pieces of a column as an array of the given type."""
        column = Column(Spool(resources))
        for piece in pieces:
            column.append(piece)
        return Array((self.length,), type, column.read, label=self.label)

    def words(self, pieces: Iterable[Sequence[str]], resources: ExitStack) -> Array:
        """Return the pieces of a column as an array of text."""
        return self.array(TEXT, (np.array(cells, dtype=object) for cells in pieces), resources)

    def numbers(self, pieces: Iterable[Sequence[str]], resources: ExitStack) -> Array:
        """Return the pieces of a column of numerals as an array. An empty cell is masked."""
        column = Column(Spool(resources))
        fractional, digits = False, 0
        for cells in pieces:
            if isinstance(cells, Parsed):
                fractional |= bool(cells.marks & FRACTION)
                digits = max(digits, cells.digits)
                column.refer(len(cells), cells.values)
                continue
            gaps = "" in cells
            values, most = parse_column([cell or "0" for cell in cells] if gaps else cells)
            fractional |= not isinstance(values[0], int | np.integer)
            digits = max(digits, most)
            column.append(np.ma.array(values, mask=[not c for c in cells]) if gaps else values)

        def read(block: Block) -> Values:
            parts = column.pieces(block)
            return concatenate(list(map(_as_fractions, parts)) if fractional else parts)

        return Array((self.length,), NUMBER, read, digits=digits or None, label=self.label)

    def _store(self, columns: Iterable[Sequence[str]], lines: Values) -> None:
        self._pieces.append(np.array([self._store_column(cells) for cells in columns]))
        self._numbers.append(lines)

    def _store_column(self, cells: Sequence[str]) -> int:
        plain = c_numerals.plain_column(cells) if len(cells) >= FEWEST_ROWS else None
        if not plain:
            return self._spool.put(cells)
        handles = self._spool.put_floats(plain.floats), self._spool.put(" ".join(cells))
        return self._spool.put(_StoredNumerals(len(cells), plain.digits, plain.marks, *handles))


def unnamed(column: int) -> str:
    """Return the name for a column that has none."""
    return f"column {column + 1}"


def _as_fractions(values: Values) -> Values:
    """Convert integers to floats, or to Decimals where a float would lose digits."""
    if values.dtype.kind == "f":
        return values
    plain = np.asarray(values)
    if values.dtype.kind == "i" and plain.min() >= -(2**53) and plain.max() <= 2**53:
        return values.astype(np.float64)
    fractions = values.astype(object)
    np.ma.getdata(fractions)[:] = list(map(as_fraction, plain.tolist()))
    return fractions
