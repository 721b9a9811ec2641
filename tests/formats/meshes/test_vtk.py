import os

import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff

meshio = pytest.importorskip("meshio")
pytest.importorskip("vtkmodules")

WRITERS = {
    "4.2 ascii": lambda path, mesh: meshio.vtk.write(path, mesh, "4.2", binary=False),
    "4.2 binary": lambda path, mesh: meshio.vtk.write(path, mesh, "4.2"),
    "5.1 ascii": lambda path, mesh: meshio.vtk.write(path, mesh, binary=False),
    "5.1 binary": meshio.vtk.write,
    "xml ascii": lambda path, mesh: meshio.vtu.write(path, mesh, binary=False),
    "xml zlib": meshio.vtu.write,
}

INFINITE = ("inf", "-inf")
LEGACY = """# vtk DataFile Version 3.0
FIELD of the run
ASCII
DATASET {kind}
{before}POINTS 3 float
0 0 0 1 0 0 0 1 0
{cells}
{after}
"""
TRIANGLE = "CELLS 1 4\n3 0 1 2\nCELL_TYPES 1\n{}"

PIECE = """<Piece NumberOfPoints="2" NumberOfCells="1">
<Points><DataArray type="Float32" NumberOfComponents="3">0 0 0 1 0 0</DataArray></Points>
<Cells><DataArray type="Int32" Name="connectivity">{nodes}</DataArray>
<DataArray type="Int32" Name="offsets">2</DataArray>
<DataArray type="UInt8" Name="types">{kind}</DataArray></Cells>
<PointData>{data}</PointData></Piece>
"""


@pytest.fixture
def fresh(tmp_path):
    return lambda: tmp_path / f"mesh{len(list(tmp_path.iterdir()))}"


@pytest.fixture
def square(fresh):
    def write(writer, x=1.0, corner=3, heat=4.0, stress=7.0):
        mesh = meshio.Mesh(
            [[0.0, 0, 0], [1, 0, 0], [x, 1, 0], [0, 1, 0]],
            [("triangle", [[0, 1, 2], [0, 2, corner]]), ("line", [[0, 2]])],
            point_data={"T": [1.0, 2, 3, heat], "u": np.ones((4, 3))},
            cell_data={"stress": [[5.0, 6], [stress]]},
        )
        WRITERS[writer](path := fresh(), mesh)
        return path

    return write


@pytest.fixture
def legacy(fresh):
    def write(kind="UNSTRUCTURED_GRID", before="", cells=None, after=""):
        cells = cells or TRIANGLE.format(5)
        (path := fresh()).write_text(
            LEGACY.format(kind=kind, before=before, cells=cells, after=after)
        )
        return path

    return write


@pytest.fixture
def xml(fresh):
    def write(*pieces):
        body = "".join(
            PIECE.format_map({"nodes": "0 1", "kind": 3, "data": ""} | p) for p in pieces
        )
        grid = f"<UnstructuredGrid>{body}</UnstructuredGrid>"
        (path := fresh()).write_text(f'<VTKFile type="UnstructuredGrid">{grid}</VTKFile>\n')
        return path

    return write


@pytest.mark.parametrize("writer", WRITERS)
def test_the_encoding_does_not_count(square, writer):
    result = diff(square("xml zlib"), square(writer))
    assert (result.verdict, result.compared, result.warnings) == ("identical", 7, [])


@pytest.mark.parametrize("writer", WRITERS)
def test_faults_are_found_where_they_lie(square, writer):
    result = diff(square(writer), square(writer, x=1.5, corner=1, heat=4.5, stress=7.5))
    assert {f.path: f.max_abs_index for f in result.findings if f.verdict == "different"} == {
        "points": (2, 0),
        "cells/nodes": (5,),
        "point_data/T": (3,),
        "cell_data/stress": (2,),
    }
    assert reasons(diff(square(writer), square(writer, corner=2, heat=4.5), atol=1)) == {
        "cells/nodes": "values"
    }


