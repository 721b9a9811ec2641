"""Exodus is read by its variables' names, and as a mesh that may be in pieces."""

import pytest
from formats.meshes.exodus_files import in_pieces, write
from formats.written import refusal
from helpers import reasons

from reprokit import diff, formats
from reprokit.core.align import time_steps

IN_PIECES = {"mesh": True, "stitch": "out.e.{#}.{rank}"}


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_variables_go_by_their_names(tmp_path, kind):
    reference = write(tmp_path / "a.e")
    faulty = write(tmp_path / "b.e", kind=kind, T=1e-15, stress=1, energy=1, clock="11:00")
    assert reasons(diff(reference, faulty)) == dict.fromkeys(
        ["T", "stress in block 10", "energy"], "values"
    )
    assert "qa_records" in reasons(diff(reference, faulty, all_attributes=True))


def test_their_order_does_not_count(tmp_path):
    sides = write(tmp_path / "a.e"), write(tmp_path / "b.e", backwards=True)
    assert diff(*sides, only=["name_*", "energy", "mass"]).verdict == "identical"
    assert diff(*sides, mesh=True).passed


def test_rules_may_still_give_their_numbers(tmp_path):
    sides = write(tmp_path / "a.e"), write(tmp_path / "b.e", T=0.1)
    assert diff(*sides, rules=[{"match": "/vals_nod_var1", "atol": 0.2}]).verdict == "close"
    assert not diff(*(f"{side}::vals_nod_var1" for side in sides)).passed
    other = write(tmp_path / "c.e", energy=1)
    assert not diff(f"{sides[0]}::vals_glo_var", f"{other}::vals_glo_var").passed
    assert reasons(diff(*sides, reader="netcdf3")) == {"vals_nod_var1": "values"}


def test_a_serial_file_meets_its_pieces(tmp_path):
    serial = write(tmp_path / "serial/out.e").parent
    result = diff(serial, in_pieces(tmp_path / "two"), **IN_PIECES)
    assert result.passed
    assert any("node_num_map" in finding.message for finding in result.findings)
    (tmp_path / "two/out.e.2.1").unlink()
    assert "a piece is missing" in refusal(diff(serial, tmp_path / "two", **IN_PIECES))


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ({"T": 1e-15}, "point_data/T"),
        ({"stress": 1}, "cell_data/stress"),
        ({"wall": [0, 4, 7]}, "point_data/node set 1"),
        ({"side": 3}, "cell_data/side set 5"),
        ({"energy": 1}, "field_data/energy"),
        ({"name": "water"}, "names/block 20"),
    ],
)
def test_a_fault_in_one_piece_is_found(tmp_path, fault, place):
    sides = write(tmp_path / "serial/out.e").parent, in_pieces(tmp_path / "two", **fault)
    assert list(reasons(diff(*sides, **IN_PIECES))) == [f"out.e.{{rank}}/{place}"]


@pytest.mark.parametrize("mesh", [False, True])
def test_its_times_are_rounds(tmp_path, mesh):
    paths = write(tmp_path / "a.e"), write(tmp_path / "b.e", backwards=mesh, T=1)
    sides = list(map(formats.at, paths))
    assert time_steps.count(sides[0], "time_step") == 2
    rounds = [[time_steps.at_step(side, "time_step", n) for side in sides] for n in (0, 1)]
    rounds.append([time_steps.without_steps(side, "time_step") for side in sides])
    found = [list(reasons(diff(*pair, mesh=mesh))) for pair in rounds]
    assert found == [[], ["point_data/T" if mesh else "T"], []]
