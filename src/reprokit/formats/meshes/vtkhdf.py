"""Reads the meshes in VTKHDF with VTK, for the rule `mesh` and for rounds."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Node, Tree, Values
from reprokit.formats.hdf5 import storage
from reprokit.formats.meshes import cells, grids, steps
from reprokit.formats.meshes.cells import Unstructured
from reprokit.formats.meshes.grids import Structured
from reprokit.formats.meshes.isolation import isolated
from reprokit.formats.registry import BUILT_IN

ROOT = "VTKHDF"
_ON_MESH = re.compile(r"(?<![^/])(?:Points|(?:Point|Cell)Data/[^/]+)$")
_ASIDE = f"whatever the group {ROOT} holds beside its meshes and their arrays"


class _Blocks(NamedTuple):
    """A data set that is made of others: of blocks by their names, or of its pieces."""

    members: dict[str, _Content]
    are_pieces: bool
    field_data: cells.Fields


_Content = Unstructured | Structured | _Blocks


def view(path: Path, as_stored: Group, settings: Settings, resources: ExitStack) -> Node:
    """Return the file's meshes for the rule `mesh`, or else HDF5's tree, with the steps."""
    others = {name: tree for name, tree in as_stored.children.items() if name != ROOT}
    if not settings.mesh:
        return steps.with_steps(as_stored, partial(_series, path, others))
    series = _series(path, others)
    if series.steps:
        return series
    mesh = cells.noted(_mesh(path, None, settings, resources), _ASIDE)
    return Group(children={"mesh": mesh, **others}) if others else mesh


def _series(path: Path, others: dict[Name, Tree]) -> Group:
    """Return the steps. Composite data sets keep their times in each block."""
    with storage.open_file(path) as file:
        groups = [file[ROOT], *(one for one in file[ROOT].values() if isinstance(one, h5py.Group))]
        times = next(
            (one["Steps/Values"][()] for one in groups if "Steps/Values" in one), np.empty(0)
        )
    found = [
        steps.step(float(time), {"mesh": Deferred(partial(_mesh, path, number))})
        for number, time in enumerate(times)
    ]
    return steps.in_steps(found, others, _ASIDE)


def _mesh(path: Path, step: int | None, settings: Settings, resources: ExitStack) -> Node:
    if not BUILT_IN["vtk"].installed:
        raise ReadError("reading its meshes needs VTK: install reprokit with the extra [vtk]")
    from vtkmodules.vtkIOHDF import vtkHDFReader

    from reprokit.formats.meshes import library

    def run() -> _Content:
        os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
        reader = vtkHDFReader()
        with library.listening():
            reader.SetFileName(str(path))
            reader.UpdateInformation()
            reader.SetStep(step or 0)
            reader.Update()
        return _content(reader.GetOutputDataObject(0))

    content = isolated(run)
    _check(path, content, is_whole=step is None)
    return _tree(content, settings)


def _content(data: Any) -> _Content:
    from reprokit.formats.meshes import library

    if not data.IsA("vtkCompositeDataSet"):
        return library.content(data)
    are_pieces = bool(data.IsA("vtkPartitionedDataSet"))
    if not (
        are_pieces
        or data.IsA("vtkMultiBlockDataSet")
        or data.IsA("vtkPartitionedDataSetCollection")
    ):
        raise ReadError(f"a {data.GetClassName()} is not a mesh; compare it without the rule mesh")
    members = {}
    for number in range(data.GetNumberOfChildren()):
        name = (
            data.GetChildMetaData(number).Get(data.NAME())
            if data.HasChildMetaData(number)
            else None
        )
        if (child := data.GetChild(number)) is not None:
            members[name if name and name not in members else str(number)] = _content(child)
    return _Blocks(members, are_pieces, library.fields(data.GetFieldData()))


def _leaves(content: _Content) -> list[Unstructured | Structured]:
    if isinstance(content, _Blocks):
        return [leaf for member in content.members.values() for leaf in _leaves(member)]
    return [content]


def _check(path: Path, content: _Content, *, is_whole: bool) -> None:
    """Raise if VTK has left out or narrowed some of the points, or of the arrays on the mesh."""
    stored: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def note(place: str, item: Any) -> None:
        found = _ON_MESH.search(place)
        if found and isinstance(item, h5py.Dataset) and item.size:
            stored[found[0]].append((item.size, item.dtype.itemsize))

    with storage.open_file(path) as file:
        file[ROOT].visititems(note)
    arrays = [array for leaf in _leaves(content) for array in _arrays(leaf)]
    for name, datasets in stored.items():
        sizes, widths = zip(*datasets, strict=True)
        read = [values for own, values in arrays if own == name and values.size]
        is_short = is_whole and sum(values.size for values in read) < sum(sizes)
        if is_short or any(values.itemsize < min(widths) for values in read):
            raise cells.damaged(f"VTK does not read all of {name}")


def _arrays(leaf: Unstructured | Structured) -> Iterator[tuple[str, Values]]:
    """Yield the arrays of a mesh by the names that they have in the file."""
    if isinstance(leaf, Unstructured):
        yield "Points", leaf.points
    elif "points" in leaf.geometry:
        yield "Points", leaf.geometry["points"]
    yield from ((f"PointData/{name}", values) for name, values in leaf.point_data.items())
    yield from ((f"CellData/{name}", values) for name, values in leaf.cell_data.items())


def _tree(content: _Content, settings: Settings) -> Node:
    if isinstance(content, Structured):
        if not settings.mesh:
            return grids.tree([content], content.extent)
        content = grids.explicit(content)
    if isinstance(content, Unstructured):
        return cells.tree(content)
    if content.are_pieces and content.members:
        leaves = _leaves(content)
        pieces = [
            _tree(leaf._replace(field_data={**content.field_data, **leaf.field_data}), settings)
            for leaf in leaves
        ]
        return cells.of_pieces(pieces) if len(pieces) > 1 else pieces[0]
    blocks = Group(children={name: _tree(own, settings) for name, own in content.members.items()})
    fields: dict[Name, Tree] = (
        {"field_data": cells.group(content.field_data)} if content.field_data else {}
    )
    return replace(blocks, children={**blocks.children, **fields}, own_rows=True)
