import resource

import h5py
import numpy as np
import psutil
import pytest
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit
from reprokit.core import blocks
from reprokit.core.align import open_files

FIELD = np.arange(7.0 * 9 * 2).reshape(7, 9, 2)


@pytest.fixture(params=[64, 1], ids=["all open", "on the shelf"])
def most_open(request, monkeypatch):
    monkeypatch.setattr(open_files, "MOST_OPEN", request.param)


def cuts(length):
    return st.lists(st.integers(0, length), max_size=3).map(lambda c: [0, *sorted(c), length])


def tiles(field, rows, columns, halo):
    padded = np.pad(field, [(halo, halo), (halo, halo), (0, 0)], constant_values=np.nan)
    return {
        f"u.{j}.{i}": padded[
            rows[j] : rows[j + 1] + 2 * halo, columns[i] : columns[i + 1] + 2 * halo
        ]
        for j in range(len(rows) - 1)
        for i in range(len(columns) - 1)
    }


@given(cuts(7), cuts(9), st.integers(0, 2), st.integers(1, 130), st.integers(0, FIELD.size - 1))
def test_any_tiling_gives_the_whole_and_a_fault_is_found_where_it_lies(
    rows, columns, halo, size, at
):
    rule = {"pattern": "u.{j}.{i}", "axis": [0, 1], "halo": halo}
    faulty = FIELD.copy()
    faulty.flat[at] += 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIZE", size)
        same = reprokit.diff({"u": FIELD}, tiles(FIELD, rows, columns, halo), stitch=rule)
        apart = reprokit.diff({"u": FIELD}, tiles(faulty, rows, columns, halo), stitch=rule)
    assert same.verdict == "identical"
    *aside, fault = apart.findings
    assert [(f.verdict, f.message.count("halo")) for f in aside] == (
        [("ignored", 2)] if halo else []
    )
    assert (fault.mismatches, fault.path) == (1, "u.{j}.{i}")
    assert fault.max_abs_index == np.unravel_index(at, FIELD.shape)


@pytest.mark.usefixtures("most_open")
def test_files_are_joined_in_numeric_order_and_read_in_boxes(tmp_path):
    wide = np.arange(3.0 * 12).reshape(3, 12)
    for side in "rc":
        (tmp_path / side).mkdir()
    np.save(tmp_path / "r/u.0.npy", np.pad(wide, [(0, 0), (1, 1)]))
    for i in range(12):
        np.save(tmp_path / f"c/u.{i}.npy", np.pad(wide[:, i : i + 1], [(0, 0), (1, 1)]))
    rule = {"pattern": "u.{rank}.npy", "axis": -1, "halo": 1}
    assert reprokit.diff(tmp_path / "r", tmp_path / "c", stitch=rule).verdict == "identical"


@pytest.mark.usefixtures("most_open")
def test_tiles_with_named_dimensions_and_coordinates(tmp_path):
    netcdf = pytest.importorskip("netCDF4")

    def write(path, y, x):
        path.parent.mkdir(exist_ok=True)
        with netcdf.Dataset(path, "w") as file:
            for name, values in (("y", y), ("x", x)):
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", (name,))[:] = values
            file.createVariable("T", "f8", ("y", "x"))[:] = np.add.outer(y, np.multiply(x, 10))

    write(tmp_path / "r/u.nc", [0, 1, 2], [0, 1, 2, 3])
    for j, y in enumerate([[0], [1, 2]]):
        for i, x in enumerate([[0, 1, 2], [3]]):
            write(tmp_path / f"c/u.{j}.{i}.nc", y, x)
    for axis in ([0, 1], ["y", "x"]):
        rule = {"pattern": "u.{j}.{i}.nc", "axis": axis}
        assert reprokit.diff(tmp_path / "r", tmp_path / "c", stitch=rule).verdict == "identical"


def test_rows_of_joined_pieces_can_be_matched_on_a_key():
    whole = {"p.0": {"id": [1, 2, 3], "x": [0.1, 0.2, 0.3]}}
    pieces = {"p.0": {"id": [3], "x": [0.3]}, "p.1": {"id": [2, 1], "x": [0.2, 0.1]}}
    assert reprokit.diff(whole, pieces, stitch="p.{rank}", key="id").verdict == "identical"


