"""Reads BAM and CRAM with pysam, as the lines of SAM that they stand for."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pysam

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.genomics import htslib, sam
from reprokit.formats.genomics.source import damaged, in_batches
from reprokit.formats.io import raw
from reprokit.formats.registry import REFERS_TO

_WITHOUT_BASES = [b"required_fields=0x3f"]
"""Has a CRAM give only each read's name, flag, position and CIGAR, which need no reference."""
_FOLLOWS_ADDRESSES = tuple(map(int, re.findall(r"[0-9]+", pysam.__version__))) < (0, 24)
"""The extra asks for a later pysam, but a pipeline's environment may have brought this one."""
_REMOTE = re.compile(r"\tUR:(?!file:)[A-Za-z][-+.\w]*:")
_NEARBY = 4
_NO_REFERENCE = (
    "its reads cannot be decoded without their reference, which is missing or has changed and is "
    "never downloaded; put it where the header's UR says or beside the file, or name a local "
    "folder of references in REF_PATH"
)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the alignments, or a CRAM's bytes if its reference is not at hand."""
    with htslib.guarded(), without_bases(path) as file:
        if not (file.is_bam or file.is_cram):
            raise ReadError("it is neither BAM nor CRAM; if it is text, name it .sam")
        reference = _reference(file, path, resources) if file.is_cram else None
        if file.is_cram and _FOLLOWS_ADDRESSES and _REMOTE.search(str(file.header)):
            reason = "this pysam might download its reference; upgrade to pysam 0.24"
            return raw.undecoded(path, resources, reason)
    try:
        with htslib.guarded(), _opened(path, reference_filename=reference) as file:
            return sam.from_lines(in_batches(_lines(file), len), settings, resources)
    except ReadError:
        if not _lacks_only_bases(path):
            raise
    return raw.undecoded(path, resources, _NO_REFERENCE)


def without_bases(path: Path, **options: Any) -> AbstractContextManager[Any]:
    """Open a file in order to see where its reads lie."""
    with path.open("rb") as file:
        is_cram = file.read(4) == b"CRAM"
    return _opened(path, format_options=_WITHOUT_BASES if is_cram else None, **options)


def _opened(path: Path, **options: Any) -> AbstractContextManager[Any]:
    # An absolute path is never taken for an address.
    return htslib.closing(pysam.AlignmentFile(str(path.absolute()), check_sq=False, **options))


def _lacks_only_bases(path: Path) -> bool:
    with htslib.guarded(), without_bases(path) as file:
        return bool(file.is_cram and sum(1 for _ in file.fetch(until_eof=True)))


def _lines(file: Any) -> Iterator[str]:
    yield from filter(None, str(file.header).split("\n"))
    for alignment in file.fetch(until_eof=True):
        line = alignment.to_string()
        if "\n" in line:
            damaged("an alignment holds a line break", line)
        yield _with_all_digits(line, alignment) if ":f:" in line or ":B:f" in line else line


def _with_all_digits(line: str, alignment: Any) -> str:
    fields = line.split("\t")
    for position in range(len(sam.COLUMNS), len(fields)):
        name, type = fields[position][:2], fields[position][2:]
        if type.startswith(":f:"):
            fields[position] = f"{name}:f:{htslib.in_full(alignment.get_tag(name))}"
        elif type.startswith(":B:f"):
            values = map(htslib.in_full, alignment.get_tag(name))
            fields[position] = ",".join([f"{name}:B:f", *values])
    return "\t".join(fields)


def _reference(file: Any, path: Path, resources: ExitStack) -> str | None:
    """Return a link to a CRAM's reference. htslib may write an index beside that link."""
    named = {entry["UR"] for entry in file.header.to_dict().get("SQ", []) if "UR" in entry}
    places = _places(Path(named.pop().removeprefix("file://")), path) if len(named) == 1 else ()
    found = next(filter(os.path.isfile, places), None)
    if found is None:
        return None
    sys.audit(REFERS_TO, str(found))
    link = Path(resources.enter_context(tempfile.TemporaryDirectory()), found.name)
    for suffix in ("", ".fai", ".gzi"):
        if os.path.exists(f"{found}{suffix}"):
            os.symlink(f"{found.absolute()}{suffix}", f"{link}{suffix}")
    return str(link)


def _places(named: Path, cram: Path) -> Iterator[Path]:
    """Yield where a reference was, and where it would be if it has moved along with the CRAM."""
    yield named
    for folder in cram.absolute().parents[:_NEARBY]:
        for depth in range(1, _NEARBY + 1):
            yield folder.joinpath(*named.parts[-depth:])
