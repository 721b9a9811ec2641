"""Reads the index of a BAM, CRAM, BCF or tabix file. It counts by whether it fits that file."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pysam

from reprokit.core import arrays
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Group, Tree
from reprokit.formats import indexes
from reprokit.formats.genomics import bam, bcf, htslib
from reprokit.formats.io import bgzf, raw

_OFFSETS = "an index's offsets, which depend on the compression; it was checked against its file"
_MOST_PROBES = 64
_MOST_HEADER_LINES = 100


class _Spot(NamedTuple):
    """Where a record lies, with what tells it from others there."""

    contig: str
    start: int
    name: object


class _Stale(Exception):
    """The index does not lead to its file's records."""


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return how many records an index leads to. Raise if those are not its file's records."""
    data = indexes.indexed_file(path)
    if data is None:
        reason = "the file that this index belongs to is not beside it; put it there"
        return raw.undecoded(path, resources, reason)
    content = bgzf.start_of(data)
    try:
        with htslib.guarded():
            if content.startswith((b"BAM\1", b"CRAM")):
                count = _of_alignments(data, str(path.absolute()))
            elif content.startswith((b"BCF\2", b"##fileformat=VCF")):
                count = _of_variants(data, str(path.absolute()))
            else:
                count = _of_lines(data, str(path.absolute()))
    except (_Stale, ReadError):
        raise ReadError(
            f"the index does not fit {data.name}: it is stale, or one of the two is damaged; "
            "index that file again"
        ) from None
    return Group(children={"records": arrays.in_memory(np.asarray(count))}, skipped=_OFFSETS)


def _of_alignments(data: Path, index: str) -> int:
    def spots(reads: Iterable[Any]) -> Iterator[_Spot]:
        placed = (read for read in reads if read.reference_id >= 0)
        return (_Spot(x.reference_name, x.reference_start, (x.query_name, x.flag)) for x in placed)

    with bam.without_bases(data) as whole, bam.without_bases(data, index_filename=index) as file:
        count = _checked(spots(whole.fetch(until_eof=True)), lambda *at: spots(file.fetch(*at)))
        # Some writers store no counts.
        if file.is_bam and sum(x.total for x in file.get_index_statistics()) not in (0, count):
            raise _Stale
        return count


def _of_variants(data: Path, index: str) -> int:
    def spots(variants: Iterable[Any]) -> Iterator[_Spot]:
        return (_Spot(variant.contig, variant.start, variant.alleles) for variant in variants)

    with bcf.opened(data) as whole, bcf.opened(data, index_filename=index) as file:
        return _checked(spots(whole), lambda *region: spots(file.fetch(*region)))


def _checked(spots: Iterable[_Spot], fetch: Callable[..., Iterator[_Spot]]) -> int:
    """Count the records. Each contig must give all its own, and some spread over them be found."""
    probes: list[_Spot] = []
    last: list[_Spot] = []
    count, step = 0, 1
    contig = None
    indexed: Iterator[_Spot] = iter(())
    for spot in spots:
        if spot.contig != contig:
            if next(indexed, None):
                raise _Stale
            contig, indexed = spot.contig, fetch(spot.contig)
        if next(indexed, None) != spot:
            raise _Stale
        if count % step == 0:
            probes.append(spot)
        if len(probes) > _MOST_PROBES:
            probes, step = probes[::2], 2 * step
        count, last = count + 1, [spot]
    if next(indexed, None):
        raise _Stale
    for spot in probes + last:
        if spot.start >= 0 and spot not in fetch(spot.contig, spot.start, spot.start + 1):
            raise _Stale
    return count


def _of_lines(data: Path, index: str) -> int:
    """Count the lines that tabix finds. They must be all of the file's, below its header."""
    tabix = pysam.TabixFile(str(data.absolute()), index=index, encoding="latin-1")
    with htslib.closing(tabix), gzip.open(data, "rt", encoding="latin-1") as file:
        indexed = (line for contig in tabix.contigs for line in tabix.fetch(contig))
        lines = (line.rstrip("\n") for line in file if not line.startswith("#"))
        first = next(indexed, None)
        if first is None:
            if len(list(islice(lines, 2))) > 1:  # one line may name the columns
                raise _Stale
            return 0
        if not any(line == first for line in islice(lines, _MOST_HEADER_LINES)):
            raise _Stale
        count = 1
        for one, other in zip_longest(indexed, lines):
            if one != other:
                raise _Stale
            count += 1
        return count
