"""Shares one comparison among the ranks of `MPI.COMM_WORLD`."""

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


class _RanksDiverged(BaseException):
    """Raised on all ranks at once when one fails or they disagree.

    It is not an `Exception`, which a walk would catch.
    """


def world() -> Any:
    """Return `MPI.COMM_WORLD`, after checking that it holds all that the launcher started."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise UsageError(
            f"mpi4py finds no MPI; load your cluster's, or install the extra [mpich]: {error}"
        ) from None
    started = Seen.placed_for_mpi(os.environ).size or 1
    if MPI.COMM_WORLD.size < started:
        raise UsageError(
            f"the launcher started {started} ranks, but each is a world of its own; use the "
            "launcher of the MPI that mpi4py loads (see `reprokit doctor`)"
        )
    return MPI.COMM_WORLD


class WorldCommunicator:
    """The ranks that share a comparison.

    Their only call to MPI is `allgather`, so whatever one of them does, none waits for ever.
    """

    def __init__(self) -> None:
        self._comm = world()
        self.rank, self.size = self._comm.rank, self._comm.size

    def exchange(self, topic: str, part: T) -> list[T]:
        """Return every rank's part, in order. All must have come to the same topic."""
        topics, parts = zip(*self._comm.allgather((topic, part)), strict=True)
        if _FAILED in topics:
            rank = topics.index(_FAILED)
            raise _RanksDiverged(f"rank {rank} failed: {parts[rank]}")
        odd = [rank for rank, other in enumerate(topics) if other != topics[0]]
        if odd:
            raise _RanksDiverged(
                f"the ranks do not read the same data: rank 0 came to {topics[0]}, and rank "
                f"{odd[0]} to {topics[odd[0]]}. Check that the files are whole, and the same on "
                "every node"
            )
        return list(parts)

    def share(self, work: Callable[[], T], describe: Callable[[T], str], threads: int | None) -> T:
        """Run `work` on all ranks together, and return this rank's answer.

        If it fails on one, or `describe` gives other words on one, all raise `UsageError`.
        """
        try:
            try:
                pool = Workers(threads or self._own_cores(), communicator=self)
                with workers.using(pool):
                    answer = work()
                self.exchange(f"{_END} ({describe(answer)})", None)
            except _RanksDiverged:
                raise
            except BaseException as error:
                self.exchange(_FAILED, explain(error))
        except _RanksDiverged as diverged:
            raise UsageError(str(diverged)) from None
        return answer

    def agree(self, status: int) -> int:
        """Return the first rank's exit status, on every rank."""
        return int(self._comm.allgather(status)[0])

    def _own_cores(self) -> int:
        """Count this rank's cores. Ranks that may all use the same cores divide them."""
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        placement = os.uname().nodename, sorted(allowed)
        return max(workers.cores() // self.exchange("the start", placement).count(placement), 1)


def in_brief(result: Result) -> str:
    """Describe a result in one line, on which all ranks must agree."""
    errors = (f.message for f in result.findings if f.verdict is Verdict.ERROR)
    counts = f"{result.verdict}, {result.values:,} values, {len(result.findings):,} findings"
    return "; ".join([counts, *islice(errors, 1)])
