"""Makes a `Mesh` of arrays in memory, without copying them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.parallel.workers import concurrent
from reprokit.core.place import Name
from reprokit.core.tree import TEXT, Array, Group, Mesh, Node, Tree, Values, joined_notes

# fmt: off
_SHAPES = ("CURVE", "TRIANGLE", "QUADRILATERAL", "TETRAHEDRON", "HEXAHEDRON", "WEDGE", "PYRAMID")
NAMES = {
    0: "empty", 1: "vertex", 2: "poly_vertex", 3: "line", 4: "poly_line", 5: "triangle",
    6: "triangle_strip", 7: "polygon", 8: "pixel", 9: "quad", 10: "tetra", 11: "voxel",
    12: "hexahedron", 13: "wedge", 14: "pyramid", 15: "penta_prism", 16: "hexa_prism",
    21: "line3", 22: "triangle6", 23: "quad8", 24: "tetra10", 25: "hexahedron20", 26: "wedge15",
    27: "pyramid13", 28: "quad9", 29: "hexahedron27", 30: "quad6", 31: "wedge12", 32: "wedge18",
    33: "hexahedron24", 34: "triangle7", 35: "line4", 42: "polyhedron",
    **{68 + i: f"VTK_LAGRANGE_{shape}" for i, shape in enumerate(_SHAPES)},
    **{75 + i: f"VTK_BEZIER_{shape}" for i, shape in enumerate(_SHAPES)},
}
"""The names of cell types, by VTK's numbers."""
# fmt: on
NUMBERS = {name: number for number, name in NAMES.items()}
_VTK_NAMES = tuple(NAMES.get(number, f"VTK type {number}") for number in range(256))

SURFACES = {
    "Verts": ("poly_vertex", {1: "vertex"}),
    "Lines": ("poly_line", {2: "line"}),
    "Polys": ("polygon", {3: "triangle", 4: "quad"}),
    "Strips": ("triangle_strip", {}),
}
"""Polydata's kinds of cell in their order, each with its type and those for certain sizes."""

Fields = Mapping[str, Values]


class Faces(NamedTuple):
    """The faces of polyhedra: how many each cell has, each one's size, and their points."""

    counts: Values
    sizes: Values
    nodes: Values


class Cells(NamedTuple):
    """Cells as VTK holds them. Those of cell `i` are `nodes[offsets[i] : offsets[i + 1]]`."""

    types: Values
    offsets: Values
    nodes: Values
    faces: Faces | None = None
    names: Sequence[str] = _VTK_NAMES
    """What the numbers in `types` stand for."""


class Unstructured(NamedTuple):
    """All that a mesh holds."""

    points: Values
    cells: Cells
    point_data: Fields
    cell_data: Fields
    field_data: Fields


def alike(type: str, nodes: Values) -> Cells:
    """Return cells of one type, from a row of points for each."""
    count, size = nodes.shape
    types = np.zeros(count, np.uint8)
    return Cells(types, np.arange(count + 1) * size, nodes.reshape(-1), names=(type,))


def of_polydata(lists: Sequence[tuple[Values, Values]]) -> Cells:
    """Return polydata's cells, from the offsets and the points of each of the `SURFACES`."""
    parts = []
    for (offsets, nodes), (general, by_size) in zip(lists, SURFACES.values(), strict=True):
        _check_offsets(offsets, nodes)
        sizes = np.diff(offsets)
        types = np.full(len(sizes), NUMBERS[general], np.uint8)
        for size, name in by_size.items():
            types[sizes == size] = NUMBERS[name]
        parts.append(Cells(types, offsets, nodes))
    return concatenated(parts)


def listed_faces(of_cells: Values, faces: Values, offsets: Values, nodes: Values) -> Faces:
    """Return each cell's faces in turn, from lists of faces for the cells and of points for those.

    A face may be listed once for two cells.
    """
    _check_offsets(of_cells, faces)
    _check_offsets(offsets, nodes)
    if not (len(faces) and np.array_equal(np.unique(faces), np.arange(len(offsets) - 1))):
        raise damaged("its polyhedra and its faces do not fit together")
    sizes = np.diff(offsets)[faces]
    return Faces(np.diff(of_cells), sizes, nodes[runs(offsets[faces], sizes)])


def streamed_faces(stream: Values, ends: Values) -> Faces:
    """Return the faces in a stream that has, for each polyhedron, their count and then each one.

    A face is its size and then its points. `ends` is where each cell ends, or -1 for other cells.
    """
    bounds = np.maximum.accumulate(from_zero(ends).astype(np.int64))
    _check_offsets(bounds, stream)
    has_faces = np.diff(bounds) > 0
    starts, stops = bounds[:-1][has_faces], bounds[1:][has_faces]
    is_size = np.zeros(len(stream), bool)
    position, left = starts + 1, stream[starts].astype(np.int64)
    while (going := (left > 0) & (position < stops)).any():  # one more face of each cell
        is_size[position[going]] = True
        position[going] += 1 + np.maximum(stream[position[going]].astype(np.int64), 0)
        left[going] -= 1
    if left.any() or (position != stops).any() or not len(stream) or stream.min() < 0:
        raise damaged("its polyhedra and its faces do not fit together")
    counts, is_node = np.zeros(len(ends), np.int64), ~is_size
    counts[has_faces], is_node[starts] = stream[starts], False
    return Faces(counts, stream[is_size], stream[is_node])


def runs(starts: Values, lengths: Values) -> Values:
    """Return the integers from each start on, so many of each."""
    starts, lengths = starts.astype(np.int64), lengths.astype(np.int64)
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    shifts += np.arange(len(shifts))
    return shifts


def from_zero(ends: Values) -> Values:
    """Return the offsets of lists, from where each of them ends."""
    return np.concatenate([np.zeros(1, ends.dtype), ends])


