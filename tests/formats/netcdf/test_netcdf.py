import os
import sys
import warnings

import h5py
import numpy as np
import pytest
from helpers import reasons, sole

import reprokit
from reprokit import diff

with warnings.catch_warnings(action="ignore"):  # its wheels warn of NumPy's larger ndarray
    netCDF4 = pytest.importorskip("netCDF4")

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
RAMP = np.arange(6.0)


@pytest.fixture(params=["NETCDF3_CLASSIC", "NETCDF4"])
def kind(request):
    return request.param


@pytest.fixture
def create(tmp_path):
    """A new file, filled by `fill(file, *arguments)`."""

    def write(fill, /, *arguments, kind="NETCDF4", **keywords):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nc"
        with netCDF4.Dataset(path, "w", format=kind) as file:
            fill(file, *arguments, **keywords)
        return path

    return write


def put(group, stored, name="v", axes=("x",), fill=None, options=None, **attributes):
    stored = np.asarray(stored)
    for axis, length in zip(axes, stored.shape, strict=True):
        if axis not in group.dimensions:
            group.createDimension(axis, None if axis == "time" else length)
    dtype = str if stored.dtype.kind == "O" else stored.dtype
    variable = group.createVariable(name, dtype, axes, fill_value=fill, **options or {})
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    variable[...] = stored


def weather(file, temperature=280.0):
    file.title = "forecast"
    put(file, np.float32([45.1, 45.5]), "lat", ("lat",))
    put(file, np.int16([1, 2, 3]), "flag", ("time",))
    put(file, 0.5, "dt", ())
    values = np.full((3, 2, 3), 280.0)
    values[2, 1, 0] = temperature
    put(file, values, "T", ("time", "lat", "member"), units="K", bounds=[0.0, 400.0])


@pytest.mark.parametrize("other", [*CLASSIC, "NETCDF4_CLASSIC"])
def test_every_version_holds_the_same(create, other):
    result = diff(create(weather), create(weather, kind=other))
    assert (result.verdict, result.compared, result.findings) == ("identical", 7, [])


def test_a_fault_is_shown_with_dimensions_and_coordinates(create, kind):
    finding = sole(diff(create(weather, kind=kind), create(weather, 281.0, kind=kind)))
    assert (finding.path, finding.max_abs_index) == ("T", (2, 1, 0))
    assert finding.worst[0].label == "time[2], lat=45.5, member[0]"


def test_groups_take_coordinates_from_above(create):
    def fill(file, value):
        put(file, [10, 20], "x")
        file.createGroup("a/b").createVariable("v", "f8", ("x",))[:] = [0, value]
        file["a"].level = value
        file.createGroup(f"empty{value}")

    result = diff(create(fill, 1), create(fill, 2))
    assert reasons(result) == {
        "a/b/v": "values",
        "a@level": "values",
        "empty1": "only_in_reference",
        "empty2": "only_in_candidate",
    }
    assert result.findings[0].worst[0].label == "x=20"


@pytest.mark.parametrize(
    ("dtype", "mark", "attributes"),
    [
        ("f8", -9.0, {"fill": -9.0}),
        ("f4", np.nan, {"fill": np.nan}),
        ("f4", 1e20, {"missing_value": 1e20}),
        ("i2", -2, {"missing_value": [-1, -2]}),
        ("f4", netCDF4.default_fillvals["f4"], {}),
        ("i2", -1, {"fill": -1, "scale_factor": 0.5}),
        ("i1", -1, {"fill": -1, "_Unsigned": "true"}),
    ],
)
def test_no_tolerance_excuses_a_masked_cell(create, kind, dtype, mark, attributes):
    def side(value):
        return create(put, np.array([1, value], dtype), kind=kind, **attributes)

    assert diff(side(mark), side(mark)).verdict == "identical"
    assert reasons(diff(side(mark), side(3), atol=1e300, integers=True)) == {"v": "mask"}


def test_the_choice_of_fill_value_does_not_count(create, kind):
    reference = create(put, [1.0, -9.0], fill=-9.0, kind=kind)
    assert diff(reference, create(put, [1.0, np.nan], fill=np.nan)).verdict == "identical"
    assert reasons(diff(reference, create(put, [1.0, -9.0]))) == {"v": "mask"}


def test_nothing_else_is_masked(create):
    reference, candidate = (create(put, [x], valid_max=10.0) for x in (11.0, 12.0))
    assert reasons(diff(reference, candidate)) == {"v": "values"}
    for stored, mark in [
        (np.int16([1]), 1.5),
        (np.int16([0]), 65536),
        (np.float32([np.inf]), 1e99),
    ]:
        assert diff(create(put, stored, missing_value=mark), {"v": stored}).verdict == "identical"


