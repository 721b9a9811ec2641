"""What a run depends on outside its config, so that a change there makes it run again."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from reprokit.audit.model import digest
from reprokit.core.result import Json
from reprokit.formats.registry import REFERS_TO

Prints = dict[str, Json]
"""For each path its `stamp`, its `size` and, unless it is tracked by times alone, its `sha256`."""


def take(paths: Mapping[str, bool]) -> Prints:
    """`paths` says of each whether to read its content."""
    prints: Prints = {}
    for path, by_content in paths.items():
        prints[path] = {"stamp": stamp(path)}
        if os.path.isfile(path):
            prints[path]["size"] = os.path.getsize(path)
        if by_content:
            prints[path]["sha256"] = _content(path, prints[path]["stamp"])
    return prints


@contextmanager
def of_reading(paths: Iterable[str]) -> Iterator[Prints]:
    """The times of these, and of the other files that they turn out to refer to."""
    prints = take(dict.fromkeys(paths, False))
    listening = [True]

    def note(event: str, arguments: tuple[object, ...]) -> None:
        if event == REFERS_TO and listening and str(arguments[0]) not in prints:
            prints.update(take({str(arguments[0]): False}))

    sys.addaudithook(note)
    try:
        yield prints
    finally:
        listening.clear()


def changed(prints: Prints) -> list[str]:
    """A stamp holds the inode's change time, which no copy or `touch` can set back."""
    return [
        path
        for path, old in prints.items()
        if (now := stamp(path)) != old["stamp"]
        and ("sha256" not in old or _content(path, now) != old["sha256"])
    ]


def only_grew(path: str, old: Json) -> bool:
    """Whether something was appended to a file, as to a log."""
    if "sha256" not in old or not os.path.isfile(path) or "size" not in old:
        return False
    with open(path, "rb") as file:
        start = hashlib.sha256(file.read(old["size"])).hexdigest()
        return bool(start == old["sha256"] and file.read(1))


def stamp(path: str) -> str:
    """The inodes, sizes and times of a file, or of all the files in a folder."""
    return digest([(name, _times(file)) for name, file in _files(path)])[:32]


def _times(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _content(path: str, _stamp: str) -> str:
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


def visible(folder: str, skipping: Iterable[str]) -> Iterator[str]:
    """The files below a folder that are not hidden, and not at or below one of those paths."""
    skipped = tuple(os.path.join(os.path.abspath(path), "") for path in skipping)
    return (file for file in walk(folder, hidden=False) if not f"{file}/".startswith(skipped))


def walk(folder: str, hidden: bool = True) -> Iterator[str]:
    """The files below a folder, through links but never twice, and without Python's caches."""
    entered = set()
    for here, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(here)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(n for n in folders if n != "__pycache__" and (hidden or n[0] != "."))
        yield from (os.path.join(here, name) for name in files if hidden or name[0] != ".")
