import io

import numpy as np
import pytest
from formats.written import differ, refusal, write
from helpers import reasons

import reprokit

fits = pytest.importorskip("astropy.io.fits")

IMAGE = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".fits")


def saved(*extensions, image=IMAGE, **cards):
    primary = fits.PrimaryHDU(image)
    primary.header.update(cards)
    fits.HDUList([primary, *extensions]).writeto(file := io.BytesIO(), checksum=True)
    return file.getvalue()


def stars(ids=(1, 2), flux=(0.5, 1.5), hits=([1], [2, 3])):
    columns = [("id", "K", ids), ("flux", "D", flux), ("hits", "PJ()", hits)]
    listed = [fits.Column(name, format, array=list(values)) for name, format, values in columns]
    return fits.BinTableHDU.from_columns(listed, name="STARS")


def test_dates_and_checksums_are_listed_and_other_cards_count(diff):
    one = saved(DATE="2026-01-02", HISTORY="made on 1", EXPTIME=1.5)
    later = saved(DATE="2026-01-03", EXPTIME=1.5)
    assert diff(one, later).verdict == "identical"
    assert "PRIMARY@DATE" in reasons(diff(one, later, all_attributes=True))
    assert reasons(diff(one, saved(EXPTIME=1.6))) == {"PRIMARY@EXPTIME": "values"}


@pytest.mark.parametrize(
    ("kind", "format", "values", "null", "change"),
    [
        (fits.BinTableHDU, "L", [True, False, True], None, (b"TFT\0", b"T\0T\0")),
        (fits.BinTableHDU, "3L", [[True, False, True]], None, (b"TFT\0", b"T\0T\0")),
        (fits.TableHDU, "I3", [7, 0, 7], "*", (b"7  0  7", b"7  *  7")),
    ],
)
def test_an_undefined_cell_is_neither_false_nor_zero(diff, kind, format, values, null, change):
    defined = saved(kind.from_columns([fits.Column("x", format, array=values, null=null)]))
    undefined = defined.replace(*change)
    assert reasons(diff(defined, undefined)) == {"1/x": "mask"}
    assert diff(undefined, undefined).passed


def test_an_image_takes_tolerances(diff):
    assert reasons(diff(saved(), saved(image=IMAGE + 1e-12))) == {"PRIMARY": "values"}
    assert diff(saved(), saved(image=IMAGE + 1e-12), atol=1e-9).verdict == "close"


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_unsigned_and_compressed_images_have_their_values(tmp_path, kind):
    counts = np.array([[0, 40_000]], np.uint16)
    path = write(tmp_path, saved(kind(counts, name="SCI")), ".fits")
    result = reprokit.diff(f"{path}::/SCI", counts, any_dtype=True, ignore="@*")
    assert result.passed


def test_tables_by_columns(diff):
    other = stars((2, 1), (1.5, 0.5), ([2, 3], [1]))
    assert diff(saved(stars()), saved(other), key="id").verdict == "identical"
    assert list(reasons(diff(saved(stars()), saved(stars(flux=(0.5, 2)))))) == ["STARS/flux"]
    assert list(reasons(diff(saved(stars()), saved(stars(hits=([1], [2, 4])))))) == ["STARS/hits/1"]


@pytest.mark.parametrize("lost", [100, 2880, 4000])
def test_a_file_that_is_cut_short_is_an_error(diff, lost):
    assert "cut short" in refusal(diff(saved(stars())[:-lost]))
