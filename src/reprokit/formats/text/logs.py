"""Reads text and logs. Blocks of rows become tables, and the rest stays as lines."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise, tee, zip_longest
from pathlib import Path

from reprokit.core.compare.special_leaves import JsonLines
from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Deferred, Group, Renamed, Tree, joined_notes, later
from reprokit.formats.io import raw
from reprokit.formats.text import headers, log_rows, numerals, prose, tabs, unordered_logs
from reprokit.formats.text.headers import Heading
from reprokit.formats.text.ignored_text import IgnoredText
from reprokit.formats.text.log_rows import EMPTY, MOST_STRAY_LINES, OVERFLOW, Row
from reprokit.formats.text.stretches import Stretches
from reprokit.formats.text.table import Table, unnamed
from reprokit.formats.text.text_files import Bookmark, WantedLines, weight_of_binary

MOST_TABLES = 200_000
"""Later rows stay as lines."""

_JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
_PART_OF_A_ROW = re.compile(r"\s*[-+.0-9][-+.0-9eEdD\s]*")
_OVERFLOWED = re.compile(r"[=:]\s*\*{3}")
_STARS = "has stars where a number did not fit, so its value is not known"


def read(path: Path, settings: Settings, resources: ExitStack, first_line: int = 1) -> Tree:
    """Return a group of the file's tables and other lines, or its bytes if it turns out binary."""
    lines = WantedLines(path, settings.ignore_lines, settings.ignore_text, first_line)
    # Binary data may follow a long header. As text, a byte 9 in it would equal a byte 32.
    allowed = math.inf if settings.reader else path.stat().st_size
    document = _Document(lines, settings, allowed, Spool(resources))
    try:
        children = document.read() if settings.key or not settings.unordered else {}
        if settings.unordered and not document.has_key(settings.key):
            document = _Document(lines, settings, allowed, Spool(resources))
            children = document.read_unordered()
    except _NotText:
        return raw.read(path, settings, resources)
    if not children and not lines.note:
        # The other side has no text at all if `ignore_lines` sets all of its lines aside.
        no_lines = replace(document.prose.lines(), optional=bool(settings.ignore_lines))
        children = {prose.NAME: no_lines}
    if path.suffix.lower() in _JSON_LINES and prose.NAME in children:
        masked = IgnoredText(settings.ignore_text).in_line
        children[prose.NAME] = JsonLines(**vars(children[prose.NAME]), masked=masked)
    return Group(
        children=children,
        skipped=joined_notes(lines.note, document.note),
        warning=document.warning,
        own_rows=True,
        columns=document.columns,
    )


def _joins_repeats(settings: Settings) -> bool:
    """Tell whether a table goes on below a repeat of its header.

    It does not if a rule counts the tables, or if one part's values could excuse another's errors.
    """
    if settings.first_readers or "table" in settings.text_places:
        return False
    has_common_scale = settings.scaled or settings.l2 or settings.log_energy_ratio
    return bool(settings.key) or not has_common_scale


class _NotText(Exception):
    """The file holds too many control characters."""


@dataclass(frozen=True)
class _Block:
    """One table of a log: its columns' names, which of them are numbers, and its rows."""

    names: Sequence[str]
    numeric: tuple[bool, ...]
    table: Table
    better_names: Sequence[str] = ()
    """From a header with commas or units. Rules may still give the plain `names`."""

    def columns(self) -> dict[Name, Tree]:
        names = list(self.names or map(unnamed, range(len(self.numeric))))
        for column, better in enumerate(self.better_names):
            if better and better != names[column]:
                names[column] = Renamed.of(better, former=names[column])
        return {name: Deferred(partial(self._column, i)) for i, name in enumerate(names)}

    def group(self) -> Tree:
        columns = self.columns()
        return Group(children=columns, own_rows=True, columns=tuple(columns))

    def _column(self, column: int, settings: Settings, resources: ExitStack) -> Tree:
        make = self.table.numbers if self.numeric[column] else self.table.words
        return make(self.table.cells(column), resources)


