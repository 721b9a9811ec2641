"""Judges from what was seen whether a run had the ranks and the device that were asked for.

Only what was seen confirms. What was not seen contradicts only where it would have been.
"""

from __future__ import annotations

import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

from reprokit.launch import machine, preload, torchrun
from reprokit.launch.observations import why_untraced
from reprokit.launch.trace import WRITING, Process
from reprokit.launch.watch import Seen, pmix_ports

CONFIRMED, UNCONFIRMED, CONTRADICTED = STATUSES = ("confirmed", "unconfirmed", "contradicted")

_OPEN_MPI, _MPICH = "Open MPI", "MPICH"
_LIBRARIES = {
    _OPEN_MPI: re.compile(r"libmpi\.so\.[248]0\b.*|libopen-pal.*"),
    _MPICH: re.compile(r"libmpi(ch|_\w+)?\.so\.12\b.*"),
    "MPI": re.compile(r"libmpi(_abi)?\.so.*"),
}
_INCOMPATIBLE = (("pmi", _OPEN_MPI), ("pmix", _MPICH))
_PASS_THE_COUNT = "give the launcher the count, as in 'mpiexec -n {ranks}'"
_LAUNCHERS = {
    _OPEN_MPI: "'mpiexec.openmpi -n {ranks}' or 'srun --mpi=pmix -n {ranks}'",
    _MPICH: "MPICH's own mpiexec or 'srun --mpi=pmi2 -n {ranks}' (on a Cray, --mpi=cray_shasta)",
}


@dataclass(frozen=True)
class Check:
    """One thing that was asked of a run, with its status and the evidence in words."""

    what: str
    asked: str
    status: str
    seen: str


def overall(checks: Sequence[Check]) -> str:
    """Return the worst status among these checks."""
    return max((check.status for check in checks), key=STATUSES.index, default=CONFIRMED)


def library(seen: Sequence[Seen]) -> tuple[str, str] | None:
    """Return the family and the path of the MPI library that was loaded."""
    for family, name in _LIBRARIES.items():
        for path in (path for one in seen for path in one.code):
            if name.fullmatch(PurePath(path).name):
                return family, path
    return None


