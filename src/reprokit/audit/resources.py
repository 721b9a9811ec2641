"""What each job asks Snakemake for, and through it Slurm."""

from __future__ import annotations

import math

from reprokit.audit.orders import Order
from reprokit.audit.plan import Agreement, Comparison, Diff, Run

Resources = dict[str, int | str]


def needed(order: Order, attempt: int = 1) -> Resources:
    # An empty `mpi` keeps the job out of the `srun -n1` that would otherwise be put around it.
    least: Resources = {"tasks": 1, "cpus_per_task": 1, "mpi": ""}
    run = order.work
    if attempt == 1 and order.rule != "report" and isinstance(run, Comparison | Agreement | Diff):
        crew = run.crew
        spread: Resources = {"tasks": crew.ranks, "mpi": "launcher"} if crew.ranks > 1 else {}
        return least | {"cpus_per_task": crew.threads} | spread | dict(crew.resources)
    if attempt > 1 or not isinstance(run, Run):
        return least
    recipe, asked = run.recipe, dict(run.resources)
    if order.rule == "after" and "{launcher}" not in str(run.after):
        least["cpus_per_task"] = recipe.threads
        asked = {k: v for k, v in asked.items() if k not in ("tasks_per_node", "nodes")}
    elif recipe.launched and recipe.ranks > 1:
        least |= {"tasks": recipe.ranks, "cpus_per_task": recipe.threads, "mpi": "launcher"}
    else:
        least["cpus_per_task"] = recipe.ranks * recipe.threads
    if recipe.device == "gpu" and "gres" not in asked:
        least["gpu"] = 1
    if "gpu" in least or "gpu" in asked or "gres" in asked:
        least["tasks_per_gpu"] = 0  # or the tasks would count for each GPU
    if "tasks_per_node" in asked:
        least["tasks"] = 0  # Slurm's executor takes only one of the two
    if run.timeout and not run.replays:  # the number of rounds is not known yet
        least["runtime"] = math.ceil(run.timeout * (1 + bool(recipe.before)) / 60) + 1
    return least | asked


def cores(order: Order, attempt: int) -> int:
    """Off a cluster only `threads` keeps Snakemake from starting too much at once."""
    asked = needed(order, attempt)
    return max(int(asked["tasks"]), 1) * int(asked["cpus_per_task"])
