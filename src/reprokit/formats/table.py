"""Collects rows of printed cells into columns, in bounded memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.place import Name
from reprokit.core.spool import Column, Spool
from reprokit.core.tree import NUMBER, TEXT, Array, Tree, Values
from reprokit.formats.numerals import as_fraction, parse_column

CELLS_HELD = 200_000


class _Cells:
    def __init__(self, spool: Spool, numeric: bool) -> None:
        self.column = Column(spool)
        self.numeric = numeric
        self.fractional = False
        self.digits = 0

    def extend(self, tokens: Sequence[str]) -> None:
        if not self.numeric:
            self.column.append(np.array(tokens, dtype=object))
            return
        values, digits = parse_column(tokens)
        self.fractional |= not isinstance(values[0], int | np.integer)
        self.digits = max(self.digits, digits)
        self.column.append(values)

    def read(self, block: Block) -> Values:
        pieces = self.column.pieces(block)
        return np.concatenate(list(map(_as_fractions, pieces)) if self.fractional else pieces)

    def array(self) -> Array:
        kind = NUMBER if self.numeric else TEXT
        return Array((len(self.column),), kind, self.read, digits=self.digits or None)


def _as_fractions(values: Values) -> Values:
    if values.dtype.kind == "f":
        return values
    if values.dtype.kind == "i" and values.min() >= -(2**53) and values.max() <= 2**53:
        return values.astype(np.float64)
    return np.array(list(map(as_fraction, values.tolist())), dtype=object)


class Table:
    def __init__(self, names: Sequence[str] | None, numeric: Sequence[bool], spool: Spool) -> None:
        self.names = names
        self.numeric = tuple(numeric)
        self._cells = [_Cells(spool, is_number) for is_number in numeric]
        self._rows: list[Sequence[str]] = []

    def append(self, row: Sequence[str]) -> None:
        self._rows.append(row)
        if len(self._rows) * len(row) >= CELLS_HELD:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            for cells, tokens in zip(self._cells, zip(*self._rows, strict=True), strict=True):
                cells.extend(tokens)
            self._rows.clear()

    def columns(self) -> dict[Name, Tree]:
        self.flush()
        names = self.names or [f"column {i}" for i in range(1, len(self._cells) + 1)]
        return {name: cells.array() for name, cells in zip(names, self._cells, strict=True)}