def test_against_another_format(square):
    assert diff(f"{square('5.1 binary')}::/point_data/T", np.arange(1.0, 5)).passed


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_cut_short_is_an_error_on_both_sides_too(square, writer):
    path = square(writer)
    path = path.rename(path.with_suffix(".vtu" if "xml" in writer else ".vtk"))
    for length in (path.stat().st_size - 10, path.stat().st_size // 3, 40):
        os.truncate(path, length)
        assert reasons(diff(path, path)) == {".": "unreadable"}, length


def test_a_file_on_which_vtk_crashes_is_an_error(legacy, capfd):
    path = legacy(before="FIELD FieldData 1\nTIME 1 2 double\n1e400 x\n")
    assert "damaged" in sole(diff(path, path)).message
    assert not capfd.readouterr().err


@pytest.mark.parametrize("writer", ["4.2 ascii", "5.1 ascii"])
def test_a_legacy_file_as_an_editor_saves_it(square, writer):
    clean = square(writer)
    saved = b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n").rstrip()
    (path := clean.with_suffix(".VTK")).write_bytes(saved)
    assert diff(clean, path).verdict == "identical"


def test_the_time_before_the_points(legacy):
    sides = (legacy(before=f"FIELD FieldData 1\nTIME 1 1 double\n{t}\n") for t in (0.5, 0.6))
    assert reasons(diff(*sides)) == {"field_data/TIME": "values"}


def test_a_structured_grid(fresh):
    def side(spacing, last):
        (path := fresh()).write_text(
            "# vtk DataFile Version 2.0\n\nASCII\nDATASET STRUCTURED_POINTS\nDIMENSIONS 2 2 1\n"
            f"ORIGIN 0 0 0\nSPACING {spacing} 1 1\nPOINT_DATA 4\nSCALARS T float 1\n"
            f"LOOKUP_TABLE default\n1 2\n3 {last}\n"
        )
        return path

    assert reasons(diff(side(1, 4), side(2, 5))) == {"points": "values", "point_data/T": "values"}


@pytest.mark.parametrize(
    "parts",
    [
        {"after": "POINT_DATA 3\nCOLOR_SCALARS c 1\n0.1 0.2 0.{}"},
        {"after": "POINT_DATA 3\nFIELD f 2\nT 1 3 float\n1 2 0.{}\nT 1 3 float\n1 2 3"},
    ],
    ids=["colours", "a name twice"],
)
def test_what_vtk_rounds_or_leaves_out_is_compared_as_text(legacy, parts):
    reference, candidate = (legacy(after=parts["after"].format(n)) for n in (3001, 3002))
    assert diff(reference, candidate).verdict == "different"
    result = diff(reference, candidate, atol=0.2)
    assert result.verdict == "close"
    assert "as text" in result.warnings[0]


def test_normals_and_data_on_polygons(legacy):
    after = (
        "POINT_DATA 3\nNORMALS n float\n0 0 1 0 0 1 0 0 {0}\nCELL_DATA 1\nFIELD f 1\nT 1 1 int\n{0}"
    )
    sides = [legacy("POLYDATA", "", "POLYGONS 1 4\n3 0 1 2", after.format(n)) for n in (3, 4)]
    assert reasons(diff(*sides)) == {"point_data/n": "values", "cell_data/T": "values"}


def test_rules_for_the_text_of_what_was_read_as_text_still_hold(legacy):
    after = "FIELD f 1\nclock 1 1 int\n{}"
    sides = [legacy("POLYDATA", "", "POLYGONS 1 4\n3 0 1 2", after.format(n)) for n in (3, 4)]
    assert not diff(*sides).passed
    assert diff(*sides, ignore_lines=r"^\d$").passed


def test_numbers_that_are_not_finite(legacy, xml):
    sides = [legacy(after=f"POINT_DATA 3\nFIELD f 1\nT 1 3 double\nnan {x} 1") for x in INFINITE]
    assert reasons(diff(*sides)) == {"point_data/T": "values"}
    data = '<DataArray type="Float64" Name="T" format="ascii">nan {}</DataArray>'
    sides = [xml({"data": data.format(x)}) for x in INFINITE]
    assert reasons(diff(*sides)) == {"point_data/T": "values"}


def test_base64_that_is_not_read_passes_only_on_equal_bytes(fresh):
    def table(data):
        array = f'<DataArray format="binary">\nAAAAAAAA{data}\n</DataArray>'
        (path := fresh()).write_text(f'<VTKFile type="Table">\n{array}</VTKFile>\n')
        return path

    result = diff(table("AAA+1e3/"), table("AAA+1e3/"))
    assert result.verdict == "identical"
    assert "as bytes" in result.warnings[0]
    assert reasons(diff(table("AAA+1e3/"), table("AAA+1E3/"))) == {".": "unreadable"}


def test_an_array_that_is_too_short_is_an_error(xml, capsys):
    path = xml({"data": '<DataArray type="Float32" Name="u" NumberOfComponents="3">1</DataArray>'})
    assert "damaged" in sole(diff(path, path)).message
    assert not capsys.readouterr().err


def test_other_xml_is_not_taken_for_a_mesh(fresh):
    (path := fresh()).write_text('<?xml version="1.0"?>\n<energy>1.5</energy>\n')
    assert diff(path, path).verdict == "identical"
