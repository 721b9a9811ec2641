"""The two examples of reprokit.job, sound and with planted faults."""

import math
import sys

import numpy as np
import pytest
from helpers import ROOT, check_result, needs
from projects import Project, comparison, errors, run_of, verdicts

from reprokit import job

pytestmark = [needs("mpiexec"), pytest.mark.slow]

FAULTS = {
    "seeded_by_rank": (
        "tempering",
        "            run_round(state, 2**round)\n",
        "            for unit in replicas if round == 2 else ():\n"
        "                unit.rng = np.random.default_rng([job.rank, unit.index])\n"
        "            run_round(state, 2**round)\n",
    ),
    "allreduce": (
        "heat",
        "job.dot(direction, image)",
        "job.comm.allreduce(np.vdot(direction, image))",
    ),
    "left_out": ("tempering", "state.swaps.random()", "SWAPS.random()"),
}
CONFIG = """
audits:
  seeded_by_rank:
    command: '{launcher} python seeded_by_rank.py --rounds 3'
    inputs: seeded_by_rank.py
    vary: {ranks: [1, 2]}
    repeats: 1
  allreduce:
    command: '{launcher} python allreduce.py --rounds 3'
    inputs: allreduce.py
    vary: {ranks: [1, 2]}
    repeats: 1
    resume: {replay: [3]}
  left_out:
    command: python left_out.py --rounds 5
    inputs: left_out.py
    repeats: 1
    resume: {at: [3]}
  own_threads:
    command: >-
      python -c "from reprokit.job import Job;
      job = Job(1, threads=1); job.resume([1.5]); [*job.rounds()]"
    vary: {threads: [1, 2]}
    repeats: 1
"""


@pytest.mark.parametrize(("name", "restart"), [("heat", 2), ("tempering", 3)])
@pytest.mark.long
def test_the_same_bits_on_any_layout_and_across_a_restart(tmp_path, name, restart):
    project = Project(tmp_path).link("examples")
    assert project.audit(config=f"examples/{name}/audit.yaml") == 0
    result = check_result(project / f"results/{name}/result.json")
    layouts = ["ranks=2", "ranks=3", "ranks=5", "threads=2", "threads=3"]
    resumed = [f"restart={restart}", *(f"{layout},restart={restart}" for layout in layouts)]
    assert verdicts(result) == dict.fromkeys(layouts + resumed, "identical")
    assert comparison(result, ranks=5, restart=restart)["rounds"][0]["round"] == restart + 1
    assert {run["proof"]["status"] for run in result["runs"]} == {"confirmed"}
    assert run_of(result, ranks=5)["seen"]["world_size"] == 5


@pytest.mark.long
def test_tempering_finds_the_known_answer(tmp_path):
    script = ROOT / "examples/tempering/tempering.py"
    assert not Project(tmp_path).run(sys.executable, script, "--rounds", "12")
    state = job.load(tmp_path / "checkpoints/round.12")
    # About three standard errors. A chain stuck in one mode would have a mean of 4 or -4.
    assert state.log_z == pytest.approx(math.log(5), abs=0.1)
    assert state.mean == pytest.approx(1.6, abs=0.5)
    assert state.betas[1] < 0.5 / 6


def test_heat_solves_its_equation(tmp_path):
    assert not Project(tmp_path).run(sys.executable, ROOT / "examples/heat/heat.py")
    old, new = (job.load(tmp_path / f"checkpoints/round.{round}") for round in (3, 4))
    u = np.pad(new["T"], 1)
    laplacian = np.diff(u[:, 1:-1], 2, axis=0) + np.diff(u[1:-1], 2, axis=1)
    assert new["capacity"].value * (new["T"] - old["T"]) == pytest.approx(laplacian, abs=1e-9)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("faults"), CONFIG)
    for name, (example, old, new) in FAULTS.items():
        project.write(f"{name}.py", (ROOT / f"examples/{example}/{example}.py").read_text())
        project.edit(f"{name}.py", old, new)
    project.edit("left_out.py", "\nCHAINS,", "\nSWAPS = np.random.default_rng(0)\nCHAINS,")
    assert project.quick_audit() == 1
    return project


def failing(found):
    part = next(part for part in found["rounds"] if part["verdict"] == "different")
    paths = (f["path"] for f in part["findings"] if f["verdict"] == "different")
    return part["round"], {path.split("/", 2)[2] for path in paths}


def test_a_stream_seeded_by_rank(faulty):
    found = comparison(faulty.result("seeded_by_rank"), ranks=2)
    round, places = failing(found)
    assert (round, found["diagnosis"]["kind"]) == (2, "jump")
    # Those on the second rank have another stream; the others may only have drawn more or less.
    assert {place.split("/")[1] for place in places if place.endswith("/inc")} == {"4", "5", "6"}


def test_a_plain_allreduce_also_when_replayed(faulty):
    found = comparison(faulty.result("allreduce"), ranks=2)
    round, places = failing(found)
    assert (round, "T" in places, found["diagnosis"]["kind"]) == (1, True, "rounding")
    assert [part["round"] for part in found["rounds"]] == [0, 1, 3]
    assert found["rounds"][-1]["verdict"] == "different"


def test_a_generator_left_out_of_the_checkpoint(faulty):
    round, places = failing(comparison(faulty.result("left_out"), restart=3))
    assert round == 4
    assert any(place.startswith("chain_of") for place in places)


def test_a_job_reports_its_true_threads(faulty):
    assert "the job reports 1 threads" in errors(faulty.result("own_threads"))
