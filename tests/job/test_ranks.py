"""On real MPI ranks."""

import json
import random
import shutil
import sys
import time

import pytest
from helpers import ROOT, needs
from projects import Project, kill, wait_until

import reprokit

pytestmark = needs("mpiexec")

REDUCTIONS = """
import json, operator
from dataclasses import dataclass
import numpy as np
from mpi4py import MPI
from reprokit import job

sent = []

class Counting(MPI.Intracomm):
    def Dup(self):
        return Counting(super().Dup())
    def send(self, value, to):
        sent.append(to)
        super().send(value, to)

@dataclass
class Tally:
    count: int
    parts: dict

comm, found = Counting(MPI.COMM_WORLD), {}
for count in (1, 2, 5, 13, 64):
    units = job.Units(count, seed=3, comm=comm, threads=2)
    sent.clear()
    found[f"tree {count}"] = units.reduce(lambda a, b: f"({a}+{b})", [str(u.index) for u in units])
    messages = comm.allreduce(len(sent))
    total = units.sum(units.map(lambda u: Tally(1, {"x": [u.rng.normal(size=2) * 1e9]})))
    found[f"sum {count}"] = [total.count, total.parts["x"][0].tolist()]
units = job.Units(4, seed=0)
found["cancelling"] = units.sum([[1e16, 1, -1e16, 1][u.index] for u in units])
values = np.random.default_rng(1).normal(size=70_001) * np.logspace(-9, 9, 70_001)
own = np.array_split(values, [3, 3, 40_000, 40_001][: comm.size - 1])[comm.rank]
found["arrays"] = [job.sum(own), job.dot(own, own), repr(job.dot(own * 1j + 1, own))]
assert all(other == found for other in comm.allgather(found))
if comm.rank == 0:
    print(json.dumps([found, messages]))
"""

WALK = """
import sys
import numpy as np
from reprokit.job import Constant, Distributed, Job

with Job(int(sys.argv[1]), folder=sys.argv[2]) as job:
    # Split along the second axis, as a view inside a halo.
    columns = job.share(7)
    framed = np.zeros((500, len(columns) + 2))
    state = job.resume({
        "walkers": job.units(3, lambda i, rng: rng.random(40)),
        "u": Distributed(framed[:, 1:-1], (0, columns.start), (500, 7)),
        "mesh": Constant(np.arange(3500.0).reshape(500, 7)),
    })
    for round in job.rounds():
        for unit in state["walkers"]:
            unit.state += unit.rng.normal(size=40)
        total = state["walkers"].sum(unit.state[0] for unit in state["walkers"])
        framed[:, 1:-1] = np.sin(framed[:, 1:-1] + total * state["mesh"].value[:, columns])
"""


def on(ranks, *arguments):
    return [*["mpiexec", "-n", str(ranks)] * (ranks > 1), sys.executable, *map(str, arguments)]


def test_reductions_follow_one_tree_on_any_ranks(tmp_path):
    project, answers = Project(tmp_path, job__py=REDUCTIONS), []
    for ranks in (1, 2, 3, 5):
        assert not project.run(*on(ranks, "job.py"))
        found, messages = json.loads(project.last.stdout)
        answers.append(found)
        assert ranks - 1 <= messages <= (ranks - 1) * 6
    assert all(found == answers[0] for found in answers)
    assert answers[0]["tree 5"] == "(((0+1)+(2+3))+4)"
    assert (answers[0]["cancelling"], answers[0]["sum 13"][0]) == (0, 13)


def test_plain_python_needs_no_mpi(tmp_path):
    project = Project(tmp_path, job__py="import sys; sys.modules['mpi4py'] = None" + WALK)
    assert not project.run(*on(1, "job.py", 2, "out"))
    assert (project / "out/round.2").is_dir()


@pytest.mark.long
def test_killed_at_twenty_moments_it_resumes_to_the_same_bits(tmp_path):
    project, chance = Project(tmp_path, job__py=WALK), random.Random(5)

    def done():
        return len(list(tmp_path.glob("killed/round.*")))

    unfinished = 0
    for _ in range(20):
        before = done()
        started = project.start(*on(chance.choice([1, 1, 2, 3]), "job.py", before + 300, "killed"))
        family = [started]
        try:
            wait_until(lambda before=before: done() > before)
            family += started.children(recursive=True)
            time.sleep(chance.uniform(0, 0.03))
        finally:
            kill(reversed(family))
            started.wait(30)
        unfinished += any(tmp_path.glob("killed/.round.*"))
    assert unfinished, "no kill fell inside a checkpoint"
    last = done() + 1
    for ranks, folder in ((2, "killed"), (1, "unbroken")):
        assert not project.run(*on(ranks, "job.py", last, folder))
    assert reprokit.diff(project / "unbroken", project / "killed").verdict == "identical"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("job.rank == 1 and 1 / 0", "ZeroDivisionError"),
        ("job.rank == 1 and sys.exit('no licence')", "no licence"),
        ("state['mine'] = job.rank", "mine differs between ranks 0 and 1"),
    ],
)
def test_a_fault_on_one_rank_ends_all(tmp_path, fault, message):
    project = Project(tmp_path, job__py=f"{WALK}        {fault}\n")
    assert project.run(*on(2, "job.py", 2, "out"))
    assert message in project.last.stderr
    assert not (project / "out/round.1").exists()


@pytest.fixture
def heat(tmp_path):
    return Project(tmp_path, heat__py=(ROOT / "examples/heat/heat.py").read_text())


def test_a_sound_job_passes_its_checked_round_and_goes_on(heat):
    assert not heat.run(*on(2, "heat.py", "--rounds", 3, "--checked-round", 2))
    assert len(heat.last.stdout.splitlines()) == 3
    assert (heat / "checkpoints/round.2/checked").exists()
    assert not (heat / "checkpoints/.twin").exists()


def test_the_twin_stops_a_faulty_job_and_a_rerun_does_not_get_past(heat):
    heat.edit("heat.py", "job.sum(strip)", "job.sum(strip) + (round > 1) * job.size")
    for _ in range(2):
        assert heat.run(*on(2, "heat.py", "--checked-round", 3))
        said = heat.last.stderr
        assert "differs from its serial twin" in said
        assert "It begins at round.2/heat" in said
        assert not (heat / "checkpoints/round.4").exists()
    names = {"reprokit": reprokit}
    exec("\n".join(line.strip() for line in said.splitlines() if ".load(" in line), names)
    values = names["reference"]["heat"], names["candidate"]["heat"]
    assert values[1] - values[0] == pytest.approx(1)
    assert "{!r} against {!r}".format(*values) in said


def test_a_stream_seeded_by_the_clock_is_not_blamed_on_the_ranks(heat):
    heat.edit("heat.py", "job.sum(strip)", "job.comm.bcast(np.random.random())")
    assert heat.run(*on(2, "heat.py", "--checked-round", 1))
    assert "two serial runs differ from each other" in heat.last.stderr


def test_a_check_that_passed_outlives_its_rounds(heat):
    assert not heat.run("python", "heat.py", "--rounds", "2", "--checked-round", "1")
    for round in (0, 1):
        shutil.rmtree(heat / f"checkpoints/round.{round}")
    assert not heat.run("python", "heat.py", "--rounds", "3", "--checked-round", "1")


def test_a_twin_starts_no_twin(heat):
    heat.edit("heat.py", "asked.rounds,", "asked.rounds, folder=str(np.random.rand()),")
    assert heat.run("python", "heat.py", "--checked-round", "1")
    assert "give the same in every run" in heat.last.stderr
