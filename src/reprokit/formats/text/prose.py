"""Collects the lines that are no table's rows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from reprokit.core.spool import Spool
from reprokit.core.tree import Line, Lines
from reprokit.formats.text import numerals
from reprokit.formats.text.ignored_text import with_single_marks

NAME = "text"
_CHARACTERS_HELD = 200_000


class Prose:
    """Lines of text, each split into its words and its numbers."""

    def __init__(self, spool: Spool) -> None:
        self.written = False
        self._spool = spool
        self._lines: list[Line] = []
        self._stored: list[int] = []
        self._held = self._digits = 0

    def write(
        self, number: int, text: str, position: int | str | None = None, unmasked: str | None = None
    ) -> None:
        """Add a line. It matches only one with the same `position`, such as a table's row.

        `unmasked` is the line to show, if `ignore_text` has masked part of it.
        """
        pieces = numerals.IN_TEXT.split(with_single_marks(text))
        words = [" ".join(piece.split()) for piece in pieces[::2]]
        if position is not None:
            words[0] += f"\n{position}"
        if tokens := pieces[1::2]:
            self._digits = max(self._digits, numerals.most_digits(tokens))
        self.written = True
        values = tuple(map(numerals.parse, tokens))
        self._keep(Line(number, unmasked or text, tuple(words), values))

    def stand_in(self, number: int) -> None:
        """Add a line in place of a table, so that its position is compared too."""
        self._keep(Line(number, "(a table)", ("\n",), ()))

    def lines(self) -> Lines:
        """Return all that was added, as a node."""
        return Lines(self._read, digits=self._digits or None)

    def _keep(self, line: Line) -> None:
        self._lines.append(line)
        self._held += len(line.text) + 20
        if self._held >= _CHARACTERS_HELD:
            self._stored.append(self._spool.put(self._lines))
            self._lines, self._held = [], 0

    def _read(self) -> Iterator[Line]:
        for handle in self._stored:
            yield from self._spool.get(handle)
        yield from self._lines
