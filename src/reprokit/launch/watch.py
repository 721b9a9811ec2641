"""Observes a program from outside, by sampling its processes now and then.

That finds what must be ended, and stands in for the trace of a program that leaves none.
"""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from reprokit.launch import machine, torchrun
from reprokit.launch.trace import Process

_RANK_VARIABLES = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_CODE = re.compile(r"^\S+ ..x. \S+ \S+ \S+ +(/.*)$", re.MULTILINE)


@dataclass
class Seen:
    """One rank with all its processes, or, without a rank, the processes that belong to none."""

    rank: int | None = None
    size: int | None = None
    channel: str | None = None
    """How the launcher offers its ranks to meet: `pmi`, `pmix`, `torch`, or `srun` for no way."""
    joined: bool | None = None
    """Whether the program took up that offer; None where that could not be seen."""
    program: str = ""
    pid: int | None = None
    status: int | None = None
    host: str = field(default_factory=lambda: os.uname().nodename)
    cpu: str = field(default_factory=machine.cpu)
    processes: int = 0
    memory: int = 0
    gpu: bool | None = field(default_factory=lambda: False if machine.gpu_files() else None)
    """Whether it opened one; None where the machine has no files that would show it."""
    code: list[str] = field(default_factory=list)
    """The programs and libraries that it loaded."""
    trace: list[Process] = field(default_factory=list)
    """Its processes as they noted themselves, without the launcher's. Added when the run ends."""

    @property
    def is_traced(self) -> bool:
        """Whether all that it did was noted, so that what is not in its trace did not happen."""
        return bool(self.trace) and all(process.ended for process in self.trace)

    @classmethod
    def placed_by(cls, variables: Mapping[str, str]) -> Seen:
        """Return an empty record with the rank and world size that a launcher's variables give."""
        if not torchrun.is_rank(variables):
            return cls.placed_for_mpi(variables)
        size = variables.get("WORLD_SIZE", "")
        return cls(
            int(variables["RANK"]), int(size) if size.isdecimal() else None, torchrun.CHANNEL
        )

    @classmethod
    def placed_for_mpi(cls, variables: Mapping[str, str]) -> Seen:
        """Do as `placed_by`, but only for a launcher that can start an MPI world."""
        for rank, size in _RANK_VARIABLES:
            if variables.get(rank, "").isdecimal():
                known = int(variables[size]) if variables.get(size, "").isdecimal() else None
                return cls(int(variables[rank]), known, _channel(variables))
        return cls()


def _channel(variables: Mapping[str, str]) -> str | None:
    """Return the protocol that the launcher offers a rank with these variables."""
    if "PMI_FD" in variables or "PMI_PORT" in variables:
        return "pmi"
    if pmix_ports(variables):
        return "pmix"
    return "srun" if "SLURM_PROCID" in variables and "PMI_RANK" not in variables else None


def pmix_ports(variables: Mapping[str, str]) -> set[str]:
    """Return the ports at which the launcher waits for this rank."""
    addresses = (value for key, value in variables.items() if key.startswith("PMIX_SERVER_URI"))
    return {address.rpartition(":")[2] for address in addresses}


class ProcessWatcher:
    """Samples a process and those below it. Their variables tell the ranks apart."""

    def __init__(self, pid: int, one_rank: Seen | None = None) -> None:
        """Start watching. With `one_rank`, all that is seen belongs to that rank."""
        self._root = psutil.Process(pid)
        self._one_rank = one_rank
        self._started = time.monotonic()
        self.seen: dict[tuple[int | None, int | None], Seen] = {}
        self.processes: set[psutil.Process] = set()

    @property
    def pause(self) -> float:
        """The seconds until the next sample: few at first, so as not to miss a short program."""
        return min(max((time.monotonic() - self._started) / 20, 0.02), 1.0)

    def sample(self) -> None:
        """Add each process's memory, libraries and devices to the record of its rank."""
        memories = defaultdict(list)
        for process in self._family():
            self.processes.add(process)
            with suppress(psutil.Error, OSError):
                variables = process.environ()
                # A launcher's daemon inherits the rank variables of the Slurm task that it runs in.
                is_launcher = machine.is_launcher(process.name())
                placed = self._one_rank or Seen.placed_by({} if is_launcher else variables)
                seen = self.seen.setdefault((placed.rank, placed.size), placed)
                memories[seen.rank, seen.size].append(process.memory_info().rss)
                if not is_launcher:
                    _inspect(process, variables, seen)
        for place, sizes in memories.items():
            seen = self.seen[place]
            seen.processes = max(seen.processes, len(sizes))
            seen.memory = max(seen.memory, sum(sizes))

    def _family(self) -> Iterator[psutil.Process]:
        with suppress(psutil.Error):
            yield from (self._root, *self._root.children(recursive=True))


def _inspect(process: psutil.Process, variables: Mapping[str, str], seen: Seen) -> None:
    """Note what a process has loaded, and whether it reached the launcher or opened a GPU."""
    if seen.channel == "pmix" and not seen.joined:
        ports = pmix_ports(variables)
        peers = (link.raddr for link in process.net_connections("tcp"))
        if any(peer and str(peer.port) in ports for peer in peers):
            seen.joined = True
    # psutil's own lists take far longer than these reads, and leave out devices.
    folder = Path(f"/proc/{process.pid}")
    maps = (folder / "maps").read_text(errors="surrogateescape")
    seen.code = sorted({*seen.code, *_CODE.findall(maps)})
    if seen.gpu is False:
        seen.gpu = any(machine.GPU_FILE.fullmatch(os.readlink(fd)) for fd in folder.glob("fd/*"))
