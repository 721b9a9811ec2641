"""What a run's trace tells of the files in its own folder."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from reprokit.audit.model import Run
from reprokit.audit.tracking import command_files, reads
from reprokit.launch import failures, machine
from reprokit.launch.proof import CONTRADICTED, Check
from reprokit.launch.trace import FileUse, Process

_WRITING = ("write", "append", "update")
_COPIERS = ("cp", "install", "rsync")


def first_opened(run: Run, processes: Sequence[Process]) -> dict[str, float]:
    """Return when each file was first opened to be written."""
    writes = [use for use, _ in _inside(run, processes) if use.action in _WRITING]
    return {use.path: use.time for use in reversed(writes)}


def copied(run: Run, processes: Sequence[Process]) -> list[str]:
    """Return the files that were last written as copies from `{from}`."""
    earlier = f"{run.folder.absolute()}/from/"
    copiers = {
        process
        for process in processes
        if process.name in _COPIERS and any(use.path.startswith(earlier) for use in process.files)
    }
    writers = {use.path: by for use, by in _inside(run, processes) if use.action in _WRITING}
    return [name for name, writer in writers.items() if writer in copiers]


def left_behind(run: Run, processes: Sequence[Process]) -> list[str]:
    """Warn of files that the program would have found, had it run in the working directory."""
    names = {use.path for use, _ in _inside(run, processes) if use.action in ("absent", "missed")}
    return [
        f"it looked for {name}, which is in your working directory but not among its inputs"
        for name in sorted(names)
        if os.path.isfile(name) and not os.path.lexists(run.work / name)
    ]


def unread_input(run: Run, processes: Sequence[Process], given: Collection[str]) -> Iterator[Check]:
    """Refute a run that could not open the file which its command names, and read no other.

    Some programs only complain of that, and exit with 0.
    """
    words = {os.path.normpath(word) for word in command_files.words_of(run.recipe.command)}
    uses = _inside(run, processes)
    missed = [
        use.path
        for use, process in uses
        if use.action == "missed"
        and not words.isdisjoint([use.path, os.path.splitext(use.path)[0]])
        and not (process.status or process.is_shell or failures.HARMLESS.match(process.name))
    ]
    found = {use.path for use, _ in uses if use.action in _WRITING}
    lacking = [name for name in missed if name not in found]
    read_inputs = any(use.action in ("read", "update") and use.path in given for use, _ in uses)
    if lacking and not (read_inputs or _read_outside(run, processes)):
        fix = "add it to `inputs` or, if the program does without, add `confirm`"
        seen = f"it could not open {lacking[0]}, and read no other input; {fix}"
        yield Check("input", lacking[0], CONTRADICTED, seen)


def _read_outside(run: Run, processes: Sequence[Process]) -> bool:
    """Say whether it read a file of the user's, other than its own code, outside its folder."""
    code = {path for process in processes for path in process.libraries.values()}
    own = (f"{run.work.resolve()}/", f"{run.folder.absolute()}/ranks/")
    return any(
        use.action == "read"
        and not (use.path in code or use.path.startswith(own) or machine.is_installed(use.path))
        and not reads.PASSING.fullmatch(use.path)
        for process in processes
        for use in process.files
    )


def _inside(run: Run, processes: Sequence[Process]) -> list[tuple[FileUse, Process]]:
    """Return the uses of files in the run's folder in order, with paths that count from it."""
    work = f"{run.work.resolve()}/"
    uses = [
        (use._replace(path=os.path.normpath(use.path.removeprefix(work))), process)
        for process in processes
        for use in process.files
        if use.path.startswith(work)
    ]
    return sorted(uses, key=lambda pair: pair[0].time)
