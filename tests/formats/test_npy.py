import io
import zipfile

import numpy as np
import pytest
from formats.written import differ, peak_memory, refusal, write
from helpers import reasons, sole

import reprokit

GRID = np.arange(24.0).reshape(2, 3, 4)
RECORDS = np.array([(1, (0.5, 1.5)), (2, (2.5, 3.5))], [("id", "i4"), ("位置", "f8", (2,))])


def npy(*arrays):
    file = io.BytesIO()
    for values in arrays:
        np.lib.format.write_array(file, np.asanyarray(values), version=(3, 0))
    return file.getvalue()


def npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def changed(values, index):
    values = values.copy(order="K")
    values[index] += 1
    return values


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, "")


@pytest.mark.parametrize(
    "values",
    [
        GRID,
        GRID.astype(">f4"),
        np.asfortranarray(GRID),
        GRID * 1j,
        GRID.astype(np.longdouble),
        GRID > 5,
        GRID.astype("M8[s]"),
        np.float32(2),
        np.empty((0, 3)),
        np.array(["a", "βγ"]),
        RECORDS,
        np.array([1, "a", None, [2.5]], dtype=object),
    ],
    ids=lambda values: f"{values.dtype.name}{values.shape}",
)
def test_a_file_holds_what_was_saved(tmp_path, values):
    assert reprokit.diff(write(tmp_path, npy(values), ".npy"), values).verdict == "identical"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_fault_is_found_in_any_block(diff, monkeypatch, save, order):
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 5)
    faulty = np.asarray(changed(GRID, (1, 2, 0)), order=order)
    finding = sole(diff(npz(a=GRID, b=GRID), npz(save, a=GRID, b=faulty)))
    assert (finding.path, finding.mismatches, finding.max_abs_index) == ("b", 1, (1, 2, 0))


def test_fields_are_names(diff):
    faulty = RECORDS.copy()
    faulty["位置"][1, 0] = 9
    finding = sole(diff(npy(RECORDS), npy(faulty)))
    assert (finding.path, finding.max_abs_index) == ("位置", (1, 0))


def test_arrays_saved_one_after_another_all_count(diff):
    assert reasons(diff(npy(GRID, GRID), npy(GRID, -GRID))) == {"1": "values"}
    assert diff(npy(GRID), npy(GRID, GRID)).verdict == "different"


def test_a_saved_dict_is_compared_by_its_content(diff):
    result = diff(npz(config={"dt": 0.1, "n": 3}), npz(config={"dt": 0.2, "n": 3}))
    assert reasons(result) == {"config/item/dt": "values"}


def test_empty_arrays_of_objects_keep_their_shapes(diff):
    assert sole(diff(*(npy(np.empty((0, n), object)) for n in (2, 3)))).reason == "shape"


@pytest.mark.parametrize("content", [npy(GRID), npz(a=GRID)], ids=["npy", "npz"])
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.99])
def test_a_file_cut_short_is_an_error(diff, content, kept):
    assert "again" in refusal(diff(content[: int(len(content) * kept)]))


def test_bytes_after_the_array_are_an_error(diff):
    assert "followed by" in refusal(diff(npy(GRID) + b"more"))


@pytest.mark.parametrize("shape", [b"(-2,3, 4)", b"(2, 3, .4)", b"(2, 3, 4("])
def test_a_damaged_header_is_an_error(diff, shape):
    assert "damaged" in refusal(diff(npy(GRID).replace(b"(2, 3, 4)", shape)))


def test_a_flipped_bit_in_an_archive_is_an_error(diff):
    values = np.arange(5000.0)
    damaged = npz(a=values).replace(values[-9].tobytes(), values[1].tobytes())
    assert "CRC" in refusal(diff(damaged))


def test_members_of_one_name_are_an_error(diff):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.npy", npy(GRID))
        with pytest.warns(UserWarning, match="Duplicate"):
            archive.writestr("a.npy", npy(-GRID))
    assert "two members" in refusal(diff(file.getvalue()))


def test_other_archives_are_not_taken_for_npz(diff):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert "notes.txt/text" in [f.path for f in diff(file.getvalue(), only="*").findings]


@pytest.mark.parametrize("save", [npy, lambda values: npz(a=values)])
def test_a_large_array_is_streamed(tmp_path, save):
    path = write(tmp_path, save(np.ones(4_000_000)), "")
    result, peak = peak_memory(reprokit.diff, path, path)
    assert (result.verdict, result.values) == ("identical", 4_000_000)
    assert peak < 12e6
