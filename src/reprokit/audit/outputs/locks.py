"""Locks that end with their process, so that `kill -9` leaves nothing to unlock."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[bool]:
    """Take the lock for a while. Gives False if another has it, unless asked to wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        yield _take(file.fileno(), wait=wait)


def hold_until_exit(path: Path) -> bool:
    """Take the lock for as long as this process lives. False if another has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    is_taken = _take(descriptor, wait=False)
    if not is_taken:
        os.close(descriptor)
    return is_taken


def is_held(path: Path) -> bool:
    """Say whether some process holds the lock."""
    with suppress(OSError), path.open("r+b") as file:
        return not _take(file.fileno(), wait=False)
    return False


def _take(descriptor: int, *, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks; refusing to run there would be worse
    return True
