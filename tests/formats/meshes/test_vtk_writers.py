"""What VTK's own writers write is read whole, and nothing that is broken passes."""

import re
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import pytest
from formats.meshes import vtk_data
from formats.meshes.vtk_data import (
    KINDS,
    MODES,
    THIRD,
    array,
    filled,
    index,
    node_at,
    values_at,
    write,
)
from formats.written import refusal
from helpers import reasons

from reprokit import diff, formats
from reprokit.core.align import time_steps
from reprokit.core.tree import Mesh

GRIDS = {".vti": "ImageData", ".vtr": "RectilinearGrid", ".vts": "StructuredGrid"}
LAST_BIT = 2.0**-45


@pytest.fixture(autouse=True)
def _silence(capfd):
    yield
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("suffix", "mode"), [*((".vtu", mode) for mode in MODES), *zip(cycle(list(KINDS)[1:]), MODES)]
)
def test_each_encoding_keeps_every_bit(tmp_path, suffix, mode):
    reference = write(tmp_path / f"r{suffix}", filled(KINDS[suffix]()))
    same = write(tmp_path / f"s{suffix}", filled(KINDS[suffix]()), mode)
    other = write(tmp_path / f"o{suffix}", filled(KINDS[suffix](), LAST_BIT), mode)
    result = diff(reference, same)
    assert (result.verdict, result.warnings) == ("identical", [])
    assert reasons(diff(reference, other)) == {"point_data/T": "values"}
    assert set(np.ravel(values_at(same, "cell_data/id"))) == {2**60 + 1}


