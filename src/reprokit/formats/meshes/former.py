"""Reads VTK's files as the first three generations of readers did, for their fingerprints.

Those read a part of what VTK reads, and compared any other file as text or as bytes.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from reprokit.core.rules import Settings
from reprokit.core.tree import Node
from reprokit.formats.meshes import cells, legacy, markup, xml_files
from reprokit.formats.meshes.cells import NUMBERS, Unstructured
from reprokit.formats.meshes.unread import Unread

LAST_GENERATION = 3
_UNREAD_ARRAYS = ("COLOR_SCALARS", "NORMALS", "TEXTURE_COORDINATES", "GLOBAL_IDS", "PEDIGREE_IDS")
_LATER_TYPES = ("poly_vertex", "poly_line", "triangle_strip", "voxel")
_WEDGE_ORDER = np.array([0, 2, 1, 3, 5, 4])


def read(path: Path, settings: Settings, *, is_legacy: bool) -> Node:
    """Return a file's mesh as they gave it. Raise `Unread` if they gave none."""
    mesh, skipped = _of_legacy(path) if is_legacy else (_of_xml(path, settings), None)
    cells.tree(mesh)  # raises if it is damaged
    used = {mesh.cells.names[number] for number in np.unique(mesh.cells.types)}
    if not used.issubset(NUMBERS) or not used.isdisjoint(_LATER_TYPES):
        raise Unread("some of its cells")
    if "wedge" in used:
        starts = mesh.cells.offsets[:-1][mesh.cells.types == NUMBERS["wedge"], None]
        nodes = mesh.cells.nodes.copy()
        nodes[starts + np.arange(6)] = nodes[starts + _WEDGE_ORDER]
        mesh = mesh._replace(cells=mesh.cells._replace(nodes=nodes))
    spelled = ({getattr(n, "former", n): held[n] for n in held} for held in mesh[2:])
    return cells.noted(cells.tree(Unstructured(mesh.points, mesh.cells, *spelled)), skipped)


def _of_legacy(path: Path) -> tuple[Unstructured, str]:
    found = legacy.outline(path)
    if found.kind == "POLYDATA" or any(map(found.words, _UNREAD_ARRAYS)):
        raise Unread("polydata, normals and the like")
    mesh = legacy.read(path, found)
    has_polygons = (mesh.cells.types == NUMBERS["polygon"]).any()
    if has_polygons and mesh.cell_data and found.version != "5.1":
        raise Unread("data on polygons")
    return mesh, found.skipped


def _of_xml(path: Path, settings: Settings) -> Unstructured:
    found = markup.scan(path)
    if found.file.get("type") != "UnstructuredGrid" or len(found.pieces) != 1:
        raise Unread("this kind of file")
    if any(array.section == "Cells" and "face" in array.name for array in found.arrays):
        raise Unread("polyhedra")
    (mesh,) = xml_files.contents(path, found, settings)
    assert isinstance(mesh, Unstructured)
    return mesh
