"""Provides the communicator: MPI's under a launcher, and one of a single rank without."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from reprokit.core.errors import UsageError
from reprokit.launch import communicator
from reprokit.launch.watch import Seen

T = TypeVar("T")
Comm = Any
"""mpi4py's communicator, or `Alone`."""

_ON_ALL_RANKS = "_reprokit_on_every_rank"


class Alone:
    """A communicator of one rank, with those calls that mean something there."""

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
    """Return `MPI.COMM_WORLD` if a launcher started this process or it uses mpi4py anyway.

    Otherwise return a communicator of one rank, without loading MPI.
    """
    placed = Seen.placed_for_mpi(os.environ)
    if "mpi4py.MPI" not in sys.modules and (placed.rank is None or placed.size == 1):
        return Alone()
    try:
        return communicator.world()
    except UsageError:
        if not placed.rank and placed.size is None:  # as in the script of a Slurm job
            return Alone()
        raise


def share(count: int, comm: Comm = None, rank: int | None = None) -> range:
    """Return this rank's part of `count` things. Parts follow rank order, and may be empty."""
    comm = world() if comm is None else comm
    rank = comm.rank if rank is None else rank
    each, more = divmod(count, comm.size)
    return range(rank * each + min(rank, more), (rank + 1) * each + min(rank + 1, more))


def on_all_ranks(comm: Comm, task: Callable[[], T]) -> list[T]:
    """Run a task on every rank and return all the answers. If one fails, all raise."""
    try:
        outcome: tuple[Any, Exception | None] = task(), None
    except Exception as error:
        if comm.size == 1:
            raise
        outcome = None, error
    answers, errors = zip(*comm.allgather(outcome), strict=True)
    if failure := next(filter(None, errors), None):
        raise raised_on_all_ranks(failure)
    return list(answers)


def on_root(comm: Comm, task: Callable[[], T]) -> T:
    """Run a task on rank 0, and give every rank its answer or its error."""
    answer: Any = on_all_ranks(comm, task if comm.rank == 0 else lambda: None)[0]
    return answer  # type: ignore[no-any-return]


def raised_on_all_ranks(error: Exception) -> Exception:
    """Mark an error that every rank raises, so that none has to be aborted."""
    setattr(error, _ON_ALL_RANKS, True)
    return error


def end_all_on_error(comm: Comm) -> None:
    """Abort all ranks on an uncaught error, or they would wait for ever for that rank."""
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        shared = hasattr(error, _ON_ALL_RANKS)
        if comm.rank == 0 or not shared:
            earlier(kind, error, trace)
        if not shared:
            abort(comm, 1)

    sys.excepthook = hook


def abort(comm: Comm, status: int) -> None:
    """Flush the output and end every rank with this status."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    comm.Abort(status)
