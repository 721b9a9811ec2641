"""Works out what each job asks Snakemake for, and through it Slurm."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from reprokit.audit.model import ComparisonResources, Run
from reprokit.audit.placeholders import used
from reprokit.core.errors import UsageError
from reprokit.launch import torchrun

Resources = dict[str, int | str]
Asked = Mapping[str, int | str]

_GPU_GRES = ("gpu", "mps", "shard")
"""Slurm's names for a GPU, and for shares of one."""


@dataclass(frozen=True)
class Demand:
    """What one job needs. By default that is one core."""

    tasks: int = 1
    cpus_per_task: int = 1
    asked: Asked = field(default_factory=dict)
    """The config's `resources`."""
    gpu: bool = False
    minutes: int | None = None

    @property
    def cores(self) -> int:
        """The cores in all. Off a cluster, only these keep Snakemake from starting too much."""
        return self.tasks * self.cpus_per_task

    def for_slurm(self) -> Resources:
        """Return it in the terms of Snakemake's Slurm executor."""
        # An empty `mpi` keeps the job out of the `srun -n1` that would otherwise be put around it.
        mpi = "launcher" if self.tasks > 1 else ""
        found: Resources = {"cpus_per_task": self.cpus_per_task, "mpi": mpi}
        placed = _placement(self.tasks, self.asked)
        if self.gpu and not _names_gpu(str(self.asked.get("gres", ""))):
            found["gpu"] = placed.get("nodes", 1)  # Slurm wants one for each node at least
        if self.minutes:
            found["runtime"] = self.minutes
        if "gpu" in found or "gpu" in self.asked or "gres" in self.asked:
            found["tasks_per_gpu"] = 0  # or the tasks would count for each GPU
        return found | dict(self.asked) | placed


def of_comparison(asked: ComparisonResources) -> Demand:
    """Return a comparison's demand."""
    return Demand(asked.ranks, asked.threads, dict(asked.resources))


def of_run(run: Run) -> Demand:
    """Return a run's demand. Without a launcher, its ranks are threads or children of one task."""
    ranks, threads = run.recipe.ranks, run.recipe.threads
    if run.recipe.launched and not torchrun.is_first_in(run.recipe.launcher or ""):
        return _on_its_machine(run, ranks, threads)
    return _on_its_machine(run, 1, ranks * threads)


def of_after(run: Run) -> Demand:
    """Return the demand of a run's `after`, which gets the ranks only if it has a launcher."""
    tasks = run.recipe.ranks if "launcher" in used(run.after, {}) else 1
    return _on_its_machine(run, tasks, run.recipe.threads)


def check(run: Run) -> None:
    """Refuse a run whose `nodes` and `tasks_per_node` cannot hold its ranks."""
    of_run(run).for_slurm()
    of_after(run).for_slurm()


def _on_its_machine(run: Run, tasks: int, cpus_per_task: int) -> Demand:
    minutes = None
    if run.timeout and not run.replays:  # a replay's number of rounds is not known yet
        commands = 2 if run.recipe.before else 1
        minutes = math.ceil(run.timeout * commands / 60) + 1
    return Demand(tasks, cpus_per_task, run.resources, run.recipe.device == "gpu", minutes)


def _placement(tasks: int, asked: Asked) -> Resources:
    """Spread the tasks as `nodes` and `tasks_per_node` ask. Both are upper limits."""
    nodes, per_node = _count(asked, "nodes"), _count(asked, "tasks_per_node")
    if not per_node:
        return {"tasks": tasks, "nodes": min(nodes, tasks)} if nodes else {"tasks": tasks}
    if nodes and nodes * per_node < tasks:
        raise UsageError(
            f"{tasks} ranks do not fit with nodes: {nodes} and tasks_per_node: {per_node}; "
            "raise one of them, or leave `nodes` out"
        )
    nodes = min(nodes, tasks) if nodes else math.ceil(tasks / per_node)
    per_node = min(per_node, tasks - nodes + 1)
    # The executor takes either `tasks` or `tasks_per_node`, and the second only above 1.
    if per_node == 1:
        return {"tasks": tasks, "tasks_per_node": 0, "nodes": nodes}
    return {"tasks": 0, "tasks_per_node": per_node, "nodes": nodes}


def _count(asked: Asked, key: str) -> int:
    """Return that resource, or 0 if it is not set."""
    count = asked.get(key, 0)
    if not isinstance(count, int) or count < 0:
        raise UsageError(f"the resource {key} is {count!r}, but must be a whole number")
    return count


def _names_gpu(gres: str) -> bool:
    return any(entry.partition(":")[0] in _GPU_GRES for entry in gres.split(","))
