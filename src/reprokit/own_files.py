"""Writes files whole, and replaces or deletes only those that reprokit made.

Such a file is known by how it starts, which holds for those of every release, wherever they lie.
"""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from reprokit.core.errors import UsageError

FOLDER_MARK = ".made-by-reprokit"
"""The file that shows a folder to be reprokit's own."""

_HEAD = 4096
_OWN = re.compile(
    rb'\{\n "format": \d+,\n "kind": "(audit|diff|gradients|layers|pipeline|shadow)",\n'  # a result
    rb'|<!doctype html>\n<html lang="en">\n<head>\n(.*\n){4}<title>[^<]* \xc2\xb7 reprokit</title>'
    rb"|<\?xml version='1.0' encoding='[\w-]+'\?>\n<testsuites tests=\"\d+\" failures=\"\d+\" "
    rb'errors="\d+"( skipped="\d+")?>\n  <testsuite tests="\d+" [^>]* name="'
    rb"|# Written anew by each `reprokit` run with `auto`"  # a suggested config
    rb"|### .*: (=|\xe2\x89\x88|\xe2\x89\xa0|!) (identical|close|different|error)\n\n"  # a summary
    rb"|\x80[\4\5](?s:.{0,16})\x8c\x06format\x94K\x01\x8c\x04call"  # a shadow's failing input
)
_DRAFT = re.compile(r"\..*\.([0-9]+)\.draft")


def write(path: Path, content: str | bytes) -> None:
    """Whole or not at all, so that an interrupted writer leaves no half a result."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if descriptor := standard_stream(path):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
        return
    if path.exists() and not path.is_file():  # such as a pipe
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_replaceable(path: Path) -> None:
    """Refuse a report's path if the user has a file there, and delete what killed writers left."""
    if not standard_stream(path) and is_foreign(path):
        raise refusal(path, "delete it, or name another file")
    sweep_drafts(path.parent)


def standard_stream(path: Path) -> int | None:
    """1 or 2 for such as /dev/stdout. That may well be a job's log, which must not be replaced."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_foreign(path: Path) -> bool:
    """Say whether writing there would lose something that reprokit did not make."""
    if not path.is_file():  # nothing is there, or a pipe or a device, or writing fails anyway
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD)
    return bool(head) and not _OWN.match(head)


def refusal(path: Path, fix: str) -> UsageError:
    return UsageError(f"{path} would be overwritten, and reprokit did not make it; {fix}")


def draft_of(path: Path) -> Path:
    """Return where this process prepares a file or folder that is to take that path's place."""
    return path.with_name(f".{path.name}.{os.getpid()}.draft")


def sweep_drafts(folder: Path, *, alone: bool = False) -> None:
    """Delete the drafts that killed processes left. `alone` if no other can be at work there."""
    with suppress(OSError):
        for name in os.listdir(folder):
            draft = _DRAFT.fullmatch(name)
            if draft and (alone or not _is_running(int(draft[1]))):
                discard(folder / name)


def discard(draft: Path) -> None:
    if draft.is_dir() and not draft.is_symlink():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
