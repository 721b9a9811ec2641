"""Raw elements and Fortran records."""

import io
import struct

import numpy as np
import pytest
from formats.written import differ, refusal, write
from helpers import reasons, sole

import reprokit

RAMP = np.arange(1.0, 13.0)
FORTRAN = {"reader": "fortran", "dtype": "float64"}


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".dat")


def records(*arrays, marker="<u4"):
    file = io.BytesIO()
    for values in arrays:
        length = np.array(values.nbytes, marker).tobytes()
        file.write(length + values.tobytes() + length)
    return file.getvalue()


def test_bytes_of_no_known_format_get_no_tolerance(diff):
    result = diff(RAMP.tobytes(), np.nextafter(RAMP, 99).tobytes(), atol=9, integers=True)
    assert result.verdict == "different"
    assert "no tolerance" in result.warnings[0]


@pytest.mark.parametrize("dtype", ["float64", ">f4", "complex64"])
def test_raw_elements_are_judged(diff, dtype):
    sides = [values.astype(dtype).tobytes() for values in (RAMP, RAMP + (RAMP == 8) / 4)]
    assert sole(diff(*sides, reader="raw", dtype=dtype)).max_abs_index == (7,)
    assert diff(*sides, reader="raw", dtype=dtype, atol=0.25).verdict == "close"


def test_a_compound_dtype_gives_columns(diff):
    dtype = "i4,(3,)f8,i4"
    sides = (records(RAMP[:3], RAMP[3:6] * factor) for factor in (1, 2))
    assert reasons(diff(*sides, reader="raw", dtype=dtype)) == {"f1": "values"}


def test_raw_needs_a_dtype_that_fits(diff):
    assert "add the rule key dtype" in refusal(diff(RAMP.tobytes(), reader="raw"))
    assert "cut short" in refusal(diff(RAMP.tobytes()[:-1], reader="raw", dtype="f8"))


def test_records_written_by_scipy(tmp_path):
    with pytest.importorskip("scipy.io").FortranFile(tmp_path / "a.dat", "w") as file:
        file.write_record(np.int32([3, 4]))
        file.write_record(RAMP)
    rules = [FORTRAN, {"match": "0", "dtype": "int32"}]
    result = reprokit.diff(tmp_path / "a.dat", [np.int32([3, 4]), RAMP], rules=rules)
    assert (result.verdict, result.warnings) == ("identical", [])


@pytest.mark.parametrize("marker", ["<u4", ">u4", "<u8", ">u8"])
def test_any_marker_and_byte_order(diff, marker):
    faulty = (RAMP + (RAMP == 8)).astype(f"{marker[0]}f8")
    finding = sole(
        diff(records(RAMP[:0], RAMP), records(RAMP[:0], faulty, marker=marker), **FORTRAN)
    )
    assert (finding.path, finding.max_abs, finding.max_abs_index) == ("1", 1, (7,))


def test_a_record_in_pieces_is_one_array(tmp_path):
    data = RAMP.tobytes()
    content = struct.pack("<i50si i46si", -50, data[:50], 50, 46, data[50:], -46)
    assert reprokit.diff(write(tmp_path, content, ".dat"), RAMP, **FORTRAN).verdict == "identical"


@pytest.mark.parametrize(
    "headers",
    [
        np.int32([[100], [200]]),
        np.int32([[100, 5], [200, 5]]),
        np.int32([[100, 5_000_000], [200, 5_000_000]]),
        np.int32([[100, -1], [200, -1]]),
        np.array([[b"1st run of today"], [b"2nd run of today"]]),
    ],
)
def test_a_header_gets_no_tolerance(diff, headers):
    sides = (records(header, RAMP) for header in headers)
    result = diff(*sides, **FORTRAN, atol=1e-9, rtol=1e-6)
    assert reasons(result) == {"0": "values"}
    assert "as bytes" in result.warnings[0]


@pytest.mark.parametrize(
    "content", [records(RAMP)[:-1], records(RAMP)[:50], records(RAMP) + b"x", bytes(64), b""]
)
def test_records_that_do_not_fit_are_an_error(diff, content):
    assert "cut short" in refusal(diff(content, **FORTRAN))


def test_too_many_records_are_refused(diff, monkeypatch):
    monkeypatch.setattr("reprokit.formats.fortran.MOST_RECORDS", 2)
    assert diff(records(RAMP, RAMP), **FORTRAN).passed
    assert "reader: raw" in refusal(diff(records(RAMP, RAMP, RAMP), **FORTRAN))
