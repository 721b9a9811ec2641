"""Finds in a run's trace what it did with the files in its own folder."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from reprokit.audit.model import Run
from reprokit.launch import failures, machine
from reprokit.launch.proof import CONTRADICTED, Check
from reprokit.launch.trace import WRITING, FileUse, Process


def first_opened(run: Run, processes: Sequence[Process]) -> dict[str, float]:
    """Return when each file was first opened to be written."""
    writes = [use for use in _inside(run, processes) if use.action in WRITING]
    return {use.path: use.time for use in reversed(writes)}


def copied(run: Run, processes: Sequence[Process]) -> list[str]:
    """Return the files that were copied from `{from}`, and neither written again nor added to."""
    earlier = run.folder.absolute() / "from"
    copying = set()
    for process in processes:
        opens = [use for use in process.files if use.action in ("read", *WRITING)]
        copying |= {
            write.time
            for read, write in itertools.pairwise(opens)
            if (read.action, write.action) == ("read", "write")
            and read.path.startswith(f"{earlier}/")
            and os.path.basename(read.path) == os.path.basename(write.path)
        }
    rewrites = (use for use in _inside(run, processes) if use.action in ("write", "update"))
    last = {use.path: use.time for use in rewrites}
    return [
        name
        for name, time in last.items()
        if time in copying and _size(run.work / name) == _size(earlier / name)
    ]


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.exists() else None


def left_behind(run: Run, processes: Sequence[Process]) -> list[str]:
    """Warn of files that the program would have found, had it run in the working directory."""
    names = {use.path for use in _inside(run, processes) if use.action in ("absent", "missed")}
    return [
        f"it looked for {name}, which is in your working directory but not among its inputs"
        for name in sorted(names)
        if os.path.isfile(name) and not os.path.lexists(run.work / name)
    ]


def unread_input(processes: Sequence[Process]) -> Iterator[Check]:
    """Refute a run in which a program could not open the file that it was given, and read no other.

    Some programs only complain of that, and exit with 0.
    """
    for process in processes:
        is_helper = process.parent and not process.parent.is_shell and not process.variables
        if is_helper or process.status or process.is_shell or failures.is_harmless(process.name):
            continue
        given = {os.path.basename(word.rpartition("=")[2]) for word in process.arguments}
        written = {use.path for use in process.files if use.action in WRITING}
        read = [use.path for use in process.files if use.action == "read"]
        missed = [
            (use.path, os.path.basename(use.path))
            for use in process.files
            if use.action == "missed"
        ]
        lacking = [
            name
            for path, name in missed
            if not given.isdisjoint([name, os.path.splitext(name)[0]])
            and not (path in written or os.path.exists(path))
            and name not in map(os.path.basename, read)  # it went on to find it elsewhere
        ]
        if lacking and not any(_is_input(path, process) for path in set(read) - written):
            fix = "add it to `inputs` or, if the program does without, add `confirm`"
            seen = f"it could not open {lacking[0]}, and read no other input; {fix}"
            yield Check("input", lacking[0], CONTRADICTED, seen)
            return


def _is_input(path: str, reader: Process) -> bool:
    is_code = path in reader.libraries.values() or path.endswith((".py", ".pyc"))
    return not (is_code or machine.is_installed(path) or machine.is_passing(path))


def _inside(run: Run, processes: Sequence[Process]) -> list[FileUse]:
    """Return the uses of files in the run's folder in order, with paths that count from it."""
    work = f"{run.work.resolve()}/"
    uses = [
        use._replace(path=os.path.normpath(use.path.removeprefix(work)))
        for process in processes
        for use in process.files
        if use.path.startswith(work)
    ]
    return sorted(uses, key=lambda use: use.time)
