import os

import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff


@pytest.fixture
def sides(tmp_path):
    for side in "rc":
        (tmp_path / side / "out").mkdir(parents=True)
        np.save(tmp_path / side / "out/u.npy", [1.0, 2.0, 3.0])
        (tmp_path / side / "log").write_text("energy is 1.5\n")
    return tmp_path / "r", tmp_path / "c"


def test_equal_folders_pass(sides):
    result = diff(*sides)
    assert (result.verdict, result.compared, result.warnings) == ("identical", 2, [])


def test_a_place_runs_through_folders_into_files(sides):
    for side, values in zip(sides, ([1, 2], [1, 5]), strict=True):
        np.savez(side / "out/state.npz", T=values)
    finding = sole(diff(*sides))
    assert (finding.path, finding.max_abs_index) == ("out/state.npz/T", (1,))
    assert sole(diff(*(f"{side}::/out/state.npz" for side in sides))).path == "T"


def test_both_sides_are_listed_with_hidden_files_and_empty_folders(sides):
    (sides[0] / ".seed").write_text("1")
    (sides[1] / "out/empty").mkdir()
    assert reasons(diff(*sides)) == {".seed": "only_in_reference", "out/empty": "only_in_candidate"}


def test_a_file_differs_from_a_folder(sides):
    (sides[1] / "out/u.npy").unlink()
    (sides[1] / "out/u.npy").mkdir()
    assert reasons(diff(*sides)) == {"out/u.npy": "kind"}


def test_folders_with_only_folders_are_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    assert reasons(diff(tmp_path, tmp_path)) == {".": "nothing_compared"}


def test_a_missing_path_is_an_error_and_is_not_created(tmp_path):
    missing = tmp_path / "missing.h5"
    assert "does not exist" in sole(diff(missing, missing)).message
    assert not missing.exists()
    assert diff("", "").verdict == "error"


def test_a_damaged_file_hides_no_other_difference(sides):
    for side in sides:
        (side / "broken.npy").write_bytes(b"\x93NUMPY")
    np.save(sides[1] / "out/u.npy", [1.0, 2.0, 4.0])
    assert reasons(diff(*sides)) == {"broken.npy": "unreadable", "out/u.npy": "values"}


def test_links_are_followed_and_cycles_end(sides):
    for side in sides:
        (side / "out/up").symlink_to("..")
        (side / "latest.npy").symlink_to("out/u.npy")
    assert diff(*sides).verdict == "identical"
    np.save(sides[1] / "out/u.npy", [0.0, 2.0, 3.0])
    assert reasons(diff(*sides)) == {"latest.npy": "values", "out/u.npy": "values"}


def test_dangling_links_are_set_aside_only_when_alike(sides):
    for side in sides:
        (side / "link").symlink_to("gone")
    result = diff(*sides)
    assert (result.verdict, sole(result).verdict) == ("identical", "ignored")
    assert "gone" in result.warnings[0]
    (sides[1] / "gone").write_text("here\n")
    assert reasons(diff(*sides))["link"] == "kind"


def test_a_pipe_is_an_error_and_is_not_waited_for(sides):
    for side in sides:
        os.mkfifo(side / "pipe")
    assert reasons(diff(*sides)) == {"pipe": "unreadable"}


@pytest.mark.parametrize(
    "name", ["a b.npy", "a::b.npy", "größe.npy", "n" * 251 + ".npy", os.fsdecode(b"\xff.npy")]
)
def test_odd_names(sides, name):
    for side, value in zip(sides, (1, 2), strict=True):
        np.save(side / name, [value])
    assert reasons(diff(*sides)) == {name: "values"}
    assert reasons(diff(*(side / name for side in sides))) == {".": "values"}
