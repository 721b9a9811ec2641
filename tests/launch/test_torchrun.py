"""torchrun as a launcher: its ranks are confirmed only if they were seen to meet."""

import pytest
from projects import Project, run_of

from reprokit.launch import torchrun
from reprokit.launch.observations import Observations
from reprokit.launch.proof import RankQuestion
from reprokit.launch.trace import Process
from reprokit.launch.watch import Seen

STORE, PEER = 29500, 40000
CONFIG = """
audits:
  train:
    launcher: >-
      torchrun --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1
      --nproc-per-node {ranks}
    # Each process that imports torch takes seconds, so the baseline does without.
    command: if [ {ranks} = 1 ]; then echo 3.0 > total; else {launcher} train.py; fi
    env: {GLOO_SOCKET_IFNAME: lo}
    inputs: train.py
    outputs: total
    vary: {ranks: [1, 2]}
    repeats: 1
"""
TRAIN = """
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1.0)
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(total.item(), file=open("total", "w"), flush=True)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_ranks_that_meet_are_confirmed(tmp_path):
    pytest.importorskip("torch")
    project = Project(tmp_path, CONFIG, train__py=TRAIN)
    assert project.quick_audit() == 0
    result = project.result("train")
    assert (result["verdict"], result["comparisons"][0]["compared"]) == ("identical", 1)
    assert run_of(result, ranks=2)["proof"]["status"] == "confirmed"
    assert "2 ranks of torchrun in one world of 2" in project.page("train")


@pytest.mark.parametrize(
    ("ports", "question", "status"),
    [
        ([{STORE}, {STORE, PEER}], {}, "confirmed"),
        ([{STORE}, {STORE}], {}, "unconfirmed"),
        ([{STORE, PEER}, set()], {}, "unconfirmed"),
        ([set(), set()], {}, "contradicted"),
        ([set(), set()], {"logged": True}, "confirmed"),
        ([set(), set()], {"launched": False}, "unconfirmed"),
        ([set(), set()], {"finished": False}, "unconfirmed"),
        ([{STORE}], {"logged": True}, "contradicted"),
        ([{STORE}, {STORE, PEER}], {"asked": 1}, "contradicted"),
        ([{STORE}, {STORE, PEER}], {"asked": 1, "launched": False}, "confirmed"),
    ],
)
def test_the_ranks_are_judged_by_their_connections(ports, question, status):
    agent = Process("/bin/python", 0, ended=1)
    told = {torchrun.RUN_ID: "none", "WORLD_SIZE": str(len(ports)), "MASTER_PORT": str(STORE)}
    ranks = [
        Process("/bin/python", 0, agent, variables=told | {"RANK": str(i)}, ended=1, ports=reached)
        for i, reached in enumerate(ports)
    ]
    seen = Observations.of([], [agent, *ranks], launcher="python -m torch.distributed.run")
    usual = {"asked": 2, "finished": True, "logged": False, "several_programs": False}
    assert RankQuestion(**usual | question).check([], seen.watched).status == status


@pytest.mark.parametrize(
    ("launcher", "is_in", "is_first"),
    [
        ("python3 -m torch.distributed.run --nproc-per-node 2", True, True),
        ('"/opt/bin/torchrun" --standalone', True, True),
        ("srun -n 2 torchrun --nnodes 2", True, False),
        ("/opt/torchrun/mpiexec -n 2", False, False),
    ],
)
def test_how_it_is_named(launcher, is_in, is_first):
    assert (torchrun.is_in(launcher), torchrun.is_first_in(launcher)) == (is_in, is_first)


def test_only_torchrun_tells_a_rank_by_these_variables():
    variables = {"RANK": "1", "WORLD_SIZE": "2"}
    assert Seen.placed_by(variables).rank is None
    assert Seen.placed_by(variables | {torchrun.RUN_ID: "a", "SLURM_PROCID": "0"}).rank == 1
    assert Seen.placed_for_mpi(variables | {torchrun.RUN_ID: "a"}).rank is None
