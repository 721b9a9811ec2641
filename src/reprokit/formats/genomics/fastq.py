"""Reads FASTQ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.genomics import fasta
from reprokit.formats.genomics.cells import Kind
from reprokit.formats.genomics.records import Layout, Records
from reprokit.formats.genomics.source import Source, damaged, in_batches

COLUMNS = {**fasta.COLUMNS, "quality": Kind.TEXT}
_LAYOUT = Layout(COLUMNS, ("name",), "read {name}")
_LEAST_SIZE = 100
"""What a read takes in memory beyond its letters."""


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the reads."""
    source = Source(path, settings.ignore_lines)
    records = Records(_LAYOUT, settings, resources)
    batches = source.with_blank_lines()
    rest: list[str] = []
    for batch in batches:
        lines = rest + batch
        end = len(lines) - len(lines) % 4
        if not _add_plain(records, lines[:end]):
            rest = lines
            break
        rest = lines[end:]
    reads = _reads(chain(rest, chain.from_iterable(batches)))
    for some in in_batches(reads, lambda read: sum(map(len, read)) + _LEAST_SIZE):
        _add(records, *zip(*some, strict=True))
    source.warning = None  # a last read that is cut short is an error
    return records.group(source)


def _add(
    records: Records, titles: Sequence[str], sequences: Sequence[str], qualities: Sequence[str]
) -> None:
    names, descriptions = zip(*map(fasta.split_title, titles), strict=True)
    records.add([names, descriptions, sequences, qualities])


def _add_plain(records: Records, lines: list[str]) -> bool:
    """Add reads a column at a time if each has the usual four lines. Return whether they do."""
    titles, sequences, pluses, qualities = (list(map(str.rstrip, lines[i::4])) for i in range(4))
    is_plain = (
        {title[:1] for title in titles} == {"@"}
        and set(pluses) == {"+"}
        and list(map(len, sequences)) == list(map(len, qualities))
    )
    if is_plain:
        _add(records, titles, sequences, qualities)
    return is_plain


def _reads(lines: Iterator[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each read's title, bases and qualities. Those may take several lines, or none."""
    for title in filter(str.strip, lines):
        if not title.startswith("@"):
            damaged("a read does not start with @", title)
        sequence = quality = ""
        for line in lines:
            if line.startswith("+"):
                break
            sequence += line.rstrip()
        else:
            damaged("a read has no qualities", title)
        if line != "+" and line[1:].rstrip() not in ("", title[1:].rstrip()):
            damaged("a read's + line names a different read", title)
        while len(quality) < len(sequence) and (more := next(lines, None)) is not None:
            quality += more.rstrip()
        if len(quality) != len(sequence):
            damaged(f"a read has {len(sequence)} bases but a different number of qualities", title)
        yield title, sequence, quality
