"""Reads VTK's legacy files and unstructured grids, through meshio.

meshio silently leaves out much that it does not know. So what a file declares is counted first, and
a file of which anything is lacking is compared as text or bytes.
"""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reprokit.core import arrays
from reprokit.core.errors import ReadError, explain
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Group, Mesh, Node, Tree, Values, opened
from reprokit.formats.io import raw
from reprokit.formats.text import logs

_LEGACY = b"# vtk DataFile"
_KIND = re.compile(rb"<VTKFile\s(?:[^>]*\s)?type\s*=\s*[\"'](\w+)")
_ENCODED = re.compile(rb"format\s*=\s*[\"'](?:binary|appended)", re.IGNORECASE)
_KEYWORD = re.compile(rb"\n[ \t]*([A-Z_]{5,20})[ \t]+([!-~]+)[ \t]*(\d*)", re.IGNORECASE)
_ARRAYS = (b"SCALARS", b"VECTORS", b"TENSORS")
_UNREAD = (b"COLOR_SCALARS", b"NORMALS", b"TEXTURE_COORDINATES", b"GLOBAL_IDS", b"PEDIGREE_IDS")
_ONCE = (b"DATASET", b"POINTS", b"CELLS", b"CELL_TYPES", b"DIMENSIONS", b"ORIGIN", b"SPACING")
_METADATA = re.compile(rb"\nMETADATA\s", re.IGNORECASE)
_TAG = re.compile(rb"<(?:Data)?Array\s|<Piece\s[^>]*>")
_CELL_COUNT = re.compile(rb"NumberOfCells\s*=\s*[\"']\s*(\d+)")
_GEOMETRY_ARRAYS = 4


class _Declared(NamedTuple):
    """What a file says that it holds, to check meshio's answer against."""

    arrays: int
    cells: int | None
    obstacle: str | None = None
    """What is known beforehand to be beyond meshio."""
    is_text: bool = False
    skipped: str | None = None


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file starts as legacy VTK or as VTK's XML."""
    return head.startswith(_LEGACY) or bool(_KIND.search(head))


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the mesh as a group, or the file's text or bytes if meshio would miss part of it."""
    with path.open("rb") as file:
        legacy = file.read(len(_LEGACY)) == _LEGACY
    declared = (_declared_in_legacy if legacy else _declared_in_xml)(path.read_bytes())
    obstacle = declared.obstacle
    if not obstacle:
        mesh = _mesh(path, legacy)
        found = len(mesh.point_data) + len(mesh.cell_data) + len(mesh.field_data)
        if declared.cells not in (None, sum(map(len, mesh.cells))):
            obstacle = "some of its cells"
        elif found != declared.arrays:
            obstacle = "some of its arrays"
        else:
            return replace(_tree(mesh), skipped=declared.skipped)
    cause = f"meshio does not read {obstacle}"
    if declared.is_text:
        node = opened(logs.read(path, settings, resources), settings, resources)
        return replace(node, warning=f"compared as text, since {cause}")
    return replace(
        opened(raw.read(path, settings, resources), settings, resources),
        warning=f"compared as bytes, since {cause}",
        undecoded=f"the bytes differ, and {cause}; write it as ASCII or as VTKHDF",
    )


def _declared_in_legacy(content: bytes) -> _Declared:
    """Count the arrays and cells of a legacy file by its keywords."""
    body = content.split(b"\n", 2)[-1]  # after the title, which may hold any word
    skipped = "its title line and its METADATA" if _METADATA.search(body) else "its title line"
    declared = _Declared(0, None, skipped=skipped, is_text=body.lstrip()[:5].upper() == b"ASCII")
    seen: set[bytes] = set()
    for keyword, word, number in _KEYWORD.findall(body):
        keyword = keyword.upper()
        if keyword in _ONCE and keyword in seen:
            return declared._replace(obstacle=f"a second {keyword.decode()}")
        seen.add(keyword)
        if keyword in _ARRAYS or keyword == b"FIELD":
            count = int(number or 0) if keyword == b"FIELD" else 1
            declared = declared._replace(arrays=declared.arrays + count)
        elif keyword == b"CELL_TYPES" and word.isdigit():
            declared = declared._replace(cells=int(word))
        elif keyword == b"DATASET" and word.upper() == b"POLYDATA":
            return declared._replace(obstacle="POLYDATA")
        elif keyword in _UNREAD or (keyword == b"LOOKUP_TABLE" and number):
            return declared._replace(obstacle=keyword.decode())
    return declared


