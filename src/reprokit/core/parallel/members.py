"""Deals a group's members out whole, to a team's ranks or to forked processes.

That shares the work where leaves are many and small. One who meets something that all should
work on gives the member back, and the walk then enters it as usual.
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
"""In elements. The blocks of a larger one are shared."""
WIDE_GROUP = 16
"""In members for each hand. Where few are dealt out, those of a wider group are in their turn."""
WORTH_A_FORK = 0.05
"""In seconds of work that seem to be left."""


class GivenBack(BaseException):
    """Not an `Exception`, which the walk would take for something that cannot be read."""


def dealt(
    topic: str, members: Sequence[T], alone: Callable[[T, float], U], *, forkable: bool
) -> Iterator[tuple[T, U | None]]:
    """Each member, with what `alone` made of it somewhere, or None if it is left to the caller.

    `alone` is also told the most members of a group that it should not give back.
    """
    staff, done, started = workers.current(), None, time.perf_counter()
    if staff.team and len(members) > 1:
        with workers.using(Workers(staff.threads)):
            own = _hand(members, alone, 0, staff.team.size, staff.team.rank)
        done = {i: part for hand in staff.team.exchange(topic, own) for i, part in hand.items()}
    forkable &= staff.may_fork and staff.threads > 1 and not staff.team
    for i, member in enumerate(members):
        left = len(members) - i
        due = forkable and done is None and i and left > 1
        if due and (time.perf_counter() - started) * left / i > WORTH_A_FORK:
            hands = min(staff.threads, left)
            with workers.using(Workers(tell=staff.tell)):
                done = _in_forks(partial(_hand, members, alone, i, hands), hands)
        yield member, done.pop(i, None) if done else None


def _hand(
    members: Sequence[T], alone: Callable[[T, float], U], first: int, hands: int, hand: int
) -> dict[int, U]:
    """Members are dealt in runs, since a reader may fetch its neighbours along with one."""
    count, done = len(members) - first, {}
    widest = WIDE_GROUP * hands if count < 4 * hands else math.inf
    run = max(count // (8 * hands), 1)
    for i in range(first, len(members)):
        if (i - first) // run % hands != hand:
            continue
        try:
            done[i] = alone(members[i], widest)
        except GivenBack:
            continue
    return done


def _in_forks(work: Callable[[int], dict[int, U]], count: int) -> dict[int, U]:
    """What a process fails to hand in is simply not done yet."""
    with ExitStack() as processes:
        pipes = [_fork(partial(work, hand), processes) for hand in range(1, count)]
        done = work(0)
        for pipe in pipes:
            with open(pipe, "rb", closefd=False) as file:
                try:
                    done |= pickle.load(file)
                except (EOFError, pickle.UnpicklingError):
                    continue
        return done


def _fork(work: Callable[[], object], processes: ExitStack) -> int:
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
