"""Runs a shell command so that nothing of it outlives the call."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reprokit.launch.watch import Seen, Watcher

MARK = "REPROKIT_RUN"
"""Every process of a run inherits this variable, also one that leaves its parent and session."""
RANK_SCRIPT = "REPROKIT_RANK_SCRIPT"
_GRACE = 5.0
# In `solver; echo done`, bash's status is echo's. This notes the failures that it passes over.
_NOTE_FAILURES = """trap 'printf "%s %s\\0" "$?" "$BASH_COMMAND" >>"$REPROKIT_FAILURES"' ERR; """


@dataclass(frozen=True)
class Ending:
    problem: str | None
    """What went wrong, as the end of a sentence about the command."""
    seconds: float
    seen: list[Seen]
    slips: list[str]
    """Parts of the command that failed in a way that may be harmless, as `grep` does."""


def execute(
    command: str,
    folder: Path,
    variables: Mapping[str, str],
    logs: tuple[Path, Path],
    timeout: float | None,
) -> Ending:
    """Run it with bash in `folder`, adding its standard output and error to the two `logs`."""
    started = time.monotonic()
    deadline = started + (timeout or math.inf)
    notes = logs[1].absolute().with_name(f".{logs[1].name}.failures")
    notes.write_bytes(b"")
    own = {MARK: _mark(folder), "PWD": _mark(folder), "REPROKIT_FAILURES": str(notes)}
    with logs[0].open("ab") as stdout, logs[1].open("ab") as stderr:
        shell = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", _NOTE_FAILURES + command],
            cwd=folder,
            env={**variables, **own},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    watcher = Watcher(shell.pid)
    try:
        while shell.returncode is None and time.monotonic() < deadline:
            watcher.look()
            with suppress(subprocess.TimeoutExpired):
                shell.wait(watcher.pause)
        seconds = time.monotonic() - started
        grave, slips = _failures(notes)
        if shell.returncode is None:
            problem: str | None = f"was stopped at its timeout of {timeout:g} s"
        else:
            problem = _exit(shell.returncode) or grave or _stragglers(folder, watcher.processes)
    finally:
        stop(folder, watcher.processes)
        shell.wait()
        notes.unlink(missing_ok=True)
    return Ending(problem, seconds, list(watcher.seen.values()), [] if problem else slips)


def stop(folder: Path, known: Collection[psutil.Process] = ()) -> None:
    """End what was started in this folder. Gently first, so that launchers end remote ranks."""
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not (left := _alive(folder, known)):
            return
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
        _outlasting(left)


def _exit(status: int) -> str | None:
    number = -status if status < 0 else status - 128
    with suppress(ValueError):
        return f"was ended by {signal.Signals(number).name}"
    return f"exited with status {status}" if status else None


def _failures(notes: Path) -> tuple[str | None, list[str]]:
    """The first part that crashed, was not found or was the launcher, and all that failed."""
    grave, slips = None, []
    for note in filter(None, notes.read_text(errors="replace").split("\0")):
        status, _, part = note.partition(" ")
        slips.append(f"went on after `{part[:200]}` {_exit(int(status))}")
        if RANK_SCRIPT in part or 126 <= int(status) != 128 + signal.SIGPIPE:
            grave = grave or slips[-1]
    return grave, list(dict.fromkeys(slips))


def _stragglers(folder: Path, known: Collection[psutil.Process]) -> str | None:
    for process in _outlasting(_alive(folder, known)):
        with suppress(psutil.Error):
            return f"left {process.name()} running, perhaps still writing; end it with `wait`"
    return None


def _mark(folder: Path) -> str:
    return str(folder.resolve())


def _alive(folder: Path, known: Collection[psutil.Process]) -> list[psutil.Process]:
    mark, marked = _mark(folder), set(known)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK) == mark:
                marked.add(process)
    return list(filter(_running, marked))


def _running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _outlasting(processes: list[psutil.Process]) -> list[psutil.Process]:
    deadline = time.monotonic() + _GRACE
    while (processes := list(filter(_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes
