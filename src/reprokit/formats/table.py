"""Collects rows of printed cells and gives them back as columns, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from reprokit.core.blocks import Block, Index
from reprokit.core.spool import Column, Spool, concatenate
from reprokit.core.tree import NUMBER, TEXT, Array, Values
from reprokit.formats.numerals import as_fraction, parse_column

MOST_COLUMNS = 100_000
CHARACTERS_HELD = 2_000_000
"""Each cell counts ten more than it has, for what Python adds to it."""


class Table:
    def __init__(self, spool: Spool) -> None:
        self.length = 0
        self._spool = spool
        self._numbers = Column(spool)
        self._handles: list[Values] = []
        self._rows: list[Sequence[str]] = []
        self._lines: list[int] = []
        self._held = 0

    def append(self, line: int, text: str, cells: Sequence[str]) -> None:
        self.length += 1
        self._lines.append(line)
        self._rows.append(cells)
        self._held += len(text) + 10 * len(cells)
        if self._held >= CHARACTERS_HELD:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            columns = zip(*self._rows, strict=True)
            self._handles.append(np.array([self._spool.put(cells) for cells in columns]))
            self._numbers.append(np.array(self._lines))
            self._rows, self._lines, self._held = [], [], 0

    def cells(self, column: int) -> Iterator[Sequence[str]]:
        """A column, piece by piece."""
        self.flush()
        for handles in self._handles:
            yield self._spool.get(int(handles[column]))

    def label(self, index: Index) -> str:
        (row,) = index
        return f"line {self._numbers.read(Block((), row, row + 1))[0]}"

    def array(self, type: str, pieces: Iterable[Values], resources: ExitStack) -> Array:
        column = Column(Spool(resources))
        for piece in pieces:
            column.append(piece)
        return Array((self.length,), type, column.read, label=self.label)

    def words(self, pieces: Iterable[Sequence[str]], resources: ExitStack) -> Array:
        return self.array(TEXT, (np.array(cells, dtype=object) for cells in pieces), resources)

    def numbers(self, pieces: Iterable[Sequence[str]], resources: ExitStack) -> Array:
        """Of numerals; a cell that is empty is masked."""
        column = Column(Spool(resources))
        fractional, digits = False, 0
        for cells in pieces:
            gaps = "" in cells
            values, most = parse_column([cell or "0" for cell in cells] if gaps else cells)
            fractional |= not isinstance(values[0], int | np.integer)
            digits = max(digits, most)
            column.append(np.ma.array(values, mask=[not c for c in cells]) if gaps else values)

        def read(block: Block) -> Values:
            parts = column.pieces(block)
            return concatenate(list(map(_as_fractions, parts)) if fractional else parts)

        return Array((self.length,), NUMBER, read, digits=digits or None, label=self.label)


def unnamed(column: int) -> str:
    return f"column {column + 1}"


def _as_fractions(values: Values) -> Values:
    if values.dtype.kind == "f":
        return values
    plain = np.ma.getdata(values)
    if values.dtype.kind == "i" and plain.min() >= -(2**53) and plain.max() <= 2**53:
        return values.astype(np.float64)
    fractions = values.astype(object)
    np.ma.getdata(fractions)[:] = list(map(as_fraction, plain.tolist()))
    return fractions