@dataclass(frozen=True)
class RankQuestion:
    """The question whether a run had its ranks, with what is known besides their observations."""

    asked: int
    finished: bool
    logged: bool
    """Whether `confirm` matched."""
    several_programs: bool
    """As in `a : -n 1 b`, whose world is larger than the count that the launcher was given."""
    launched: bool = True
    """Whether the command holds `{launcher}`."""

    def check(self, recorded: Sequence[Seen], watched: Sequence[Seen]) -> Check:
        """Judge the ranks that recorded themselves, or else those that were watched from above."""
        of_torchrun = [one for one in watched if one.channel == torchrun.CHANNEL]
        if of_torchrun and not recorded and (self.launched or self.asked > 1):
            return self._check(*self._torchrun(of_torchrun))
        # An audit that does not use `ranks` may start any number through torchrun.
        placed = [one for one in watched if one.rank is not None and one not in of_torchrun]
        sized = [one for one in placed if one.size == self.asked or self.several_programs]
        size = next((one.size for one in placed if one.size), None)
        if size and not (recorded or sized):
            seen = f"the launcher made a world of {size}; {_PASS_THE_COUNT}"
            return Check("ranks", str(self.asked), CONTRADICTED, seen)
        launches = defaultdict(list)
        for one in recorded or sized or placed:
            launches[one.program].append(one)
        findings = [self._launch(launch, bool(recorded)) for launch in launches.values()]
        status, seen = max(
            findings or [self._no_launch(watched)], key=lambda found: STATUSES.index(found[0])
        )
        ranks = [one for launch in launches.values() for one in launch]
        serial = _serial_writer([one for one in watched if one.rank is None])
        if status == CONFIRMED and self.asked > 1 and serial and _wrote_nothing(ranks):
            status, seen = UNCONFIRMED, f"the ranks wrote no file, and {serial.name} ran alone"
        return self._check(status, seen)

    def _check(self, status: str, seen: str) -> Check:
        if status == UNCONFIRMED and self.logged:
            status, seen = CONFIRMED, f"the log says so; {seen}"
        return Check("ranks", str(self.asked), status, seen)

    def _torchrun(self, seen: Sequence[Seen]) -> tuple[str, str]:
        """Return the status and evidence for the ranks that torchrun started."""
        asked = self.asked
        ranks = [one for one in seen if one.size == asked]
        if not ranks:
            fix = "give it `--nproc-per-node {ranks}`"
            return CONTRADICTED, f"torchrun made a world of {seen[0].size}; {fix}"
        if asked == 1:
            return CONFIRMED, "1 process"
        if all(torchrun.reached_store(one.trace) for one in ranks) and any(
            torchrun.reached_another(one.trace) for one in ranks
        ):
            return CONFIRMED, f"{asked} ranks of torchrun in one world of {asked}"
        connected = any(process.ports for one in ranks for process in one.trace)
        is_known = self.finished and all(one.is_traced for one in ranks)
        if is_known and self.launched and not (connected or self.logged):
            return CONTRADICTED, (
                f"torchrun started {asked} copies, but they never met; call `init_process_group` "
                "or, if it shares out its work in another way, add `confirm`"
            )
        why = _since_unseen(ranks)
        return UNCONFIRMED, f"torchrun's {asked} ranks could not be seen to join one world{why}"

    def _no_launch(self, watched: Sequence[Seen]) -> tuple[str, str]:
        """Return the status and evidence for a run in which no launcher's rank was seen."""
        if self.asked == 1:
            return CONFIRMED, "no launcher started more"
        sizes = _world_sizes(watched)
        if self.asked in sizes:
            return CONFIRMED, f"it was in a world of {self.asked}"
        if sizes and all(one.is_traced for one in watched) and not self.logged:
            return CONTRADICTED, f"it was in a world of {max(sizes)}; start it with {{launcher}}"
        fix = "set `confirm` to a line of its log that shows the number of ranks"
        return UNCONFIRMED, f"no MPI rank was seen; {fix}"

    def _launch(self, launch: Sequence[Seen], is_recorded: bool) -> tuple[str, str]:
        """Return the status and evidence for the ranks of one program."""
        asked, first = self.asked, launch[0]
        started = len(launch) if first.rank is None else len({one.rank for one in launch})
        miscounted = started != asked and (first.rank is not None or started < asked)
        if is_recorded and self.finished and miscounted:
            return CONTRADICTED, (
                f"the launcher started {started} of {_name(first)} where {asked} were asked for; "
                "give `launcher` the count, as in 'mpiexec -n {ranks}'"
            )
        if asked == 1:
            return CONFIRMED if started == 1 else UNCONFIRMED, f"{started} process"
        sizes = {max(_world_sizes([one]), default=0) for one in launch} - {0}
        if 1 in sizes:
            return CONTRADICTED, self._apart(launch)
        wrong = [n for n in sizes if n < asked or (n > asked and not self.several_programs)]
        if wrong:
            return CONTRADICTED, f"it was in a world of {wrong[0]}; {_PASS_THE_COUNT}"
        serial = _serial_writer(launch) if self.finished else None
        if serial:
            return CONTRADICTED, self._never_started(serial.name, launch)
        joined = [_joined(one) for one in launch]
        if any(has_joined is False for has_joined in joined):
            return self._not_joined([one for one in launch if _joined(one) is False], started)
        # One rank that was told the size of its world speaks for those on other nodes too.
        if sizes or (all(joined) and started == asked):
            return CONFIRMED, f"{asked} ranks in one world of {max(sizes or [first.size or asked])}"
        return UNCONFIRMED, f"it could not be seen to join one world{_since_unseen(launch)}"

    def _not_joined(self, lone: Sequence[Seen], started: int) -> tuple[str, str]:
        """Return the status and evidence for ranks that never met the others."""
        family, _ = library(lone) or (None, None)
        program = _name(lone[0])
        never_started = lone[0].is_traced and not any(p.worlds for p in lone[0].trace)
        if any(process.cut_off for process in lone[0].trace) and not self.logged:
            return CONTRADICTED, (
                f"{program} dropped the launcher's environment variables, so its {self.asked} "
                "ranks could not find each other; have it pass them on"
            )
        if family and never_started and self.finished:
            return CONTRADICTED, self._never_started(program, lone)
        if family and not never_started and (self.finished or _mismatched(lone[0], family)):
            return CONTRADICTED, self._apart(lone)
        if self.finished and not self.logged:
            return CONTRADICTED, (
                f"{self.asked} copies of {program} were started, but they never joined an MPI "
                "world; use its MPI build or, if it shares out its work in another way, add "
                "`confirm`"
            )
        return UNCONFIRMED, f"{started} processes, which joined no MPI world"

    def _never_started(self, program: str, launch: Sequence[Seen]) -> str:
        family, _ = library(launch) or ("MPI", None)
        return (
            f"{program} is built with {family}, but never called MPI_Init, so each of its "
            f"{self.asked} copies did the whole job; give it its option for a parallel run"
        )

    def _apart(self, launch: Sequence[Seen]) -> str:
        family, _ = library(launch) or ("MPI", None)
        return (
            f"{_name(launch[0])} uses {family}, but could not reach the launcher, so it ran as "
            f"{self.asked} separate worlds of size 1; set `launcher` to "
            f"{_LAUNCHERS.get(family, 'the mpiexec of the MPI that it was built with')}"
        )


