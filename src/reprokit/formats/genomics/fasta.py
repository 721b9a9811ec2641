"""Reads FASTA. Where its lines are wrapped does not count."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from reprokit.core.blocks import Block, Index
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Column, Spool
from reprokit.core.tree import Array, Deferred, Tree, Values, opened
from reprokit.formats.genomics import cells
from reprokit.formats.genomics.cells import Kind
from reprokit.formats.genomics.records import Layout, Records
from reprokit.formats.genomics.source import BATCH, Source, damaged, in_batches

COLUMNS = {"name": Kind.TEXT, "description": Kind.ANY, "sequence": Kind.TEXT}
_LAYOUT = Layout(COLUMNS, ("name",), "{name}")
MOST_SPELLED_OUT = 100
"""In a file with no more records than this, long sequences are also compared letter by letter."""


def split_title(line: str) -> tuple[str, str]:
    """Return the name and the description in a record's first line."""
    parts = line[1:].rstrip().split(None, 1)
    return (parts[0], parts[1]) if len(parts) == 2 else ("".join(parts), "")


class _Record:
    """A record that is being read. A long sequence is hashed piece by piece."""

    def __init__(self, title: str, letters: Column | None) -> None:
        self.name, self.description = split_title(title)
        self.letters = letters
        self.length = 0
        self._start = ""
        self._hash = hashlib.sha256()

    def extend(self, piece: str) -> None:
        self.length += len(piece)
        self._start += piece[: cells.LONGEST - len(self._start)]
        self._hash.update(piece.encode())
        if self.letters is not None and piece:
            self.letters.append(np.frombuffer(piece.encode("latin-1", "replace"), np.uint8))

    @property
    def row(self) -> tuple[str, str, str]:
        if self.length <= cells.LONGEST:
            return self.name, self.description, self._start
        sequence = cells.shortened(self._start, self.length, self._hash.hexdigest())
        return self.name, self.description, sequence


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the sequences."""
    source = Source(path, settings.ignore_lines)
    records = Records(_LAYOUT, settings, resources)
    first: list[_Record] = []
    found = _records(source, records, Spool(resources))
    for batch in in_batches(found, lambda record: cells.LONGEST + len(record.description)):
        records.add(zip(*(record.row for record in batch), strict=True))
        first = first or batch
    group = records.group(source)
    named_once = len({record.name for record in first}) == len(records)
    # The letters go by name, and a rule may pair the records in another way.
    if len(records) > MOST_SPELLED_OUT or not named_once or settings.key or settings.unordered:
        return group
    long: dict[Name, Tree] = {
        record.name: _letters(record.letters)
        for record in first
        if record.letters and record.length > cells.LONGEST
    }
    sequences = Deferred(partial(_with_children, group.children["sequence"], long))
    return replace(group, children={**group.children, "sequence": sequences})


def _records(source: Source, records: Records, spool: Spool) -> Iterator[_Record]:
    record, count = None, 0
    for kind, lines in groupby(_lines(source), lambda line: line[0] if line[0] in ">;" else ""):
        if kind == ">":
            for title in lines:
                if record:
                    yield record
                count += 1
                record = _Record(title, Column(spool) if count <= MOST_SPELLED_OUT else None)
        elif kind == ";":
            for comment in lines:
                records.add_to_header(comment)
        elif record is None:
            damaged("a sequence has no line with > above it", next(lines))
        else:
            for batch in in_batches(lines, len):
                record.extend("".join(batch))
    if record:
        yield record


def _lines(source: Source) -> Iterator[str]:
    """Yield the lines that are not blank. A very long one comes in pieces."""
    with source.open() as file:
        while text := file.read(BATCH):
            yield from filter(None, map(str.rstrip, source.lines(text + file.readline(BATCH))))


def _letters(column: Column) -> Array:
    def label(index: Index) -> str:
        return f"letter {index[0] + 1}"

    def read_block(block: Block) -> Values:
        return column.read(block).astype(np.uint32).view("U1")

    return Array((len(column),), "letter", read_block, label=label, optional=True)


def _with_children(
    tree: Tree, children: dict[Name, Tree], settings: Settings, resources: ExitStack
) -> Tree:
    return replace(opened(tree, settings, resources), children=children)
