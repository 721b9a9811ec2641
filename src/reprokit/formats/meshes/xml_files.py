"""Reads those of VTK's XML files that hold their own data, piece by piece."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from reprokit.core.rules import Settings
from reprokit.core.tree import Node, Values
from reprokit.formats.meshes import cells, grids, markup
from reprokit.formats.meshes.cells import Cells, Faces, Fields, Unstructured
from reprokit.formats.meshes.grids import Structured
from reprokit.formats.meshes.markup import Markup, Stored
from reprokit.formats.meshes.unread import Unread

_GRIDS = ("ImageData", "RectilinearGrid", "StructuredGrid")
_KINDS = ("UnstructuredGrid", "PolyData", *_GRIDS)
_IMAGE = {"Origin": "0 0 0", "Spacing": "1 1 1", "Direction": "1 0 0 0 1 0 0 0 1"}
_DATA = ("PointData", "CellData", "FieldData")

_Sections = defaultdict[str, dict[str, Values]]
"""A piece's arrays, by their sections and names. Each is taken out when it is put to use."""


def read(path: Path, settings: Settings) -> Node:
    """Return a file's mesh or grid. Raise `Unread` if some of it would be left out."""
    found = markup.scan(path)
    parts = contents(path, found, settings)
    structured = [part for part in parts if isinstance(part, Structured)]
    node: Node
    if structured and not settings.mesh:
        # The file of one piece often gives the extent of all of them as the whole one.
        whole = structured[0].extent
        if len(parts) > 1:
            whole = extent(found.data_set.get("WholeExtent", ""))
        node = grids.tree(structured, whole)
    else:
        meshes = [cells.tree(grids.explicit(p) if isinstance(p, Structured) else p) for p in parts]
        node = cells.of_pieces(meshes) if len(meshes) > 1 else meshes[0]
    return cells.noted(node, f"its {', '.join(found.notes)}" if found.notes else None)


def contents(path: Path, found: Markup, settings: Settings) -> list[Unstructured | Structured]:
    """Return what each piece of a file holds."""
    kind = found.file.get("type")
    if kind not in _KINDS:
        raise Unread(f"the kind {kind}")
    if not found.pieces:
        raise cells.damaged("it has no piece")
    values = _decoded(path, found, settings)
    parts = []
    for number, piece in enumerate(found.pieces):
        sections = _by_section({a: values[a] for a in values if a.piece in (None, number)})
        parts.append(_piece(found, piece, sections))
        for section, unused in sections.items():
            if names := [name for name in unused if unused[name].size]:
                raise Unread(f"the array {names[0]} in {section}")
    return parts


def field_data(path: Path, found: Markup, settings: Settings) -> Fields:
    """Return the arrays that an index holds itself."""
    return _by_section(_decoded(path, found, settings))["FieldData"]


def extent(text: str) -> grids.Extent:
    """Parse the attribute that gives an extent."""
    words = text.split()
    if len(words) != 6 or not all(word.removeprefix("-").isdecimal() for word in words):
        raise cells.damaged(f"{text!r} is not a valid extent")
    return tuple(map(int, words))


def _number(attributes: Mapping[str, str], key: str, default: int = 0) -> int:
    text = attributes.get(key, str(default))
    if not text.strip().isdecimal():
        raise cells.damaged(f"{key} is {text!r}")
    return int(text)


def _counts(kind: str, piece: Mapping[str, str]) -> tuple[int, int]:
    """Return how many points and cells a piece declares."""
    if kind in _GRIDS:
        box = extent(piece.get("Extent", ""))
        return math.prod(grids.point_shape(box)), math.prod(grids.cell_shape(box))
    sections = cells.SURFACES if kind == "PolyData" else ["Cells"]
    return _number(piece, "NumberOfPoints"), sum(_number(piece, f"NumberOf{s}") for s in sections)


def _decoded(path: Path, found: Markup, settings: Settings) -> dict[Stored, Values]:
    """Return the arrays with a row for each tuple, or flat if they have one component."""
    arrays = found.arrays
    counts = {array: _length(array, found) for array in arrays if array.values is None}
    values = {array: _of_text(array, found) for array in arrays if array not in counts}
    values |= {a: _empty(a) for a in counts if not counts[a]}
    if counts := {array: count for array, count in counts.items() if count}:
        from reprokit.formats.meshes import xml_arrays  # it loads VTK

        values |= xml_arrays.decoded(path, found, counts, settings)
    widths = {array: _number(array.attributes, "NumberOfComponents", 1) for array in arrays}
    return {a: values[a].reshape(-1, widths[a]) if widths[a] > 1 else values[a] for a in arrays}


def _of_text(array: Stored, found: Markup) -> Values:
    values, type = array.values, array.attributes.get("type")
    assert values is not None
    if type == "String":
        text = values.astype(np.uint8).tobytes().decode(errors="surrogateescape")
        values = np.array(text.removesuffix("\0").split("\0") if text else [], object)
    elif type == "Bit":
        values = values != 0
    elif not markup.NUMERIC.fullmatch(type or ""):
        raise Unread(f"the type {type!r} of {array.name}")
    _require(array, len(values), found)
    return values


def _empty(array: Stored) -> Values:
    type = array.attributes["type"]
    return np.empty(0, {"String": "O", "Bit": "?"}.get(type, type.lower()))


