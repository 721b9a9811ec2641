from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import ROOT, reasons, sole

import reprokit
from reprokit import formats
from reprokit.core.compare.comparer import Comparer
from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.rules import parse_rules
from reprokit.core.tree import Group
from reprokit.formats.own import fingerprint

X = np.sqrt(np.arange(12.0)).reshape(3, 4)


@pytest.fixture
def stored(tmp_path):
    def store(value, *rules):
        tree = fingerprint.stored(*Comparer(parse_rules(rules)).fingerprint(to_tree(value)))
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


def test_a_title_above_a_table_counts(stored, tmp_path):
    table = tmp_path / "out.csv"
    table.write_text("total energy 1.5\n\na,b\n1.5,2.5\n2.5,1.5\n")
    path = stored(formats.at(table))
    assert reprokit.diff(path, table).findings == []
    table.write_text(table.read_text().replace("energy 1.5", "energy 9.5"))
    assert reasons(reprokit.diff(path, table)) == {"@title": "fingerprint"}
    table.write_text(table.read_text().partition("\n\n")[2])
    assert sole(reprokit.diff(path, table)).verdict == "ignored"


def test_a_released_fingerprint_says_that_it_lacks_the_title():
    audit = ROOT / "tests/stored/audit"
    result = reprokit.diff(audit / "hashes/fingerprint.json", audit / "files", only="atoms.csv")
    (title,) = [finding for finding in result.findings if finding.path == "atoms.csv@title"]
    assert (result.verdict, title.verdict) == ("identical", "ignored")
    assert "not compared" in title.message


@pytest.mark.parametrize("only", ["*", "u.npy"])
def test_the_whole_meets_the_pieces(stored, only):
    rules = {"stitch": "u.{rank}.npy", "only": only}
    whole, pieces = {"u.npy": X}, {"u.0.npy": X[:1], "u.1.npy": X[1:]}
    for kept, found in ((whole, pieces), (pieces, whole)):
        path = stored(kept, rules)
        assert reprokit.diff(path, found, **rules).verdict == "identical"
        faulty = {name: -values for name, values in found.items()}
        assert reasons(reprokit.diff(path, faulty, **rules)) == {"u.{rank}.npy": "fingerprint"}


def test_the_names_of_dimensions_count(stored):
    def square(*names):
        return Group(children={"x": replace(to_tree(X[:, :3]), dimensions=names)})

    path = stored(square("y", "x"))
    assert reprokit.diff(path, square("y", "x")).passed
    assert reasons(reprokit.diff(path, square("x", "y"))) == {"x": "shape"}


def test_too_many_paths_to_one_group_are_refused(stored):
    tangle = {"x": 1}
    for _ in range(40):
        tangle = {"left": tangle, "right": tangle}
    with pytest.raises(ReadError, match="too many paths"):
        stored(tangle)
