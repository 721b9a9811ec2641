"""Judges whether a program heeded the number of threads that it was given.

One run cannot tell: a program may have threads of its own for other ends, or workers that it sizes
by the machine. Two runs that were given different numbers can.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from reprokit.launch.proof import CONFIRMED, CONTRADICTED, UNCONFIRMED, Check
from reprokit.launch.trace import Process, Thread
from reprokit.launch.watch import Seen

_HELPERS = re.compile(
    r"mca_.*|lib(mpi|open-(pal|rte)|pmi|event|uc[mpst]|fabric|psm|ibverbs|cuda\.|hsa|jemalloc).*"
)
"""The libraries whose threads serve MPI, a GPU's driver or the allocator."""
_SPINNING = re.compile(r"lib\w*(open)?blas.*")
_SPIN_SECONDS = 0.2
"""OpenBLAS starts its threads as it is loaded, and each spins for up to so long without work."""
_AT_WORK = 0.05
"""The share of the busiest one's CPU time from which a thread or process counts as at work."""


@dataclass(frozen=True)
class Census:
    """The threads and worker processes of a run's busiest rank."""

    started: int = 0
    """The threads that it started for its own work."""
    with_mpi: int = 0
    """Those of them that were seen to start along with MPI, as a device's driver may start some."""
    doubtful: int = 0
    """Those of a BLAS that did too little to tell work from waiting."""
    at_work: int = 0
    """The most that were at work at once, with the main one."""
    copies: int = 0
    """The most processes of one program that ran at once."""
    copies_at_work: int = 0
    busy_pools: dict[str, int] = field(default_factory=dict)
    """How many threads each library started, if some of them were at work."""


def census(seen: Sequence[Seen]) -> Census:
    """Count each rank, and return the most of everything."""
    counts = [_count(one.trace) for one in seen]
    return Census(
        started=max((count.started for count in counts), default=0),
        with_mpi=max((count.with_mpi for count in counts), default=0),
        doubtful=max((count.doubtful for count in counts), default=0),
        at_work=max((count.at_work for count in counts), default=0),
        copies=max((count.copies for count in counts), default=0),
        copies_at_work=max((count.copies_at_work for count in counts), default=0),
        busy_pools=dict(reduce(or_, (Counter(count.busy_pools) for count in counts), Counter())),
    )


def of_one_run(asked: int, found: Census) -> Check:
    """Judge a run's threads by its own census, which can confirm but never contradict."""
    own = found.started - found.with_mpi
    if own and found.at_work > 1:
        seen = f"it started {own} more of its own, and {found.at_work} threads were at work at once"
        return Check("threads", str(asked), CONFIRMED, seen)
    if found.copies_at_work > 1:
        seen = f"{found.copies_at_work} processes were at work at once"
        return Check("threads", str(asked), CONFIRMED, seen)
    return Check("threads", str(asked), UNCONFIRMED, "a second thread was never seen at work")


def of_two_runs(fewer: int, low: Census, more: int, high: Census, *, bits_differ: bool) -> Check:
    """Judge the run that was given `more` threads. Both must have been traced whole."""

    def check(status: str, seen: str) -> Check:
        return Check("threads", str(more), status, seen)

    crowded = low.at_work > fewer + 1 and low.at_work >= high.at_work
    fixed = [name for name, count in low.busy_pools.items() if high.busy_pools.get(name) == count]
    if high.started > low.started and fixed and low.at_work > fewer:
        count = low.busy_pools[fixed[0]]
        return check(
            UNCONFIRMED, f"{fixed[0]} started {count} threads, whether given {fewer} or {more}"
        )
    if high.started > low.started and not crowded:
        return check(
            CONFIRMED,
            f"it started {high.started} more threads, and {low.started} when given {fewer}",
        )
    if low.at_work <= fewer < high.at_work:
        return check(
            CONFIRMED,
            f"{high.at_work} threads were at work at once, and {low.at_work} when given {fewer}",
        )
    if high.copies_at_work > max(low.copies_at_work, 1):
        return check(CONFIRMED, f"{high.copies_at_work} processes were at work at once")
    if high.started != low.started or high.copies > low.copies:
        return check(
            UNCONFIRMED, f"no more threads were seen at work than when it was given {fewer}"
        )
    if high.doubtful > low.doubtful and low.at_work <= fewer:
        return check(
            UNCONFIRMED, "only its BLAS library started more threads, and those did next to no work"
        )
    own = high.started - high.with_mpi
    if bits_differ and not low.busy_pools:  # as when it only splits its sums by that number
        return check(UNCONFIRMED, "its results changed, but a second thread was never seen at work")
    alike = f"it started {own} threads" if own else "it started no thread"
    return check(
        CONTRADICTED,
        f"the program ignored `threads`: {alike}, whether given {fewer} or {more}; pass it "
        "{threads} by its own option or variable, or give it a problem that is large enough",
    )


def _count(processes: Sequence[Process]) -> Census:
    """Take the census of one rank."""
    threads = [thread for process in processes for thread in process.threads]
    own = [thread for thread in threads if _is_working(thread)]
    doubtful = [thread for thread in threads if _is_doubtful(thread)]
    busiest = max((process.cpu_seconds for process in processes), default=0)
    lasting = [p for p in processes if p.program and not (p.went_on or p.is_shell)]
    # A pool ends its workers with a signal, which leaves them no time to tell of their work.
    working = [p for p in lasting if p.status < 0 or p.cpu_seconds >= _AT_WORK * busiest]
    at_work = {thread.library for process in processes for thread in _threads_at_work(process)}
    return Census(
        started=len(own) + sum(process.more_threads for process in processes),
        with_mpi=sum(
            _is_working(thread) and process.was_starting_mpi(thread.started)
            for process in processes
            for thread in process.threads
        ),
        doubtful=len(doubtful),
        at_work=max(map(_most_threads_at_work, processes), default=0),
        copies=_most_copies(lasting),
        copies_at_work=_most_copies(working),
        busy_pools=dict(Counter(thread.library for thread in own if thread.library in at_work)),
    )


def _is_doubtful(thread: Thread) -> bool:
    return bool(_SPINNING.fullmatch(thread.library)) and thread.cpu_seconds < _SPIN_SECONDS


def _is_working(thread: Thread) -> bool:
    return not (_HELPERS.fullmatch(thread.library) or _is_doubtful(thread))


def _threads_at_work(process: Process) -> list[Thread]:
    main_seconds = process.cpu_seconds - sum(thread.cpu_seconds for thread in process.threads)
    main = Thread("(main)", process.started, process.ended or float("inf"), main_seconds)
    threads = [main, *filter(_is_working, process.threads)]
    least = _AT_WORK * max(thread.cpu_seconds for thread in threads)
    return [thread for thread in threads if thread.cpu_seconds >= least]


def _most_threads_at_work(process: Process) -> int:
    return _most_at_once((thread.started, thread.ended) for thread in _threads_at_work(process))


def _most_copies(processes: Iterable[Process]) -> int:
    spans = defaultdict(list)
    for process in processes:
        spans[process.program].append((process.started, process.ended or process.started))
    return max(map(_most_at_once, spans.values()), default=0)


def _most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    """Return the largest number of spans of time that overlap."""
    changes = sorted(change for start, end in spans for change in ((start, 1), (end, -1)))
    return max(itertools.accumulate(step for _, step in changes), default=0)
