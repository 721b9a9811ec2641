import h5py
import numpy as np
import pytest
from helpers import reasons

import reprokit
from reprokit.core.comparison import Comparison
from reprokit.core.objects import to_tree
from reprokit.core.rules import parse_rules
from reprokit.formats import fingerprint

X = np.sqrt(np.arange(12.0)).reshape(3, 4)


@pytest.fixture
def stored(tmp_path):
    def store(value, *rules):
        tree = fingerprint.stored(*Comparison(parse_rules(rules)).digested(to_tree(value)))
        (path := tmp_path / "fingerprint.json").write_text(fingerprint.as_text({"": tree}, {}))
        return path

    return store


def test_the_format_does_not_count(stored, tmp_path):
    columns = {"n": np.arange(3), "x": X[:, 1]}
    np.savez(tmp_path / "a.npz", **columns)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["n"], file["x"] = columns["n"], columns["x"].astype(">f8")
    (tmp_path / "a.csv").write_text("n,x\n" + "".join(f"{n},{X[n, 1]:.17g}\n" for n in range(3)))
    path = stored(columns)
    for name in ("a.npz", "a.h5", "a.csv"):
        assert reprokit.diff(path, tmp_path / name).verdict == "identical"
        assert reprokit.diff(tmp_path / name, path).verdict == "identical"


@pytest.mark.parametrize(
    "other",
    [
        np.nextafter(X, 9) * (X > 3.2) + X * (X <= 3.2),
        X[::-1],
        X.reshape(4, 3),
        X.T.copy().reshape(3, 4),
        X.astype(np.float32),
        np.ma.masked_less(X, 1),
        -X,
        {"y": X},
    ],
)
def test_any_change_is_found(stored, other):
    assert reprokit.diff(stored({"x": X}), {"x": other}).verdict == "different"


def test_rows_move_whole_under_a_key(stored):
    path = stored({"id": np.array([5, 1, 3]), "x": X}, {"key": "id"})
    moved = {"id": np.array([3, 1, 5]), "x": X[::-1]}
    assert reprokit.diff(path, moved, key="id").verdict == "identical"
    assert list(reasons(reprokit.diff(path, moved | {"x": X}, key="id"))) == ["x"]


def test_it_cannot_judge_a_tolerance(stored):
    path = stored({"x": X, "n": np.arange(3)})
    assert reprokit.diff(path, {"x": X, "n": np.arange(3)}, rtol=1).verdict == "identical"
    assert reprokit.diff(path, {"x": X + 1e-12, "n": np.arange(3)}, rtol=1).verdict == "error"
    assert reprokit.diff(path, {"x": X, "n": np.ones(3, int)}, rtol=1).verdict == "different"


def test_what_was_kept_out_of_it_is_not_taken_for_the_same(stored):
    path = stored({"x": X, "y": X}, {"match": "y", "ignore": "noisy"})
    assert reprokit.diff(path, {"x": X, "y": -X}, ignore=["y"]).passed
    assert not reprokit.diff(path, {"x": X, "y": -X}).passed


@pytest.mark.parametrize(("old", "new"), [('": 1,', '": 2,'), ('"shape"', '"size"'), ("}}\n", "")])
def test_a_damaged_or_newer_one_is_an_error(stored, old, new):
    path = stored({"x": X})
    path.write_text(path.read_text().replace(old, new))
    assert reprokit.diff(path, {"x": X}).verdict == "error"