def _name(one: Seen) -> str:
    return one.program or next((p.name for p in reversed(one.trace) if p.name), "the program")


def _serial_writer(seen: Sequence[Seen]) -> Process | None:
    """Return a program that is built with MPI, and wrote files without having started it."""
    for process in (process for one in seen for process in one.trace):
        names = [PurePath(path).name for path in process.libraries.values()]
        has_mpi = any(known.fullmatch(name) for known in _LIBRARIES.values() for name in names)
        is_serial = process.ended and not (process.is_fork or process.worlds or process.ports)
        if (
            has_mpi
            and is_serial
            and not machine.is_launcher(process.name)
            and _wrote_files(process)
        ):
            return process
    return None


def _wrote_nothing(ranks: Sequence[Seen]) -> bool:
    is_known = bool(ranks) and all(one.is_traced for one in ranks)
    return is_known and not any(_wrote_files(process) for one in ranks for process in one.trace)


def _wrote_files(process: Process) -> bool:
    """Say whether a process wrote files, other than those that come and go with MPI."""
    writing = (use for use in process.files if use.action in WRITING)
    return any(not machine.is_passing(use.path) for use in writing)


def _world_sizes(seen: Sequence[Seen]) -> set[int]:
    return {size for one in seen for process in one.trace for size in process.worlds if size}


def _joined(one: Seen) -> bool | None:
    """Say whether a rank met the others. None where that could not be seen."""
    if _world_sizes([one]):
        return True
    if any(str(port) in pmix_ports(p.variables) for p in one.trace for port in p.ports):
        return True
    if one.joined is not None:
        return one.joined
    started_mpi = any(process.worlds for process in one.trace)
    unseen = [process for process in one.trace if not process.ended]
    if unseen and not started_mpi and all(process.cut_off for process in unseen):
        return False
    if one.is_traced and one.channel == "pmix" and any(pmix_ports(p.variables) for p in one.trace):
        return False  # it never called on the launcher
    family, _ = library([one]) or (None, None)
    if one.is_traced and not started_mpi and (family or not any(map(_holds_mpi, one.code))):
        return False
    return False if family and _mismatched(one, family) else None


def _since_unseen(seen: Sequence[Seen]) -> str:
    why = why_untraced(seen)
    return f", since {why}" if why else ""


@cache
def _holds_mpi(path: str) -> bool:
    """Say whether a file has an MPI linked into it."""
    if path == preload.library("_trace_mpi"):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
            return code.find(b"MPI_Init") >= 0
    except (OSError, ValueError):
        return False


def _mismatched(one: Seen, family: str) -> bool:
    """Say whether this MPI cannot speak the launcher's protocol, even through a PMI library."""
    if one.channel != "srun" and (one.channel, family) not in _INCOMPATIBLE:
        return False
    # Open MPI always loads libpmix, which is of no use with these launchers.
    bridge = r"libpmi2?\.so.*" if family == _OPEN_MPI else r"libpmi[2x]?\.so.*"
    return not any(re.fullmatch(bridge, PurePath(path).name) for path in one.code)


def device(asked: str | None, seen: Sequence[Seen], *, in_sight: bool) -> Check | None:
    """Judge the use of a GPU. `in_sight` if the run finished, and no rank of it went unseen."""
    opened = [_opened_gpu(one) for one in seen]
    if asked == "cpu" and any(opened):
        fix = "hide the GPU from it, or use its option for the CPU"
        return Check("device", "cpu", CONTRADICTED, f"it opened a GPU; {fix}")
    if asked == "cpu" and machine.gpu_files() and (None in opened or not in_sight):
        return Check("device", "cpu", UNCONFIRMED, f"it may have used a GPU{_since_unseen(seen)}")
    if asked != "gpu":
        return None
    if any(opened):
        return Check("device", "gpu", CONFIRMED, "it opened a GPU")
    by_mpi = any(process.devices_of_mpi for one in seen for process in one.trace)
    if in_sight and set(opened) == {False} and not by_mpi:
        message = "it never opened a GPU, so it ran on the CPU; use its GPU build and options"
        return Check("device", "gpu", CONTRADICTED, message)
    message = f"a GPU was there, but its use could not be seen{_since_unseen(seen)}"
    return Check("device", "gpu", UNCONFIRMED, message)


def _opened_gpu(one: Seen) -> bool | None:
    if any(machine.GPU_FILE.fullmatch(path) for process in one.trace for path in process.devices):
        return True
    if one.gpu is None:
        return None
    if one.is_traced or not (one.trace or one.code):  # the latter is a launcher alone
        return False
    return one.gpu or None  # a look now and then can miss it


def opened_gpu(seen: Sequence[Seen]) -> bool:
    """Say whether any rank was seen to open a GPU."""
    return any(map(_opened_gpu, seen))
