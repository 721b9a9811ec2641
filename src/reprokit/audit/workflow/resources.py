"""What each job asks Snakemake for, and through it Slurm."""

from __future__ import annotations

import math
from collections.abc import Mapping

from reprokit.audit.config.placeholders import used
from reprokit.audit.model import Agreement, Comparison, Diff, Run
from reprokit.audit.workflow.job_spec import Order
from reprokit.core.errors import UsageError

Resources = dict[str, int | str]
Asked = Mapping[str, int | str]

_GPU_GRES = ("gpu", "mps", "shard")
"""Slurm's names for a GPU, and for shares of one."""


def needed(order: Order, attempt: int = 1) -> Resources:
    """Return the job's resources, in the terms of Snakemake's Slurm executor."""
    tasks, cpus, asked = _demand(order, attempt)
    # An empty `mpi` keeps the job out of the `srun -n1` that would otherwise be put around it.
    found: Resources = {"cpus_per_task": cpus, "mpi": "launcher" if tasks > 1 else ""}
    placed, work = placement(tasks, asked), order.work
    if attempt == 1 and isinstance(work, Run):
        if work.recipe.device == "gpu" and not _names_gpu(str(asked.get("gres", ""))):
            found["gpu"] = placed.get("nodes", 1)  # Slurm wants one for each node at least
        if work.timeout and not work.replays:  # the number of rounds is not known yet
            commands = 2 if work.recipe.before else 1
            found["runtime"] = math.ceil(work.timeout * commands / 60) + 1
    if "gpu" in found or "gpu" in asked or "gres" in asked:
        found["tasks_per_gpu"] = 0  # or the tasks would count for each GPU
    return found | dict(asked) | placed


def cores(order: Order, attempt: int) -> int:
    """Return the job's CPUs. Off a cluster only they keep Snakemake from starting too much."""
    tasks, cpus, _ = _demand(order, attempt)
    return tasks * cpus


def check(run: Run) -> None:
    """Refuse a run whose `nodes` and `tasks_per_node` cannot hold its ranks."""
    for rule in ("run", "after"):
        placement(_tasks(run, rule), run.resources)


def placement(tasks: int, asked: Asked) -> Resources:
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


def _demand(order: Order, attempt: int) -> tuple[int, int, Asked]:
    """Return the job's tasks, the CPUs of each, and the config's `resources` for it."""
    work = order.work
    if attempt > 1 or order.rule == "report":
        return 1, 1, {}
    if isinstance(work, Comparison | Agreement | Diff):
        return work.crew.ranks, work.crew.threads, dict(work.crew.resources)
    if not isinstance(work, Run):
        return 1, 1, {}
    tasks, recipe = _tasks(work, order.rule), work.recipe
    if tasks > 1 or order.rule == "after":
        return tasks, recipe.threads, work.resources
    return 1, recipe.ranks * recipe.threads, work.resources


def _tasks(run: Run, rule: str) -> int:
    """Count the job's tasks. Without a launcher, the ranks are threads or children of one."""
    launched = "launcher" in used(run.after, {}) if rule == "after" else run.recipe.launched
    return run.recipe.ranks if launched else 1


def _names_gpu(gres: str) -> bool:
    return any(entry.partition(":")[0] in _GPU_GRES for entry in gres.split(","))
