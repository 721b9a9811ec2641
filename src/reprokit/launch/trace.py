"""Preloads the libraries of `src/trace/` into a program, and reads what they noted of it."""

from __future__ import annotations

import bisect
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reprokit.launch import preload

VARIABLE = "REPROKIT_TRACE"
"""Names the trace. A user sets it to `off`; it is empty for reprokit's own processes."""
WRITING = ("write", "append", "update")
"""The actions of a `FileUse` that may change the file."""
_FIELDS = 6
_AS_CALLED = -1
"""The address under which the path of the program itself is noted."""
_NANOSECONDS = 1e9


class FileUse(NamedTuple):
    """One access of a process to a path."""

    time: float
    action: str
    """It was opened to `read`, to `update` (read and write), to `write` anew or to `append`. Or it
    was a folder to `list`. Or it was looked for, and found `present` or `absent`; it was
    `missed` if it was absent when it was to be read."""
    path: str


@dataclass(frozen=True)
class Thread:
    """A thread that a process started."""

    library: str
    """The file name of the code that it ran."""
    started: float
    ended: float
    cpu_seconds: float


@dataclass(eq=False)
class Process:
    """One program in one process. After an `exec`, the same process id is another of these."""

    program: str
    started: float
    parent: Process | None = None
    is_fork: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    """Those by which a launcher tells it its rank."""
    arguments: list[str] = field(default_factory=list)
    script: str | None = None
    """What followed `-c` in its arguments."""
    pid: int | None = None
    ended: float | None = None
    """None if it was not seen to its end: it is static, it bypasses the C library, or the like."""
    went_on: bool = False
    """Whether it ended by starting another program in its place."""
    cut_off: bool = False
    """Whether it is a rank's program that was started without the rank's variables."""
    is_own: bool = False
    """Whether it only handed over to one of reprokit's own programs."""
    status: int = 0
    """Its exit code, or its signal as a negative number, if its parent asked for that."""
    cpu_seconds: float = 0.0
    libraries: dict[int, str] = field(default_factory=dict)
    """By the address at which each was loaded."""
    files: list[FileUse] = field(default_factory=list)
    threads: list[Thread] = field(default_factory=list)
    more_threads: int = 0
    worlds: list[int] = field(default_factory=list)
    """The size of MPI_COMM_WORLD when it started MPI, or 0 if that could not be asked."""
    starting_mpi: tuple[float, float] = (0.0, 0.0)
    """From when to when it was starting MPI, which looks at all the hardware."""
    ports: set[int] = field(default_factory=set)
    devices: set[str] = field(default_factory=set)
    devices_of_mpi: set[str] = field(default_factory=set)
    """Those that were opened while MPI was starting."""

    @property
    def name(self) -> str:
        """The program's file name. For a script, that is its interpreter's."""
        return os.path.basename(self.program)

    @property
    def is_shell(self) -> bool:
        return self.name in ("ash", "bash", "dash", "ksh", "sh", "zsh")

    @property
    def called(self) -> str:
        """The path by which it was started: a link's or a script's own."""
        return self.libraries.get(_AS_CALLED, self.program)

    def was_starting_mpi(self, time: float) -> bool:
        return self.starting_mpi[0] <= time <= self.starting_mpi[1]


def variables(given: Mapping[str, str], trace: Path, *, mpi: bool = False) -> dict[str, str]:
    """Return the variables with which a program, and all that it starts, leaves a trace."""
    if not preload.can_load("_trace") or given.get(VARIABLE) == "off":
        return dict(given)
    names = ["_trace", "_trace_mpi"] if mpi else ["_trace"]
    return preload.variables(given, names) | {VARIABLE: str(trace.absolute())}


def take(trace: Path) -> list[Process]:
    """Read the trace of each host, and delete it. The processes come in the order of starting."""
    processes = []
    for path in sorted(trace.parent.iterdir()):
        if path.name.startswith(f"{trace.name}."):
            reader = _Reader()
            for note in _notes(path):
                reader.add(note)
            processes += reader.finish()
            path.unlink()
    return processes


@dataclass(frozen=True, slots=True)
class _Note:
    """One entry of a trace. What its number and two strings mean depends on its kind."""

    kind: str
    pid: int
    time: float
    number: int
    first: str
    second: str


def _notes(path: Path) -> Iterator[_Note]:
    fields = os.fsdecode(path.read_bytes()).split("\0")[:-1]
    for start in range(0, len(fields) - _FIELDS + 1, _FIELDS):
        kind, pid, time, number, first, second = fields[start : start + _FIELDS]
        try:
            yield _Note(kind, int(pid), int(time) / _NANOSECONDS, int(number), first, second)
        except ValueError:  # cut short by a full disk, so the later processes are never seen to end
            return


