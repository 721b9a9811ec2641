"""Distributes whole members of a group to MPI ranks or to forked processes.

That shares the work where leaves are many and small. A worker that meets something that all should
work on gives the member up, and the walk then enters it as usual.
"""

from __future__ import annotations

import math
import os
import pickle
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from reprokit.core.parallel import workers
from reprokit.core.parallel.workers import Workers

T = TypeVar("T")
U = TypeVar("U")

LARGE_LEAF = 1 << 22
"""In elements. The blocks of a larger array are shared among all workers."""
WIDE_GROUP = 16
"""In members for each worker. Among few members, a wider group is given up and then distributed."""
WORTH_A_FORK = 0.05
"""In seconds of work that seem to be left."""


class NeedsAllWorkers(BaseException):
    """Raised by a worker to give a member up.

    It is not an `Exception`, which the walk would take for something that cannot be read.
    """


def is_possible(count: int, *, forkable: bool) -> bool:
    """Tell whether there are ranks, or may be forks, to which to distribute so many members."""
    current = workers.current()
    may_fork = forkable and current.may_fork and current.threads > 1
    return count > 1 and (current.communicator is not None or may_fork)


def distribute(
    topic: str, members: Sequence[T], work: Callable[[T, float], U]
) -> Iterator[tuple[T, U | None]]:
    """Yield each member with what `work` made of it somewhere, or None if it is left to the caller.

    Ask `is_possible` first. Ranks start at once, and processes are forked only when the first
    members have shown that it pays. `work` also gets the number of members beyond which a group is
    better shared by all.
    """
    current, started = workers.current(), time.perf_counter()
    done: dict[int, U] | None = None
    if current.communicator:
        with workers.using(Workers(current.threads)):
            own = _do_share(members, work, 0, current.communicator.size, current.communicator.rank)
        shares = current.communicator.exchange(topic, own)
        done = {i: outcome for share in shares for i, outcome in share.items()}
    for i, member in enumerate(members):
        left = len(members) - i
        undecided = done is None and i > 0 and left > 1
        if undecided and (time.perf_counter() - started) * left / i > WORTH_A_FORK:
            count = min(current.threads, left)
            with workers.using(Workers(progress=current.progress)):
                done = _in_forks(partial(_do_share, members, work, i, count), count)
        yield member, done.pop(i, None) if done else None


def _do_share(
    members: Sequence[T], work: Callable[[T, float], U], first: int, worker_count: int, worker: int
) -> dict[int, U]:
    """Do one worker's share of the members from `first` on. Return the outcomes by position.

    Members are shared out in runs, since a reader may fetch its neighbours along with one.
    """
    count, done = len(members) - first, {}
    most_members = WIDE_GROUP * worker_count if count < 4 * worker_count else math.inf
    run = max(count // (8 * worker_count), 1)
    for i in range(first, len(members)):
        if (i - first) // run % worker_count != worker:
            continue
        try:
            done[i] = work(members[i], most_members)
        except NeedsAllWorkers:
            continue
    return done


def _in_forks(work: Callable[[int], dict[int, U]], count: int) -> dict[int, U]:
    """Call `work` in `count` processes, this one among them, and merge what they return.

    What a process fails to return is not done yet, and so is left to the caller.
    """
    with ExitStack() as processes:
        pipes = [_fork(partial(work, worker), processes) for worker in range(1, count)]
        done = work(0)
        for pipe in pipes:
            with open(pipe, "rb", closefd=False) as file:
                try:
                    done |= pickle.load(file)
                except (EOFError, pickle.UnpicklingError):
                    continue
        return done


def _fork(work: Callable[[], object], processes: ExitStack) -> int:
    """Run `work` in a forked process. Return the pipe to which it pickles its answer."""
    ours, theirs = os.pipe()
    processes.callback(os.close, ours)
    try:
        with warnings.catch_warnings(action="ignore"):  # of the idle threads of NumPy's BLAS
            child = os.fork()
    except OSError:
        child = -1
    if not child:
        try:
            os.close(ours)
            with open(theirs, "wb") as file:
                pickle.dump(work(), file)
        finally:
            os._exit(0)  # without closing what the parent has open
    os.close(theirs)
    if child > 0:
        processes.callback(os.waitpid, child, 0)
        processes.callback(os.kill, child, signal.SIGKILL)
    return ours
