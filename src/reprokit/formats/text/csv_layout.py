"""Finds how a delimited file is laid out: its delimiter, and where its table starts."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from reprokit.core.errors import ReadError
from reprokit.formats.text.csv_columns import is_number, is_word

LONGEST_CELL = 1 << 24
ONE_COLUMN = "\0"
"""The delimiter of a file that has none."""

_DELIMITERS = "\t;|,"
"""In the order of preference: text and decimal commas make the last the least telling."""
_MOST_WIDE_TITLES = 3
_COMMENT = re.compile(r"#+\s*(?=[^#\s])")

NumberedLines = Iterable[tuple[int, str]]


class CsvRow(NamedTuple):
    """One record of a file, which may span several lines."""

    number: int
    """Of its first line."""
    line: str
    """The last of its lines, as it stands."""
    cells: list[str]

    @property
    def reach(self) -> int:
        """The number of its cells, less the empty ones at its end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)

    @property
    def text(self) -> str:
        """Its cells as one line, for comparing it as prose."""
        return ", ".join(self.cells[: self.reach])

    @property
    def is_comment(self) -> bool:
        return bool(_COMMENT.match(self.cells[0]))

    @property
    def has_numbers(self) -> bool:
        return any(cell.isdigit() or is_number(cell) for cell in self.cells if cell)

    def is_sentence(self, delimiter: str) -> bool:
        """Tell whether it has no numbers and a blank follows its delimiter, as in prose."""
        return f"{delimiter} " in self.line and not self.has_numbers


@dataclass(frozen=True)
class CsvLayout:
    """How wide the table is, where its rows start, and what stands above them."""

    width: int
    """The cells in a row, with any empty ones that pad it."""
    used: int
    first: int
    """The position of the first row of data among the records."""
    names: Sequence[str] | None = None
    titles: Sequence[CsvRow] = ()
    notes: Sequence[CsvRow] = ()
    """What stands above the table and might be data."""
    has_numbers: bool = False
    """Whether it has names with numbers below them, so that a row of those names is no data."""


def records(
    lines: NumberedLines, delimiter: str, whole: bool = True, blank: bool = False
) -> Iterator[CsvRow]:
    """Split lines into rows of stripped cells. Blank lines give none, unless `blank` is set.

    `whole` says that the lines are all there are, so that a quote left open is an error.
    """
    pending: list[tuple[int, str]] = []
    ended = False

    def feed() -> Iterator[str]:
        nonlocal ended
        for number, line in lines:
            if "\0" in line:
                raise ReadError(f"line {number} holds a zero byte; it is damaged, or is not text")
            pending[1:] = [(number, line)]  # keeps the row's first line and its latest
            yield line
        ended = True

    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            if ended and whole:
                raise ReadError(
                    f"a quote in line {pending[0][0]} is never closed; the file is cut short, "
                    'or a " in a cell must be doubled'
                )
            if blank or len(cells) > 1 or not pending[0][1].isspace():
                yield CsvRow(pending[0][0], pending[-1][1], list(map(str.strip, cells)))
            pending.clear()
    except csv.Error:
        raise ReadError(
            f"line {pending[0][0]} has a cell of over {LONGEST_CELL:,} characters; "
            "close its quote, or use `reader: text`"
        ) from None


def find_delimiter(sample: NumberedLines) -> str:
    """Return the delimiter that gives the most rows of one width."""
    fits: dict[str, float] = {}
    for delimiter in _DELIMITERS:
        parted = [row for row in records(sample, delimiter, whole=False) if len(row.cells) > 1]
        telling = _widths(row for row in parted if not row.is_sentence(delimiter))
        fits[delimiter] = max(telling.values(), default=0)
        if _widths(parted):  # even sentences alone count for more than nothing
            fits[delimiter] += 0.5
    best = max(fits, key=fits.__getitem__)
    if not fits[best]:
        return ONE_COLUMN
    # A column of numbers may have decimal commas, or a title that holds a delimiter.
    lines = [row.text for row in records(sample, ONE_COLUMN, whole=False) if not row.is_comment]
    numbers = [is_number(line) for line in lines]
    first = numbers.index(True) if any(numbers) else 0
    header_lines = 1 if first > 0 and best not in lines[first - 1] else 0
    return ONE_COLUMN if sum(numbers) + header_lines > fits[best] else best