def test_each_round_is_a_family_of_its_own():
    one = {"u.1.0": [1.0, 2.0], "u.2.0": [3.0, 4.0]}
    two = {"u.1.0": [1.0], "u.1.1": [2.0], "u.2.0": [3.0], "u.2.1": [5.0]}
    assert reasons(reprokit.diff(one, two, stitch="u.*.{rank}")) == {"u.2.{rank}": "values"}


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ({"u.0": [1.0], "u.2": [2.0]}, "piece 1 is missing"),
        ({"u.2": [1.0], "u.3": [2.0]}, "piece 1 is missing"),
        ({"u.0": [1.0], f"u.{10**30}": [2.0]}, "piece 1 is missing"),
        ({"u.0": [1.0], "u.{rank}": [2.0]}, "both whole and in pieces"),
        ({"u.1": [1.0], "u.01": [2.0]}, "the same number"),
        ({"u.0": [[1.0]], "u.1": [[2.0, 3.0]]}, "cannot be joined along axis 0"),
        ({"u.0": np.float32([1]), "u.1": np.float64([2])}, "cannot be joined"),
        ({"u.0": {"a": [1.0]}, "u.1": {}}, "some of the pieces lack it"),
        ({"u.0": {"rank": 0}, "u.1": {"rank": 1}}, "differs from piece to piece"),
    ],
)
@pytest.mark.usefixtures("most_open")
def test_pieces_that_do_not_fit_are_an_error_on_both_sides_alike(pieces, message):
    result = reprokit.diff(pieces, pieces, stitch="u.{rank}")
    assert result.verdict == "error"
    assert message in sole(result).message


@pytest.mark.usefixtures("most_open")
def test_what_all_pieces_share_is_compared_once(tmp_path):
    for side, units, count in (("r", "K", 1), ("c", "C", 2)):
        (tmp_path / side).mkdir()
        for rank, part in enumerate(np.split(np.arange(4.0), count)):
            with h5py.File(tmp_path / side / f"u.{rank}.h5", "w") as file:
                file.update(T=part, time=0.5, rank=rank)
                file["T"].attrs["units"] = units
    result = reprokit.diff(tmp_path / "r", tmp_path / "c", stitch="u.{rank}.h5", ignore="rank")
    assert reasons(result) == {"u.{rank}.h5/T@units": "values"}


def test_a_pattern_that_meets_nothing_is_a_warning():
    assert "matched no piece" in reprokit.diff([1.0], [1.0], stitch="u.{rank}").warnings[0]


@pytest.mark.parametrize(
    "rule", ["u.npy", {"pattern": "u.{j}.{i}", "axis": 0}, {"pattern": "u.{r}", "halo": -1}, {}]
)
def test_a_rule_that_cannot_be_followed(rule):
    with pytest.raises(reprokit.UsageError, match="stitch is"):
        reprokit.diff([1], [1], stitch=rule)


WHOLE = {"u.npy": [1.0, 2.0], "w": 1}
PIECES = {"u.0.npy": [1.0], "u.1.npy": [2.5], "w": 1}
ONE_PIECE = {"u.0.npy": [1.0, 2.0], "w": 1}
FAULT = {"u.{rank}.npy": "values"}


@pytest.mark.parametrize("reference", [WHOLE, ONE_PIECE])
@pytest.mark.parametrize("glob", ["u.npy", "u.{rank}.npy", "u.*.npy", "u.?.npy", "/u.0.npy"])
def test_only_selects_the_family_by_any_of_its_names(reference, glob):
    result = reprokit.diff(reference, PIECES, stitch="u.{rank}.npy", only=[glob, "w"])
    assert reasons(result) == FAULT


@pytest.mark.parametrize("setting", [{"ignore": "noise"}, {"rtol": 0.5}])
@pytest.mark.parametrize(
    ("reference", "glob", "excused"),
    [
        (WHOLE, "u.npy", True),
        (WHOLE, "u.{rank}.npy", True),
        (WHOLE, "u.[0-9].npy", True),
        (WHOLE, "u.0.npy", False),
        (ONE_PIECE, "u.0.npy", False),
        (ONE_PIECE, "u.npy", False),
    ],
)
def test_a_rule_excuses_a_family_only_if_it_names_all_of_it(setting, reference, glob, excused):
    rules = [{"stitch": "u.{rank}.npy"}, {"match": glob, **setting}]
    result = reprokit.diff(reference, PIECES, rules=rules)
    assert reasons(result) == ({} if excused else FAULT)
    assert ["some of the stitched pieces" in text for text in result.warnings] == (
        [] if excused else [True]
    )


