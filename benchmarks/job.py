"""The costs of reprokit.job, each as a ratio to the plain way in the same run.

mpiexec -n 2 python benchmarks/job.py [FOLDER]
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

from reprokit import job

world = MPI.COMM_WORLD


def race(title: str, ours: Callable[[], object], plain: Callable[[], object], tries: int) -> None:
    """In turn, so that a change in the machine's load meets both."""
    seconds = {ours: [], plain: []}
    for _ in range(tries):
        for task, times in seconds.items():
            world.barrier()
            started = time.perf_counter()
            task()
            world.barrier()
            times.append(time.perf_counter() - started)
    one, other = map(statistics.median, seconds.values())
    if world.rank == 0:
        print(f"{title}: {one * 1e3:.1f} ms against {other * 1e3:.1f} ms, {one / other:.2f} times")


def sums() -> None:
    values = np.random.default_rng(world.rank).normal(size=len(job.share(10**7)))
    race(
        "the sum of 10^7 doubles",
        lambda: job.sum(values),
        lambda: world.Allreduce(np.array(np.sum(values)), np.empty(())),
        41,
    )


def checkpoints(folder: Path) -> None:
    own = job.share(2**25)
    values = np.random.default_rng(world.rank).random(len(own))
    running = job.Job(100, folder=folder / "job", threads=1)
    running.resume({"u": job.Distributed(values, own.start, (2**25,))})
    next(rounds := running.rounds())

    def plain() -> None:
        with h5py.File(path := folder / f"{world.rank}.{running.round}.h5", "w") as file:
            file["u"] = values
        with path.open("rb") as file:
            os.fsync(file.fileno())

    race("a checkpoint of 256 MiB", lambda: next(rounds), plain, 7)


sums()
scratch = world.bcast(world.rank or tempfile.mkdtemp(dir=(sys.argv[1:] or ["."])[0]))
try:
    checkpoints(Path(scratch))
finally:
    world.barrier()
    if world.rank == 0:
        shutil.rmtree(scratch)
