"""The communicator: MPI's under a launcher, and a world of one without."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from reprokit.core.errors import UsageError
from reprokit.launch import team
from reprokit.launch.watch import Seen

T = TypeVar("T")
Comm = Any
"""mpi4py's communicator, or `Alone`."""

_TOGETHER = "_reprokit_on_every_rank"


class Alone:
    """Those calls of a communicator that mean something with one rank."""

    rank, size = 0, 1

    def bcast(self, value: T, root: int = 0) -> T:
        return value

    def allreduce(self, value: T, op: object = None) -> T:
        return value

    def allgather(self, value: T) -> list[T]:
        return [value]

    def gather(self, value: T, root: int = 0) -> list[T]:
        return [value]

    def barrier(self) -> None:
        pass

    def Dup(self) -> Alone:
        return self


def world() -> Comm:
    """`MPI.COMM_WORLD` if a launcher started this process or it uses mpi4py anyway."""
    placed = Seen.placed_by(os.environ)
    if "mpi4py.MPI" not in sys.modules and (placed.rank is None or placed.size == 1):
        return Alone()
    try:
        return team.world()
    except UsageError:
        if not placed.rank and placed.size is None:  # as in the script of a Slurm job
            return Alone()
        raise


def share(count: int, comm: Comm = None, rank: int | None = None) -> range:
    """This rank's part of `count` things. Parts follow the ranks' order, and may be empty."""
    comm = world() if comm is None else comm
    rank = comm.rank if rank is None else rank
    each, more = divmod(count, comm.size)
    return range(rank * each + min(rank, more), (rank + 1) * each + min(rank + 1, more))


def together(comm: Comm, task: Callable[[], T]) -> list[T]:
    """Every rank's answer. If the task fails on one rank, it fails on all."""
    try:
        outcome: tuple[Any, Exception | None] = task(), None
    except Exception as error:
        if comm.size == 1:
            raise
        outcome = None, error
    answers, errors = zip(*comm.allgather(outcome), strict=True)
    if failure := next(filter(None, errors), None):
        raise everywhere(failure)
    return list(answers)


def on_first(comm: Comm, task: Callable[[], T]) -> T:
    """Rank 0 does it, and all get its answer or its error."""
    answer: Any = together(comm, task if comm.rank == 0 else lambda: None)[0]
    return answer  # type: ignore[no-any-return]


def everywhere(error: Exception) -> Exception:
    """Marks an error that every rank raises, so that none has to be aborted."""
    setattr(error, _TOGETHER, True)
    return error


def end_all_on_error(comm: Comm) -> None:
    """Otherwise the other ranks would wait for ever for the one that raised."""
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        shared = hasattr(error, _TOGETHER)
        if comm.rank == 0 or not shared:
            earlier(kind, error, trace)
        if not shared:
            abort(comm, 1)

    sys.excepthook = hook


def abort(comm: Comm, status: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    comm.Abort(status)
