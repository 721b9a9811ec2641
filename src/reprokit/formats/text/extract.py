"""The rule `extract`: reads only what regular expressions capture in a file's lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Extract, Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Deferred, Group, Tree, joined_notes
from reprokit.formats.text import numerals
from reprokit.formats.text.ignored_text import MARK
from reprokit.formats.text.table import Table
from reprokit.formats.text.text_files import WantedLines

_REST = "all but what extract captures"


class _Capture(NamedTuple):
    """What the named groups of one match hold."""

    rule: Extract
    line: int
    texts: dict[str, str]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a series for each name. Raise if a pattern captures nothing."""
    lines = WantedLines(path, settings.ignore_lines, settings.ignore_text)
    return series(lines, settings, resources, required=True)


def series(
    lines: WantedLines, settings: Settings, resources: ExitStack, *, required: bool
) -> Group:
    """Return what the patterns capture in some lines, as an array for each name."""
    rules, spool = settings.extract, Spool(resources)
    tables: dict[str, Table] = defaultdict(lambda: Table(spool))
    fruitful = set()
    for capture in _captures(lines, rules):
        fruitful.add(capture.rule)
        for name, text in capture.texts.items():
            tables[name].append(capture.line, text, [text])
    for rule in rules:
        if required and rule not in fruitful:
            raise ReadError(
                f"the pattern '{rule.pattern}' of extract captures nothing in it; check that the "
                "run got so far, and that the pattern fits one line. `match` limits a rule to "
                "some files"
            )
    are_rows = len(rules) == 1 and len({table.length for table in tables.values()}) <= 1
    if settings.unordered and (rules[0].last or not are_rows):
        raise ReadError(
            "with `unordered`, each match of `extract` is a row; give a single pattern, without "
            "`last`, whose groups all capture in every match"
        )
    children: dict[Name, Tree] = {
        name: Deferred(partial(_array, table)) for name, table in tables.items()
    }
    skipped = joined_notes(_REST, lines.note)
    return Group(children=children, skipped=skipped, own_rows=True, columns=tuple(children))


def _captures(lines: Iterable[tuple[int, str]], rules: Sequence[Extract]) -> Iterator[_Capture]:
    """Yield the matches in their order, and then the last of each pattern that keeps only that."""
    compiled = [(rule, re.compile(rule.pattern)) for rule in rules]
    latest: dict[Extract, _Capture] = {}
    for number, line in lines:
        whole, unpadded = line.removesuffix("\n"), line.rstrip()
        for rule, expression in compiled:
            matches = list(expression.finditer(whole))
            if (
                not matches and unpadded != whole
            ):  # blanks at a line's end must not hide it from `$`
                matches = list(expression.finditer(unpadded))
            for match in matches:
                groups = match.groupdict().items()
                texts = {name: " ".join(text.split()) for name, text in groups if text is not None}
                if not any(texts.values()):
                    continue
                if rule.last:
                    latest[rule] = _Capture(rule, number, texts)
                else:
                    yield _Capture(rule, number, texts)
    yield from latest.values()


def _array(table: Table, settings: Settings, resources: ExitStack) -> Tree:
    """Return a series as numbers if all of it is, and else as text."""
    cells = (cell for piece in table.cells(0) for cell in piece)
    if not all(cell == MARK or numerals.WHOLE.fullmatch(cell) for cell in cells):
        return table.words(table.cells(0), resources)
    pieces = (["" if cell == MARK else cell for cell in piece] for piece in table.cells(0))
    return table.numbers(pieces, resources)
