"""Runs a shell command so that nothing of it outlives the call."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import time
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reprokit.launch import failures, handshake
from reprokit.launch.failures import how_it_ended
from reprokit.launch.watch import ProcessWatcher, Seen

RANK_SCRIPT = "REPROKIT_RANK_SCRIPT"
"""Names the script that goes between the launcher and each rank's program."""
_GRACE = 5.0
"""How many seconds a process gets to end."""


@dataclass(frozen=True)
class Ending:
    """How a command ended, and what was seen of it."""

    problem: str | None
    """What went wrong, as the end of a sentence about the command."""
    seconds: float
    seen: list[Seen]
    tolerated_failures: list[str]
    """Parts of the command that failed in a way that may be harmless, as `grep` does."""


def execute(
    command: str,
    folder: Path,
    variables: Mapping[str, str],
    logs: tuple[Path, Path],
    timeout: float | None,
) -> Ending:
    """Run a command with bash in `folder`, adding its standard output and error to the `logs`."""
    started = time.monotonic()
    deadline = started + (timeout or math.inf)
    notes = logs[1].absolute().with_name(f".{logs[1].name}.failures")
    notes.write_bytes(b"")
    own = {handshake.RUN: _marker(folder), "PWD": _marker(folder), failures.NOTES: str(notes)}
    watched = failures.WatchedCommand(command)
    # Through pipes: a file would be emptied by a part that writes to `> /dev/stdout`.
    log_writers = [_log_writer(log) for log in dict.fromkeys(logs)]
    with log_writers[0].stdin or nullcontext(), log_writers[-1].stdin or nullcontext():
        shell = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", watched.text],
            cwd=folder,
            env={**variables, **own},
            stdin=subprocess.DEVNULL,
            stdout=log_writers[0].stdin,
            stderr=log_writers[-1].stdin,
            start_new_session=True,
        )
    watcher = ProcessWatcher(shell.pid)
    try:
        while shell.returncode is None and time.monotonic() < deadline:
            watcher.sample()
            with suppress(subprocess.TimeoutExpired):
                shell.wait(watcher.pause)
        seconds = time.monotonic() - started
        if shell.returncode is None:
            problem: str | None = f"was stopped at its timeout of {timeout:g} s"
        else:
            problem = how_it_ended(shell.returncode) or _left_running(folder, watcher.processes)
        passed_over = watched.failures(notes)  # only now that the background has ended too
        problem = problem or next((f.message for f in passed_over if not f.is_harmless), None)
    finally:
        stop(folder, watcher.processes)
        notes.unlink(missing_ok=True)
        for child in (shell, *log_writers):
            # Never without a limit: a wait that was interrupted may have kept Popen's lock.
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE)
            child.kill()
    if any(writer.wait() for writer in log_writers) and not problem:
        problem = "printed more than could be saved, or left a process running that still prints"
    tolerated = [] if problem else [failure.message for failure in passed_over]
    return Ending(problem, seconds, list(watcher.seen.values()), tolerated)


def _log_writer(log: Path) -> subprocess.Popen[bytes]:
    """Start a process that adds its standard input to a log."""
    with log.open("ab") as file:
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file, start_new_session=True)


def stop(folder: Path, known: Collection[psutil.Process] = ()) -> None:
    """End what was started in this folder. Gently first, so that launchers end remote ranks."""
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        left = _alive(folder, known)
        if not left:
            return
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
        _wait_for(left)


def _left_running(folder: Path, known: Collection[psutil.Process]) -> str | None:
    """Name a process that outlives the command by more than the grace period, if one does."""
    for process in _wait_for(_alive(folder, known)):
        with suppress(psutil.Error):
            return f"left {process.name()} running, perhaps still writing; end it with `wait`"
    return None


def _marker(folder: Path) -> str:
    """Return the value of `REPROKIT_RUN` by which a folder's processes are known."""
    return str(folder.resolve())


def _alive(folder: Path, known: Collection[psutil.Process]) -> list[psutil.Process]:
    """Return the running processes among the `known` ones and those with the folder's marker."""
    marker, marked = _marker(folder), set(known)
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(handshake.RUN) == marker:
                marked.add(process)
    return list(filter(_is_running, marked))


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_for(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Wait for processes to end, up to the grace period. Return those that still run."""
    deadline = time.monotonic() + _GRACE
    while True:
        processes = list(filter(_is_running, processes))
        if not processes or time.monotonic() >= deadline:
            return processes
        time.sleep(0.02)
