"""Calls functions in a second process, for a library that crashes or hangs on damaged files."""

from __future__ import annotations

import atexit
import faulthandler
import fcntl
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from reprokit.core.errors import ReadError, explain

LONGEST_CALL = 300
"""In seconds."""

_lock = threading.Lock()
_servers: dict[int, subprocess.Popen[bytes]] = {}
"""By the process that started them, so that a fork starts its own."""


def call(function: str, *arguments: object) -> Any:
    """Call `module:name` in the second process, and return its answer.

    What the function keeps between calls is lost in a crash.
    """
    with _lock:
        server = _servers.get(os.getpid()) or _start()
        assert server.stdin
        assert server.stdout
        try:
            pickle.dump((function, arguments, LONGEST_CALL), server.stdin)
            server.stdin.flush()
            answer = pickle.load(server.stdout)
        except BaseException as error:
            _stop()  # or the next call would get this one's answer
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise ReadError("the library crashed or hung on it, so it may be damaged") from None
            raise
    if isinstance(answer, ReadError):
        raise answer
    return answer


def _start() -> subprocess.Popen[bytes]:
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    _servers[os.getpid()] = server
    assert server.stdout
    with suppress(AttributeError, OSError):  # only Linux has it, and may refuse
        fcntl.fcntl(server.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
    return server


@atexit.register
def _stop() -> None:
    if server := _servers.pop(os.getpid(), None):
        with suppress(OSError), server:
            server.kill()


def _serve() -> None:
    """Answer calls from standard input until it closes. This is the second process."""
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
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    _serve()