def whole_numbers(values: Values) -> Values:
    """Return ids as signed integers, which some writers store as floats."""
    if values.dtype.kind == "i" or values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64) if values.dtype.kind in "uf" else None
    if whole is None or (whole != values).any():
        raise damaged("its cells are not given by whole numbers")
    return whole


def concatenated(parts: Sequence[Cells]) -> Cells:
    """Return the cells of all the parts, in their order."""
    parts = [part for part in parts if len(part.types)]
    if len(parts) <= 1:
        return parts[0] if parts else alike("empty", np.empty((0, 0), np.int64))
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    types, offsets, start = [], [np.zeros(1, np.int64)], 0
    for part in parts:
        types.append(np.array([names.index(name) for name in part.names], np.uint16)[part.types])
        offsets.append(part.offsets[1:].astype(np.int64) + start)
        start += len(part.nodes)
    nodes = np.concatenate([part.nodes for part in parts])
    faces = None
    if any(part.faces for part in parts):
        each = [part.faces or _no_faces(len(part.types)) for part in parts]
        faces = Faces(*map(np.concatenate, zip(*each, strict=True)))
    return Cells(np.concatenate(types), np.concatenate(offsets), nodes, faces, names)


def _no_faces(cells: int) -> Faces:
    return Faces(np.zeros(cells, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))


def tree(mesh: Unstructured) -> Mesh:
    """Return a mesh's tree. Raise if its parts do not fit together."""
    _check(mesh)
    children: dict[Name, Tree] = {"points": leaf(mesh.points), "cells": _cells(mesh.cells)}
    groups = {
        "point_data": mesh.point_data,
        "cell_data": mesh.cell_data,
        "field_data": mesh.field_data,
    }
    return Mesh(children=children | {name: group(held) for name, held in groups.items() if held})


def of_pieces(pieces: Sequence[Tree], names: Sequence[Name] = ()) -> Mesh:
    """Return a mesh that is made of others. Without the rule `mesh` they are compared in turn."""
    names = names or [str(number) for number in range(len(pieces))]
    listed = Group(children=dict(zip(names, pieces, strict=True)), own_rows=True)
    return Mesh(children={"pieces": listed}, pieces=pieces)


def group(members: Fields) -> Group:
    """Return a group with a leaf for each array."""
    return Group(children={name: leaf(values) for name, values in members.items()})


def leaf(values: Values) -> Node:
    """Return an array's leaf. Writers differ on whether a scalar has an axis of one component."""
    return in_memory(values[:, 0] if values.shape[1:] == (1,) else values)


def in_memory(values: Values) -> Node:
    """Return the leaf of numbers, or of Python's strings."""
    if values.dtype.kind == "O":
        return Array(values.shape, TEXT, lambda block: values[block.slices])
    return arrays.in_memory(values)


def noted(node: Node, skipped: str | None) -> Node:
    """Return a node that lists one more thing as set aside."""
    return replace(node, skipped=joined_notes(node.skipped, skipped))


def _cells(cells: Cells) -> Group:
    names = np.array(cells.names, object)

    def sizes(start: int, stop: int) -> Values:
        return np.diff(cells.offsets[start : stop + 1]).astype(np.int64, copy=False)

    count = len(cells.types)
    children: dict[Name, Tree] = {
        "type": _computed(count, TEXT, lambda start, stop: names[cells.types[start:stop]]),
        "size": _computed(count, "int64", sizes),
        "nodes": _wide(cells.nodes),
    }
    if cells.faces:
        members = zip(("count", "size", "nodes"), map(_wide, cells.faces), strict=True)
        children["faces"] = Group(children=dict(members))
    return Group(children=children)


def _wide(ids: Values) -> Array:
    """Return integers as int64, since their width is only a matter of storage."""
    return _computed(len(ids), "int64", lambda i, j: ids[i:j].astype(np.int64, copy=False))


def _computed(length: int, type: str, between: Callable[[int, int], Values]) -> Array:
    def read(block: Block) -> Values:
        return between(block.start, block.stop)

    return Array((length,), type, concurrent(read))


def _check(mesh: Unstructured) -> None:
    cells, points = mesh.cells, len(mesh.points)
    if mesh.points.dtype.kind not in "iuf" or mesh.points.shape[1:] > (3,):
        raise damaged("its points are not rows of up to three numbers")
    _check_offsets(cells.offsets, cells.nodes)
    types = cells.types
    is_known = not len(types) or 0 <= int(types.min()) <= int(types.max()) < len(cells.names)
    if len(cells.offsets) != len(types) + 1 or not is_known:
        raise damaged("its cells do not each have a type")
    for nodes in (cells.nodes, cells.faces.nodes) if cells.faces else (cells.nodes,):
        if len(nodes) and not 0 <= nodes.min() <= nodes.max() < points:
            raise damaged(f"a cell names a point that is not among the mesh's {points:,} points")
    counts = ((mesh.point_data, points, "points"), (mesh.cell_data, len(cells.types), "cells"))
    for fields, count, what in counts:
        for name, values in fields.items():
            if len(values) != count:
                raise damaged(f"{name} has {len(values):,} values for {count:,} {what}")


def _check_offsets(offsets: Values, entries: Values) -> None:
    if (offsets[0], offsets[-1]) != (0, len(entries)) or (offsets[1:] < offsets[:-1]).any():
        raise damaged(
            f"its offsets do not rise from 0 to the {len(entries):,} entries of its cells"
        )


def damaged(cause: str) -> ReadError:
    """Return the error for a file that is not whole."""
    return ReadError(
        f"it is damaged or cut short: {cause}. Write it again; if it is whole, "
        "`reader: text` or `reader: bytes` compares it as it is"
    )
