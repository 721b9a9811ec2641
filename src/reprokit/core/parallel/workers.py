"""Says who does a comparison's work: threads, forked processes, or MPI ranks.

None of them shows in a result, since what they find is merged exactly.
"""

from __future__ import annotations

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from reprokit.core.place import Place

T = TypeVar("T")
U = TypeVar("U")
Function = TypeVar("Function", bound=Callable[..., Any])

_CONCURRENT = "reprokit_concurrent"


class Communicator(Protocol):
    """MPI ranks that all make the same walk."""

    rank: int
    size: int

    def exchange(self, topic: str, part: T) -> list[T]:
        """Gather every rank's part on all ranks. Raise on all unless all name the same topic."""


class Workers(NamedTuple):
    """The threads and processes that a comparison may use."""

    threads: int = 1
    may_fork: bool = False
    """Only a program that owns its process may say so."""
    communicator: Communicator | None = None
    """The MPI ranks that share the work, if there are any."""
    progress: Callable[[Place | None, float | None], None] = lambda place, share: None
    """Called with the progress, from one thread at a time: a new place, or the share of it done."""


_current = ContextVar("workers", default=Workers())  # noqa: B039


def current() -> Workers:
    """Return the workers that `using` has set, or else a single thread."""
    return _current.get()


@contextmanager
def using(workers: Workers) -> Iterator[None]:
    """Make comparisons inside the block use these workers."""
    token = _current.set(workers)
    try:
        yield
    finally:
        _current.reset(token)


def cores() -> int:
    """Count the cores that this process may use, also under a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return count or 1
    return min(count or 1, math.ceil(quota / period))


def concurrent(read: Function, *sources: Callable[..., Any]) -> Function:
    """Mark a reader as one that threads may call at once and in any order, if its sources are.

    Any other is called by one thread at a time, in the order of the blocks.
    """
    setattr(read, _CONCURRENT, all(map(is_concurrent, sources)))
    return read


def is_concurrent(read: Callable[..., Any]) -> bool:
    return getattr(read, _CONCURRENT, False)


def run_in_threads(items: Iterable[T], work: Callable[[T], None], most: int) -> None:
    """Do the work in at most so many threads. Of several errors, the earliest item's is raised.

    The items are made one at a time, and their maker may start threads of its own.
    """
    workers = current()
    if min(workers.threads, most) < 2:
        for item in items:
            work(item)
        return
    source, lock = iter(items), threading.Lock()
    errors: dict[int, BaseException] = {}
    stop, taken = threading.Event(), itertools.count()

    def serve() -> None:
        number = -1
        try:
            while True:
                with lock:
                    number = next(taken)
                    _current.set(workers)
                    if stop.is_set():
                        return
                    item = list(itertools.islice(source, 1))
                    if not item:
                        return
                _current.set(Workers())
                work(item.pop())
        except BaseException as error:
            # An interrupt comes before any error.
            errors[number if isinstance(error, Exception) else -1] = error
            stop.set()

    helpers = [threading.Thread(target=serve) for _ in range(min(workers.threads, most) - 1)]
    try:
        for helper in helpers:
            helper.start()
        Context().run(serve)
    finally:
        stop.set()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[min(errors)]


def each(work: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Return `work` of each item, computed in threads."""
    answers: dict[int, U] = {}
    run_in_threads(range(len(items)), lambda i: answers.update({i: work(items[i])}), len(items))
    return [answers[i] for i in range(len(items))]
