"""Reads VCF, and the lines of VCF that BCF stands for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Group, Tree
from reprokit.formats.genomics.cells import MISSING, Kind
from reprokit.formats.genomics.records import Fields, Layout, Records
from reprokit.formats.genomics.source import Source, damaged

COLUMNS = {
    "CHROM": Kind.TEXT,
    "POS": Kind.ANY,
    "ID": Kind.TEXT,
    "REF": Kind.TEXT,
    "ALT": Kind.TEXT,
    "QUAL": Kind.FLOATS,
    "FILTER": Kind.TEXT,
}
_LAYOUT = Layout(COLUMNS, ("CHROM", "POS", "REF", "ALT"), "{CHROM}:{POS} {REF:.20}>{ALT:.20}")
INFO, FORMAT = 7, 8
"""Their positions in a line. The samples follow."""

_DECLARATION = re.compile(r"##(INFO|FORMAT)=<(?=(?:.*?,)??ID=([^,>]+))(?:.*?,)??Type=(\w+)")
_KINDS = {"Float": Kind.FLOATS, "Integer": Kind.ANY}
_IMPLIED = '##FILTER=<ID=PASS,Description="All filters passed">'
"""htslib adds this line to every file that it reads."""
_BOOKKEEPING = {
    "the header's dates": re.compile(r"##(?:file_?|creation_?)?date=|##start_?time=", re.I),
    "the header's programs and command lines": re.compile(
        r"##(?:[^=]*(?:command|cmd)[^=]*|[^=]*version|source|VEP(?:-[^=]*)?)=", re.I
    ),
    "the reference's path": re.compile(r"##reference=.*(?:/|\.fa|\.fna)"),
}


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the variants."""
    source = Source(path, settings.ignore_lines)
    return from_lines(source, settings, resources, source)


def from_lines(
    batches: Iterable[list[str]],
    settings: Settings,
    resources: ExitStack,
    source: Source | None = None,
) -> Group:
    """Return the table of a header's lines and the variants that follow them."""
    variants = _Variants(Records(_LAYOUT, settings, resources))
    for lines in batches:
        rest = iter(lines)
        while not variants.names and (line := next(rest, None)):
            variants.add_to_header(line)
        if rows := [line.rstrip("\t").split("\t") for line in rest]:
            variants.add(rows)
    if not variants.names:
        damaged("it ends before the line #CHROM")
    return variants.records.group(source)


class _Variants:
    """Sorts the lines of one file into its header and its columns."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.names: list[str] = []
        """Those in the line `#CHROM`, once that has been read."""
        self._declared: dict[tuple[str, str], Kind] = {}

    def add_to_header(self, line: str) -> None:
        if line.startswith("#CHROM"):
            self.names = line.rstrip().split("\t")
            if len(self.names) <= INFO or len(set(self.names[FORMAT:])) < len(self.names[FORMAT:]):
                damaged("the line #CHROM lacks a column, or has a sample twice", line)
        elif not line.startswith("#"):
            damaged("a line of data comes before the line #CHROM", line)
        if found := _DECLARATION.match(line):
            self._declared[found[1], found[2]] = _KINDS.get(found[3], Kind.TEXT)
        what = next((what for what in _BOOKKEEPING if _BOOKKEEPING[what].match(line)), None)
        if line != _IMPLIED and not (what and self.records.sets_aside(what)):
            self.records.add_to_header(line)

    def add(self, rows: list[list[str]]) -> None:
        for row in rows:
            if len(row) != len(self.names) or not row[1].isdecimal():
                damaged(f"a line is not a variant with {len(self.names)} fields", "\t".join(row))
        columns = list(zip(*rows, strict=True))
        self.records.add(columns[:INFO])
        self.records.add_fields(("INFO",), map(_info, columns[INFO]), partial(self._kind, "INFO"))
        if len(self.names) <= FORMAT:
            return
        self.records.add_column(("FORMAT",), lambda _: Kind.TEXT, columns[FORMAT])
        keys = [cell.split(":") for cell in columns[FORMAT]]
        for name, cells in zip(self.names[FORMAT + 1 :], columns[FORMAT + 1 :], strict=True):
            fields = map(_sample, keys, cells)
            self.records.add_fields(("samples", name), fields, partial(self._kind, "FORMAT"))

    def _kind(self, section: str, name: str) -> Kind:
        return self._declared.get((section, name), Kind.TEXT if name == "GT" else Kind.ANY)


def _info(cell: str) -> Iterator[tuple[str, str]]:
    for entry in cell.split(";"):
        name, has_value, value = entry.partition("=")
        if entry and entry != MISSING and value != MISSING:
            yield name, value if has_value else "(set)"


def _sample(keys: list[str], cell: str) -> Fields:
    """Return a sample's values, less the missing ones, which may also be left out at the end."""
    values = cell.split(":")
    if len(values) > len(keys):
        damaged(f"a sample has more values than its FORMAT, {':'.join(keys)}", cell)
    return [field for field in zip(keys, values, strict=False) if field[1] != MISSING]
