"""Finds the data files that an index names: VTK's, XDMF, and those of BAM and its kin."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from reprokit.core.errors import ReadError
from reprokit.core.place import Item, Place
from reprokit.formats.registry import REFERS_TO
from reprokit.formats.text.text_files import read_text

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

DATA = Item("(data)")
"""The group below an index that holds the files which it names."""

SERIES, XDMF = "series", "Xdmf"
PARALLEL_GRIDS = ("PImageData", "PRectilinearGrid", "PStructuredGrid")
PARALLEL = ("PUnstructuredGrid", "PPolyData", *PARALLEL_GRIDS)
PARTITIONED = "vtkPartitionedDataSet"
WITH_STEPS = ("Collection", SERIES, XDMF)
FOLLOWED = (*PARALLEL, *WITH_STEPS, PARTITIONED, f"{PARTITIONED}Collection", "vtkMultiBlockDataSet")
"""The kinds of index whose structure is read."""

_HEAD = 8192
_XML_INDEX = re.compile(
    rb"<Xdmf[\s>]|<VTKFile\s(?:[^>]*\s)?type\s*=\s*[\"'](Collection|(?:P[A-Z]|vtk)\w*)"
)
_FILE_ATTRIBUTES = {"DataSet": "file", "Piece": "Source", "include": "href"}
_INDEXED = {".bai": (".bam",), ".crai": (".cram",), ".csi": (".bam", ".bcf"), ".tbi": ()}
"""The suffixes of indexes that go by their file's name, and what each may stand in place of."""
_OF_MESHES = {
    *(".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts", ".pvd", ".vtm", ".vtpd", ".vtpc"),
    *(".series", ".xdmf", ".xmf"),
}
_ALONE = "`reader: text` compares the index alone"


def data_files(index: Path, folder: Path) -> dict[str, Path]:
    """Return the files that an index names, by those names. Any other file names none.

    `folder` is where the names count from. Raises if one of the files is missing.
    """
    if goes_by_name(index):
        found = indexed_file(folder / index.name)
        return {"file": found} if found else {}
    return _located(_names(index), folder)


def named_in_xml(path: Path, folder: Path) -> dict[str, Path]:
    """Return the files that any piece of XML names, such as one that XDMF includes."""
    return _located(_in_xml(path), folder)


def _located(names: Iterable[str], folder: Path) -> dict[str, Path]:
    files = {}
    for name in dict.fromkeys(map(os.path.normpath, names)):
        path = folder / name
        # Both copies of an index that spells out the whole path would lead to the same data.
        if os.path.isabs(name) and (folder / path.name).exists():
            path = folder / path.name
        sys.audit(REFERS_TO, str(path))
        if not path.exists():
            raise ReadError(
                f"it is an index, and its data file {name} is missing from {folder}; "
                f"put that file there, or {_ALONE}"
            )
        files[name] = path
    return files


def goes_by_name(index: Path) -> bool:
    """Tell whether a file is named as an index that belongs to a file of its own name."""
    return index.suffix.lower() in _INDEXED


def indexed_file(index: Path) -> Path | None:
    """Return the file that `a.bam.bai`, `a.bai` or the like belongs to, if it is there."""
    suffixes = ("", *_INDEXED.get(index.suffix.lower(), ()))
    for path in (index.with_name(index.stem + suffix) for suffix in suffixes):
        sys.audit(REFERS_TO, str(path))
        if path.suffix and path.is_file():
            return path
    return None


def is_vtk_or_xdmf(path: Path) -> bool:
    """Tell whether an XML file is VTK's or XDMF, which are not read by their elements' names."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    return b"<VTKFile" in head or bool(_XML_INDEX.search(head))


def kind(path: Path) -> str | None:
    """Return the kind of a VTK index, such as `Collection`; `XDMF`; or None for any other file."""
    with path.open("rb") as file:
        head = file.read(_HEAD).removeprefix(b"\xef\xbb\xbf").lstrip()
    if path.suffix.lower() == ".series" and b'"file' in head:
        return SERIES
    found = _XML_INDEX.search(head) if head.startswith(b"<") else None
    if not found:
        return None
    return found[1].decode() if found[1] else XDMF


def all_data_files(index: Path) -> set[Path]:
    """Return the files that an index leads to, also through other indexes, as far as they exist."""
    found: set[Path] = set()
    pending = [index]
    while pending:
        path = pending.pop()
        with suppress(ReadError, OSError):  # the comparison says what is wrong
            named = data_files(path, path.parent).values() if path.is_file() else ()
            fresh = {Path(os.path.normpath(file)) for file in named} - found
            found |= fresh
            pending += fresh
    return found


def brought_by(index: Path) -> list[Place]:
    """Return the files below an index's folder that it leads to as a mesh.

    A folder that holds nothing else counts as one of them.
    """
    if index.suffix.lower() not in _OF_MESHES:
        return []
    top, found = Path(os.path.normpath(index.parent)), all_data_files(index)
    is_followed = all(kind(path) in (None, *FOLLOWED) for path in {index, *found} if path.is_file())
    if not is_followed or top / index.name in found:
        return []
    below = {
        path for path in found if top in path.parents and ".." not in path.relative_to(top).parts
    }
    folders = {folder for path in below for folder in path.parents if top in folder.parents}
    for folder in sorted(folders, reverse=True):  # the innermost first
        if below.issuperset(folder.iterdir()):
            below.add(folder)
    return [path.relative_to(top).parts for path in below]


def _names(index: Path) -> list[str]:
    """Return the file names in an index, as they are written there."""
    if index.suffix.lower() == ".visit":
        lines = map(str.strip, read_text(index).splitlines())
        return [line for line in lines if line and not line.startswith(("!", "#"))]
    found = kind(index)
    if found == SERIES:
        return _in_series(index)
    return list(_in_xml(index)) if found else []


def _in_series(index: Path) -> list[str]:
    import json

    try:
        return [str(entry["name"]) for entry in json.loads(read_text(index))["files"]]
    except (ValueError, KeyError, TypeError):
        raise ReadError(f"its list of files is damaged; write it again, or {_ALONE}") from None


def parse(index: Path) -> Element:
    """Return the root of an index in XML."""
    from xml.etree.ElementTree import TreeBuilder
    from xml.parsers import expat

    # Without namespaces, since writers of XDMF often use `xi:include` and declare no `xi`.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(read_text(index).lstrip(), True)
    except expat.ExpatError as error:
        raise ReadError(
            f"the index is damaged or cut short ({error}); write it again, or {_ALONE}"
        ) from None
    return builder.close()


def _in_xml(index: Path) -> Iterator[str]:
    for element in parse(index).iter():
        attribute = _FILE_ATTRIBUTES.get(element.tag.rpartition(":")[2])
        storage, text = element.get("Format", "").upper(), (element.text or "").strip()
        if attribute and element.get(attribute):
            yield element.attrib[attribute]
        elif storage in ("", "XML") or not text or "Reference" in element.attrib:
            continue
        elif storage == "BINARY":
            yield text
        else:
            yield heavy_file(text)


def heavy_file(address: str) -> str:
    """Return the file of XDMF's `file.h5:/dataset`, before which may stand `FILE:` or the like."""
    return re.sub(r"^(?:FILE|CORE|SERIAL):", "", address).partition(":")[0].strip()