def _declared_in_xml(content: bytes) -> _Declared:
    """Count the arrays and cells of an XML file by its tags.

    A file with base64 in it is never read as text, where `1e3` would pass for `1E3`.
    """
    kind = _KIND.search(content)
    if not (kind and content.rstrip().endswith(b"</VTKFile>")):
        raise ReadError("it is cut short or not VTK; write or copy it again")
    if content.count(b"</VTKFile>") > 1:
        return _Declared(0, None, "several files end to end")
    markup = content.partition(b"<AppendedData")[0]
    tags = _TAG.findall(markup)
    cells = [int(count) for tag in tags for count in _CELL_COUNT.findall(tag)]
    obstacle = None
    if kind[1] != b"UnstructuredGrid":
        obstacle = kind[1].decode()
    elif len(cells) > 1:
        obstacle = "several pieces"
    elif b'"faces"' in markup:
        obstacle = "polyhedra"
    count = len(tags) - len(cells) - _GEOMETRY_ARRAYS
    return _Declared(count, sum(cells), obstacle, is_text=not _ENCODED.search(markup))


def _mesh(path: Path, legacy: bool) -> Any:
    """Read the file with meshio, and raise if meshio fails or calls it corrupt."""
    import meshio

    with redirect_stderr(io.StringIO()) as complaints:
        try:
            mesh = (meshio.vtk if legacy else meshio.vtu).read(path)
            if legacy:
                mesh.field_data |= _leading_fields(path)
        except Exception as error:
            fix = "if it is whole, `reader: text` or `reader: bytes` compares it as it is"
            raise ReadError(f"meshio cannot read it ({explain(error)}); {fix}") from None
    said = " ".join(complaints.getvalue().split())
    if "corrupt" in said:
        raise ReadError(f"it is damaged; meshio says: {said}")
    return mesh


def _leading_fields(path: Path) -> dict[str, Values]:
    """Read the time and cycle that many writers put before the points, and meshio drops."""
    from meshio.vtk import _vtk_42

    with path.open("rb") as file:
        file.readline()
        file.readline()  # the title
        lines = filter(None, (line.upper().split() for line in iter(file.readline, b"")))
        encoding, _dataset, first = next(lines), next(lines), next(lines)
        if first[0] != b"FIELD":
            return {}
        return dict(_vtk_42._read_fields(file, int(first[2]), encoding == [b"ASCII"]))


def _tree(mesh: Any) -> Node:
    """Return a mesh as a group. Each array runs over all cells, however meshio grouped them."""
    lengths = [len(block) for block in mesh.cells]
    cells = {
        "type": np.repeat(np.array([block.type for block in mesh.cells], object), lengths),
        "size": np.repeat([block.data.shape[1] for block in mesh.cells], lengths).astype(np.int64),
        "nodes": np.concatenate(
            [np.empty(0, int), *(b.data.ravel() for b in mesh.cells)], dtype="i8"
        ),
    }
    cell_data = {name: np.concatenate(blocks) for name, blocks in mesh.cell_data.items()}
    groups = {"point_data": mesh.point_data, "cell_data": cell_data, "field_data": mesh.field_data}
    children: dict[Name, Tree] = {"points": _leaf(mesh.points), "cells": _group(cells)}
    return Mesh(
        children=children | {name: _group(group) for name, group in groups.items() if group}
    )


def _group(members: Mapping[str, Values]) -> Node:
    return Group(children={name: _leaf(values) for name, values in members.items()})


def _leaf(values: Values) -> Node:
    if values.dtype.kind == "O":
        return arrays.plain(values.shape, np.dtype(str), lambda block: values[block.slices])
    # Writers differ on whether a scalar has an axis for its one component.
    return arrays.in_memory(values[:, 0] if values.shape[1:] == (1,) else values)
