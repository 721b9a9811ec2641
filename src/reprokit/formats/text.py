"""Text and logs: blocks of rows become tables, and the rest stays as lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Group, Line, Lines, Tree
from reprokit.formats import numerals
from reprokit.formats.encoding import read_lines
from reprokit.formats.table import Table

PROSE = "text"
_LINES_HELD = 5000

_NUMERAL = re.compile(numerals.NUMERAL, re.ASCII)
_PLAIN_ROW = re.compile(rf"(?:[ \t]*+(?>{numerals.NUMERAL})(?![^ \t]))++[ \t]*", re.ASCII)
_COMMENT_MARK = re.compile(r"^\s*[#%!]+")
_WIDE_GAP = re.compile(r"\t\s*|\s{2,}")
_RESERVED = re.compile(rf"{PROSE}|table \d+")


class _Row(NamedTuple):
    """A line, with its cells if it could be a table's row."""

    number: int
    text: str
    cells: list[str]
    numeric: tuple[bool, ...]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    document = _Document(Spool(resources))
    unwanted = [re.compile(expression) for expression in settings.ignore_lines]
    skipped = 0
    for number, line in enumerate(read_lines(path), 1):
        text = line.removesuffix("\n")
        if unwanted and any(expression.search(text) for expression in unwanted):
            skipped += 1
        elif text.strip():
            document.add(_Row(number, text, *_cells(text)))
    note = f"{skipped:,} line{'s' * (skipped > 1)} set aside by ignore_lines" if skipped else None
    children = document.finish()
    if not children and not skipped:
        children = {PROSE: Lines(lambda: iter(()))}
    return Group(children=children, skipped=note, own_rows=True)


def _cells(text: str) -> tuple[list[str], tuple[bool, ...]]:
    """A row holds numbers, and at most as many plain words, such as an element's name."""
    cells = text.split()
    if _PLAIN_ROW.fullmatch(text):
        return cells, (True,) * len(cells)
    pieces = numerals.IN_TEXT.split(text)
    numbers = pieces[1::2]
    if not "".join(pieces[::2]).strip():
        return numbers, (True,) * len(numbers)  # they run together
    numeric = tuple(bool(_NUMERAL.fullmatch(cell)) for cell in cells)
    if sum(numeric) == len(numbers) >= len(cells) / 2:
        return cells, numeric
    return [], ()


def _header(text: str, width: int) -> tuple[str, list[str]] | None:
    """What precedes the names of `width` columns in a line, and those names."""
    text = _COMMENT_MARK.sub("", text).strip()
    words, title = text.split(), []
    if len(spaced := _WIDE_GAP.split(text)) == width:
        names = [" ".join(name.split()) for name in spaced]
    else:
        title, names = words[:-width], words[-width:]
    # More words than columns: only a label as in `ITEM: ATOMS id x` leaves no doubt which is which.
    labelled = width > 1 and title and (title[-1].endswith(":") or " ".join(title).isupper())
    if (title and not labelled) or len(set(names) - {""}) != width:
        return None
    if width == 1 and len(words) > 1:
        return None
    for name in names:
        doubtful = name[0] in "([" or _RESERVED.fullmatch(name) or _NUMERAL.fullmatch(name)
        if doubtful or not all(number.isdigit() for number in numerals.IN_TEXT.findall(name)):
            return None
    return " ".join(title), names


class _Document:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._tables: list[Table] = []
        self._open: Table | None = None
        self._held: _Row | None = None
        """The last line, which the next may show to be a header or a first row."""
        self._lines: list[Line] = []
        self._stored: list[int] = []
        self._has_words = False
        self._digits = 0

    def add(self, row: _Row) -> None:
        if self._open and row.numeric == self._open.numeric:
            self._open.append(row.cells)
            return
        self._close_table()
        held, self._held = self._held, None
        if held and row.cells and (header := _header(held.text, len(row.cells))):
            title, names = header
            if title:
                self._write(held.number, title)
            self._start_table(names, row)
        elif held and row.cells and all(row.numeric) and row.numeric == held.numeric:
            self._start_table(None, held, row)
        else:
            if held:
                self._write(held.number, held.text)
            self._held = row

    def finish(self) -> dict[Name, Tree]:
        self._close_table()
        if self._held:
            self._write(self._held.number, self._held.text)
        main = next((table for table in self._tables if table.names), None)
        if len(self._tables) == 1:
            (main,) = self._tables
        children = main.columns() if main else {}
        for number, table in enumerate(self._tables, 1):
            if table is not main:
                children[f"table {number}"] = Group(children=table.columns(), own_rows=True)
        if self._has_words:
            children[PROSE] = Lines(self._read, digits=self._digits or None)
        return children

    def _start_table(self, names: list[str] | None, *rows: _Row) -> None:
        self._open = Table(names, rows[0].numeric, self._spool)
        self._tables.append(self._open)
        for row in rows:
            self._open.append(row.cells)
        # A line stands in for the table, so that its place among the others is compared too.
        self._keep(Line(rows[0].number, "(a table)", ("\n",), ()))

    def _close_table(self) -> None:
        if self._open:
            self._open.flush()
            self._open = None

    def _write(self, number: int, text: str) -> None:
        pieces = numerals.IN_TEXT.split(text)
        words = tuple(" ".join(piece.split()) for piece in pieces[::2])
        self._has_words = True
        self._digits = max(self._digits, numerals.most_digits(pieces[1::2]))
        self._keep(Line(number, text, words, tuple(map(numerals.parse, pieces[1::2]))))

    def _keep(self, line: Line) -> None:
        self._lines.append(line)
        if len(self._lines) == _LINES_HELD:
            self._stored.append(self._spool.put(self._lines))
            self._lines = []

    def _read(self) -> Iterator[Line]:
        for handle in self._stored:
            yield from self._spool.get(handle)
        yield from self._lines
