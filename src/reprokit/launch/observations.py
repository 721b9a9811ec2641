"""Puts together what was seen of one command: by its trace, its ranks' recorders and from above."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from reprokit.launch import machine, preload, torchrun
from reprokit.launch.trace import Process
from reprokit.launch.watch import Seen

_OF_A_SINGLETON = ("orted", "prte")
_HANDING_OFF = ("ssh", "rsh", "sbatch", "qsub", "bsub")


@dataclass(frozen=True)
class Observations:
    """All that is known of a command's ranks and processes."""

    recorded: Sequence[Seen]
    """The ranks that recorded themselves."""
    watched: Sequence[Seen]
    """The other ranks on this node, and the processes that belong to no rank."""
    processes: Sequence[Process]
    """All that were traced, with the launchers."""
    has_every_rank: bool
    """False if a part of it may have run out of sight, as on another node."""

    @classmethod
    def of(
        cls,
        watched: Sequence[Seen],
        traced: Sequence[Process],
        recorded: Sequence[Seen] = (),
        launcher: str | None = None,
        ranks: int = 1,
    ) -> Observations:
        """Sort the traced processes into ranks, and leave the launchers out.

        `launcher` is the one that the command was given, if it uses any.
        """
        word = os.path.basename(next(iter((launcher or "").split()), ""))
        launchers = {p for p in traced if _is_launcher(p, word)}
        places = {p: Seen.placed_by(p.variables) for p in traced if p not in launchers}
        groups = {(one.rank, one.size): one for one in watched}
        has_ranks = bool(recorded) or any(place.rank is not None for place in places.values())
        for process, place in places.items():
            if has_ranks and place.rank is None and process.parent in launchers:
                launchers.add(process)  # a helper of the launcher's
            else:
                groups.setdefault((place.rank, place.size), place).trace.append(process)
        # The sampler also saw the recorders, which have spoken for themselves.
        others = [one for one in groups.values() if one.rank is None or one.trace or not recorded]
        for one in (*recorded, *others):
            one.code = sorted({*one.code, *(x for p in one.trace for x in p.libraries.values())})
        placed = {one.rank for one in others if one.rank is not None and one.trace}
        # A program that starts MPI by itself gets a daemon of Open MPI's, which starts nothing.
        hands_off = launcher is not None or any(
            machine.is_launcher(p.name) and p.name not in _OF_A_SINGLETON for p in launchers
        )
        accounted = not hands_off or bool(recorded) or len(placed) >= ranks
        remote = any(process.name in _HANDING_OFF for process in places)
        everything = [*traced, *(process for one in recorded for process in one.trace)]
        return cls(recorded, others, everything, accounted and not remote)

    @property
    def all(self) -> list[Seen]:
        return [*self.recorded, *self.watched]

    def code(self) -> set[str]:
        """Return the programs and libraries that were loaded."""
        return {path for one in self.all for path in one.code}

    def unseen(self) -> str | None:
        """Say why some of what it did may be missing from the trace, or None if nothing is."""
        if why := why_untraced(self.all):
            return why
        if not self.has_every_rank:
            return "a part of it ran where it could not be traced, such as on another node"
        return None


def why_untraced(seen: Sequence[Seen]) -> str | None:
    """Say why these ranks' traces are not whole, or None if they are."""
    if not preload.library("_trace"):
        return "reprokit was installed without a C compiler"
    processes = [process for one in seen for process in one.trace]
    if not processes:
        return "it was not traced"
    untraced = next((process for process in processes if not process.ended), None)
    return f"{untraced.name or 'a part of it'} cannot be traced" if untraced else None


def _is_launcher(process: Process, word: str) -> bool:
    # With `python -m torch.distributed.run`, the ranks are called as the launcher is.
    is_named = os.path.basename(process.called) == word and not torchrun.is_rank(process.variables)
    return machine.is_launcher(process.program) or is_named
