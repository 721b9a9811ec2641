"""Runs VTK's readers, and views what they return as NumPy's arrays.

They raise nothing. They print what went wrong, and return an empty or a partial data set.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from vtkmodules import vtkCommonCore as core
from vtkmodules.util.numpy_support import vtk_to_numpy

from reprokit.core.errors import ReadError
from reprokit.core.tree import Values
from reprokit.formats.meshes import cells
from reprokit.formats.meshes.cells import NUMBERS, Cells, Fields, Unstructured
from reprokit.formats.meshes.grids import Structured

_SOURCE = re.compile(r"^(?:ERROR|(?:Generic )?Warning): In .*\n(?:\w+ \(\w+\): )?", re.MULTILINE)
_HARMLESS = re.compile(
    r"[Ff]ile version.* (?:higher than|with older reader version)|No points read"
)
_LONGEST_COMPLAINT = 200


@contextmanager
def listening() -> Iterator[None]:
    """Keep VTK from printing, and raise if it has complained."""
    window, earlier = core.vtkStringOutputWindow(), core.vtkOutputWindow.GetInstance()
    verbosity = core.vtkLogger.GetCurrentVerbosityCutoff()
    warns = core.vtkObject.GetGlobalWarningDisplay()
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    core.vtkObject.GlobalWarningDisplayOn()
    core.vtkOutputWindow.SetInstance(window)
    try:
        yield
    finally:
        core.vtkOutputWindow.SetInstance(earlier)
        core.vtkObject.SetGlobalWarningDisplay(warns)
        core.vtkLogger.SetStderrVerbosity(verbosity)
    for complaint in _SOURCE.split(_text(window.GetOutput())):
        if complaint.strip() and not _HARMLESS.search(complaint):
            said = " ".join(complaint.split())[:_LONGEST_COMPLAINT].rstrip(".")
            raise cells.damaged(f"VTK says {said!r}")


def content(data: Any) -> Unstructured | Structured:
    """Return what a data set holds."""
    if data.IsA("vtkUnstructuredGrid"):
        return Unstructured(_points(data), _cells(data), *_data(data))
    if data.IsA("vtkPolyData"):
        lists = [_lists(getattr(data, f"Get{kind}")()) for kind in cells.SURFACES]
        return Unstructured(_points(data), cells.of_polydata(lists), *_data(data))
    if data.IsA("vtkImageData"):
        geometry = {
            "origin": np.array(data.GetOrigin()),
            "spacing": np.array(data.GetSpacing()),
            "direction": np.reshape(data.GetDirectionMatrix().GetData(), (3, 3)),
        }
    elif data.IsA("vtkRectilinearGrid"):
        axes = data.GetXCoordinates(), data.GetYCoordinates(), data.GetZCoordinates()
        geometry = dict(zip("xyz", map(_values, axes), strict=True))
    elif data.IsA("vtkStructuredGrid"):
        geometry = {"points": _points(data)}
    else:
        raise ReadError(f"a {data.GetClassName()} is neither a mesh nor a grid")
    return Structured(tuple(data.GetExtent()), geometry, *_data(data))


def fields(held: Any) -> dict[str, Values]:
    """Return the arrays of a data set's points, of its cells or of the whole, by their names."""
    found = (held.GetAbstractArray(i) for i in range(held.GetNumberOfArrays()))
    return {_text(array.GetName() or ""): _values(array) for array in found}


def _data(data: Any) -> tuple[Fields, Fields, Fields]:
    return fields(data.GetPointData()), fields(data.GetCellData()), fields(data.GetFieldData())


def _text(text: str | bytes) -> str:
    return text.decode(errors="surrogateescape") if isinstance(text, bytes) else text


def _values(array: Any) -> Values:
    """Return a row for each tuple, or a flat array where there is one component."""
    if array is None:
        return np.empty(0)
    count, components = array.GetNumberOfValues(), array.GetNumberOfComponents()
    if array.IsA("vtkStringArray"):
        values = np.array([_text(array.GetValue(i)) for i in range(count)], object)
    elif array.IsA("vtkBitArray"):
        unpacked = core.vtkUnsignedCharArray()
        unpacked.DeepCopy(array)
        values = np.array(vtk_to_numpy(unpacked), bool)
    elif array.IsA("vtkDataArray"):
        values = np.asarray(vtk_to_numpy(array))
    else:
        raise cells.damaged(f"{array.GetName()} is a {array.GetClassName()}, which is not read")
    return values.reshape(-1, components) if components > 1 else values.reshape(-1)


def _points(data: Any) -> Values:
    points = data.GetPoints()
    return np.empty((0, 3)) if points is None else _values(points.GetData())


def _lists(array: Any) -> tuple[Values, Values]:
    """Return the offsets and the entries of a `vtkCellArray`."""
    if array is None or not array.GetNumberOfCells():
        return np.zeros(1, np.int64), np.empty(0, np.int64)
    return _values(array.GetOffsetsArray()), _values(array.GetConnectivityArray())


def _cells(data: Any) -> Cells:
    offsets, nodes = _lists(data.GetCells())
    types = _values(data.GetCellTypes()) if len(offsets) > 1 else np.empty(0, np.uint8)
    if not (types == NUMBERS["polyhedron"]).any():
        return Cells(types, offsets, nodes)
    lists = *_lists(data.GetPolyhedronFaceLocations()), *_lists(data.GetPolyhedronFaces())
    return Cells(types, offsets, nodes, cells.listed_faces(*lists))
