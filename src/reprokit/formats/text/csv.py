"""Reads CSV and TSV files, as programs and spreadsheets save them."""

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
from reprokit.core.tree import Deferred, Group, Tree, joined_notes
from reprokit.formats.text import csv_layout, headers, log_rows, logs, prose
from reprokit.formats.text.csv_batches import Batches
from reprokit.formats.text.csv_columns import CsvColumns, is_number, is_word
from reprokit.formats.text.csv_layout import ONE_COLUMN, CsvLayout, CsvRow
from reprokit.formats.text.table import MOST_COLUMNS, Table, unnamed
from reprokit.formats.text.text_files import WantedLines

TITLE = Attribute("title")
_NOTES = Item(f"({prose.NAME})")
SAMPLED_LINES = 200
"""The layout is told from so many lines, besides comments and blank ones."""
_SAMPLED_CHARACTERS = 1 << 22
_HINT = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\s]*', re.IGNORECASE)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the table as a group of columns, with any title and notes beside them."""
    wanted = WantedLines(path, settings.ignore_lines, settings.ignore_text)
    lines = iter(wanted)
    sample = _sample(lines)
    hint = _HINT.fullmatch(sample[0][1]) if sample else None
    delimiter = hint[1] if hint else csv_layout.find_delimiter(sample)
    if delimiter == ONE_COLUMN and _separated_by_blanks(sample):
        return logs.read(path, settings, resources)
    if hint:
        del sample[0]
    head = [row for row in csv_layout.records(sample, delimiter, whole=False) if row.reach]
    layout = csv_layout.find_layout(head, delimiter)
    if layout.width > MOST_COLUMNS:
        raise ReadError(
            f"it has over {MOST_COLUMNS:,} columns; `reader: text` compares its numbers"
        )

    body = _Body(layout, Spool(resources), settings)
    body.read(
        csv_layout.records(chain(sample, lines), delimiter, blank=layout.width == 1),
        wanted,
        delimiter,
    )
    children = body.children(delimiter)
    notes = [wanted.note, headers.note_on_repeats(body.repeated_headers)]
    if body.empty_rows:
        noun = "row" if body.empty_rows == 1 else "rows"
        notes.append(f"{body.empty_rows:,} {noun} with nothing in any cell")
    skipped = joined_notes(*notes)
    warning = _decimal_comma_warning(head[layout.first :]) if delimiter == ONE_COLUMN else None
    columns = tuple(name for name in children if name not in (TITLE, _NOTES))
    return Group(
        children=children, skipped=skipped, warning=warning, own_rows=True, columns=columns
    )


