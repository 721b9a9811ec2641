"""What a reader does not use of a file or folder is compared, or listed as set aside."""

import io
import zipfile

import h5py
import numpy as np
import pytest
from formats.every_format import WRITERS, Table
from formats.written import differ, refusal, write
from helpers import reasons, sole

import reprokit


def table(last=3.0):
    return Table({"a": np.array([1.0, 2, last]), "b": np.array([4.0, 5, 6])}, {"units": "m"})


@pytest.fixture
def made(tmp_path):
    def make(name, last=3.0):
        (folder := tmp_path / f"side{len(list(tmp_path.iterdir()))}").mkdir()
        WRITERS[name].write(path := folder / f"out{WRITERS[name].suffix}", table(last))
        return path

    return make


@pytest.mark.parametrize(
    ("name", "varied", "place"),
    [
        ("npz", 0, "(bytes before)"),
        ("torch", 0, "(bytes before)"),
        ("hdf5", 1, "(bytes after)"),
        ("netcdf4", 1, "(bytes after)"),
        ("netcdf3", 1, "(bytes after)"),
        ("value", 1, "(bytes after)"),
        ("parquet", 1, "(bytes before)"),
    ],
)
def test_of_two_files_end_to_end_the_unread_one_is_compared(tmp_path, made, name, varied, place):
    sound, faulty = made(name).read_bytes(), made(name, 9.0).read_bytes()
    parts = [sound, sound]
    parts[varied] = faulty
    diff = differ(tmp_path, WRITERS[name].suffix)
    assert diff(sound + sound).verdict == "identical"
    assert reasons(diff(sound + sound, b"".join(parts), atol=99)) == {place: "values"}
    assert reasons(diff(sound, sound + sound)) == {place: "only_in_candidate"}


@pytest.mark.parametrize(("name", "chunk"), [("zarr 2", "a/0"), ("zarr 3, shards", "a/c/0")])
def test_zarr_chunks_end_to_end_are_an_error(made, name, chunk):
    path = made(name)
    (path / chunk).write_bytes((path / chunk).read_bytes() * 2)
    assert "longer than it says" in refusal(reprokit.diff(path, path))


@pytest.mark.parametrize("location", ["start", "end"])
def test_shards_that_are_partly_written_are_whole(tmp_path, location):
    shards = {"shape": (4, 4), "index_location": location}
    stored = pytest.importorskip("zarr").create_array(
        path := tmp_path / "a.zarr", shape=(7, 7), chunks=(2, 2), shards=shards, dtype="f8"
    )
    stored[1:5, 2] = 1
    assert reprokit.diff(path, stored[...]).verdict == "identical"


def test_a_jobs_damaged_mark_is_an_error(made):
    path = made("checkpoint")
    (path / "reprokit-job.json").write_text('{"format": 1} 7')
    assert "damaged" in refusal(reprokit.diff(path, path))


def test_a_section_that_vtk_repeats_is_compared(tmp_path, made):
    text = made("vtk, ascii").read_text()
    sides = (text.replace("POINTS", f"POINTS 1 float\n0 0 {z}\nPOINTS", 1) for z in (1, 2))
    assert differ(tmp_path, ".vtk")(*sides).verdict == "different"


def test_bp3_files_end_to_end_are_an_error(made):
    path = made("bp3")
    path.write_bytes(path.read_bytes() * 2)
    assert "end to end" in refusal(reprokit.diff(path, path))


@pytest.mark.parametrize("name", ["hdf5", "netcdf3", "npz"])
def test_zeros_that_pad_a_file_are_listed(tmp_path, made, name):
    content = made(name).read_bytes()
    result = differ(tmp_path, WRITERS[name].suffix)(content, content + bytes(4096))
    assert (result.verdict, sole(result).message) == ("identical", "the zero bytes that pad it")


def test_the_spare_end_of_a_file_made_in_memory_is_listed(tmp_path, made):
    content, diff = made("netcdf4").read_bytes(), differ(tmp_path, ".nc")
    result = diff(content.ljust(1 << 16, b"x"), content.ljust(1 << 16, b"y"))
    assert result.verdict == "identical"
    assert "unused end" in sole(result).message
    assert not diff(content, (content * 2).ljust(1 << 16, b"x")).passed
    assert not diff(content, content.ljust(1 << 17, b"x")).passed