def test_packed_values_are_judged_as_floats(create, kind):
    def packed(stored, scale, offset=0.0):
        return create(put, np.int16([stored]), scale_factor=scale, add_offset=offset, kind=kind)

    assert sole(diff(packed(1, 100.0), packed(2, 100.0), atol=5)).max_abs == 100
    assert diff(packed(1, 0.01), packed(9, 0.01), atol=0.1).verdict == "close"
    assert reasons(diff(packed(1, 2.0), packed(1, 3.0))) == {"v": "values"}
    assert diff(packed(4, 0.5, 1.0), create(put, [3.0])).verdict == "identical"
    one, large = np.float32(1), np.float32(1e9)  # in float32, the offset would swallow the step
    assert sole(diff(packed(1, one, large), packed(2, one, large))).max_abs == 1


def test_unsigned(create, kind):
    signed = create(put, np.int8([127, -128]), _Unsigned="true", kind=kind)
    assert diff(signed, {"v": np.uint8([127, 128])}).verdict == "identical"
    packed = create(put, np.int16([-1]), _Unsigned="true", scale_factor=2.0, kind=kind)
    assert diff(packed, {"v": np.array([131070.0])}).verdict == "identical"


def test_text_in_either_storage(create, kind):
    def characters(width, *words):
        stored = np.array(words, f"S{width}").view("S1").reshape(-1, width)
        return create(put, stored, axes=("x", "length"), kind=kind)

    strings = create(put, np.array(["Oslo", "Köln"], object))
    assert diff(strings, strings).verdict == "identical"
    assert diff(characters(8, b"Oslo", "Köln".encode()), strings).verdict == "identical"
    assert sole(diff(characters(6, b"Oslo", b"Bonn"), strings)).worst[0].index == (1,)


def test_attributes_that_are_not_utf8_stay_distinct(create, kind):
    sides = (create(put, RAMP, units=units, kind=kind) for units in (b"\xb5m", b"\xb0m"))
    assert reasons(diff(*sides)) == {"v@units": "values"}
    assert diff(f"{create(put, RAMP, units='µm', kind=kind)}::/v@units", np.array("µm")).passed


def test_user_defined_types(create):
    def fill(file, n):
        file.createDimension("x", 2)
        record = np.dtype([("id", "i4"), ("mass", "f8")])
        types = {
            "record": (file.createCompoundType(record, "R"), np.array((1, n), record)),
            "ragged": (file.createVLType("f8", "V"), np.array([1.0, n])),
            "choice": (file.createEnumType("u1", "E", {"none": 0, "one": 1, "two": 2}), n),
        }
        for name, (datatype, value) in types.items():
            fill_value = 0 if name == "choice" else None
            file.createVariable(name, datatype, ("x",), fill_value=fill_value)[1] = value
        file.setncattr("origin", np.array((1, n), record))

    assert diff(create(fill, 1), create(fill, 1)).verdict == "identical"
    places = ["record/mass", "ragged/1", "choice", "@origin/mass"]
    assert reasons(diff(create(fill, 1), create(fill, 2))) == dict.fromkeys(places, "values")


def test_what_only_hdf5_can_hold_is_compared_too(create):
    def side(n):
        with h5py.File(path := create(put, RAMP), "r+") as file:
            file["blob"] = file["v"].attrs["blob"] = np.void(bytes([n]))
            file["half"] = np.longdouble([n])
            file["cycle"] = file
            file["NAME"] = file.attrs["NAME"] = n
        return path

    places = ["blob", "v@blob", "half", "NAME", "@NAME"]
    assert reasons(diff(side(1), side(2))) == dict.fromkeys(places, "values")


def test_a_variable_named_like_a_dimension_that_it_does_not_run_along(create):
    def fill(file, n):
        file.createDimension("y", 3)
        put(file, [0, n], "y")

    assert reasons(diff(create(fill, 1), create(fill, 2))) == {"y": "values"}


def test_storage_does_not_count(create):
    values = np.arange(300_000.0).reshape(3, 100, 1000)
    chunked = {"zlib": True, "chunksizes": (2, 30, 70), "endian": "big"}
    stored = create(put, values.astype(">f8"), axes=("time", "y", "x"), options=chunked)
    assert diff(stored, {"v": values}).verdict == "identical"


