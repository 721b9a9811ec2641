"""Collects the lines that are no table's rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from reprokit.core.line_batch import BETWEEN_WORDS, InBatches, Kind, LineBatch, Texts, kind_of
from reprokit.core.numerics import extension
from reprokit.core.parallel import workers
from reprokit.core.spool import Spool
from reprokit.core.tree import Line, Lines, Values
from reprokit.formats.text import numerals
from reprokit.formats.text.c_lines import Scan, SplitLines, Trait
from reprokit.formats.text.ignored_text import with_single_marks
from reprokit.formats.text.passages import Passage

NAME = "text"
_CHARACTERS_HELD = 200_000


class _Written(NamedTuple):
    """A line that is not split yet."""

    number: int
    shown: str
    text: str
    position: int | str | None


class _StoredPassage(NamedTuple):
    """Lines that were split in bulk, in a form that is quick to store."""

    line_numbers: Values
    texts: Texts
    is_kept: Values
    split: SplitLines

    def batch(self) -> LineBatch:
        kinds = self.split.kinds()
        if not self.is_kept.all():
            kinds = list(compress(kinds, self.is_kept.tolist()))
        starts = np.append(0, self.split.ends[self.is_kept])
        return LineBatch(self.line_numbers, self.texts, kinds, starts, self.split.numbers)


class Prose:
    """Lines of text, each split into its words and its numbers."""

    def __init__(self, spool: Spool) -> None:
        self.written = False
        self._spool = spool
        self._lines: list[_Written] = []
        self._stored: list[int] = []
        self._held = self._digits = 0

    def write(
        self, number: int, text: str, position: int | str | None = None, unmasked: str | None = None
    ) -> None:
        """Add a line. It matches only one with the same `position`, such as a table's row.

        `unmasked` is the line to show, if `ignore_text` has masked part of it.
        """
        self.written = True
        self._keep(_Written(number, unmasked or text, with_single_marks(text), position))

    def write_passage(self, passage: Passage, scan: Scan, count: int) -> None:
        """Add the first lines of a passage, apart from the blank ones. None of them may be odd."""
        self.written = True
        self._flush()
        split, is_kept = scan.split(count), scan.traits[:count] & int(Trait.BLANK) == 0
        rows = np.flatnonzero(is_kept)
        stored = _StoredPassage(passage.first + rows, passage.as_in_file(rows), is_kept, split)
        self._store(stored, split.digits)

    def stand_in(self, number: int) -> None:
        """Add a line in place of a table, so that its position is compared too."""
        self._keep(_Written(number, "(a table)", "", position=""))

    def lines(self) -> Lines:
        """Return all that was added, as a node."""
        self._flush()
        return Lines(InBatches(self._batches), digits=self._digits or None)

    def _keep(self, line: _Written) -> None:
        self._lines.append(line)
        self._held += len(line.shown) + 20
        if self._held >= _CHARACTERS_HELD:
            self._flush()

    def _flush(self) -> None:
        if self._lines:
            self._store(*(_split_in_c if extension.enabled else _split)(self._lines))
            self._lines, self._held = [], 0

    def _store(self, lines: LineBatch | _StoredPassage, digits: int) -> None:
        workers.current().progress(None, None)
        self._stored.append(self._spool.put(lines))
        self._digits = max(self._digits, digits)

    def _batches(self) -> Iterator[LineBatch]:
        for stored in map(self._spool.get, self._stored):
            yield stored if isinstance(stored, LineBatch) else stored.batch()


def _split(written: Sequence[_Written]) -> tuple[LineBatch, int]:
    """Split lines into words and numbers. Also return the most digits that a fraction has."""
    lines, all_tokens = [], []
    for number, shown, text, position in written:
        pieces = numerals.IN_TEXT.split(text)
        words = [" ".join(piece.split()) for piece in pieces[::2]]
        if position is not None:
            words[0] += f"\n{position}"
        all_tokens += pieces[1::2]
        lines.append(Line(number, shown, tuple(words), tuple(map(numerals.parse, pieces[1::2]))))
    return LineBatch.of(lines), numerals.most_digits(all_tokens)


def _split_in_c(written: Sequence[_Written]) -> tuple[LineBatch, int]:
    """Do as `_split` does, with the C extension."""
    numbers, shown, texts, positions = zip(*written, strict=True)
    joined = "".join([" ".join(text.split()) + "\n" for text in texts])
    split = Scan(joined.encode(errors="surrogatepass")).split(len(written))
    kinds = list(map(_at_position, split.kinds(), positions))
    starts = np.append(0, split.ends)
    return LineBatch(np.array(numbers), Texts.of(shown), kinds, starts, split.numbers), split.digits


def _at_position(kind: Kind, position: int | str | None) -> Kind:
    """Add a line's position to its first words."""
    if position is None:
        return kind
    first, between, rest = kind.partition(BETWEEN_WORDS)
    return first + kind_of([f"\n{position}"]) + between + rest
