"""Bounds and counts the sampled calls whose checks are not done, and runs checks in a thread."""

from __future__ import annotations

import contextvars
import math
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress


class Ticket:
    """A place in the backlog. If it is given up or forgotten, its call counts as dropped."""

    def __init__(self, leave: Callable[[bool], None]) -> None:
        self._leave = leave
        self._if_forgotten = weakref.finalize(self, leave, False)

    def close(self, *, checked: bool) -> None:
        """Give the place back. Only the first time counts."""
        if self._if_forgotten.detach():
            self._leave(checked)


class Backlog:
    """Holds at most `size` calls, or any number for None."""

    def __init__(self, size: int | None) -> None:
        self.dropped = 0
        self._size = math.inf if size is None else size
        self._start()

    def _start(self) -> None:
        self.open = 0
        self._process = os.getpid()
        self._lock = threading.RLock()  # a ticket may be collected while it is held
        self._worker = ThreadPoolExecutor(1, "reprokit-shadow")
        self._this_thread = threading.local()
        self._emptied: list[Future[None]] = []

    def admit(self) -> Ticket | None:
        """Return a place, or count the call as dropped if there is none."""
        self._restart_after_fork()
        with self._lock:
            if self.open >= self._size:
                self.dropped += 1
                return None
            self.open += 1
            return Ticket(self._leave)

    def run(self, ticket: Ticket, work: Callable[[], object]) -> None:
        """Have the thread do some work for a ticket, with the caller's context variables."""

        def marked() -> None:
            self._this_thread.is_worker = True
            work()

        try:
            self._worker.submit(contextvars.copy_context().run, marked)
        except RuntimeError:  # the interpreter is ending
            ticket.close(checked=False)

    def wait_for_thread(self) -> None:
        """Wait until the thread has done what it has been given so far."""
        self._restart_after_fork()
        is_worker = getattr(self._this_thread, "is_worker", False)
        if self._size < math.inf and self.open and not is_worker:
            with suppress(RuntimeError):  # the interpreter is ending, and has waited already
                self._worker.submit(lambda: None).result()

    def emptied(self) -> Future[None]:
        """Return a future that is done once no call is open."""
        self._restart_after_fork()
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._emptied.append(future)
            self._announce()
        return future

    def _leave(self, checked: bool) -> None:
        with self._lock:
            self.open = max(self.open - 1, 0)
            if not checked:
                self.dropped += 1
            self._announce()

    def _announce(self) -> None:
        while self._emptied and not self.open:
            self._emptied.pop().set_result(None)

    def _restart_after_fork(self) -> None:
        """Start afresh in a forked process, which inherits neither the thread nor the calls."""
        if self._process != os.getpid():
            self._start()
