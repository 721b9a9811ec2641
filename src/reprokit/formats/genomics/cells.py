"""Keeps a column's cells in scratch storage as they were written, and makes an array of them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from reprokit.core.blocks import BLOCK_SIZE, Block, Index, Shape
from reprokit.core.place import Item
from reprokit.core.rules import Settings
from reprokit.core.spool import Column, Spool
from reprokit.core.tree import NUMBER, TEXT, Array, Values
from reprokit.formats.text import numerals
from reprokit.formats.text.ignored_text import IgnoredText

LONGEST = 500
"""A longer text is compared by its hash, so that a block of long reads fits in memory."""
MOST_NUMBERS = 32
"""A column with more in one cell is compared as text."""
MISSING = "."
NUMBERS = Item("(numbers)")
"""Below a column of free text that has fractions in it: the numbers of each cell."""

_SHOWN = 40
_NUMBER_MARK = "<number>"
_INTEGER = r"(?:0|-?[1-9][0-9]{0,14}+)"
_INTEGERS = re.compile(rf"{_INTEGER}(?:\n{_INTEGER})*+")
_VALUE = rf"(?:(?![-+]?0[0-9]){numerals.NUMERAL}|\.)"  # 007 is a name
_LISTS = re.compile(rf"{_VALUE}(?:[,\n]{_VALUE})*+", re.ASCII)
_NOT_INTEGER = re.compile(r"[^-+0-9,\n.]|\.(?:[0-9]|(?<=[0-9]\.))")
_FRACTION = re.compile(r"(?<![\w.])[0-9]++(?:\.[0-9]+(?![.0-9])|[eE][-+][0-9])")


class Kind(Enum):
    """What a format says of a column."""

    TEXT = auto()
    """It must match as it is written."""
    FLOATS = auto()
    """Tolerances apply to its numbers, also to those that are printed as integers."""
    ANY = auto()
    """Numbers if all its cells are numbers or lists of them, and free text otherwise."""


class _Piece(NamedTuple):
    """The cells of one batch of rows."""

    length: int
    rows: Sequence[int] | None
    """Those that have a cell, or None if all do."""
    text: str
    """The cells, one to a line."""

    @property
    def cells(self) -> list[str]:
        return self.text.split("\n")

    def spread(self, values: Values) -> Values:
        """Give each row its cell's value, and mask the rows that have none."""
        if self.rows is None:
            return values
        spread = _masked((self.length, *values.shape[1:]), values.dtype)
        spread[self.rows] = values
        return spread


class Cells:
    """One column of a table of records."""

    def __init__(self, kind: Kind, spool: Spool) -> None:
        self.kind = kind
        self._spool = spool
        self._stored: dict[range, int] = {}
        """The handle of each batch's piece. A batch in which no row has a cell has none."""

    def add(self, batch: range, cells: Sequence[str], rows: Sequence[int] | None = None) -> None:
        """Store the cells of a batch. `rows` says which of its rows they belong to, from 0."""
        piece = _Piece(len(batch), None if len(cells) == len(batch) else rows, "\n".join(cells))
        self._stored[batch] = self._spool.put(piece)

    def at(self, row: int) -> str:
        """Return a cell of a column in which every row has one."""
        batch = next(batch for batch in self._stored if row in batch)
        piece: _Piece = self._spool.get(self._stored[batch])
        return piece.cells[row - batch.start]

    def array(
        self, length: int, label: Callable[[Index], str], settings: Settings, resources: ExitStack
    ) -> Array:
        """Return the column as an array of text or of numbers, with a row for each record."""
        width = 0 if self.kind is Kind.TEXT else self._width_of_lists()
        if 0 < width <= MOST_NUMBERS:
            return replace(self._numbers(length, width, resources), label=label)
        ignored = IgnoredText(settings.ignore_text)

        def texts(piece: _Piece) -> list[str]:
            return list(map(ignored.in_string, piece.cells)) if ignored.expressions else piece.cells

        if ignored.expressions:
            for piece in self._pieces():
                texts(piece)  # to count what is set aside
        note = ignored.note
        width = 0 if self.kind is Kind.TEXT else self._width_of_free_text(texts)
        if not 0 < width <= MOST_NUMBERS:
            array = self._array((length,), TEXT, lambda piece: _strings(texts(piece)))
            return replace(array, label=label, skipped=note)
        words = self._array((length,), TEXT, lambda piece: _words(texts(piece)))
        numbers = self._array((length, width), NUMBER, lambda p: _numbers_in(texts(p), width))
        numbers = replace(numbers, label=label)
        return replace(words, label=label, skipped=note, children={NUMBERS: numbers})

    def _pieces(self) -> Iterator[_Piece]:
        return map(self._spool.get, self._stored.values())

    def _width_of_lists(self) -> int:
        """Return how many numbers the longest cell has, or 0 if some cell has words."""
        width = 1
        for piece in self._pieces():
            if not (_INTEGERS.fullmatch(piece.text) or _LISTS.fullmatch(piece.text)):
                return 0
            if "," in piece.text:
                width = max(width, 1 + max(cell.count(",") for cell in piece.cells))
        return width

    def _width_of_free_text(self, texts: Callable[[_Piece], list[str]]) -> int:
        """Return the most numbers that one cell has, or 0 if none of them is a fraction."""
        joined = ("\n".join(texts(piece)) for piece in self._pieces())
        if not any(_FRACTION.search(text) for text in joined if "." in text or "e" in text.lower()):
            return 0
        cells = chain.from_iterable(map(texts, self._pieces()))
        return max(len(numerals.IN_TEXT.findall(cell)) for cell in cells)

    def _numbers(self, length: int, width: int, resources: ExitStack) -> Array:
        """Parse a column of numbers once, and keep the values in scratch storage."""
        texts = (piece.text for piece in self._pieces())
        floats = self.kind is Kind.FLOATS or any(map(_NOT_INTEGER.search, texts))
        spool, loaders, most_digits = Spool(resources), {}, 0
        for batch, piece in zip(self._stored, self._pieces(), strict=True):
            values, digits = _parsed(piece, width, floats=floats)
            loaders[batch] = partial(spool.get, spool.put(piece.spread(values)))
            most_digits = max(most_digits, digits)
        shape = (length,) if width == 1 else (length, width)
        array = _joined(shape, NUMBER, loaders, np.float64 if floats else np.int64, spool)
        return replace(array, digits=most_digits or None)

    def _array(self, shape: Shape, type: str, convert: Callable[[_Piece], Values]) -> Array:
        """Return an array of objects whose pieces are converted whenever they are read."""

        def load(handle: int) -> Values:
            piece: _Piece = self._spool.get(handle)
            return piece.spread(convert(piece))

        loaders = {batch: partial(load, handle) for batch, handle in self._stored.items()}
        return _joined(shape, type, loaders, object, self._spool)