def _length(array: Stored, found: Markup) -> int:
    """Return how many values a binary array has."""
    type, declared = array.attributes.get("type", ""), _declared(array, found)
    if markup.NUMERIC.fullmatch(type):
        count, rest = divmod(array.size, np.dtype(type.lower()).itemsize)
        if rest:
            raise cells.damaged(f"{array.name or array.section} ends inside a number")
    elif type == "Bit" and declared is not None:
        count = declared if math.ceil(declared / 8) == array.size else 8 * array.size
    elif type == "String" and declared is not None:
        count = min(declared, array.size)
    else:
        raise Unread(f"the type {type!r} of {array.name}")
    _require(array, count, found)
    return count


def _declared(array: Stored, found: Markup) -> int | None:
    """Return how many values the file says that an array has, if it says so."""
    width = _number(array.attributes, "NumberOfComponents", 1) or 1
    if array.piece is not None and array.section in ("Points", "PointData", "CellData"):
        points, count = _counts(found.file["type"], found.pieces[array.piece])
        return width * (count if array.section == "CellData" else points)
    if array.section == "FieldData" and "NumberOfTuples" in array.attributes:
        return width * _number(array.attributes, "NumberOfTuples")
    return None


def _require(array: Stored, count: int, found: Markup) -> None:
    declared = _declared(array, found)
    if declared is None:
        width = _number(array.attributes, "NumberOfComponents", 1) or 1
        declared = math.ceil(count / width) * width
    if count != declared:
        name = array.name or array.section
        raise cells.damaged(f"{name} has {count:,} values in place of {declared:,}")


def _by_section(values: Mapping[Stored, Values]) -> _Sections:
    sections: _Sections = defaultdict(dict)
    for array, held in values.items():
        members = sections[array.section]
        name = str(len(members)) if array.section in ("Points", "Coordinates") else array.name
        if name in members:
            raise Unread(f"a second array {name}")
        members[name] = held
    return sections


def _take(sections: _Sections, section: str, name: str, length: int | None) -> Values:
    """Take an array out. One that has no values may be left out of the file."""
    values = sections[section].pop(name, None)
    if values is None and length:
        raise cells.damaged(f"it declares {section}, and an array of them is missing")
    if values is None:
        return np.empty((0, 3)) if section == "Points" else np.empty(0, np.int64)
    if section not in ("Points", "Coordinates"):
        values = cells.whole_numbers(values.reshape(-1))
    if length not in (None, len(values)):
        raise cells.damaged(
            f"{name} in {section} has {len(values):,} values in place of {length:,}"
        )
    return values


def _piece(
    found: Markup, piece: Mapping[str, str], sections: _Sections
) -> Unstructured | Structured:
    kind = found.file["type"]
    points, count = _counts(kind, piece)
    data = [sections.pop(section, {}) for section in _DATA]
    if kind == "ImageData":
        return Structured(extent(piece["Extent"]), _image(found.data_set), *data)
    if kind == "RectilinearGrid":
        box = extent(piece["Extent"])
        lengths = enumerate(grids.point_shape(box)[::-1])
        axes = {"xyz"[i]: _take(sections, "Coordinates", str(i), n) for i, n in lengths}
        return Structured(box, axes, *data)
    rows = _take(sections, "Points", "0", points)
    if kind == "StructuredGrid":
        return Structured(extent(piece["Extent"]), {"points": rows}, *data)
    if kind == "UnstructuredGrid":
        return Unstructured(rows, _cells(sections, count), *data)
    lists = [_lists(sections, s, _number(piece, f"NumberOf{s}")) for s in cells.SURFACES]
    return Unstructured(rows, cells.of_polydata(lists), *data)


def _image(attributes: Mapping[str, str]) -> Fields:
    geometry = {}
    for key, default in _IMAGE.items():
        text = attributes.get(key, default)
        try:
            shape = (3, 3) if key == "Direction" else (3,)
            geometry[key.lower()] = np.array(text.split(), float).reshape(shape)
        except ValueError:
            raise cells.damaged(f"{key} is {text!r}") from None
    return geometry


def _lists(sections: _Sections, section: str, count: int) -> tuple[Values, Values]:
    """Take out the offsets and the points of so many cells."""
    ends = _take(sections, section, "offsets", count)
    return cells.from_zero(ends), _take(sections, section, "connectivity", None)


def _cells(sections: _Sections, count: int) -> Cells:
    offsets, nodes = _lists(sections, "Cells", count)
    types = _take(sections, "Cells", "types", count)
    faces: Faces | None = None
    if (types == cells.NUMBERS["polyhedron"]).any():
        if "faces" in sections["Cells"]:
            ends = _take(sections, "Cells", "faceoffsets", count)
            faces = cells.streamed_faces(_take(sections, "Cells", "faces", None), ends)
        else:
            faces = cells.listed_faces(
                cells.from_zero(_take(sections, "Cells", "polyhedron_offsets", count)),
                _take(sections, "Cells", "polyhedron_to_faces", None),
                cells.from_zero(_take(sections, "Cells", "face_offsets", None)),
                _take(sections, "Cells", "face_connectivity", None),
            )
    elif (sections["Cells"].get("faceoffsets", np.zeros(0)) <= 0).all():
        sections["Cells"].pop("faceoffsets", None)  # it says that no cell has faces
    return Cells(types, offsets, nodes, faces)
