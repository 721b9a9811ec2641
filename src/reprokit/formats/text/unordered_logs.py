"""Reads text whose lines may come in any order, so that no line's meaning depends on its place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from reprokit.formats.text import headers, log_rows, tabs
from reprokit.formats.text.log_rows import Row

Source = Callable[[], Iterator[Row]]
"""Yields the lines of a file anew each time."""


@dataclass(frozen=True)
class OneTable:
    """The rows of a file, if they all have one form and at most one header."""

    numeric: tuple[bool, ...]
    header: Row | None
    names: Sequence[str] = ()
    better_names: Sequence[str] = ()
    """Those of a header with commas."""


def with_empty_cells(source: Source) -> Source:
    """Mark each blank cell between tabs that is filled in some line with as many tabs."""
    filled: dict[int, set[int]] = defaultdict(set)
    for row in source():
        if "\t" in row.line:
            filled[row.line.count("\t")] |= tabs.filled_columns(row)

    def marked() -> Iterator[Row]:
        for row in source():
            count = row.line.count("\t")
            yield tabs.marked(row, filled[count]) if count else row

    return marked


def find_table(source: Source) -> OneTable | None:
    """Return the one table that a file's rows make. None if they might belong to several."""
    forms: Counter[tuple[bool, ...]] = Counter()
    first = None
    for row in source():
        if 2 * sum(row.numeric) > len(row.cells):
            first = row
            forms[row.numeric] += 1
        if len(forms) > 1:
            return None
    if first is None or forms.total() < 2:
        return None
    table, width = OneTable(first.numeric, None), len(first.cells)
    for row in source():
        if row.numeric == first.numeric or headers.are_units(row, width):
            continue
        plain, better = log_rows.header(row, first, first), headers.find([row], width)
        if not (plain or better):
            continue
        if table.header and table.header.line.split() != row.line.split():
            return None
        names = plain.names if plain else ()
        table = OneTable(first.numeric, row, names, better.names if better else ())
    return table if table.header or first.only_numbers else None