def find_layout(sample: Sequence[CsvRow], delimiter: str) -> CsvLayout:
    """Work out the layout from the first rows that are not empty."""
    widths = _widths(sample)
    if not widths:
        return CsvLayout(0, 0, 0)
    width = max(widths, key=lambda n: (n > 1, widths[n], n))
    used = max(row.reach for row in sample if len(row.cells) == width and not row.is_comment)
    start = _start(sample, width, used, delimiter)
    names: list[str] | None
    if _is_header(sample[start], sample[start + 1 : start + 2]):
        names, above, first = sample[start].cells, sample[:start], start + 1
    else:
        names = _names_above(sample[start - 1], sample[start], used, delimiter) if start else None
        above = sample[: start - 1] if names else sample[:start]
        first = start
    certain = bool(names) and any(row.has_numbers for row in sample[first:])
    plain = all(not row.has_numbers and (row.reach == 1 or row.is_comment) for row in above)
    titles, notes = (above, ()) if certain or plain else ((), above)
    return CsvLayout(width, used, first, names, titles, notes, certain)


def _widths(rows: Iterable[CsvRow]) -> Counter[int]:
    """Count the rows of each width, apart from empty ones and comments."""
    return Counter(len(row.cells) for row in rows if row.reach and not row.is_comment)


def _start(sample: Sequence[CsvRow], width: int, used: int, delimiter: str) -> int:
    """Return the position of the header, or else of the first row."""
    spanning = [
        i
        for i, row in enumerate(sample)
        if not row.is_comment
        and (row.reach == used or (len(row.cells) == width and is_number(row.cells[0])))
    ]
    # A title may be as wide as the table. Only numbers below show that it is not a row itself.
    for is_data in (lambda row: is_number(row.cells[0]), lambda row: row.has_numbers):
        data = next((i for i in spanning if is_data(sample[i])), 0)
        above = [i for i in spanning if i < data]
        numeric = 2 * sum(map(is_data, sample[data:])) > len(sample) - data
        if numeric and len(above) <= _MOST_WIDE_TITLES + 1:
            break
    else:
        return spanning[0]
    wordy = [i for i in above if _is_header(sample[i], [])]
    # Two rows of words are a header and its units, unless the first looks like a title.
    for position, following in pairwise(wordy):
        row, below = sample[position], sample[following]
        prose = row.is_sentence(delimiter) and not below.is_sentence(delimiter)
        if not (used == 1 or prose or below.number > row.number + 1):
            return position
    return wordy[-1] if wordy else spanning[0]


def _is_header(row: CsvRow, below: Sequence[CsvRow]) -> bool:
    """Tell whether a row names the columns, in view of the row below it if there is one."""
    if not row.has_numbers:
        return any(map(is_word, row.cells))
    if not below:
        return False
    columns = zip(row.cells, below[0].cells, strict=False)
    over_an_index = not row.cells[0] and bool(below[0].cells[0]) and all(row.cells[1:])
    return over_an_index or any(is_word(name) and is_number(cell) for name, cell in columns)


def _names_above(row: CsvRow, first: CsvRow, used: int, delimiter: str) -> list[str] | None:
    """Return the columns' names from a comment or a short row above the first, if any."""
    if row.is_comment:  # as NumPy writes a header
        names = [_COMMENT.sub("", row.cells[0], count=1), *row.cells[1:]]
        return names if row.reach == used and not row.has_numbers else None
    if row.reach < 2 or row.has_numbers or row.is_sentence(delimiter):
        return None
    if row.reach == used - 1 and (delimiter == "\t" or first.line.startswith('"')):
        return ["", *row.cells]  # as R writes one, with no name for the names of the rows
    raise ReadError(
        f"line {row.number} names {row.reach} columns, but line {first.number} has {used}; if its "
        "commas are decimal, save it with semicolons between the cells, or else mend the header"
    )
