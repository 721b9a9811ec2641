"""OpenFOAM's files are compared by their entries, however they are stored."""

import gzip

import numpy as np
import pytest
from formats.written import differ, refusal
from helpers import reasons, sole

from reprokit.formats.openfoam import lists

U = np.arange(12.0).reshape(4, 3) / 4
FACES = [[0, 1, 2], [1, 2, 3, 4]]


def file(kind, body, arch=None, location="0.1"):
    storage = f'format binary; arch "{arch}";' if arch else "format ascii;"
    header = f'FoamFile\n{{\n{storage} class {kind}; location "{location}"; object U;\n}}\n'
    body = body.encode() if isinstance(body, str) else body
    return f"/* made at {location} */\n{header}// * * //\n".encode() + body + b"\n// *** //\n"


def listed(values, dtype=None):
    """A list as OpenFOAM writes it: in ASCII, or else in binary of this type."""
    values = np.asarray(values)
    if dtype:
        return b"\n%d\n(%b)" % (len(values), values.astype(dtype).tobytes())
    rows = (" ".join(f"{x:g}" for x in np.ravel(row)) for row in values)
    items = "\n".join(f"({row})" if values.ndim > 1 else row for row in rows)
    return f"\n{len(values)}\n(\n{items}\n)\n".encode()


def field(values=U, lid="uniform (1 0 0)", dtype=None, **header):
    inside = (
        values if isinstance(values, bytes) else b"nonuniform List<vector> " + listed(values, dtype)
    )
    patches = f"lid {{ type fixedValue; value {lid}; }}\nsides {{ value nonuniform 0(); }}"
    body = b"dimensions [0 1 -1 0 0 0 0];\ninternalField %b;\n" % inside
    return file("volVectorField", body + f"boundaryField\n{{\n{patches}\n}}".encode(), **header)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, "")


STORAGES = [
    {},
    {"dtype": "<f8", "arch": "LSB;label=32;scalar=64"},
    {"dtype": ">f4", "arch": "MSB;label=64;scalar=32"},
]


@pytest.mark.parametrize("storage", STORAGES)
def test_a_wrong_cell_is_found_however_the_field_is_stored(diff, storage, monkeypatch):
    monkeypatch.setattr(lists, "_PIECE", 20)
    assert diff(field(), gzip.compress(field(location="0.2", **storage))).verdict == "identical"
    finding = sole(diff(field(), field(U + (U == 1.75), **storage)))
    worst = finding.worst[0]
    assert (finding.path, worst.index, worst.label) == ("internalField", (2, 1), "cell 2")


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        (b"fixedValue", b"slip", "boundaryField/lid/type"),
        (b"(1 0 0)", b"(2 0 0)", "boundaryField/lid/value"),
        (b"1 -1", b"1 -2", "dimensions"),
        (b"object U", b"object V", "@object"),
    ],
)
def test_entries_are_places(diff, old, new, place):
    assert reasons(diff(field(), field().replace(old, new), rtol=0.1)) == {place: "values"}


def test_uniform_meets_nonuniform(diff):
    uniform, values = field(b"uniform (1 0 0)"), np.tile([1.0, 0, 0], (4, 1))
    assert diff(uniform, field(values)).verdict == "identical"
    assert diff(uniform, field(b"nonuniform List<vector> 4{(1 0 0)}")).verdict == "identical"
    assert diff(uniform, field(b"uniform (1 0 1e-9)"), atol=1e-6).verdict == "close"
    values[3, 1] = 1e-3
    assert sole(diff(uniform, field(values))).worst[0].label == "cell 3"
    assert not diff(uniform, field(b"nonuniform List<scalar> 3(1 0 0)")).passed


def test_faces_meet_their_compact_form(diff):
    def printed(faces):
        rows = "\n".join(f"{len(face)}({' '.join(map(str, face))})" for face in faces)
        return file("faceList", f"{len(faces)}\n(\n{rows}\n)")

    body = listed([0, 3, 7], "<i4") + listed(np.concatenate(FACES), "<i4")
    compact = file("faceCompactList", body, "LSB;label=32;scalar=64")
    assert diff(printed(FACES), compact).verdict == "identical"
    assert reasons(diff(printed([[0, 1, 2, 1], [2, 3, 4]]), compact)) == {"sizes": "values"}


def test_a_list_is_the_whole_file_and_labels_take_no_tolerance(diff):
    owner = file("labelList", listed([100, 101, 102]))
    binary = file("labelList", listed([100, 101, 103], "<i4"), "LSB;label=32;scalar=64")
    assert sole(diff(owner, binary, rtol=0.1)).worst[0].index == (2,)


def test_dictionaries(diff):
    text = """#include "common"
        nu [0 2 -1 0 0 0 0] 0.01;
        div(phi,U) Gauss limited 0.5;
        "(U|k)" { $p; code #{ a; } #}; }
        patches 2(lid { inGroups 1(wall); } sides { n 3; });"""
    for old, new, place in [
        ("common", "other", "#include"),
        ("0.01", "0.02", "nu/1"),
        ("0.5", "0.6", "div(phi,U)"),
        ("a;", "b;", '"(U|k)"/code'),
        ("wall", "inlet", "patches/lid/inGroups"),
    ]:
        sides = file("dictionary", text), file("dictionary", text.replace(old, new))
        assert list(reasons(diff(*sides))) == [place]
    assert diff(*(file("dictionary", x) for x in ("a 1; b 2;", "b 2; a 1;"))).passed
    assert not diff(*(file("dictionary", x) for x in ("a 1; a 2;", "a 2; a 1;"))).passed
    assert not diff(*(file("dictionary", x) for x in ("a 1; $b;", "$b; a 1;"))).passed


@pytest.mark.parametrize("storage", STORAGES[:2])
def test_a_file_that_is_cut_anywhere_is_an_error_on_both_sides_alike(diff, storage):
    whole = field(**storage)
    ends = range(whole.index(b"{") + 1, whole.rindex(b"}"), 7)
    assert all("cut short" in refusal(diff(whole[:end])) for end in ends)


def test_a_list_of_the_wrong_length_is_an_error(diff):
    assert "a list of 5 items has 4" in refusal(diff(field().replace(b"\n4\n", b"\n5\n")))


def test_binary_data_of_unknown_type_passes_only_on_equal_bytes(diff):
    sides = [file("cloud", listed([x], "<f8"), "LSB;label=32;scalar=64") for x in (1.0, 2.0)]
    assert diff(sides[0]).passed
    assert "writeFormat ascii" in refusal(diff(*sides, rtol=1))
