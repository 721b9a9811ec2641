"""Whether a run ran as asked, judged from what was seen of it."""

from __future__ import annotations

import mmap
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

from reprokit.launch.watch import Seen

CONFIRMED, UNCONFIRMED, CONTRADICTED = STATUSES = ("confirmed", "unconfirmed", "contradicted")

_OPEN_MPI, _MPICH = "Open MPI", "MPICH"
_LIBRARIES = {
    _OPEN_MPI: re.compile(r"libmpi\.so\.[248]0\b.*|libopen-pal.*"),
    _MPICH: re.compile(r"libmpi(ch|_\w+)?\.so\.12\b.*"),
    "MPI": re.compile(r"libmpi(_abi)?\.so.*"),
}
_DEAF = (("pmi", _OPEN_MPI), ("pmix", _MPICH))
_LAUNCHERS = {
    _OPEN_MPI: "'mpiexec.openmpi -n {ranks}' or 'srun --mpi=pmix -n {ranks}'",
    _MPICH: "MPICH's own mpiexec or 'srun --mpi=pmi2 -n {ranks}'",
}


@dataclass(frozen=True)
class Check:
    what: str
    asked: str
    status: str
    seen: str


def overall(checks: Sequence[Check]) -> str:
    return max((check.status for check in checks), key=STATUSES.index, default=CONFIRMED)


def library(seen: Sequence[Seen]) -> tuple[str, str] | None:
    """The family and the path of the MPI library that was loaded."""
    for family, name in _LIBRARIES.items():
        for path in (path for one in seen for path in one.code):
            if name.fullmatch(PurePath(path).name):
                return family, path
    return None


def ranks(
    asked: int,
    recorded: Sequence[Seen],
    watched: Sequence[Seen],
    *,
    finished: bool,
    logged: bool,
    sized: bool,
) -> Check:
    """`recorded` by the ranks themselves, or else `watched` from above.

    `logged` if `confirm` matched, and `sized` if a watched world had the size that it should.
    """
    launches = defaultdict(list)
    for one in recorded or [one for one in watched if one.rank is not None]:
        launches[one.program].append(one)
    size = next((one.size for one in watched if one.size and one.rank is not None), None)
    if size and not (recorded or sized):
        seen = f"the launcher made a world of {size}; pass it {{ranks}}"
        return Check("ranks", str(asked), CONTRADICTED, seen)
    findings = [
        _launch(
            asked, launch, counted=bool(recorded) and finished, finished=finished, logged=logged
        )
        for launch in launches.values()
    ]
    status, seen = max(
        findings or [_no_launch(asked, watched)], key=lambda found: STATUSES.index(found[0])
    )
    if status == UNCONFIRMED and logged:
        status, seen = CONFIRMED, f"the log says so; {seen}"
    return Check("ranks", str(asked), status, seen)


def _no_launch(asked: int, watched: Sequence[Seen]) -> tuple[str, str]:
    if asked == 1:
        return CONFIRMED, "no launcher started more"
    busy = max((one.threads for one in watched), default=0)
    return UNCONFIRMED, f"no MPI rank was seen, and at most {busy} threads at work at once"


def _launch(
    asked: int, launch: Sequence[Seen], *, counted: bool, finished: bool, logged: bool
) -> tuple[str, str]:
    first = launch[0]
    program = first.program or "the program"
    started = len(launch) if first.rank is None else len({one.rank for one in launch})
    if counted and started != asked and (first.rank is not None or started < asked):
        return CONTRADICTED, (
            f"the launcher started {started} of {program} where {asked} were asked for; "
            "give `launcher` the count, as in 'mpiexec -n {ranks}'"
        )
    if asked == 1:
        return CONFIRMED if started == 1 else UNCONFIRMED, f"{started} process"
    family, _ = library(launch) or (None, None)
    joined = [_joined(one, library([one])) for one in launch]
    if all(joined) and started == asked:
        return CONFIRMED, f"{started} ranks in one world of {first.size or started}"
    if family and False in joined and (finished or _mismatched(first, family)):
        return CONTRADICTED, (
            f"{program} uses {family}, but the launcher is not that library's, so it ran as "
            f"{asked} separate worlds of size 1; set `launcher` to "
            f"{_LAUNCHERS.get(family, 'the mpiexec of the MPI that it was built with')}"
        )
    if False in joined and finished and not logged:
        return CONTRADICTED, (
            f"{asked} copies of {program} were started, but they never joined an MPI world; use "
            "its MPI build or, if it shares out its work in another way, add `confirm`"
        )
    return UNCONFIRMED, f"{started} processes, which could not be seen to join one world"


def _joined(one: Seen, loaded: tuple[str, str] | None) -> bool | None:
    if one.joined is not None:
        return one.joined
    family = loaded[0] if loaded else None
    if family and _mismatched(one, family):
        return False
    if (one.channel, family) in (("pmi", _MPICH), ("pmix", _OPEN_MPI)):
        return True
    unlinked = one.code and one.channel and not family and not any(map(_holds_mpi, one.code))
    return False if unlinked else None


@cache
def _holds_mpi(path: str) -> bool:
    """As a program does that is linked statically."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as code:
            return code.find(b"MPI_Init") >= 0
    except (OSError, ValueError):
        return False


def _mismatched(one: Seen, family: str) -> bool:
    """Whether the library cannot speak to the launcher, unless through a PMI library of its own."""
    if one.channel != "srun" and (one.channel, family) not in _DEAF:
        return False
    # Open MPI always loads libpmix, which is of no use with these launchers.
    bridge = r"libpmi2?\.so.*" if family == _OPEN_MPI else r"libpmi[2x]?\.so.*"
    return not any(re.fullmatch(bridge, PurePath(path).name) for path in one.code)


def threads(asked: int, seen: Sequence[Seen]) -> Check:
    busy = max((one.threads for one in seen), default=0)
    if busy > 1:
        return Check("threads", str(asked), CONFIRMED, f"{busy} at work at once")
    return Check("threads", str(asked), UNCONFIRMED, "a second thread was never seen at work")


def gpu(seen: Sequence[Seen], *, in_sight: bool) -> Check:
    """`in_sight` if the run finished and none of it can have been on another node, unwatched."""
    if any(one.gpu for one in seen):
        return Check("device", "gpu", CONFIRMED, "it opened a GPU")
    if in_sight and seen and all(one.gpu is False for one in seen):
        message = "it never opened a GPU, so it ran on the CPU; use its GPU build and options"
        return Check("device", "gpu", CONTRADICTED, message)
    return Check("device", "gpu", UNCONFIRMED, "a GPU was there, but its use could not be seen")
