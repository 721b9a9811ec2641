"""Runs a shell command so that nothing of it outlives the call."""

from __future__ import annotations

import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reprokit.launch import handshake
from reprokit.launch.watch import Seen, Watcher

RANK_SCRIPT = "REPROKIT_RANK_SCRIPT"
_GRACE = 5.0
# In `solver; echo done`, bash's status is echo's. This notes the failures that it passes over.
_NOTE_FAILURES = (
    """trap 'printf "%s\\0" "$? ${PIPESTATUS[*]}" "$BASH_COMMAND" >>"$REPROKIT_FAILURES"' ERR; """
    "set -E; "
)
# These fail in order to say no, or over housekeeping.
_HARMLESS = re.compile(
    r"(\w+=|\(\(|\[\[? |(cat|cmp|command|diff|[ez]?grep|false|kill|let|ls|mkdir|p?kill|pgrep"
    r"|printenv|read|rm|rmdir|test|type|ulimit|unset|which)\b(?![.-]))"
)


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
    own = {handshake.RUN: _mark(folder), "PWD": _mark(folder), "REPROKIT_FAILURES": str(notes)}
    # Through pipes: a file would be emptied by a part that writes to `> /dev/stdout`.
    scribes = [_scribe(log) for log in dict.fromkeys(logs)]
    with scribes[0].stdin or nullcontext(), scribes[-1].stdin or nullcontext():
        shell = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", _NOTE_FAILURES + command],
            cwd=folder,
            env={**variables, **own},
            stdin=subprocess.DEVNULL,
            stdout=scribes[0].stdin,
            stderr=scribes[-1].stdin,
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
            problem = (
                how_it_ended(shell.returncode) or grave or _stragglers(folder, watcher.processes)
            )
    finally:
        stop(folder, watcher.processes)
        notes.unlink(missing_ok=True)
        for child in (shell, *scribes):
            # Never without a limit: a wait that was interrupted may have kept Popen's lock.
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE)
            child.kill()
    if any(scribe.wait() for scribe in scribes):
        problem = problem or "wrote more than could be saved, or left something writing"
    return Ending(problem, seconds, list(watcher.seen.values()), [] if problem else slips)


def _scribe(log: Path) -> subprocess.Popen[bytes]:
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


def how_it_ended(status: int) -> str | None:
    number = -status if status < 0 else status - 128
    with suppress(ValueError):
        return f"was ended by {signal.Signals(number).name}"
    return f"exited with status {status}" if status else None


def _failures(notes: Path) -> tuple[str | None, list[str]]:
    """The first part that must not fail and did, and all that failed."""
    grave, slips = None, []
    fields = notes.read_text(errors="replace").split("\0")
    for statuses, part in zip(fields[::2], fields[1::2], strict=False):
        status, *earlier, _ = map(int, statuses.split())
        piped = next((n for n in earlier if n not in (0, 128 + signal.SIGPIPE)), 0)
        subject = f"what feeds `{part[:200]}`" if piped else f"`{part[:200]}`"
        slips.append(f"went on after {subject} {how_it_ended(piped or status)}")
        benign = status == 128 + signal.SIGPIPE or (status < 126 and _HARMLESS.match(part))
        if piped or not benign:
            grave = grave or f"{slips[-1]}; add `|| true` if that is meant"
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
