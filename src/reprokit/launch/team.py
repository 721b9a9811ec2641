"""The ranks of `MPI.COMM_WORLD` as a team that shares one comparison."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

from reprokit.core.errors import UsageError, explain
from reprokit.core.parallel import workers
from reprokit.core.parallel.workers import Workers
from reprokit.core.result import Result, Verdict
from reprokit.launch.watch import Seen

T = TypeVar("T")

_END, _FAILED = "the end", "a failure"


class _Parted(BaseException):
    """Raised on all ranks at once. Not an `Exception`, which a walk would catch."""


def world() -> Any:
    """`MPI.COMM_WORLD`, once it is known to hold all that the launcher started."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            f"mpi4py finds no MPI; load your cluster's, or install the extra [mpich]: {error}"
        ) from None
    if MPI.COMM_WORLD.size < (started := Seen.placed_by(os.environ).size or 1):
        raise UsageError(
            f"the launcher started {started} ranks, but each is a world of its own; use the "
            "launcher of the MPI that mpi4py loads (see `reprokit doctor`)"
        )
    return MPI.COMM_WORLD


class Ranks:
    """All their calls to MPI are the same one, so whatever one does, none waits for ever."""

    def __init__(self) -> None:
        self._comm = world()
        self.rank, self.size = self._comm.rank, self._comm.size

    def exchange(self, topic: str, part: T) -> list[T]:
        topics, parts = zip(*self._comm.allgather((topic, part)), strict=True)
        if _FAILED in topics:
            rank = topics.index(_FAILED)
            raise _Parted(f"rank {rank} failed: {parts[rank]}")
        if odd := [rank for rank, other in enumerate(topics) if other != topics[0]]:
            raise _Parted(
                f"the ranks do not read the same: rank 0 came to {topics[0]}, and rank {odd[0]} to "
                f"{topics[odd[0]]}. Check that the files are whole, and the same on every node"
            )
        return list(parts)

    def share(self, work: Callable[[], T], gist: Callable[[T], str], threads: int | None) -> T:
        """Run it on all. If it fails on one, or their gists differ, all raise `UsageError`."""
        try:
            try:
                staff = Workers(threads or self._own_cores(), communicator=self)
                with workers.using(staff):
                    answer = work()
                self.exchange(f"{_END} ({gist(answer)})", None)
            except _Parted:
                raise
            except BaseException as error:
                self.exchange(_FAILED, explain(error))
        except _Parted as parted:
            raise UsageError(str(parted)) from None
        return answer

    def agree(self, status: int) -> int:
        """The first rank's exit status."""
        return int(self._comm.allgather(status)[0])

    def _own_cores(self) -> int:
        """Ranks that may all use the same cores divide them."""
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        seat = os.uname().nodename, sorted(allowed)
        return max(workers.cores() // self.exchange("the start", seat).count(seat), 1)


def gist(result: Result) -> str:
    errors = (f.message for f in result.findings if f.verdict is Verdict.ERROR)
    counts = f"{result.verdict}, {result.values:,} values, {len(result.findings):,} findings"
    return "; ".join([counts, *islice(errors, 1)])
