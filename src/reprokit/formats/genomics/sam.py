"""Reads SAM, and the lines of SAM that BAM and CRAM stand for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from reprokit.core.place import Attribute
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Group, Tree, constant
from reprokit.formats.genomics.cells import Kind
from reprokit.formats.genomics.records import Layout, Records
from reprokit.formats.genomics.source import Source, damaged

COLUMNS = {
    "QNAME": Kind.TEXT,
    "FLAG": Kind.ANY,
    "RNAME": Kind.TEXT,
    "POS": Kind.ANY,
    "MAPQ": Kind.ANY,
    "CIGAR": Kind.TEXT,
    "RNEXT": Kind.TEXT,
    "PNEXT": Kind.ANY,
    "TLEN": Kind.ANY,
    "SEQ": Kind.TEXT,
    "QUAL": Kind.TEXT,
}
_RNAME, _RNEXT, _SEQ, _QUAL = map(list(COLUMNS).index, ("RNAME", "RNEXT", "SEQ", "QUAL"))
_LAYOUT = Layout(COLUMNS, ("QNAME", "FLAG"), "read {QNAME} at {RNAME}:{POS}")
TAGS = "tags"

_ORDER = "the line @HD, which says how the reads are sorted"
_HEADER_LINE = re.compile(r"@[A-Za-z]{2}(?:\t|$)")
_RECORD = re.compile(
    r"[^\t]+\t[0-9]+\t[^\t]+\t[0-9]+\t[0-9]+\t[^\t]+\t[^\t]+\t[0-9]+\t[-+]?[0-9]+\t"
)
_TAG = re.compile(r"[^:\t]{2}:[AifZHB]:")
_COMMAND_COMMENT = re.compile(r"@CO\t.*\b(?:command ?line|cmd)\s*[:=]", re.IGNORECASE)
_LOCATION = re.compile(r"\tUR:[^\t]*")
_CHECKSUM = re.compile(r"\tM5:([^\t]*)")


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a header of SAM has alignments below it. Other formats borrow that header."""
    with Source(path).open() as file:
        first = next((line for line in file if not line.startswith("@")), "")
    return bool(_RECORD.match(first))


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the alignments."""
    source = Source(path, settings.ignore_lines)
    return from_lines(source, settings, resources, source)


def from_lines(
    batches: Iterable[list[str]],
    settings: Settings,
    resources: ExitStack,
    source: Source | None = None,
) -> Group:
    """Return the table of a header's lines and the alignments that follow them."""
    records = Records(_LAYOUT, settings, resources)
    checksums: list[str] = []
    for lines in batches:
        header = [] if len(records) else list(takewhile(_HEADER_LINE.match, lines))
        for line in header:
            any_order = settings.key or settings.unordered
            if not (any_order and line.startswith("@HD") and records.sets_aside(_ORDER)):
                _add_to_header(records, line, checksums)
        if alignments := lines[len(header) :]:
            _add_alignments(records, alignments)
    _shorten_names_of_tags(records)
    group = records.group(source)
    if not checksums:
        return group
    # A CRAM writer adds them, so they count only if both sides have them.
    listed = constant(TEXT, " ".join(checksums), optional=True)
    return replace(group, children={**group.children, Attribute("M5"): listed})


def _add_to_header(records: Records, line: str, checksums: list[str]) -> None:
    is_program = line.startswith("@PG") or _COMMAND_COMMENT.match(line)
    if is_program and records.sets_aside("the header's programs and command lines"):
        return
    if line.startswith("@SQ"):
        checksums += _CHECKSUM.findall(line)
        line = _CHECKSUM.sub("", line)
        if _LOCATION.search(line) and records.sets_aside("the reference's path"):
            line = _LOCATION.sub("", line)
    records.add_to_header(line)


def _add_alignments(records: Records, lines: list[str]) -> None:
    rows = [line.split("\t") for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if len(row) < len(COLUMNS) or not _RECORD.match(line):
            damaged("a line is not a SAM alignment", line)
        bases, qualities = row[_SEQ], row[_QUAL]
        if len(bases) != len(qualities) and qualities != "*":
            damaged(f"the read {row[0]} has {len(bases)} bases and {len(qualities)} qualities")
        if row[_RNEXT] == row[_RNAME] != "*":  # the same contig may be spelt either way
            row[_RNEXT] = "="
    records.add(list(zip(*rows, strict=False))[: len(COLUMNS)])
    tags = ([(tag[:5], tag[5:]) for tag in row[len(COLUMNS) :] if tag] for row in rows)
    records.add_fields((TAGS,), tags, _kind_of_tag)


def _kind_of_tag(start: str) -> Kind:
    """Return the kind of a tag that starts as `NM:i:` does."""
    if not _TAG.fullmatch(start):
        damaged("an alignment has an optional field that is not a valid tag", start)
    return {"i": Kind.ANY, "f": Kind.FLOATS, "B": Kind.ANY}.get(start[3], Kind.TEXT)


def _shorten_names_of_tags(records: Records) -> None:
    """Call a tag `NM`, or `NM:i` if the file also has it with another type."""
    starts = [path[1] for path in records.columns if path[0] == TAGS]
    types = Counter(start[:2] for start in starts)
    for start in starts:
        name = start[:2] if types[start[:2]] == 1 else start[:4]
        records.columns[TAGS, name] = records.columns.pop((TAGS, start))
