"""Reads FASTQ."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.genomics import fasta
from reprokit.formats.genomics.cells import Kind
from reprokit.formats.genomics.records import Records
from reprokit.formats.genomics.source import Source, damaged, in_batches

COLUMNS = {**fasta.COLUMNS, "quality": Kind.TEXT}


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the reads."""
    source = Source(path, settings.ignore_lines)
    records = Records(COLUMNS, "read {name}", settings, resources)
    reads = _reads(chain.from_iterable(source.with_blank_lines()))
    for batch in in_batches(reads, lambda read: 2 * len(read[2]) + len(read[1]) + 100):
        records.add(zip(*batch, strict=True))
    source.warning = None  # a last read that is cut short is an error
    return records.group(source)


def _reads(lines: Iterator[str]) -> Iterator[tuple[str, str, str, str]]:
    """Yield each read's columns. Its bases and qualities may each take several lines, or none."""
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
            damaged("a read's line with + has another name", title)
        while len(quality) < len(sequence) and (more := next(lines, None)) is not None:
            quality += more.rstrip()
        if len(quality) != len(sequence):
            damaged(f"a read has {len(sequence)} bases and not as many qualities", title)
        name, description = fasta.split_title(title)
        yield name, description, sequence, quality