class _Document:
    """Sorts a file's lines into tables and prose, looking a few lines ahead."""

    def __init__(
        self, lines: WantedLines, settings: Settings, most_binary: float, spool: Spool
    ) -> None:
        self.prose = prose.Prose(spool)
        self.warning: str | None = None
        self.columns: tuple[Name, ...] = ()
        """Those of the main table."""
        self._lines, self._most_binary, self._spool = lines, most_binary, spool
        self._source = self._rows()
        self._repeated_headers = 0
        self._above: deque[Row] = deque(maxlen=2)
        """The last lines since the last table, apart from horizontal ones."""
        self._finds_better_names = not settings.first_readers
        self._keeps_lines = settings.keeps_lines
        self._joins_repeats = _joins_repeats(settings)
        self._may_start_empty = self._joins_repeats and bool(settings.key)
        """Whether the rules say that ranks wrote the rows, of which the first may have none."""
        self._ahead: deque[Row] = deque()
        self._bookmarks: deque[Bookmark] = deque(maxlen=2 * MOST_STRAY_LINES)
        """Of the last lines that were read, among which are all those ahead."""
        self._blocks: list[_Block] = []
        self._tabs = tabs.TabColumns()
        self._stretches = Stretches(lines)

    def read(self) -> dict[Name, Tree]:
        """Read to the end, and return the main table's columns, the other tables and the prose."""
        with closing(self._source):  # or an error would leave the file open
            self._sort_lines()
        return self._children()

    def read_unordered(self) -> dict[Name, Tree]:
        """Do as `read` does, but give each line a meaning that does not depend on its place."""
        source = unordered_logs.with_empty_cells(self._rows)
        found = unordered_logs.find_table(source)
        if found is None:
            above: tuple[bool, ...] = ()
            for row in source():
                self._write_row(row)
                if row.numeric != above and all(above):
                    _require_whole(row, len(above))
                above = row.numeric
            return self._children()
        block = _Block(found.names, found.numeric, Table(self._spool), found.better_names)
        self._blocks.append(block)
        header = found.header.line.split() if found.header else None
        is_headed = False
        rows, below = tee(source())
        for row, following in zip_longest(rows, islice(below, 1, None)):
            heads_rows = (
                row.line.split() == header and following and following.numeric == found.numeric
            )
            if row.numeric == found.numeric:
                self._append(block, row)
            elif heads_rows and is_headed:
                self._repeated_headers += 1
            else:
                is_headed |= bool(heads_rows) and not block.table.length
                self._write_row(row)
            if row.numeric != found.numeric:
                _require_whole(row, len(found.numeric))
        return self._children()

    def has_key(self, key: Sequence[str]) -> bool:
        """Tell whether some table that was read has all the columns of a key."""
        return bool(key) and any(
            set(key) <= {*block.columns(), *block.names} for block in self._blocks
        )

    @property
    def note(self) -> str | None:
        """A note on the headers that were set aside, or None if none were."""
        return headers.note_on_repeats(self._repeated_headers)

    def _sort_lines(self) -> None:
        while self._peek(0):
            first = self._ahead[0]
            names = self._start() if len(self._blocks) < MOST_TABLES else None
            if names is not None:
                self._table(names, first if names else None)
            elif self._is_header_without_rows():
                self._ahead.popleft()
                self._repeated_headers += 1
            else:
                self._write(1)
                self._write_stretch()

    def _rows(self) -> Generator[Row, None, None]:
        """Yield the lines that are not blank, from the top."""
        binary = 0.0
        for number, line in self._lines:
            binary += weight_of_binary(line)
            if binary > self._most_binary:
                raise _NotText
            if not line.isspace():
                yield log_rows.split(number, line, self._lines.unmasked)

    def _children(self) -> dict[Name, Tree]:
        main = next((block for block in self._blocks if block.names), None)
        if len(self._blocks) == 1:
            (main,) = self._blocks
        children = main.columns() if main else {}
        self.columns = tuple(children)
        for number, block in enumerate(self._blocks, 1):
            if block is not main:
                children[f"table {number}"] = later(block.group)
        if self.prose.written:
            children[prose.NAME] = self.prose.lines()
        return children

    def _peek(self, position: int) -> Row | None:
        """Return the line so many places ahead, or None beyond the end."""
        while len(self._ahead) <= position:
            row = next(self._source, None)
            if row is None:
                return None
            if self._ahead and self._ahead[-1].cells:
                self._ahead[-1] = tabs.in_view_of(self._ahead[-1], row)
            self._ahead.append(self._tabs.shown(row))
            self._bookmarks.append(self._lines.bookmark())
        return self._ahead[position]

    def _write(self, count: int, after_row: int | None = None) -> None:
        """Move the next `count` lines to the prose."""
        for _ in range(count):
            self._write_row(self._ahead.popleft(), after_row)

    def _write_stretch(self) -> None:
        """Move many lines to the prose at once, if the C extension shows that they start no table.

        A stretch starts with the next line, unless a line above has given that one empty cells. It
        leaves two lines of prose to be read as usual, which bring `_above` and `_tabs` up to date.
        """
        if self._may_start_empty or not self._ahead or not self._stretches.is_due():
            return
        start = self._bookmarks[-len(self._ahead)]
        if EMPTY not in self._ahead[0].line and self._stretches.move_to(self.prose, start):
            self._ahead.clear()
            self._tabs = tabs.TabColumns()

    def _write_row(self, row: Row, after_row: int | None = None) -> None:
        if not self.warning and _OVERFLOWED.search(row.line):
            self.warning = f"line {row.number} {_STARS}"
        self.prose.write(row.number, row.text, after_row, row.unmasked)
        if after_row is None and not row.is_rule:
            self._above.append(row)

    def _append(self, block: _Block, row: Row) -> None:
        block.table.append(row.number, row.line, row.cells)
        if not self.warning and OVERFLOW in row.cells and "***" in row.line:
            self.warning = f"line {row.number} {_STARS}"

    def _start(self) -> Sequence[str] | None:
        """Move to the first row of a table that starts here, and return its columns' names.

        A table may have no names. None means that no table starts here.
        """
        line = self._ahead[0]
        for position in range(1, MOST_STRAY_LINES + 2):
            below = self._peek(position)
            if not below:
                return None
            if not (below.is_rule or below.is_message):
                break
        else:
            return None
        if line.only_numbers:
            return () if self._ahead[1].numeric == line.numeric else None
        header = log_rows.header(line, below, self._peek(position + 1))
        if not header or (self._keeps_lines and not below.only_numbers):
            return None
        self._ahead.popleft()
        if header.title:
            self.prose.write(line.number, header.title)
        self._write(position - 1, after_row=0)
        return header.names

    def _table(self, names: Sequence[str], header: Row | None) -> None:
        """Read the table that starts at the next line. `header` is the line that gave the names."""
        numeric = self._ahead[0].numeric
        heading = self._heading(header, len(numeric))
        block = _Block(names, numeric, Table(self._spool), heading.names)
        self._blocks.append(block)
        self.prose.stand_in(self._ahead[0].number)
        last: deque[Row] = deque(maxlen=2)
        while row := self._peek(0):
            if row.numeric == block.numeric:
                self._append(block, row)
                last.append(self._ahead.popleft())
                if row.only_numbers and not self._ahead:
                    tail = block.table.append_plain(self._lines, len(row.cells))
                    last.extend(log_rows.split(0, line) for line in tail)
            elif count := self._repeat_of(heading.lines):
                self._repeated_headers += 1
                for _ in range(count):
                    self._ahead.popleft()
            elif count := self._stray_lines(block, last):
                self._write(count, block.table.length)
            else:
                _require_whole(row, len(block.numeric))
                break
        block.table.flush()
        self._above.clear()

    def _heading(self, header: Row | None, width: int) -> Heading:
        """Return the lines that head the table which starts here, with any better names in them."""
        plain = [header] if header else []
        found = headers.find([*self._above, *plain], width) if self._finds_better_names else None
        if found and header and len(found.lines) > 1:
            self._write_row(header, after_row=0)  # it holds the units, and so must be compared
        return found or Heading([], plain)

    def _repeat_of(self, heading: Sequence[Row]) -> int:
        """Return how many of the next lines say again what heads the table, or else 0."""
        if not (heading and self._joins_repeats):
            return 0
        wanted = deque(line.line.split() for line in heading)
        for position in range(MOST_STRAY_LINES):
            row = self._peek(position)
            if row and row.is_rule:
                continue
            if not wanted:
                return position
            if not row or row.line.split() != wanted.popleft():
                break
        return 0

    def _is_header_without_rows(self) -> bool:
        """Tell whether the next line is a header that is repeated before any row comes."""
        line = self._ahead[0]
        for position in range(1, MOST_STRAY_LINES if self._may_start_empty else 0):
            below = self._peek(position)
            if below and below.line != line.line:
                return position > 1 and bool(log_rows.header(line, below, self._peek(position + 1)))
        return False

    def _stray_lines(self, block: _Block, last: Sequence[Row]) -> int:
        """Return how many lines interrupt the table, or 0 if it ends here.

        Two tables must not be taken for one, since the larger values would excuse the other's.
        """
        strays: list[Row] = []
        row = self._peek(0)
        while row and row.numeric != block.numeric:
            if row.only_numbers or len(strays) == MOST_STRAY_LINES:
                return 0
            strays.append(row)
            row = self._peek(len(strays))
        if not row:
            return 0
        if all(stray.is_message for stray in strays):
            return len(strays)
        after = self._peek(len(strays) + 1)
        found = filter(None, (log_rows.header(stray, row, after) for stray in strays))
        if any(set(header.names) & set(block.names) for header in found):
            return 0
        around = [*last, row]
        if after and after.numeric == row.numeric:
            around.append(after)
        return len(strays) if _rises_evenly(around) else 0


def _rises_evenly(around: Sequence[Row]) -> bool:
    """Tell whether the first column rises evenly, as a step or a time does."""
    if len(around) < 3 or not all(row.numeric[0] and row.cells[0] for row in around):
        return False
    values = [float(numerals.as_fraction(numerals.parse(row.cells[0]))) for row in around]
    gaps = [after - before for before, after in pairwise(values)]
    return gaps[0] > 0 and all(math.isclose(gap, gaps[0], rel_tol=0.3) for gap in gaps)


def _require_whole(row: Row, width: int) -> None:
    """Raise if the file ends in the middle of a row."""
    unfinished = not row.line.endswith("\n") and _PART_OF_A_ROW.fullmatch(row.line)
    if unfinished and len(row.line.split()) <= width:
        raise ReadError(
            f"it stops in the middle of a row, at line {row.number}; write the file again, "
            "or end it with a line break if it is whole"
        )
