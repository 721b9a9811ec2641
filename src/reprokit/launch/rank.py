"""Runs between the launcher and one rank's program, and records that rank on its own node."""

from __future__ import annotations

import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from reprokit.launch import rounding, trace
from reprokit.launch.watch import ProcessWatcher, Seen

_RELAYED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@dataclass(frozen=True)
class Instructions:
    """A recorder's settings. They are an argument, since a launcher may drop variables."""

    folder: str
    """Where it writes its record."""
    variables: dict[str, str]
    """Those that it sets again, since a launcher may have changed them."""
    trace_mpi: bool
    rounding: str | None


def install(
    folder: Path, variables: dict[str, str], *, trace_mpi: bool, direction: str | None = None
) -> Path:
    """Write the script that goes before each rank's program. The ranks report to its folder."""
    # Isolated, since the job's variables may well be meant for another Python.
    paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    code = f"import sys; sys.path = {paths!r}; import {__name__} as rank; rank.main()"
    script = folder.absolute() / "start"
    instructions = json.dumps(
        asdict(Instructions(str(script.parent), variables, trace_mpi, direction))
    )
    start = shlex.join([sys.executable, "-I", "-S", "-c", code, instructions])
    script.write_bytes(os.fsencode(f'{trace.VARIABLE}= {rounding.VARIABLE}= exec {start} "$@"\n'))
    return script


def records(folder: Path) -> list[Seen]:
    """Read what each rank recorded, and take its trace."""
    found = []
    for path in sorted(folder.glob("*.json")):
        seen = Seen(**json.loads(path.read_bytes()))
        seen.trace = trace.take(path.with_suffix(".trace"))
        if not any(process.pid == seen.pid for process in seen.trace):
            seen.trace.insert(0, trace.Process(seen.program, 0))  # it left none of its own
        found.append(seen)
    return found


def main() -> None:
    """Start the rank's program, keep its record up to date, and exit with its status."""
    instructions, command = Instructions(**json.loads(sys.argv[1])), sys.argv[2:]
    seen = Seen.placed_by(os.environ)
    seen.program = command[0]
    record = Path(instructions.folder, f"{seen.host}-{os.getpid()}-{time.time_ns()}.json")
    relay = _Relay(seen) if os.environ.get("PMI_FD", "").isdecimal() else None
    variables = {**os.environ, **instructions.variables}
    variables = trace.variables(variables, record.with_suffix(".trace"), mpi=instructions.trace_mpi)
    variables = rounding.variables(variables, instructions.rounding)
    try:
        child = subprocess.Popen(command, close_fds=False, env=variables)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
    for number in _RELAYED:
        signal.signal(number, lambda caught, _: child.send_signal(caught))
    if relay:
        relay.start()
    seen.pid = child.pid
    watcher = ProcessWatcher(child.pid, seen)
    saved = None
    while True:
        watcher.sample()
        with suppress(subprocess.TimeoutExpired):
            child.wait(watcher.pause)
        seen.status = child.returncode
        if relay and child.returncode is not None:
            relay.join(1)
        # Save early too: when one rank fails, the launcher kills the others without warning.
        state = seen.joined, len(seen.code)
        if child.returncode is not None or state != saved:
            saved = state
            with suppress(OSError):
                record.with_suffix("").write_text(json.dumps(asdict(seen)))
                record.with_suffix("").replace(record)
        if child.returncode is not None:
            sys.exit(child.returncode if child.returncode >= 0 else 128 - child.returncode)


class _Relay(threading.Thread):
    """Passes on the PMI messages between a rank and its launcher, to learn if there are any."""

    def __init__(self, seen: Seen) -> None:
        super().__init__(daemon=True)
        self._seen = seen
        seen.joined = False
        self._launcher = int(os.environ["PMI_FD"])
        self._near, self._far = socket.socketpair()
        os.set_inheritable(self._launcher, False)
        self._far.set_inheritable(True)
        os.environ["PMI_FD"] = str(self._far.fileno())

    def run(self) -> None:
        self._far.close()
        with suppress(OSError), self._near, open(self._launcher, "wb") as launcher:
            while True:
                readable, _, _ = select.select([self._near.fileno(), self._launcher], [], [])
                source = readable[0]
                message = os.read(source, 1 << 16)
                if not message:
                    return
                if source == self._launcher:
                    self._near.sendall(message)
                else:
                    self._seen.joined = True
                    launcher.write(message)
                    launcher.flush()
