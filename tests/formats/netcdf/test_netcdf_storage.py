"""What NetCDF stores beyond the values that it stands for."""

import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff

netCDF4 = pytest.importorskip("netCDF4")


@pytest.fixture(params=["NETCDF3_CLASSIC", "NETCDF4"])
def stored(request, tmp_path):
    """A new file with the variable `v`, whose values are stored as they are given."""

    def write(values, beside=False, **attributes):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nc"
        with netCDF4.Dataset(path, "w", format=request.param) as file:
            names = ["n", "m"][: values.ndim]
            for name, length in zip(names, values.shape, strict=True):
                file.createDimension(name, length)
            variable = file.createVariable("v", values.dtype, names)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            variable[:] = values
            if beside:
                file.createVariable("w", "f8", names)[:] = 1
        return path

    return write


def buffers(*rows):
    return np.frombuffer(b"".join(row.ljust(8, b"\0") for row in rows), "S1").reshape(-1, 8)


@pytest.mark.parametrize(
    ("one", "other", "packing"),
    [
        (0.25, 0.25 + 100 * 2.0**-54, {"add_offset": 273.15}),
        (np.float32(1e-20), np.float32(2e-20), {"add_offset": 273.15}),
        (1.93, np.nextafter(1.93, 2), {"scale_factor": 0.55}),
    ],
)
@pytest.mark.parametrize("exactly", [{}, {"bitwise": True}])
def test_packed_floats_that_unpack_alike_still_differ(stored, one, other, packing, exactly):
    sides = [stored(np.array([value]), **packing) for value in (one, other, one)]
    assert sole(diff(*sides[:2], **exactly)).path.startswith("v/(as stored with")
    assert diff(sides[0], sides[2], **exactly).verdict == "identical"
    assert diff(*sides[:2], atol=1e-9).passed


def test_packed_floats_meet_unpacked_ones_and_take_tolerances_in_their_units(stored):
    packed = stored(np.array([2.0]), scale_factor=1000.0, add_offset=1.0)
    assert diff(packed, stored(np.array([2001.0]))).verdict == "identical"
    other = stored(np.array([2.01]), scale_factor=1000.0, add_offset=1.0)
    assert reasons(diff(packed, other, atol=1)) == {"v": "values"}


def test_junk_after_a_strings_end_is_listed_and_set_aside(stored):
    clean, junk = stored(buffers(b"x", b"")), stored(buffers(b"x\0zq\xff", b"\0\1"))
    result = diff(clean, junk)
    assert (result.verdict, sole(result).verdict) == ("identical", "ignored")
    assert "ends a string" in sole(result).message
    assert reasons(diff(clean, junk, bitwise=True)) == {"v": "values"}
    assert reasons(diff(junk, stored(buffers(b"y\0zq\xff", b"\0\1")))) == {"v": "values"}


@pytest.mark.parametrize(
    ("rows", "beside"),
    [([b"\0\1"], False), ([b"\3\0\1"], False), ([b"\x80\2", b"A\0\1"], False), ([b"Y\0\1"], True)],
    ids=["no text", "control", "another row", "along a data axis"],
)
def test_characters_that_are_bytes_or_flags_count_in_full(stored, rows, beside):
    changed = [row.replace(b"\1", b"\2") for row in rows]
    sides = (stored(buffers(*side), beside) for side in (rows, changed))
    assert reasons(diff(*sides)) == {"v": "values"}
