"""Checkpoints and the checks before launch, in this process."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import reasons

import reprokit
from reprokit import UsageError
from reprokit.core.errors import ReadError
from reprokit.job import Constant, Distributed, External, Job, NotReproducible, Units, load


@dataclass
class Walker:
    position: np.ndarray
    name: str


def walk(folder, rounds, count=3, seed=0, threads=1):
    job = Job(rounds, folder=folder, seed=seed, threads=threads)
    state = job.resume(
        {
            "walkers": job.units(count, lambda i, rng: Walker(rng.random(100), f"w{i}")),
            "field": Distributed(np.zeros((4, 50)), 0, (4, 50)),
            "mesh": Constant(np.arange(1000.0)),
            "rng": job.rng(),
            "history": [],
        }
    )

    def move(unit):
        unit.state.position += unit.rng.normal(size=100)
        return unit.state.position.sum()

    for round in job.rounds():
        state["history"].append(state["walkers"].sum(state["walkers"].map(move)))
        state["field"].local += state["rng"].random((4, 50))
        state["wall"] = NotReproducible(id(job) + round)
    return state


def once(folder, state, rounds=1, change=lambda state: None):
    job = Job(rounds, folder=folder, threads=1)
    state = job.resume(state)
    for _ in job.rounds():
        change(state)
    return state


def test_a_resume_adds_rounds_with_the_same_bits(tmp_path):
    walk(tmp_path / "a", 4)
    walk(tmp_path / "b", 2)
    assert reasons(reprokit.diff(tmp_path / "a", tmp_path / "b")) == {
        "round.3": "only_in_reference",
        "round.4": "only_in_reference",
    }
    walk(tmp_path / "b", 4, threads=3)
    result = reprokit.diff(tmp_path / "a", tmp_path / "b")
    assert result.verdict == "identical"
    assert {f.path for f in result.findings} == {f"round.{n}/wall" for n in range(1, 5)}


def test_streams_are_compared_and_named_by_unit(tmp_path):
    for seed in (0, 1):
        walk(tmp_path / str(seed), 0, seed=seed)
    places = set(reasons(reprokit.diff(tmp_path / "0/round.0", tmp_path / "1/round.0")))
    assert "walkers/2/state/position" in places
    assert any(place.startswith("walkers/2/rng/") for place in places)


def test_a_units_stream_is_the_documented_one():
    expected = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(2,)))
    assert Units(3, seed=7).own[2].rng.random() == expected.random()
    job = Job(0, folder=None)
    assert job.units(1).own[0].rng.random() != job.units(1).own[0].rng.random()


def test_load_gives_the_whole_state(tmp_path):
    state = walk(tmp_path, 2)
    loaded = load(tmp_path / "round.2")
    reprokit.assert_same(state["walkers"].own, loaded["walkers"], bitwise=True)
    reprokit.assert_same(state["field"].local, loaded["field"], bitwise=True)
    assert loaded["rng"].random() == state["rng"].random()


def test_a_constant_is_stored_once_compared_and_held_to_it(tmp_path):
    once(tmp_path / "a", {"mesh": Constant(np.arange(1000.0))}, rounds=3)
    once(tmp_path / "b", {"mesh": Constant(np.arange(1000.0) + 1)}, rounds=3)
    assert len(list((tmp_path / "a/constants").iterdir())) == 1
    assert "round.3/mesh" in reasons(reprokit.diff(tmp_path / "a", tmp_path / "b"))
    with pytest.raises(UsageError, match="Constant mesh has changed"):
        once(tmp_path / "c", {"mesh": Constant([1])}, change=lambda s: s["mesh"].value.append(2))


def test_external_state_is_compared_by_its_hash_and_checked_on_resume(tmp_path):
    outside, asked = ["one"], []
    state = {"server": External(lambda: outside[0], asked.append)}
    once(tmp_path / "a", state)
    outside[0] = "two"
    once(tmp_path / "b", state)
    assert "round.1/server" in reasons(reprokit.diff(tmp_path / "a", tmp_path / "b"))
    with pytest.raises(UsageError, match="server is not as it was at round 1"):
        once(tmp_path / "a", state, rounds=2)
    assert asked == [1]


def test_odd_values_come_back_as_they_were(tmp_path):
    def make():
        ring = [np.ma.array(np.arange(99.0), mask=np.arange(99) % 2)]
        ring.append(ring)
        return {
            "ring": ring,
            "fortran": np.asfortranarray(np.arange(600.0).reshape(20, 30)),
            "a/b": {1: 2**200, (2, "x"): {"é\n", None}, "nan": np.nan},
            "dates": np.arange(100).astype("M8[D]"),
            "records": np.zeros(50, "i4,f8"),
            "words": np.array(["a", "bc"]),
            "empty": np.zeros((0, 3)),
        }

    once(tmp_path, make(), rounds=0)
    back = once(tmp_path, {}, rounds=0)
    reprokit.assert_same(make(), back, bitwise=True)
    reprokit.assert_same(make(), tmp_path / "round.0", bitwise=True)
    assert np.isfortran(back["fortran"])


def test_arrays_on_a_device(tmp_path):
    torch = pytest.importorskip("torch")

    def make():
        return {"w": torch.ones(500), "d": Distributed(torch.ones(4, 3), 0, (4, 3))}

    def double(state):
        state["w"] *= 2
        state["d"].local *= 2

    once(tmp_path, make(), change=double)
    state = once(tmp_path, make(), rounds=2, change=double)
    assert torch.equal(state["w"], torch.full((500,), 4.0))
    assert torch.equal(state["d"].local, torch.full((4, 3), 4.0))


def flip(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "name", ["shared.h5", "walkers.1.h5", "field.at.0.0.h5", "reprokit-round.json", "../const*/*"]
)
@pytest.mark.parametrize("harm", [flip, lambda p: p.write_bytes(b"x"), lambda p: p.unlink()])
def test_a_damaged_checkpoint_is_named_and_never_skipped(tmp_path, name, harm):
    walk(tmp_path, 2)
    (path,) = (tmp_path / "round.2").glob(name)
    harm(path)
    with pytest.raises(ReadError, match=rf"round\.2 is damaged: .*{path.name}"):
        walk(tmp_path, 3)
    assert reprokit.diff(tmp_path, tmp_path).verdict == "error"


def test_a_round_that_was_not_completed_is_absent(tmp_path):
    walk(tmp_path / "a", 3)
    walk(tmp_path / "b", 3)
    (tmp_path / "b/round.3").rename(tmp_path / "b/.round.3.partial")
    (tmp_path / "b/.round.3.partial/shared.h5").write_bytes(b"half")
    walk(tmp_path / "b", 3)
    assert reprokit.diff(tmp_path / "a", tmp_path / "b").verdict == "identical"


def test_another_job_s_checkpoints_are_refused(tmp_path):
    walk(tmp_path, 1)
    with pytest.raises(UsageError, match="seed 0, not 1"):
        walk(tmp_path, 2, seed=1)
    with pytest.raises(UsageError, match=r"walkers in .* does not match this job's state"):
        walk(tmp_path, 2, count=4)
    manifest = tmp_path / "round.1/reprokit-round.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(ReadError, match="upgrade reprokit"):
        walk(tmp_path, 2)


def test_what_cannot_be_stored_leaves_no_round(tmp_path):
    with pytest.raises(UsageError, match=r"do not cover its shape \(5,\)"):
        once(tmp_path, {"u": Distributed(np.zeros(4), 0, (5,))})
    with pytest.raises(UsageError, match="keep it out of the state"):
        once(tmp_path, {"f": lambda: 1})
    assert not list(tmp_path.glob("round.*"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"checked_round": 1, "folder": None}, "folder is None"),
        ({"checked_round": 4}, "from 1 to 3"),
        ({"checked_round": 0}, "from 1 to 3"),
        ({"seed": None}, "seed is None"),
        ({"threads": 0}, "threads is 0"),
        ({"rules": [{"rtoll": 1}]}, "rtol"),
    ],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        Job(3, **settings)


def test_wasteful_settings_are_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="nothing is recorded"):
        list(Job(1, folder=tmp_path, threads=1).rounds())
    with pytest.warns(UserWarning, match="2 threads are available"):
        list(Job(1, folder=None, threads=2).rounds())
    with pytest.warns(UserWarning, match="server has no `restore`"):
        once(tmp_path, {"server": External(lambda: "x")})


def test_a_reduction_hands_out_no_units_own_state():
    units = Units(3, lambda index, rng: np.array([float(index)]), seed=0)
    states = [unit.state for unit in units]
    units.reduce(min, states)[:] = 9
    units.gather(states)[1][:] = 9
    assert [state[0] for state in states] == [0, 1, 2]


def test_views_that_a_resume_would_part_get_a_warning(tmp_path):
    job, y = Job(1, folder=tmp_path, threads=1), np.ones(4)
    job.resume({"y": y, "position": y[:2]})
    with pytest.warns(UserWarning, match="share memory"):
        list(job.rounds())


def test_ending_before_the_checked_round_is_no_pass(tmp_path):
    def leave_early():
        with Job(3, folder=tmp_path, checked_round=2, threads=1) as job:
            job.resume([0.0])
            next(job.rounds())

    with pytest.raises(UsageError, match="before round 2"), pytest.warns(match="before round 2"):
        leave_early()
