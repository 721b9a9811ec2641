"""Calls functions in other processes, for a library that crashes or hangs on damaged files."""

from __future__ import annotations

import atexit
import faulthandler
import mmap
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from reprokit.core.errors import ReadError, explain

LONGEST_CALL = 300
"""In seconds."""
MOST_SERVERS = 4
SHARED_BYTES = 16 << 20
"""An answer's array goes through memory that both processes share, if it fits there."""


class _Server:
    """A process that answers one call at a time."""

    def __init__(self) -> None:
        shared = _nameless_file()
        try:
            os.ftruncate(shared, SHARED_BYTES)
            self._shared = mmap.mmap(shared, SHARED_BYTES)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(shared)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[shared],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        finally:
            os.close(shared)

    def ask(self, function: str, arguments: tuple[object, ...]) -> Any:
        """Return a call's answer, which may be a `ReadError`. If it raises, it has stopped."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump((function, arguments, LONGEST_CALL), self._process.stdin)
            self._process.stdin.flush()
            answer, sizes = pickle.load(self._process.stdout)
            arrays = [np.frombuffer(self._shared, np.uint8, size).copy().data for size in sizes]
            return pickle.loads(answer, buffers=arrays)
        except BaseException as error:
            self.stop()  # or the next call would get this one's answer
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise ReadError("the library crashed or hung on it, so it may be damaged") from None
            raise

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


_turns = threading.Semaphore(MOST_SERVERS)
_idle: dict[int, list[_Server]] = defaultdict(list)
"""By the process that started them, so that a fork starts its own."""


def call(function: str, *arguments: object) -> Any:
    """Call `module:name` in another process, and return its answer.

    Calls one after the other go to the same process, and calls at once each to its own. What the
    function keeps between calls is lost in a crash.
    """
    with _turns:
        server = _taken_from(_idle[os.getpid()]) or _Server()
        answer = server.ask(function, arguments)
        _idle[os.getpid()].append(server)
    if isinstance(answer, ReadError):
        raise answer
    return answer


def call_all(function: str, *arguments: object) -> None:
    """Make a call in each process that is idle."""
    idle, servers = _idle[os.getpid()], []
    try:
        while server := _taken_from(idle):
            answer = server.ask(function, arguments)
            servers.append(server)
            if isinstance(answer, ReadError):
                raise answer
    finally:
        idle += reversed(servers)


def _taken_from(idle: list[_Server]) -> _Server | None:
    try:
        return idle.pop()
    except IndexError:
        return None


@atexit.register
def _stop() -> None:
    for server in _idle.pop(os.getpid(), []):
        server.stop()


def _nameless_file() -> int:
    """Return the descriptor of a new file, which lies in memory where the system can do that."""
    with suppress(AttributeError, OSError):
        return os.memfd_create("reprokit")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _serve(shared: mmap.mmap) -> None:
    """Answer calls from standard input until it closes. This is the other process."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    questions = os.fdopen(0, "rb")
    while questions.peek(1):
        function, arguments, seconds = pickle.load(questions)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            answer = pkgutil.resolve_name(function)(*arguments)
        except Exception as error:
            answer = ReadError(explain(error))
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(_packed(answer, shared), answers)
        answers.flush()


def _packed(answer: object, shared: mmap.mmap) -> tuple[bytes, list[int]]:
    """Pickle an answer. If its first array is left in shared memory, also return its size."""
    sizes: list[int] = []

    def stays_in_pickle(array: pickle.PickleBuffer) -> bool:
        data = array.raw()
        if sizes or len(data) > len(shared):
            return True
        shared[: len(data)] = data
        sizes.append(len(data))
        return False

    return pickle.dumps(answer, 5, buffer_callback=stays_in_pickle), sizes


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), SHARED_BYTES))
