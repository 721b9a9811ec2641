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
from reprokit.launch.watch import Seen, Watcher

RANK_SCRIPT = "REPROKIT_RANK_SCRIPT"
_GRACE = 5.0


@dataclass(frozen=True)
class Ending:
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
    """Run it with bash in `folder`, adding its standard output and error to the two `logs`."""
    started = time.monotonic()
    deadline = started + (timeout or math.inf)
    notes = logs[1].absolute().with_name(f".{logs[1].name}.failures")
    notes.write_bytes(b"")
    own = {handshake.RUN: _mark(folder), "PWD": _mark(folder), failures.NOTES: str(notes)}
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
    watcher = Watcher(shell.pid)
    try:
        while shell.returncode is None and time.monotonic() < deadline:
            watcher.look()
            with suppress(subprocess.TimeoutExpired):
                shell.wait(watcher.pause)
        seconds = time.monotonic() - started
        if shell.returncode is None:
            problem: str | None = f"was stopped at its timeout of {timeout:g} s"
        else:
            problem = how_it_ended(shell.returncode) or _stragglers(folder, watcher.processes)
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
    if any(writer.wait() for writer in log_writers):
        problem = problem or "wrote more than could be saved, or left something writing"
    tolerated = [] if problem else [failure.message for failure in passed_over]
    return Ending(problem, seconds, list(watcher.seen.values()), tolerated)


def _log_writer(log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file, start_new_session=True)


def stop(folder: Path, known: Collection[psutil.Process] = ()) -> None:
    """End what was started in this folder. Gently first, so that launchers end remote ranks."""
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not (left := _alive(folder, known)):
            return
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
        _outlasting(left)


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
            if process.pid != os.getpid() and process.environ().get(handshake.RUN) == mark:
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
