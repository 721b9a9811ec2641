"""Small data sets of each kind, and VTK's own writers for them."""

from contextlib import ExitStack

import numpy as np
import pytest

from reprokit import formats
from reprokit.core.blocks import whole
from reprokit.core.rules import Settings
from reprokit.core.tree import opened

model = pytest.importorskip("vtkmodules.vtkCommonDataModel")
core = pytest.importorskip("vtkmodules.vtkCommonCore")
xml_io = pytest.importorskip("vtkmodules.vtkIOXML")
legacy_io = pytest.importorskip("vtkmodules.vtkIOLegacy")
support = pytest.importorskip("vtkmodules.util.numpy_support")

THIRD = 1 / 3
"""It needs all the digits of a float64."""
CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [THIRD, 2, 2], [3, 1, 1]]
FACES = [[0, 1, 2], [0, 1, 3], [1, 2, 3], [0, 2, 3]]


def array(values, name=None):
    made = support.numpy_to_vtk(np.ascontiguousarray(values), deep=True)
    made.SetName(name)
    return made


def with_points(data, rows):
    data.SetPoints(points := core.vtkPoints())
    points.SetData(array(np.array(rows, float)))
    return data


def filled(data, shift=0.0):
    """`T` depends on the position alone. `shift` is added to its last value."""
    rows = np.array([data.GetPoint(i) for i in range(data.GetNumberOfPoints())])
    heat = rows @ [1, 10, 100] + THIRD
    heat[-1] += shift
    data.GetPointData().AddArray(array(heat, "T"))
    data.GetPointData().AddArray(array(rows.astype(np.float32), "flow rate"))
    data.GetCellData().AddArray(array(np.full(data.GetNumberOfCells(), 2**60 + 1), "id"))
    data.GetFieldData().AddArray(note := core.vtkStringArray())
    note.SetName("note")
    note.InsertNextValue("in metres")
    return data


def unstructured():
    data = with_points(model.vtkUnstructuredGrid(), CORNERS)
    data.InsertNextCell(model.VTK_WEDGE, 6, range(6))
    data.InsertNextCell(model.VTK_LAGRANGE_CURVE, 4, [0, 1, 4, 5])
    stream = core.vtkIdList()
    for number in [len(FACES), *(n for face in FACES for n in [3, *face])]:
        stream.InsertNextId(number)
    data.InsertNextCell(model.VTK_POLYHEDRON, stream)
    data.InsertNextCell(model.VTK_POLY_LINE, 3, [3, 4, 5])
    return data


def polydata():
    data = with_points(model.vtkPolyData(), CORNERS)
    for kind, nodes in {"Verts": [5], "Lines": [0, 1, 2], "Polys": [0, 1, 4]}.items():
        (listed := model.vtkCellArray()).InsertNextCell(len(nodes), nodes)
        getattr(data, f"Set{kind}")(listed)
    return data


def image(first=0, last=4):
    data = model.vtkImageData()
    data.SetExtent(first, last, 0, 2, 0, 1)
    data.SetOrigin(0.5, 0, 0)
    data.SetSpacing(0.25, 2, 1)
    return data


def rectilinear(first=0, last=4):
    data = model.vtkRectilinearGrid()
    data.SetExtent(first, last, 0, 2, 0, 1)
    data.SetXCoordinates(array(np.arange(first, last + 1) ** 2 * THIRD))
    data.SetYCoordinates(array([0.0, 1, 3]))
    data.SetZCoordinates(array([0.0, 1]))
    return data


def curvilinear(first=0, last=4):
    data = model.vtkStructuredGrid()
    data.SetExtent(first, last, 0, 2, 0, 1)
    along = range(first, last + 1)
    return with_points(
        data, [[x + y * THIRD, y, z] for z in (0, 1) for y in range(3) for x in along]
    )


KINDS = {
    ".vtu": unstructured,
    ".vtp": polydata,
    ".vti": image,
    ".vtr": rectilinear,
    ".vts": curvilinear,
}
MODES = {
    "ascii": ["SetDataModeToAscii"],
    "base64": ["SetDataModeToBinary", "SetCompressorTypeToNone"],
    "base64, zlib": ["SetDataModeToBinary", "SetHeaderTypeToUInt64"],
    "appended": ["SetCompressorTypeToNone", "SetByteOrderToBigEndian", "SetIdTypeToInt32"],
    "appended, lz4": ["SetCompressorTypeToLZ4"],
    "raw": ["EncodeAppendedDataOff", "SetCompressorTypeToNone", "SetHeaderTypeToUInt64"],
    "raw, lzma": ["EncodeAppendedDataOff", "SetCompressorTypeToLZMA", "SetByteOrderToBigEndian"],
}


def write(path, data, mode="base64, zlib"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".vtk":
        writer = legacy_io.vtkDataSetWriter()
        writer.SetFileTypeToBinary()
    else:
        writer = xml_io.vtkXMLDataObjectWriter.NewWriter(data.GetDataObjectType())
        writer.SetBlockSize(64)
        for call in MODES[mode]:
            getattr(writer, call)()
    writer.SetFileName(str(path))
    writer.SetInputData(data)
    assert writer.Write()
    return path


def index(path, kind, body, attributes=""):
    path.write_text(f'<VTKFile type="{kind}"><{kind} {attributes}>{body}</{kind}></VTKFile>\n')
    return path


def node_at(tree, place, resources, **settings):
    node = opened(tree, Settings(**settings), resources)
    for name in filter(None, place.split("/")):
        node = opened(node.children[name], Settings(**settings), resources)
    return node


def values_at(path, place, **settings):
    with ExitStack() as resources:
        leaf = node_at(formats.at(path), place, resources, **settings)
        return leaf.flat(whole(leaf.shape)).reshape(leaf.shape).tolist()
