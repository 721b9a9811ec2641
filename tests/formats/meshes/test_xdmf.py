"""XDMF and VTKHDF are meshes for the rule `mesh`, and their steps are rounds."""

import os

import h5py
import numpy as np
import pytest
from formats.meshes import vtk_data
from formats.meshes.vtk_data import THIRD, filled, values_at, write
from formats.written import refusal
from helpers import reasons

from reprokit import diff, formats
from reprokit.core.align import time_steps

meshio = pytest.importorskip("meshio")

POINTS = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, THIRD, 0]])


def square(order=range(5), shift=0.0):
    number = np.argsort(order)
    cells = [("quad", number[None, [0, 1, 2, 3]]), ("triangle", number[None, [1, 4, 2]])]
    heat = POINTS @ [THIRD, 1, 0] + [0, 0, 0, 0, shift]
    order = list(order)
    return meshio.Mesh(POINTS[order], cells, {"T": heat[order]}, {"id": [[1], [2]]})


def grid(path, body, before=""):
    path.write_text(f"<Xdmf><Domain>{before}<Grid>{body}</Grid></Domain></Xdmf>")
    return path


@pytest.mark.parametrize("storage", ["XML", "HDF", "Binary"])
def test_each_storage_keeps_every_bit(tmp_path, storage):
    def side(name, *change):
        meshio.xdmf.write(tmp_path / name, square(*change), data_format=storage)
        return tmp_path / name

    reference, order = side("a.xdmf"), [3, 0, 4, 2, 1]
    assert values_at(reference, "mesh/points", mesh=True) == POINTS.tolist()
    assert diff(reference, side("b.xdmf", order), mesh=True).passed
    faulty = side("c.xdmf", order, 2.0**-50)
    assert reasons(diff(reference, faulty, mesh=True)) == {"mesh/point_data/T": "values"}


@pytest.mark.parametrize("mesh", [False, True])
def test_steps_that_include_their_mesh_are_rounds(tmp_path, monkeypatch, mesh):
    monkeypatch.chdir(tmp_path)  # meshio puts the heavy file there

    def side(name, shift):
        with meshio.xdmf.TimeSeriesWriter(name) as writer:
            writer.write_points_cells(POINTS, square().cells)
            for time, by in [(0, 0), (0.5, shift)]:
                writer.write_data(time, point_data=square(shift=by).point_data)
        return formats.at(tmp_path / name)

    sides = side("a.xdmf", 0), side("b.xdmf", 1)
    assert time_steps.count(sides[0], "time") == 2
    rounds = ([time_steps.at_step(side, "time", n) for side in sides] for n in (0, 1))
    assert [list(reasons(diff(*pair, mesh=mesh))) for pair in rounds] == [[], ["mesh/point_data/T"]]


def test_the_end_of_a_range_of_times_counts(tmp_path):
    def side(name, end):
        (tmp_path / name).write_text(f"""<Xdmf><Domain><Grid CollectionType="Temporal"><Grid>
            <Time TimeType="Range"><DataItem Dimensions="2">0 {end}</DataItem></Time>
            <Topology TopologyType="Polyvertex" NumberOfElements="1"/>
            <Geometry><DataItem Dimensions="1 3">0 0 0</DataItem></Geometry>
            </Grid></Grid></Domain></Xdmf>""")
        return tmp_path / name

    result = diff(side("a.xdmf", 1), side("b.xdmf", 2), mesh=True)
    assert reasons(result) == {"step 0/mesh/field_data/(time)": "values"}


def test_a_grid_with_references_slabs_and_joins(tmp_path):
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file["u"] = np.arange(12.0).reshape(2, 2, 3)
    shared = '<DataItem Name="u" Format="HDF" Dimensions="2 2 3">h.h5:/u</DataItem>'
    slab = """<DataItem ItemType="HyperSlab" Dimensions="2 3">
        <DataItem Dimensions="3 3">{} 0 0 1 1 1 1 2 3</DataItem>
        <DataItem Reference="XML">/Xdmf/Domain/DataItem[@Name="u"]</DataItem></DataItem>"""
    body = f"""<Topology TopologyType="2DCoRectMesh" Dimensions="2 3"/>
        <Geometry GeometryType="ORIGIN_DXDY"><DataItem>0 5</DataItem><DataItem>1 0.1</DataItem>
        </Geometry><Attribute Name="v"><DataItem ItemType="Function" Function="JOIN($0, $1)">
        {slab.format(0)}{slab.format(1)}</DataItem></Attribute>"""
    path = grid(tmp_path / "a.xmf", body, shared)
    assert values_at(path, "mesh/points", mesh=True)[4] == [5.1, 1, 0]
    assert values_at(path, "mesh/point_data/v", mesh=True)[4] == [4, 10]
    for old, new, cause in [
        (":/u", ":/w", "/w is missing"),
        ("JOIN($0, $1)", "$0 + $1", "cannot be read as a mesh"),
        ('"2 2 3"', '"2 2 2"', "12 values"),
    ]:
        (broken := tmp_path / "b.xmf").write_text(path.read_text().replace(old, new))
        assert cause in refusal(diff(broken, broken, mesh=True))
        assert diff(broken, broken).passed


def vtkhdf(path, source):
    writer = pytest.importorskip("vtkmodules.vtkIOHDF").vtkHDFWriter()
    writer.SetFileName(str(path))
    writer.SetInputDataObject(source)
    assert writer.Write()
    return path


@pytest.mark.parametrize("suffix", [".vtu", ".vtp"])
def test_vtkhdf_is_the_mesh_that_xml_has(tmp_path, capfd, suffix):
    make = vtk_data.KINDS[suffix]
    reference = write(tmp_path / f"a{suffix}", filled(make()))
    same, other = (vtkhdf(tmp_path / f"{n}.vtkhdf", filled(make(), n)) for n in (0, 2.0**-45))
    assert diff(reference, same, mesh=True).passed
    assert reasons(diff(reference, other, mesh=True)) == {"point_data/T": "values"}
    assert reasons(diff(same, other)) == {"VTKHDF/PointData/T": "values"}
    with h5py.File(same, "a") as file:
        file["VTKHDF/NumberOfPoints"][0] = 5
    with h5py.File(other, "a") as file:
        del file["VTKHDF/Points"]
    for path in (same, other):
        assert "damaged" in refusal(diff(path, path, mesh=True))
    os.truncate(same, same.stat().st_size // 2)
    assert "damaged" in refusal(diff(same, same, mesh=True))
    assert capfd.readouterr().err == ""


def test_the_steps_of_vtkhdf_are_rounds(tmp_path):
    def side(name, last):
        with h5py.File(tmp_path / name, "w") as file:
            root = file.create_group("VTKHDF")
            root.attrs.update(Version=[2, 0], Type=np.bytes_("ImageData"), Origin=[0.0] * 3)
            root.attrs.update(WholeExtent=[0, 1, 0, 1, 0, 1], Spacing=[1.0] * 3)
            root.attrs["Direction"] = np.eye(3).ravel()
            root["PointData/T"] = np.r_[np.arange(15.0), last].reshape(2, 2, 2, 2)
            root["Steps/Values"] = [0, 0.5]
            root["Steps"].attrs["NSteps"] = 2
        return formats.at(tmp_path / name)

    sides = side("a.vtkhdf", 1), side("b.vtkhdf", 2)
    assert time_steps.count(sides[0], "time") == 2
    rounds = ([time_steps.at_step(side, "time", n) for side in sides] for n in (0, 1))
    assert [list(reasons(diff(*pair))) for pair in rounds] == [[], ["mesh/point_data/T"]]
