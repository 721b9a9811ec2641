"""Reads VTK's legacy files, and checks by their keywords that VTK has read all of them."""

from __future__ import annotations

import codecs
import math
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from reprokit.core.tree import Aliased
from reprokit.formats.meshes import cells, grids
from reprokit.formats.meshes.cells import Fields, Unstructured
from reprokit.formats.meshes.grids import Structured
from reprokit.formats.meshes.isolation import isolated
from reprokit.formats.meshes.unread import Unread

_KEYWORD = re.compile(rb"\n[ \t]*([A-Z_6]{5,20})[ \t]+([!-~]+)[ \t]*(\d*)", re.IGNORECASE)
_METADATA = re.compile(rb"\nMETADATA\s", re.IGNORECASE)
_DIMENSIONS = re.compile(rb"\n\s*DIMENSIONS\s+(\d+)\s+(\d+)\s+(\d+)", re.IGNORECASE)
_END = "reprokit-end-of-file"
_READERS = {
    "UNSTRUCTURED_GRID": "vtkUnstructuredGridReader",
    "POLYDATA": "vtkPolyDataReader",
    "STRUCTURED_POINTS": "vtkStructuredPointsReader",
    "RECTILINEAR_GRID": "vtkRectilinearGridReader",
    "STRUCTURED_GRID": "vtkStructuredGridReader",
}
_NEEDED = {
    "UNSTRUCTURED_GRID": ("POINTS", "CELLS", "CELL_TYPES"),
    "POLYDATA": ("POINTS",),
    "STRUCTURED_GRID": ("POINTS",),
    "RECTILINEAR_GRID": ("X_COORDINATES", "Y_COORDINATES", "Z_COORDINATES"),
}
_ARRAYS = {
    *("SCALARS", "VECTORS", "TENSORS", "TENSORS6", "NORMALS", "COLOR_SCALARS"),
    *("TEXTURE_COORDINATES", "GLOBAL_IDS", "PEDIGREE_IDS", "EDGE_FLAGS"),
}
_ONCE = {
    *("DATASET", "POINTS", "CELLS", "CELL_TYPES", "DIMENSIONS", "ORIGIN", "SPACING"),
    *("VERTICES", "LINES", "POLYGONS", "TRIANGLE_STRIPS", *_NEEDED["RECTILINEAR_GRID"]),
}
_KINDS_OF_ARRAY = ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields")


class Keyword(NamedTuple):
    """The start of a line that opens a section."""

    name: str
    word: str
    number: int | None


class Outline(NamedTuple):
    """What a file says that it holds."""

    keywords: list[Keyword]
    version: str
    dimensions: list[int]
    is_text: bool
    skipped: str

    def words(self, name: str) -> list[str]:
        """Return what follows each keyword of this name."""
        return [keyword.word for keyword in self.keywords if keyword.name == name]

    @property
    def kind(self) -> str:
        return "".join(self.words("DATASET")[:1]).upper()

    @property
    def arrays(self) -> int:
        fields = sum(keyword.number or 0 for keyword in self.keywords if keyword.name == "FIELD")
        return fields + sum(keyword.name in _ARRAYS for keyword in self.keywords)

    @property
    def points(self) -> int:
        counts = [int(word) for word in self.words("POINTS") if word.isdecimal()]
        return counts[0] if counts else math.prod(self.dimensions)

    @property
    def has_table(self) -> bool:
        """Whether it defines a table of colours."""
        return any(name == "LOOKUP_TABLE" and number for name, _, number in self.keywords)

    @property
    def repeated(self) -> list[str]:
        """The sections that it has twice, of which a reader would keep one."""
        return [name for name in sorted(_ONCE) if len(self.words(name)) > 1]


def outline(path: Path) -> Outline:
    """Find the keywords of a file."""
    with path.open("rb") as file:
        version = b"".join(file.readline().split()[-1:]).decode("latin-1")
        file.readline()  # the title, which may hold any word
        body = file.read()
    keywords = [
        Keyword(name.decode().upper(), word.decode(), int(number) if number else None)
        for name, word, number in _KEYWORD.findall(body)
    ]
    skipped = "its title line and its METADATA" if _METADATA.search(body) else "its title line"
    lengths = _DIMENSIONS.search(body) if any(k.name == "DIMENSIONS" for k in keywords) else None
    dimensions = list(map(int, lengths.groups())) if lengths else []
    is_text = body[:4096].lstrip()[:5].upper() == b"ASCII"
    return Outline(keywords, version, dimensions, is_text, skipped)


