"""Locks that end with their process, so that `kill -9` leaves nothing to unlock."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def hold(path: Path, *, wait: bool) -> bool:
    """Take the lock for as long as this process lives. False if another has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    if not (taken := _take(descriptor, wait=wait)):
        os.close(descriptor)
    return taken


@contextmanager
def holding(path: Path) -> Iterator[bool]:
    """Take the lock for a while. Gives False if another has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        yield _take(file.fileno(), wait=False)


def is_held(path: Path) -> bool:
    with suppress(OSError), path.open("r+b") as file:
        return not _take(file.fileno(), wait=False)
    return False


def _take(descriptor: int, *, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks; refusing to run there would be worse
    return True