@pytest.mark.parametrize("suffix", [".vtu", ".vtk"])
def test_polyhedra_and_cells_of_any_order(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", filled(vtk_data.unstructured()))
    assert values_at(path, "points") == vtk_data.CORNERS
    assert values_at(path, "cells/type") == [
        "wedge",
        "VTK_LAGRANGE_CURVE",
        "polyhedron",
        "poly_line",
    ]
    assert values_at(path, "cells/size") == [6, 4, 4, 3]
    assert values_at(path, "cells/nodes")[:10] == [0, 1, 2, 3, 4, 5, 0, 1, 4, 5]
    assert values_at(path, "cells/faces/count") == [0, 0, 4, 0]
    assert values_at(path, "cells/faces/nodes") == np.ravel(vtk_data.FACES).tolist()
    assert values_at(path, "field_data/note") == ["in metres"]


def test_polydata_is_the_same_in_both_formats(tmp_path):
    sides = [write(tmp_path / name, filled(vtk_data.polydata())) for name in ("a.vtp", "a.vtk")]
    assert values_at(sides[0], "cells/type") == ["vertex", "poly_line", "triangle"]
    assert diff(*sides).verdict == "identical"


@pytest.mark.parametrize("suffix", GRIDS)
def test_a_grid_is_spelled_out_for_the_rule_mesh(tmp_path, suffix):
    data = filled(KINDS[suffix]())
    path, legacy = (write(tmp_path / f"a{ending}", data) for ending in (suffix, ".vtk"))
    assert np.shape(values_at(path, "point_data/T")) == (2, 3, 5)
    assert values_at(path, "points", mesh=True) == [list(data.GetPoint(i)) for i in range(30)]
    assert values_at(path, "cells/nodes", mesh=True)[:8] == [0, 1, 6, 5, 15, 16, 21, 20]
    assert values_at(legacy, "points") == values_at(path, "points", mesh=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("suffix", [".vtu", ".vti"])
def test_a_file_that_lacks_a_stretch_never_passes(tmp_path, suffix, mode):
    whole = write(tmp_path / f"a{suffix}", filled(KINDS[suffix]()), mode)
    content, path = whole.read_bytes(), tmp_path / f"b{suffix}"
    for end in range(0, len(content) - 12, len(content) // 5):
        path.write_bytes(content[:end])
        assert reasons(diff(path, path)) == {".": "unreadable"}, end
    if b"<AppendedData" in content:
        for changed in (content[:-60] + content[-52:], content[:-60] + b"AAAAAAAA" + content[-60:]):
            path.write_bytes(changed)
            assert reasons(diff(path, path)) == {".": "unreadable"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (rb'(Name="T".*?>)', rb"\1 7", "T has 7 values in place of 6"),
        (rb'(Name="T".*?>\s*)\S+', rb"\1 1.0-100", "1.0-100"),
        (rb'(Name="T".*?>\s*)\S+', rb"\1 ****", "T is not all Float64"),
        (rb'NumberOfCells="4"', rb'NumberOfCells="3"', "has 4 values in place of 3"),
        (rb'(Name="connectivity".*?>\s*)0', rb"\g<1>9", "not among the mesh's 6"),
        (rb"(?s)<Cells>.*</Cells>", b"", "declares Cells"),
    ],
)
def test_what_vtk_would_misread_is_an_error(tmp_path, old, new, cause):
    path = write(tmp_path / "a.vtu", filled(vtk_data.unstructured()), "ascii")
    path.write_bytes(re.sub(old, new, path.read_bytes()))
    assert cause in refusal(diff(path, path))


@pytest.mark.parametrize("mode", ["ascii", "raw"])
def test_a_name_that_is_used_twice_hides_nothing(tmp_path, mode):
    sides = [write(tmp_path / f"{n}.vtu", filled(vtk_data.unstructured(), n), mode) for n in (0, 1)]
    for path in sides:
        path.write_bytes(path.read_bytes().replace(b"flow rate", b"T"))
    assert "a second array T" in diff(sides[0], sides[0]).warnings[0]
    assert not diff(*sides).passed


def test_a_file_as_an_editor_saves_it(tmp_path):
    clean = write(tmp_path / "a.vtu", filled(vtk_data.unstructured()), "ascii")
    saved = b"\xef\xbb\xbf\r\n" + clean.read_bytes().replace(b"\n", b"\r\n")
    (path := tmp_path / "é b.vtu").write_bytes(saved)
    assert diff(clean, path).verdict == "identical"


def parallel_grid(folder, suffix, pieces):
    for number, piece in enumerate(pieces):
        write(folder / f"{number}{suffix}", piece)
    body = "".join(f'<Piece Source="{number}{suffix}"/>' for number in range(len(pieces)))
    path = folder / f"o.p{suffix[1:]}"
    return index(path, f"P{GRIDS[suffix]}", body, 'WholeExtent="0 4 0 2 0 1"')


@pytest.mark.parametrize("suffix", GRIDS)
def test_a_grid_is_joined_from_its_pieces(tmp_path, suffix):
    make = KINDS[suffix]
    serial = write(tmp_path / f"a{suffix}", filled(make()))

    def split(*pieces):
        return parallel_grid(tmp_path / "pieces", suffix, pieces)

    assert diff(serial, split(filled(make(0, 1)), filled(make(1, 4)))).verdict == "identical"
    gap = diff(serial, split(filled(make(0, 1)), filled(make(3, 4))), only="T")
    assert "a piece is missing: none of them holds z[0], y[0], x[2]" in refusal(gap)
    # The last point of the lower piece is also one of the upper piece's.
    seam = split(filled(make(1, 4)), filled(make(0, 1), 1e-6))
    assert reasons(diff(serial, seam)) == {"point_data/T/(in other pieces)": "only_in_candidate"}
    assert diff(serial, seam, atol=1e-5).passed


def test_the_ghosts_of_a_grid_are_set_aside(tmp_path):
    lower = filled(vtk_data.image(0, 3), shift=5)
    ghosts = np.tile(np.uint8([0, 0, 0, 1]), 6)
    lower.GetPointData().AddArray(array(ghosts, "vtkGhostType"))
    pieces = parallel_grid(tmp_path / "pieces", ".vti", [lower, filled(vtk_data.image(2, 4))])
    result = diff(write(tmp_path / "a.vti", filled(vtk_data.image())), pieces)
    assert result.verdict == "identical"
    assert "ghosts" in result.findings[0].message


def test_pieces_in_one_file_stay_apart(tmp_path):
    def side(name, shift):
        paths = (tmp_path / name, tmp_path / "second.vtu")
        for path, by in zip(paths, (shift, 0), strict=True):
            write(path, filled(vtk_data.unstructured(), by), "base64")
        piece = re.search(r"(?s)<Piece.*</Piece>", paths[1].read_text())[0]
        paths[0].write_text(paths[0].read_text().replace("</Piece>", f"</Piece>{piece}"))
        return paths[0]

    assert reasons(diff(side("a.vtu", 0), side("b.vtu", 1))) == {"pieces/0/point_data/T": "values"}


def parallel_mesh(folder, name, shift=0.0, fields=""):
    for number, by in enumerate((0, shift)):
        write(folder / f"{name}_{number}.vtu", filled(vtk_data.unstructured(), by))
    body = "".join(f'<Piece Source="{name}_{number}.vtu"/>' for number in (0, 1))
    return index(folder / f"{name}.pvtu", "PUnstructuredGrid", fields + body)


def test_the_pieces_of_a_mesh_meet_by_their_numbers(tmp_path):
    sides = parallel_mesh(tmp_path, "a"), parallel_mesh(tmp_path, "b", 1)
    assert reasons(diff(*sides)) == {"pieces/1/point_data/T": "values"}
    assert diff(*sides, rules=[{"match": "*.vtu", "atol": 1.5}]).verdict == "close"
    with ExitStack() as resources:
        pieces = node_at(formats.at(sides[0]), "", resources).pieces
        assert [type(node_at(piece, "", resources)) for piece in pieces] == [Mesh, Mesh]
    (tmp_path / "a_1.vtu").unlink()
    assert "a_1.vtu is missing" in refusal(diff(*sides))


def test_in_a_folder_the_rule_mesh_compares_pieces_through_their_index(tmp_path):
    def side(name, cuts, shift=0.0):
        pieces = [filled(vtk_data.image(*cut), shift * (cut[1] == 4)) for cut in cuts]
        parallel_grid(tmp_path / name / "step", ".vti", pieces)
        index(tmp_path / name / "o.pvd", "Collection", '<DataSet file="step/o.pvti"/>')
        return tmp_path / name

    two, three = [(0, 2), (2, 4)], [(0, 1), (1, 2), (2, 4)]
    reference, same, other = side("a", two), side("b", three), side("c", three, 1)
    assert not diff(reference, same).passed
    assert diff(reference, same, rules=[{"match": "*.pvd", "mesh": True}]).passed
    found = reasons(diff(reference, other, mesh=True))
    assert found == {"o.pvd/step 0/mesh/point_data/T": "values"}
    found = reasons(diff(reference, other, mesh=True, ignore="*.pvd"))
    assert found == {"step/o.pvti/point_data/T": "values"}
    (other / "step/log").write_text("1.5")
    assert "step/log" in reasons(diff(reference, other, mesh=True))


def test_the_field_data_of_an_index_counts(tmp_path):
    time = '<FieldData><DataArray type="Float64" Name="t" NumberOfTuples="1" format="ascii">{}'
    sides = (
        parallel_mesh(tmp_path, str(t), 0, time.format(t) + "</DataArray></FieldData>")
        for t in (1, 2)
    )
    assert reasons(diff(*sides)) == {f"pieces/{n}/field_data/t": "values" for n in (0, 1)}


def test_blocks_go_by_their_names(tmp_path):
    def side(name, shift):
        blocks = vtk_data.model.vtkMultiBlockDataSet()
        members = {"fluid": filled(vtk_data.image()), "wall": filled(vtk_data.polydata(), shift)}
        for number, (label, data) in enumerate(sorted(members.items(), reverse=bool(shift))):
            blocks.SetBlock(number, data)
            blocks.GetMetaData(number).Set(blocks.NAME(), label)
        blocks.GetFieldData().AddArray(array([THIRD + shift], "TimeValue"))
        writer = vtk_data.xml_io.vtkXMLMultiBlockDataWriter()
        writer.SetFileName(str(tmp_path / name))
        writer.SetInputData(blocks)
        assert writer.Write()
        return tmp_path / name

    found = reasons(diff(side("a.vtm", 0), side("b.vtm", 1)))
    assert found == {"wall/point_data/T": "values", "field_data/TimeValue": "values"}
    (renamed := tmp_path / "c.vtm").write_text(
        (tmp_path / "a.vtm").read_text().replace("wall", "x")
    )
    assert set(reasons(diff(tmp_path / "a.vtm", renamed))) == {"wall", "x"}


@pytest.mark.parametrize("compared", [False, True], ids=["alone", "beside its files"])
def test_the_steps_of_a_series_are_rounds(tmp_path, compared):
    def side(name, shift, time):
        entries = ""
        for number, (t, by) in enumerate([(0, 0), (time, shift)]):
            write(tmp_path / f"{name}{number}.vtp", filled(vtk_data.polydata(), by))
            entries += f'<DataSet timestep="{t}" file="{name}{number}.vtp"/>'
        return formats.at(
            index(tmp_path / f"{name}.pvd", "Collection", entries), lambda _: compared
        )

    sides = side("a", 0, 0.5), side("b", 1, 0.6)
    assert time_steps.count(sides[0], "time") == 2
    found = [reasons(diff(*(time_steps.at_step(s, "time", n) for s in sides))) for n in (0, 1)]
    assert found == [{}, {"time": "values", "mesh/point_data/T": "values"}]