@pytest.mark.parametrize("glob", ["u.npy", "u.1.npy"])
def test_a_stricter_rule_for_any_of_its_names_holds_for_the_family(glob):
    rules = [{"stitch": "u.{rank}.npy", "rtol": 0.5}, {"match": glob, "rtol": 0.01}]
    assert reasons(reprokit.diff(ONE_PIECE, PIECES, rules=rules)) == FAULT


def test_a_rule_for_a_file_beside_the_pieces_is_not_about_them():
    result = reprokit.diff(WHOLE, PIECES | WHOLE, stitch="u.{rank}.npy", ignore="u.npy")
    assert reasons(result) == FAULT


def test_a_key_may_name_stitched_pieces_by_their_whole():
    whole = {"id.npy": [1, 2], "x.npy": [0.5, 1.5]}
    pieces = {"id.0.npy": [2], "id.1.npy": [1], "x.0.npy": [1.5], "x.1.npy": [0.5]}
    rules = {"stitch": "*.{rank}.npy", "key": "id.npy"}
    assert reprokit.diff(whole, pieces, **rules).verdict == "identical"
    assert reasons(reprokit.diff(whole, pieces | {"x.1.npy": [9.0]}, **rules)) == {
        "x.{rank}.npy": "values"
    }


def test_bitwise_holds_between_the_pieces_too():
    pieces = {"u.0": {"t": 0.0}, "u.1": {"t": -0.0}}
    assert reprokit.diff({"u": {"t": 0.0}}, pieces, stitch="u.{n}").passed
    assert reprokit.diff({"u": {"t": 0.0}}, pieces, stitch="u.{n}", bitwise=True).errors == 1


@pytest.mark.usefixtures("most_open")
def test_a_cycle_in_the_first_piece_hides_nothing_in_the_others():
    def ring(value):
        piece = {"x": [value]}
        piece["next"] = piece
        return piece

    sound = {"u.0": ring(1.0), "u.1": ring(2.0)}
    faulty = sound | {"u.1": {"x": [2.0], "next": ring(3.0)}}
    assert reprokit.diff(sound, sound, stitch="u.{n}").passed
    assert reasons(reprokit.diff(sound, faulty, stitch="u.{n}")) == {"u.{n}/next/x": "values"}


def write_npy(path, values):
    np.save(f"{path}.npy", values)


def write_hdf5(path, values):
    with h5py.File(f"{path}.h5", "w") as file:
        file["g/x"] = values
        file["g/x"].attrs["units"] = "K"


def write_text(path, values):
    np.savetxt(f"{path}.txt", values, header="a run\nx y")


def write_folder(path, values):
    path.mkdir()
    np.savez(path / "fields.npz", x=values)


@pytest.mark.parametrize("small", [100, 0], ids=["spooled", "opened again"])
@pytest.mark.parametrize("write", [write_npy, write_hdf5, write_text, write_folder])
@pytest.mark.slow
def test_there_may_be_more_pieces_than_open_files(write, small, tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "SMALL_ARRAY", small)
    monkeypatch.setattr(open_files, "MOST_OPEN", 4)
    for side in "rc":
        (tmp_path / side).mkdir()
        values = np.arange(400.0).reshape(200, 2)
        values[151, 0] += side == "c"
        for rank, piece in enumerate(np.split(values, 100 if side == "r" else 50)):
            write(tmp_path / side / f"u.{rank}", piece)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 40, limits[1]))
    try:
        ending = next((tmp_path / "r").glob("u.99*")).name.removeprefix("u.99")
        result = reprokit.diff(tmp_path / "r", tmp_path / "c", stitch="u.{rank}" + ending)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (sole(result).mismatches, sole(result).max_abs_index[0]) == (1, 151)
