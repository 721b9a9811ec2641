"""CSV and TSV files, as programs and spreadsheets save them: a group of columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from reprokit.core.compare.special_leaves import Gap, Gapped
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Item, Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Deferred, Group, Tree
from reprokit.formats.text import csv_layout, log_rows, logs, prose
from reprokit.formats.text.csv_columns import Columns, is_number, is_word
from reprokit.formats.text.csv_layout import ONE_COLUMN, Layout, Record
from reprokit.formats.text.table import MOST_COLUMNS, Table, unnamed
from reprokit.formats.text.text_files import WantedLines

TITLE = Attribute("title")
SAMPLED_LINES = 200
"""The layout is told from so many lines, besides comments and blank ones."""
_SAMPLED_CHARACTERS = 1 << 22
_HINT = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\s]*', re.IGNORECASE)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    wanted = WantedLines(path, settings.ignore_lines)
    lines = iter(wanted)
    sample = _sample(lines)
    hint = _HINT.fullmatch(sample[0][1]) if sample else None
    delimiter = hint[1] if hint else csv_layout.find_delimiter(sample)
    if delimiter == ONE_COLUMN and _parted_by_blanks(sample):
        return logs.read(path, settings, resources)
    del sample[: bool(hint)]
    head = [row for row in csv_layout.records(sample, delimiter, whole=False) if row.reach]
    layout = csv_layout.find_layout(head, delimiter)
    if layout.width > MOST_COLUMNS:
        raise ReadError(
            f"it has over {MOST_COLUMNS:,} columns; `reader: text` compares its numbers"
        )

    body = _Body(layout, Spool(resources))
    body.read(
        csv_layout.records(chain(sample, lines), delimiter, blank=layout.width == 1),
        wanted,
        delimiter,
    )
    children = body.children(delimiter)
    empty = body.empty_rows
    notes = wanted.note, empty and f"{empty:,} row{'s' * (empty > 1)} with nothing in any cell"
    skipped = "; ".join(note for note in notes if note) or None
    warning = _one_or_two(head[layout.first :]) if delimiter == ONE_COLUMN else None
    return Group(children=children, skipped=skipped, warning=warning, own_rows=True)


def _sample(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    sample, telling, size = [], 0, 0
    for number, line in lines:
        sample.append((number, line))
        telling += not (line.isspace() or line.startswith("#"))
        size += len(line)
        if telling >= SAMPLED_LINES or (size > _SAMPLED_CHARACTERS and len(sample) > 2):
            break
    return sample


def _parted_by_blanks(sample: Sequence[tuple[int, str]]) -> bool:
    split = [log_rows.split(*line) for line in sample if not line[1].isspace()]
    several = (row for row in split if sum(row.numeric) > 1 and not is_number(row.text))
    return 2 * sum(len(row.line.split()) > 1 for row in several) >= max(len(split), 1)


def _one_or_two(data: Sequence[Record]) -> str | None:
    if data and all(re.fullmatch(r"-?[0-9]+,[1-9][0-9]*", row.line.strip()) for row in data):
        return (
            "read as one column with decimal commas; if it is two columns of integers, "
            "give both a name"
        )
    return None


class _Body:
    def __init__(self, layout: Layout, spool: Spool) -> None:
        self._empty_rows = 0
        self._layout = layout
        self._gaps: list[Gap] = []
        self._table, self._title, self._notes = Table(spool), prose.Prose(spool), prose.Prose(spool)
        for lines, above in ((self._title, layout.titles), (self._notes, layout.notes)):
            for row in above:
                lines.write(row.number, row.text)

    def read(self, records: Iterable[Record], source: WantedLines, delimiter: str) -> None:
        width = self._layout.width
        for row in self._below_header(records):
            if not (any(row.cells) or self._is_quoted_cell(row)):
                self._set_aside(row, in_table=bool(self._table.length or self._layout.names))
            elif len(row.cells) == width:
                self._table.append(row.number, row.line, row.cells)
                if row.number == source.number and delimiter in ",;|\t":  # past the sample
                    self._table.append_plain(source, width, delimiter)
            elif self._is_note(row):
                self._notes.write(row.number, row.text, self._table.length)
            elif self._layout.used <= len(row.cells) and row.reach <= width:
                self._table.append(row.number, row.line, [*row.cells, *[""] * width][:width])
            else:
                raise ReadError(
                    f"line {row.number} has {len(row.cells)} cells, but the table has {width} "
                    "columns; it is cut short or has a stray delimiter. Mend that line, set it "
                    "aside with ignore_lines, or use `reader: text`"
                )

    def children(self, delimiter: str) -> dict[Name, Tree]:
        width = self._layout.width
        columns = Columns(self._table, width, delimiter)
        gaps = self._inner_gaps()
        children: dict[Name, Tree] = {}
        for column, given in enumerate([*(self._layout.names or ()), *[""] * width][:width]):
            if given or not columns.is_empty(column):
                name: Name = " ".join(given.split()) or unnamed(column)
                if name in children:
                    name = Item(f"{name} ({unnamed(column)})")
                children[name] = Deferred(partial(_column, columns, column, name, gaps))
        if self._title.written:
            children[TITLE] = replace(self._title.lines(), optional=True)
        if self._notes.written:
            children[Item(f"({prose.NAME})")] = self._notes.lines()
        return children

    def _below_header(self, records: Iterable[Record]) -> Iterator[Record]:
        above = self._layout.first
        for row in records:
            if not above:
                yield row
            elif any(row.cells):
                above -= 1
            else:
                self._set_aside(row, in_table=False)

    def _is_quoted_cell(self, row: Record) -> bool:
        """Writers put `""` for a missing value that is alone in its row."""
        return self._layout.width == 1 and row.line.strip() == '""'

    def _set_aside(self, row: Record, in_table: bool) -> None:
        is_blank_line = len(row.cells) < 2 and row.line.isspace()
        if not is_blank_line:
            self._empty_rows += 1
        if in_table:
            self._gaps.append(Gap(self._table.length, row.number, is_blank_line))

    @property
    def empty_rows(self) -> int:
        """How many were set aside. Blank lines count only where they might be rows."""
        return self._empty_rows + sum(gap.is_blank_line for gap in self._inner_gaps())

    def _inner_gaps(self) -> tuple[Gap, ...]:
        return tuple(gap for gap in self._gaps if gap.rows_above < self._table.length)

    def _is_note(self, row: Record) -> bool:
        """At the very end, a lone word may be all that is left of a row."""
        lone_word = row.reach == 1 and is_word(row.cells[0]) and row.line.endswith("\n")
        return row.is_comment or (lone_word and self._layout.used > 1)


def _column(
    columns: Columns,
    column: int,
    name: Name,
    gaps: tuple[Gap, ...],
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    array = columns.array(column, name in settings.key, resources)
    return Gapped(**vars(array), gaps=gaps) if gaps else array