def read(path: Path, found: Outline) -> Unstructured:
    """Return a file's mesh. Raise `Unread` if VTK would leave some of it out."""
    _check(found)
    content = _content(path, found)
    if not any(_END in held for held in content[2:]):
        raise cells.damaged("its last section is not complete")
    data = [{name: held[name] for name in held if name != _END} for held in content[2:]]
    content = content._replace(point_data=data[0], cell_data=data[1], field_data=data[2])
    if sum(map(len, data)) != found.arrays:
        raise Unread("some of its arrays")
    mesh = _explicit(content) if isinstance(content, Structured) else content
    for count in found.words("CELL_TYPES"):
        if count != str(len(mesh.cells.types)):
            raise cells.damaged(f"it has {count} types for {len(mesh.cells.types)} cells")
    tensors = {unquote(name) for name in found.words("TENSORS")}
    return Unstructured(mesh.points, mesh.cells, *(_named(held, tensors) for held in mesh[2:]))


def _content(path: Path, found: Outline) -> Unstructured | Structured:
    from vtkmodules import vtkIOLegacy

    from reprokit.formats.meshes import library

    reader = getattr(vtkIOLegacy, _READERS[found.kind])()
    for kind in _KINDS_OF_ARRAY:
        getattr(reader, f"ReadAll{kind}On")()

    def run() -> Unstructured | Structured:
        with library.listening():
            reader.Update()
        return library.content(reader.GetOutputDataObject(0))

    with tempfile.NamedTemporaryFile() as scratch, path.open("rb") as source:
        scratch.write(source.readline().removeprefix(codecs.BOM_UTF8))
        shutil.copyfileobj(source, scratch)
        scratch.write(_ending(found))
        scratch.flush()
        reader.SetFileName(scratch.name)
        return isolated(run)


def _ending(found: Outline) -> bytes:
    """Return one more array, to put after a file.

    Where a file ends early, VTK leaves the rest of an array as it found it in memory. If it reads
    this one, it has read all that comes before.
    """
    section = ""
    if found.words("FIELD") and not (found.words("POINT_DATA") or found.words("CELL_DATA")):
        section = f"POINT_DATA {found.points}\n"  # or it would take the place of the field data
    value = b"1" if found.is_text else b"\1"
    return f"\n{section}FIELD last 1\n{_END} 1 1 unsigned_char\n".encode() + value + b"\n"


def _check(found: Outline) -> None:
    for name in ("DATASET", *_NEEDED.get(found.kind, ())):
        if not found.words(name):
            raise cells.damaged(f"it has no {name}")
    if found.repeated:
        raise Unread(f"a second {found.repeated[0]}")
    if found.kind not in _READERS:
        raise Unread(f"the kind {found.kind}")
    if found.has_table or (found.is_text and found.words("COLOR_SCALARS")):
        raise Unread("all the digits of its colours")
    is_grid = found.kind not in ("UNSTRUCTURED_GRID", "POLYDATA")
    if is_grid and not (found.words("DIMENSIONS") or found.words("EXTENT")):
        raise cells.damaged("it has no DIMENSIONS")


def _explicit(grid: Structured) -> Unstructured:
    """Spell a grid out. Evenly spaced points are rounded as stored fingerprints have them."""
    geometry = grid.geometry
    is_plain = "origin" in geometry and np.array_equal(geometry["direction"], np.eye(3))
    if is_plain and not any(grid.extent[::2]):
        steps = zip("xyz", geometry["origin"], geometry["spacing"], grid.extent[1::2], strict=True)
        axes = {axis: np.linspace(x, x + last * dx, last + 1) for axis, x, dx, last in steps}
        grid = grid._replace(geometry=axes)
    return grids.explicit(grid)


def _named(fields: Fields, tensors: set[str]) -> Fields:
    """Give tensors their two axes, and let rules also name an array as the file spells it."""
    named = {}
    for name, values in fields.items():
        spelled = "".join(_spelling(byte) for byte in name.encode(errors="surrogateescape"))
        is_tensor = name in tensors and values.shape[1:] == (9,)
        key = Aliased.of(name, spelled) if " " in name else name
        named[key] = values.reshape(-1, 3, 3) if is_tensor else values
    return named


def _spelling(byte: int) -> str:
    return chr(byte) if 32 < byte < 127 and chr(byte) not in '"%' else f"%{byte:02X}"