def _sample(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """Take the first lines, from which the layout is told."""
    sample, with_content, size = [], 0, 0
    for number, line in lines:
        sample.append((number, line))
        if not (line.isspace() or line.startswith("#")):
            with_content += 1
        size += len(line)
        if with_content >= SAMPLED_LINES or (size > _SAMPLED_CHARACTERS and len(sample) > 2):
            break
    return sample


def _separated_by_blanks(sample: Sequence[tuple[int, str]]) -> bool:
    """Tell whether most lines hold several numbers with blanks between them."""
    split = [log_rows.split(*line) for line in sample if not line[1].isspace()]
    several = (row for row in split if sum(row.numeric) > 1 and not is_number(row.text))
    return 2 * sum(len(row.line.split()) > 1 for row in several) >= max(len(split), 1)


def _decimal_comma_warning(data: Sequence[CsvRow]) -> str | None:
    """Return a warning if a column with decimal commas might be two of integers."""
    if data and all(re.fullmatch(r"-?[0-9]+,[1-9][0-9]*", row.line.strip()) for row in data):
        return (
            "read as one column with decimal commas; if it is two columns of integers, "
            "give both a name"
        )
    return None


class _Body:
    """Collects the rows below the header, and the titles and notes around them."""

    def __init__(self, layout: CsvLayout, spool: Spool, settings: Settings) -> None:
        self._empty_rows = 0
        self.repeated_headers = 0
        self._ordered = not settings.unordered
        self._drops_repeats = not settings.first_readers
        self._is_by_ranks = bool(settings.key or settings.unordered)
        self._layout = layout
        self._gaps: list[Gap] = []
        self._table, self._title, self._notes = Table(spool), prose.Prose(spool), prose.Prose(spool)
        for lines, above in ((self._title, layout.titles), (self._notes, layout.notes)):
            for row in above:
                lines.write(row.number, row.text)

    def read(self, records: Iterable[CsvRow], source: WantedLines, delimiter: str) -> None:
        """Sort each record into the table, the notes, or the empty rows that are set aside."""
        width = self._layout.width
        batches = Batches(source, delimiter, width, self._layout.names)
        for row in self._without_repeats(self._below_header(records)):
            if not (any(row.cells) or self._is_quoted_cell(row)):
                self._set_aside(row, in_table=bool(self._table.length or self._layout.names))
            elif len(row.cells) == width:
                self._table.append(row.number, row.line, row.cells)
                if row.number == source.number and delimiter in ",;|\t":  # past the sample
                    self._table.append_plain(source, width, delimiter)
                    if row.number == source.number and self._table.is_bulk_due and width > 1:
                        batches.move_to(self._table)
            elif self._is_note(row):
                after_row = self._table.length if self._ordered else None
                self._notes.write(row.number, row.text, after_row)
            elif self._layout.used <= len(row.cells) and row.reach <= width:
                self._table.append(row.number, row.line, _fitted(row.cells, width))
            else:
                raise ReadError(
                    f"line {row.number} has {len(row.cells)} cells, but the table has {width} "
                    "columns; it is cut short or has a stray delimiter. Mend that line, set it "
                    "aside with ignore_lines, or use `reader: text`"
                )

    def children(self, delimiter: str) -> dict[Name, Tree]:
        """Return the columns, the title and the notes, by name."""
        width = self._layout.width
        columns = CsvColumns(self._table, width, delimiter)
        gaps = self._inner_gaps()
        children: dict[Name, Tree] = {}
        for column, given in enumerate(_fitted(self._layout.names or (), width)):
            if given or not columns.is_empty(column):
                name: Name = " ".join(given.split()) or unnamed(column)
                if name in children:
                    name = Item(f"{name} ({unnamed(column)})")
                children[name] = Deferred(partial(_column, columns, column, name, gaps))
        if self._title.written:
            children[TITLE] = replace(self._title.lines(), optional=True)
        if self._notes.written:
            children[_NOTES] = self._notes.lines()
        return children

    def _below_header(self, records: Iterable[CsvRow]) -> Iterator[CsvRow]:
        above = self._layout.first
        for row in records:
            if not above:
                yield row
            elif any(row.cells):
                above -= 1
            else:
                self._set_aside(row, in_table=False)

    def _without_repeats(self, rows: Iterable[CsvRow]) -> Iterator[CsvRow]:
        """Leave out each repeat of the header, and of a row of units that follows it.

        One that comes before any row is a fault, unless the rules say that ranks wrote the rows.
        """
        names = self._layout.names if self._drops_repeats and self._layout.has_numbers else None
        units, follows_header = None, False
        for position, row in enumerate(rows):
            if not position and not row.has_numbers and row.cells != names:
                units = row.cells
            if row.cells == names and (position or self._is_by_ranks):
                self.repeated_headers += 1
            elif not (follows_header and row.cells == units):
                yield row
            follows_header = row.cells == names

    def _is_quoted_cell(self, row: CsvRow) -> bool:
        """Tell whether a row is `""`, which stands for a missing value in a lone column."""
        return self._layout.width == 1 and row.line.strip() == '""'

    def _set_aside(self, row: CsvRow, in_table: bool) -> None:
        is_blank_line = len(row.cells) < 2 and row.line.isspace()
        if not is_blank_line:
            self._empty_rows += 1
        if in_table:
            self._gaps.append(Gap(self._table.length, row.number, is_blank_line))

    @property
    def empty_rows(self) -> int:
        """The number of rows set aside. Blank lines count only where they might be rows."""
        return self._empty_rows + sum(gap.is_blank_line for gap in self._inner_gaps())

    def _inner_gaps(self) -> tuple[Gap, ...]:
        return tuple(gap for gap in self._gaps if gap.rows_above < self._table.length)

    def _is_note(self, row: CsvRow) -> bool:
        """Tell whether a row is a comment or a lone word.

        At the very end of a file, a lone word may be all that is left of a row, and is no note.
        """
        lone_word = row.reach == 1 and is_word(row.cells[0]) and row.line.endswith("\n")
        return row.is_comment or (lone_word and self._layout.used > 1)


def _fitted(cells: Sequence[str], width: int) -> list[str]:
    """Cut the cells to a width, or pad them with empty ones."""
    return list(cells[:width]) + [""] * (width - len(cells))


def _column(
    columns: CsvColumns,
    column: int,
    name: Name,
    gaps: tuple[Gap, ...],
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    array = columns.array(column, name in settings.key, resources)
    return Gapped(**vars(array), gaps=gaps) if gaps else array
