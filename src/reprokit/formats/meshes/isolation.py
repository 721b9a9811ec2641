"""Runs a reader in a forked process, since some of VTK's crash on a damaged file."""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import tempfile
import warnings
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar

from reprokit.core.errors import ReadError, explain
from reprokit.formats.meshes.cells import damaged

_Result = TypeVar("_Result")


def isolated(read: Callable[[], _Result]) -> _Result:
    """Return what a function returns. Whatever it prints is dropped, and a crash is an error."""
    with tempfile.TemporaryFile() as answer:
        with warnings.catch_warnings(action="ignore"):  # of threads, none of which the child needs
            child = os.fork()
        if not child:
            _serve(read, answer)
        try:
            status = os.waitpid(child, 0)[1]
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        if status:
            raise damaged("VTK crashes on it")
        answer.seek(0)
        result: _Result | ReadError = pickle.load(answer)
    if isinstance(result, ReadError):
        raise result
    return result


def _serve(read: Callable[[], object], answer: IO[bytes]) -> NoReturn:
    status = 1
    try:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            result = read()
        except Exception as error:
            result = ReadError(explain(error))
        pickle.dump(result, answer, pickle.HIGHEST_PROTOCOL)
        answer.flush()
        status = 0
    finally:
        os._exit(status)