def test_recognised_by_content(create, kind, tmp_path):
    path = create(put, [-9.0, 1.0], fill=-9.0, kind=kind).rename(tmp_path / "history.h5")
    assert diff(path, {"v": np.ma.array([0.0, 1.0], mask=[True, False])}).verdict == "identical"


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4"])
@pytest.mark.parametrize(
    "fill",
    [weather, lambda file: put(file, RAMP), lambda file: put(file, np.int8(RAMP), axes=("time",))],
    ids=["records", "fixed", "one record variable"],
)
def test_a_file_cut_anywhere_is_an_error(create, kind, fill):
    path = create(fill, kind=kind)
    assert diff(path, path).verdict == "identical"
    size = path.stat().st_size
    for length in range(size - 3, 0, -(size // 25)):  # the last bytes may be padding
        os.truncate(path, length)
        assert reasons(diff(path, path)) == {".": "unreadable"}, length


def test_only_version_3_needs_the_library(create, kind, monkeypatch):
    reference, candidate = (create(put, [x], fill=-9.0, kind=kind) for x in (-9.0, -9.1))
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    finding = sole(diff(reference, candidate, atol=1))
    assert finding.reason == "mask" if kind == "NETCDF4" else "[netcdf]" in finding.message


def test_records_that_were_never_written_are_masked(create):
    def fill(file, written):
        put(file, np.ones((3, 2)), "full", ("time", "x"))
        file.createVariable("short", "f4", ("time", "x"))[:written] = 1

    assert diff(create(fill, 2), create(fill, 2, kind=CLASSIC[0])).verdict == "identical"
    finding = sole(diff(create(fill, 2), create(fill, 3)))
    assert (finding.reason, finding.worst[0].label) == ("mask", "time[2], x[0]")


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "u2", "u4", "u8", "f4", "f8"])
def test_the_default_fill_values_are_the_librarys(create, dtype):
    def fill(file):
        file.createDimension("x", 2)
        file.createVariable("v", dtype, ("x",))[0] = 1

    assert diff(create(fill), {"v": np.ma.array([1, 0], dtype, mask=[False, True])}).passed


def test_lone_and_empty_things_in_both_versions(create):
    def fill(file):
        file.setncatts({"blank": "", "none": np.float32([]), "one": np.int16([1])})
        put(file, np.array(b"c"), "letter", ())
        put(file, np.zeros((0, 2)), "unwritten", ("time", "x"))

    result = diff(create(fill), create(fill, kind=CLASSIC[0]))
    assert (result.verdict, result.compared) == ("identical", 5)


def test_names_as_coordinates_in_a_file_that_the_caller_holds_open(create):
    def fill(file, n):
        put(file, np.array(["Oslo", "Bonn"], object), "x")
        put(file, np.array([b"up", b"in"]).view("S1").reshape(2, 2), "y", ("y", "length"))
        put(file, [[0, n], [0, 0]], axes=("x", "y"))

    reference, candidate = create(fill, 1), create(fill, 2)
    with netCDF4.Dataset(reference):
        for _ in range(2):
            assert sole(diff(reference, candidate)).worst[0].label == "x=Oslo, y=in"


def test_plugin_filters_after_the_library_has_brought_its_own(create):
    pytest.importorskip("hdf5plugin")
    values = np.arange(999.0) % 7
    path = create(put, values, options={"compression": "zstd"})
    assert diff(path, {"v": values}).verdict == "identical"


def test_a_square_array_differs_from_one_with_its_dimensions_swapped(tmp_path):
    for name, dimensions in (("r.nc", ("x", "y")), ("c.nc", ("y", "x"))):
        with netCDF4.Dataset(tmp_path / name, "w") as file:
            file.createDimension("x", 2), file.createDimension("y", 2)
            file.createVariable("T", "f8", dimensions)[:] = [[1, 2], [3, 4]]
    assert reasons(diff(tmp_path / "r.nc", tmp_path / "c.nc")) == {"T": "shape"}


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (np.int64([2**60, 2**60 + 1]), {"scale_factor": 1.0}),
        (np.int16([4, 5]), {"scale_factor": np.nan}),
        (np.int16([4, 5]), {"scale_factor": 0.0}),
        (np.int16([4, 5]), {"scale_factor": 1e-20, "add_offset": 1.0}),
        (np.float32([0, 15 * 2.0**119]), {"missing_value": 1e-60}),
    ],
)
def test_decoding_never_makes_two_stored_values_one(tmp_path, stored, attributes):
    for side, value in zip("ab", stored, strict=True):
        with h5py.File(tmp_path / f"{side}.nc", "w") as file:
            file["u"] = [value]
            file["u"].attrs.update(attributes)
    assert reprokit.diff(tmp_path / "a.nc", tmp_path / "b.nc").verdict == "different"