def with_user_block(text):
    with h5py.File(content := io.BytesIO(), "w", userblock_size=512) as file:
        file["x"] = 1.5
    return text + content.getvalue()[len(text) :]


def test_a_user_block_is_compared(tmp_path):
    diff = differ(tmp_path, ".h5")
    assert diff(with_user_block(b"dt = 0.1")).verdict == "identical"
    result = diff(with_user_block(b"dt = 0.1"), with_user_block(b"dt = 0.2"))
    assert (sole(result).path, sole(result).worst[0].index) == ("(bytes before)", (7,))


def test_a_user_block_put_in_front_of_a_finished_file(tmp_path, made):
    content = made("hdf5").read_bytes()
    result = differ(tmp_path, ".h5")(content, b"notes".ljust(1024) + content)
    assert reasons(result) == {"(bytes before)": "only_in_candidate"}


def test_matlabs_dated_header_is_set_aside_and_no_more(tmp_path):
    diff, header = differ(tmp_path, ".mat"), b"MATLAB 7.3 MAT-file, Created on: "
    monday, tuesday = (header + day.ljust(83) for day in (b"Mon", b"Tue"))
    result = diff(with_user_block(monday), with_user_block(tuesday))
    assert result.verdict == "identical"
    assert "when or by what it was written" in sole(result).message
    assert not diff(with_user_block(monday), with_user_block(monday + b"x" * 20)).passed


def npy(value):
    np.save(file := io.BytesIO(), [value])
    return file.getvalue()


def test_a_member_that_the_directory_does_not_list_is_compared(tmp_path):
    def archive(hidden):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
            for name, value in {"a": 1.0, "b": hidden, "c": 3.0}.items():
                zipped.writestr(zipfile.ZipInfo(f"{name}.npy"), npy(value))
            del zipped.filelist[1]
        return content.getvalue()

    result = differ(tmp_path, ".npz")(archive(2.0), archive(2.5))
    assert reasons(result) == {"(bytes between, 1)": "values"}


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("wide", [False, True])
def test_an_archive_written_to_a_pipe_has_nothing_left_over(tmp_path, monkeypatch, wide):
    if wide:
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    with zipfile.ZipFile(content := Pipe(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name in "ab":
            with zipped.open(f"{name}.npy", "w", force_zip64=wide) as member:
                member.write(npy(1.0))
    result = reprokit.diff(write(tmp_path, content.getvalue(), ".npz"), {"a": [1.0], "b": [1.0]})
    assert (result.verdict, result.findings) == ("identical", [])


def test_a_storage_that_no_tensor_uses_is_an_error(made):
    path = made("torch")
    with zipfile.ZipFile(path, "a") as zipped:
        zipped.writestr("archive/data/99", b"12345678")
    assert "does not use" in refusal(reprokit.diff(path, path))


@pytest.mark.parametrize(
    ("name", "stray", "place"),
    [
        ("zarr 3", "out.zarr/a/energy.txt", "a/(other files)/energy.txt/text"),
        ("zarr 3", "out.zarr/a/c/1", "a/(other files)/c/1/text"),
        ("bp5", "out.bp/energy.txt", "(other files)/energy.txt/text"),
        ("bp3", "out.bp.dir/energy.txt", "(other files)/energy.txt/text"),
        ("checkpoint", "out/energy.txt", "(other files)/energy.txt/text"),
        ("checkpoint", "out/round.0/energy.txt", "round.0/(other files)/energy.txt/text"),
    ],
)
def test_other_files_in_a_formats_folder_are_compared(made, name, stray, place):
    sides = made(name), made(name)
    for side, energy in zip(sides, (1.5, 1.6), strict=True):
        (side.parent / stray).write_text(f"energy {energy}\n")
    assert reasons(reprokit.diff(*sides)) == {place: "values"}
    assert reprokit.diff(*sides, atol=0.2).verdict == "close"