def shortened(start: str, length: int, sha256: str) -> str:
    """Return what stands for a text of over `LONGEST` characters."""
    return f"{start[:_SHOWN]}... ({length:,} characters, SHA-256 {sha256[:32]})"


def _strings(cells: list[str]) -> Values:
    def short(cell: str) -> str:
        digest = hashlib.sha256(cell.encode(errors="surrogateescape")).hexdigest()
        return shortened(cell, len(cell), digest)

    if max(map(len, cells)) > LONGEST:
        cells = [short(cell) if len(cell) > LONGEST else cell for cell in cells]
    return np.array(cells, dtype=object)


def _words(cells: list[str]) -> Values:
    return _strings([numerals.IN_TEXT.sub(_NUMBER_MARK, cell) for cell in cells])


def _numbers_in(cells: list[str], width: int) -> Values:
    values = _masked((len(cells), width), object)
    for row, cell in enumerate(cells):
        found = list(map(numerals.parse, numerals.IN_TEXT.findall(cell)))
        values[row, : len(found)] = found
    return values


def _parsed(piece: _Piece, width: int, *, floats: bool) -> tuple[Values, int]:
    """Return the numbers of each cell, with the missing ones masked, and their most digits."""
    if width == 1 and _INTEGERS.fullmatch(piece.text):
        return np.fromstring(piece.text, np.float64 if floats else np.int64, sep="\n"), 0
    tokens = piece.cells
    if width > 1:
        padding = [MISSING] * width
        tokens = [token for cell in tokens for token in (cell.split(",") + padding)[:width]]
    present = np.array([token != MISSING for token in tokens])
    numbers, digits = numerals.parse_column([token for token in tokens if token != MISSING])
    if floats:
        numbers = np.array(list(map(numerals.as_fraction, numbers.tolist())))
    values = _masked((len(tokens),), numbers.dtype)
    values[present] = numbers
    return values if width == 1 else values.reshape(-1, width), digits


def _masked(shape: Shape, dtype: DTypeLike) -> Values:
    values: Values = np.ma.array(np.zeros(shape, dtype), mask=True)
    return values


def _joined(
    shape: Shape,
    type: str,
    loaders: Mapping[range, Callable[[], Values]],
    dtype: DTypeLike,
    spool: Spool,
) -> Array:
    """Return the array of some batches of rows. The rows between them are masked."""
    column = Column(spool)
    for batch, load in [*loaders.items(), (range(shape[0], shape[0]), None)]:
        for start in range(len(column), batch.start, BLOCK_SIZE):
            gap = min(BLOCK_SIZE, batch.start - start)
            column.refer(gap, partial(_masked, (gap, *shape[1:]), dtype))
        if load:
            column.refer(len(batch), load)

    def read(block: Block) -> Values:
        rows = Block.of(shape[:1], block.slices[:1])
        return column.read(rows)[(slice(None), *block.slices[1:])]

    return Array(shape, type, read)
