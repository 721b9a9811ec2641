"""Collects a file's records as columns, and its other lines as a header, in bounded memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from reprokit.core.align.records import RecordTable
from reprokit.core.blocks import Index
from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Deferred, Group, Tree, joined_notes
from reprokit.formats.genomics.cells import Cells, Kind
from reprokit.formats.genomics.source import Source
from reprokit.formats.text.ignored_text import IgnoredText
from reprokit.formats.text.prose import Prose

HEADER = "header"
MOST_COLUMNS = 100_000

ColumnPath = tuple[str, ...]
Fields = Iterable[Sequence[str]]
"""The names and values that one record has, of those that it may have."""


class Layout(NamedTuple):
    """What every record of a format has."""

    columns: Mapping[str, Kind]
    key: tuple[str, ...]
    """The columns by which to find the records that one side lacks."""
    title: str
    """Names a record in a finding, with columns in braces."""


class Records:
    """A table that is filled a batch of records at a time."""

    def __init__(self, layout: Layout, settings: Settings, resources: ExitStack) -> None:
        self._spool = Spool(resources)
        self._layout = layout
        self.columns: dict[ColumnPath, Cells] = {
            (name,): Cells(kind, self._spool) for name, kind in layout.columns.items()
        }
        self._batch = range(0)
        self._header, self._header_lines = Prose(self._spool), 0
        self._ignored = IgnoredText(settings.ignore_text)
        self._sets_aside = not settings.all_attributes
        self._aside: dict[str, None] = {}

    def __len__(self) -> int:
        return self._batch.stop

    def add(self, columns: Iterable[Sequence[str]]) -> None:
        """Start a batch, with the columns that every record has."""
        listed = list(columns)
        self._batch = range(len(self), len(self) + len(listed[0]))
        for name, cells in zip(self._layout.columns, listed, strict=True):
            self.columns[name,].add(self._batch, cells)

    def add_fields(
        self, group: ColumnPath, records: Iterable[Fields], kind_of: Callable[[str], Kind]
    ) -> None:
        """Add the last batch's optional fields, as a column for each name.

        The values of a name that one record has several times are joined by tabs.
        """
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for row, fields in enumerate(records):
            for name, value in fields:
                cells = found[name]
                cells[row] = f"{cells[row]}\t{value}" if row in cells else value
        for name, cells in found.items():
            self.add_column((*group, name), kind_of, list(cells.values()), list(cells))

    def add_column(
        self,
        path: ColumnPath,
        kind_of: Callable[[str], Kind],
        cells: Sequence[str],
        rows: Sequence[int] | None = None,
    ) -> None:
        """Add one optional field of the last batch. `rows` are those that have it, if not all."""
        if path not in self.columns:
            if len(self.columns) == MOST_COLUMNS:
                raise ReadError(f"it has over {MOST_COLUMNS:,} fields; use `reader: text`")
            self.columns[path] = Cells(kind_of(path[-1]), self._spool)
        self.columns[path].add(self._batch, cells, rows)

    def add_to_header(self, line: str) -> None:
        self._header_lines += 1
        self._header.write(self._header_lines, self._ignored.in_line(line), unmasked=line)

    def sets_aside(self, what: str) -> bool:
        """List part of the header as set aside, unless the rules ask for it. Return which."""
        if self._sets_aside:
            self._aside[what] = None
        return self._sets_aside

    def label(self, index: Index) -> str:
        """Name the record in which an element lies."""
        row, (columns, _, title) = index[0], self._layout
        cells = {name: self.columns[name,].at(row) for name in columns if name in title}
        return f"record {row + 1}, {title.format_map(cells)}"

    def group(self, source: Source | None = None) -> Group:
        """Return the columns and the header. `source` is what the lines came from."""
        children = _nested(
            {
                path: Deferred(partial(cells.array, len(self), self.label))
                for path, cells in self.columns.items()
            }
        )
        columns = tuple(children)
        children[HEADER] = replace(self._header.lines(), digits=None, skipped=self._ignored.note)
        aside = f"{', '.join(sorted(self._aside))} (all_attributes compares them)"
        notes = [aside if self._aside else None, source.note if source else None]
        return RecordTable(
            length=len(self),
            key=self._layout.key,
            label=self.label,
            children=children,
            columns=columns,
            own_rows=True,
            skipped=joined_notes(*notes),
            warning=source.warning if source else None,
        )


def _nested(leaves: Mapping[ColumnPath, Tree]) -> dict[Name, Tree]:
    children: dict[Name, Tree] = {}
    groups: dict[str, dict[ColumnPath, Tree]] = defaultdict(dict)
    for (first, *rest), leaf in leaves.items():
        if rest:
            groups[first][tuple(rest)] = leaf
        else:
            children[first] = leaf
    return children | {name: Group(children=_nested(inner)) for name, inner in groups.items()}
