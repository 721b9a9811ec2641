"""Reads features on a genome: BED with its kin, and GFF or GTF."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.genomics.cells import Kind
from reprokit.formats.genomics.records import HEADER, Layout, Records
from reprokit.formats.genomics.source import Source, damaged

BED_COLUMNS = {"chrom": Kind.TEXT, "start": Kind.ANY, "end": Kind.ANY}
_BED = Layout(BED_COLUMNS, tuple(BED_COLUMNS), "{chrom}:{start}-{end}")
GFF_COLUMNS = {
    "seqid": Kind.TEXT,
    "source": Kind.TEXT,
    "type": Kind.TEXT,
    "start": Kind.ANY,
    "end": Kind.ANY,
    "score": Kind.FLOATS,
    "strand": Kind.TEXT,
    "phase": Kind.TEXT,
}
_GFF = Layout(GFF_COLUMNS, ("seqid", "type", "start", "end"), "{type} at {seqid}:{start}-{end}")

_BED6 = ("name", "score", "strand")
_BED12 = (*_BED6, "thickStart", "thickEnd", "itemRgb", "blockCount", "blockSizes", "blockStarts")
_PEAKS = (*_BED6, "signalValue", "pValue", "qValue", "peak")
_FURTHER = {
    ".bedgraph": ("value",),
    ".bdg": ("value",),
    ".narrowpeak": _PEAKS,
    ".broadpeak": _PEAKS,
}
"""The names of the columns after the third, by the file's suffix."""
_NOT_A_FEATURE = ("#", "track ", "browser ")
_ATTRIBUTE = re.compile(r'\s*([^\s=;"]*)(=|\s*)((?:"[^"]*"|[^;])*);?')
_IDENTIFIER = re.compile(r"(?:^|_)(?:id|name|parent|alias)$", re.IGNORECASE)
_BOOKKEEPING = {
    "the header's dates": re.compile(r"#[#!]? ?date[ :]", re.IGNORECASE),
    "the header's programs and command lines": re.compile(
        r"##source-version |#!processor |# ?[\w./-]+ (?:v|version )[0-9][\w.]*$"
        r"|# ?[\w./-]+ (?:[\w./-]+ )*--?[A-Za-z]"
    ),
}


def read_bed(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the intervals."""
    source = Source(path, settings.ignore_lines)
    records = Records(_BED, settings, resources)
    standard = _FURTHER.get(path.suffix.lower(), _BED12)
    titles: list[str] = []
    names: list[str] = []
    for lines in source:
        rows = []
        for line in lines:
            row = _fields(line)
            if not line.startswith(_NOT_A_FEATURE) and _is_interval(row[1:3]):
                rows.append(row)
                names = names or _names(len(row), standard, titles)
            else:
                _add_to_header(records, line)
                titles = row if "\t" in line else titles
        if lines:
            _require_end(source, lines[-1], len(_fields(lines[-1])), len(names))
        if rows:
            _add_intervals(records, rows, names)
    return records.group(source)


def _fields(line: str) -> list[str]:
    return line.split("\t") if "\t" in line else line.split()


def _require_end(source: Source, line: str, fields: int, expected: int) -> None:
    """Raise if the file ends in this line, without a line ending and with too few fields."""
    if source.warning and fields < expected and not line.startswith(_NOT_A_FEATURE):
        damaged("the last line lacks fields", line)


def _is_interval(cells: list[str]) -> bool:
    return len(cells) == 2 and all(cell.removeprefix("-").isdecimal() for cell in cells)


def _names(width: int, standard: tuple[str, ...], titles: list[str]) -> list[str]:
    """Name the first row's columns, by a header if it has a name for each."""
    names = [*BED_COLUMNS, *titles[len(BED_COLUMNS) :]]
    if len(titles) == len({*names} - {"", HEADER}) == width:
        return names
    return _filled([*BED_COLUMNS, *standard][:width], width)


def _filled(names: list[str], width: int) -> list[str]:
    return names + [f"field {number}" for number in range(len(names) + 1, width + 1)]


def _add_intervals(records: Records, rows: list[list[str]], names: list[str]) -> None:
    fixed = len(BED_COLUMNS)
    records.add(islice(zip(*rows, strict=False), fixed))
    width = max(map(len, rows))
    for column, name in enumerate(_filled(names, width)[fixed:width], fixed):
        having = [number for number, row in enumerate(rows) if column < len(row)]
        cells = [rows[number][column] for number in having]
        records.add_column((name,), lambda _: Kind.ANY, cells, having)


def read_gff(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the features. Sequences at the file's end are part of its header."""
    source = Source(path, settings.ignore_lines)
    records = Records(_GFF, settings, resources)
    fixed, in_sequences = len(GFF_COLUMNS), False
    for lines in source:
        rows = []
        for line in lines:
            in_sequences = in_sequences or line.startswith(("##FASTA", ">"))
            row = line.split("\t", fixed)
            is_whole = len(row) >= fixed and _is_interval(row[3:5])
            if is_whole and not (in_sequences or line.startswith(_NOT_A_FEATURE)):
                rows.append(row)
            else:
                _add_to_header(records, line)
        if lines and not in_sequences:
            _require_end(source, lines[-1], lines[-1].count("\t") + 1, fixed + 1)
        if rows:
            records.add(list(zip(*rows, strict=False))[:fixed])
            attributes = (_attributes("".join(row[fixed:])) for row in rows)
            records.add_fields(("attributes",), attributes, _kind_of_attribute)
    return records.group(source)


def _attributes(cell: str) -> Iterator[tuple[str, str]]:
    """Yield GFF3's `name=value` and GTF's `name "value"`. Anything else is a `(text)`."""
    for name, separator, value in _ATTRIBUTE.findall(cell):
        value = value.rstrip()
        if name and separator and value:
            is_quoted = separator != "=" and len(value) > 1 and value[0] == value[-1] == '"'
            yield name, value[1:-1] if is_quoted else value
        elif (text := (name + separator + value).strip()) not in ("", "."):
            yield "(text)", text


def _kind_of_attribute(name: str) -> Kind:
    return Kind.TEXT if _IDENTIFIER.search(name) else Kind.ANY


def _add_to_header(records: Records, line: str) -> None:
    what = next((what for what in _BOOKKEEPING if _BOOKKEEPING[what].match(line)), None)
    if not (what and records.sets_aside(what)):
        records.add_to_header(line)
