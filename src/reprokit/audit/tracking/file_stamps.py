"""Stamps files and folders, so that a later change to them can be detected."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from reprokit.audit.model import digest
from reprokit.audit.records import FileStamp, FileStamps
from reprokit.formats.registry import REFERS_TO

_listeners: list[FileStamps] = []


def take(paths: Mapping[str, bool]) -> FileStamps:
    """Stamp these paths. The mapping says of each whether to hash its content too."""
    stamps = {}
    for path, by_content in paths.items():
        now = stamp(path)
        size = os.path.getsize(path) if os.path.isfile(path) else None
        stamps[path] = FileStamp(now, size, _content(path, now) if by_content else None)
    return stamps


@contextmanager
def of_reading(paths: Iterable[str]) -> Iterator[FileStamps]:
    """Stamp these paths, and the other files that readers meanwhile find them to refer to."""
    _listen()
    stamps = take(dict.fromkeys(paths, False))
    _listeners.append(stamps)
    try:
        yield stamps
    finally:
        _listeners.pop()


@cache
def _listen() -> None:
    """Subscribe to the readers' event. Python has no way to unsubscribe, so this is done once."""

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        if event == REFERS_TO:
            path = str(arguments[0])
            for stamps in _listeners:
                if path not in stamps:
                    stamps.update(take({path: False}))

    sys.addaudithook(on_event)


def changed(stamps: FileStamps) -> list[str]:
    """Return the paths that have changed. No copy or `touch` can set an inode's time back."""
    return [path for path, old in stamps.items() if not _is_same(path, old)]


def _is_same(path: str, old: FileStamp) -> bool:
    now = stamp(path)
    return now == old.stamp or (old.sha256 is not None and _content(path, now) == old.sha256)


def only_grew(path: str, old: FileStamp) -> bool:
    """Say whether something was appended to a file, as to a log."""
    if old.sha256 is None or old.size is None or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = hashlib.sha256(file.read(old.size)).hexdigest()
        return start == old.sha256 and bool(file.read(1))


def stamp(path: str) -> str:
    """Hash the inodes, sizes and times of a file, or of all the files in a folder."""
    return digest([(name, _times(file)) for name, file in _files(path)])[:32]


def size(path: str) -> int:
    """Return the bytes in a file, or in all the files of a folder."""
    return sum(os.path.getsize(file) for _, file in _files(path) if os.path.isfile(file))


def _times(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _content(path: str, _stamp: str) -> str:
    """Hash a file's or folder's content. The stamp is only the key of the cache."""
    if os.path.isdir(path):
        return digest([(name, _hash(file)) for name, file in _files(path)])
    return _hash(path)


def _hash(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return f"unreadable at {_times(path)}"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(path: str) -> Iterable[tuple[str, str]]:
    if not os.path.isdir(path):
        return [("", path)]
    return sorted((os.path.relpath(file, path), file) for file in walk(path))


def visible(folder: str, excluded_paths: Iterable[str]) -> Iterator[str]:
    """Yield the files below a folder that are not hidden, and not at or below an excluded path."""
    skipped = tuple(os.path.join(os.path.abspath(path), "") for path in excluded_paths)
    return (file for file in walk(folder, hidden=False) if not f"{file}/".startswith(skipped))


def walk(folder: str, hidden: bool = True) -> Iterator[str]:
    """Yield the files below a folder, through links but never twice, without Python's caches."""
    entered = set()
    for here, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(here)
        if real in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(n for n in folders if n != "__pycache__" and (hidden or n[0] != "."))
        yield from (os.path.join(here, name) for name in files if hidden or name[0] != ".")