class _Reader:
    """Follows the notes of one host."""

    def __init__(self) -> None:
        self._all: dict[Process, None] = {}
        self._current: dict[int, Process] = {}
        self._before_exec: dict[int, Process | None] = {}
        """Where a new program is due, the one that asked for it."""
        self._starts: Counter[int] = Counter()
        self._spawned: list[_Note] = []

    def add(self, note: _Note) -> None:
        process = self._current.get(note.pid)
        match note.kind:
            case "start":
                self._start(note)
            case "fork":
                self._fork(note)
            case "spawn":  # the child may have noted its own start before this
                self._spawned.append(note)
            case "exec":
                self._exec(note, process)
            case "exec failed":
                self._undo_exec(note)
            case _ if process:
                self._describe(process, note)
            case _:  # the child of a `vfork`, on its way to another program
                self._enter(note.pid, Process("", note.time, is_fork=True, ended=note.time))
                self._describe(self._current[note.pid], note)

    def finish(self) -> list[Process]:
        for note in self._spawned:
            if not self._starts[note.pid]:
                self._all[Process(note.first, note.time, cut_off=not note.number)] = None
        return [process for process in self._all if not process.is_own]

    def _enter(self, pid: int, process: Process) -> None:
        process.pid = pid
        self._all[process] = None
        self._current[pid] = process

    def _start(self, note: _Note) -> None:
        self._starts[note.pid] += 1
        earlier = self._current.get(note.pid)
        if note.pid in self._before_exec:
            del self._all[self._current[note.pid]]  # it stood for a program that might not tell
            earlier = self._before_exec.pop(note.pid)
        if earlier and earlier.ended is None:  # through `execl`, which is not hooked
            earlier.ended, earlier.went_on = note.time, True
        self._enter(note.pid, Process(note.first, note.time, self._current.get(note.number)))

    def _fork(self, note: _Note) -> None:
        parent = self._current.get(note.number) or Process("", note.time)
        child = Process(parent.program, note.time, parent, True, parent.variables)
        child.libraries = dict(parent.libraries)
        self._before_exec.pop(note.pid, None)
        self._enter(note.pid, child)

    def _exec(self, note: _Note, process: Process | None) -> None:
        unseen = Process(note.first, note.time, cut_off=not note.number)
        if process:
            process.ended, process.went_on = note.time, True
            unseen.parent, unseen.variables = process.parent, process.variables
        self._before_exec[note.pid] = process
        self._enter(note.pid, unseen)

    def _undo_exec(self, note: _Note) -> None:
        if note.pid in self._before_exec:
            del self._all[self._current.pop(note.pid)]
            if earlier := self._before_exec.pop(note.pid):
                earlier.ended, earlier.went_on = None, False
                self._current[note.pid] = earlier

    def _describe(self, process: Process, note: _Note) -> None:
        match note.kind:
            case "read" | "update" | "write" | "append" | "list" | "present" | "absent" | "missed":
                path = os.path.join(note.second, note.first)
                process.files.append(FileUse(note.time, note.kind, path))
            case "library" if note.first:
                path = os.path.join(note.second, note.first)
                if not note.first.startswith("linux-"):  # the kernel's vdso
                    process.files.append(FileUse(note.time, "read", path))
                process.libraries[note.number] = path
            case "library":
                process.libraries[note.number] = process.program
            case "variable":
                key, _, value = note.first.partition("=")
                process.variables[key] = value
            case "arguments":
                process.arguments = note.first.split("\x1f")[:-1]
            case "script":
                process.script = process.script or note.first
            case "thread":
                started, cpu = int(note.second) / _NANOSECONDS, note.number / _NANOSECONDS
                code = _library_at(process.libraries, int(note.first))
                process.threads.append(Thread(code, started, note.time, cpu))
            case "more threads":
                process.more_threads = note.number
            case "mpi starting":
                process.starting_mpi = (process.starting_mpi[0] or note.time, math.inf)
            case "world":
                process.starting_mpi = (process.starting_mpi[0] or note.time, note.time)
                process.worlds.append(note.number)
            case "port":
                process.ports.add(note.number)
            case "device" if process.was_starting_mpi(note.time):
                process.devices_of_mpi.add(note.first)
            case "device":
                process.devices.add(note.first)
            case "end":
                process.ended, process.cpu_seconds = note.time, note.number / _NANOSECONDS
            case "own":
                process.is_own = True
            case "status":
                process.status = note.number
                if note.number < 0 and note.pid not in self._before_exec:
                    process.ended = process.ended or note.time


def _library_at(libraries: Mapping[int, str], address: int) -> str:
    starts = sorted(libraries)
    position = bisect.bisect_right(starts, address)
    return os.path.basename(libraries[starts[position - 1]]) if position else ""
