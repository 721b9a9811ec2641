"""A walk that gives whole members of a group to MPI ranks or forked processes.

The result is the same as that of one process. A worker therefore gives up a member whose findings
depend on the members before it, and also one that is so large that all should share it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Aligned, Site
from reprokit.core.compare.links import MANY_GROUPS, Links, Mark
from reprokit.core.compare.tally import Tally
from reprokit.core.compare.walk import Walk
from reprokit.core.evidence.budget import Budget
from reprokit.core.noise.model import RoundNoise
from reprokit.core.pair import Pair
from reprokit.core.parallel import distribution
from reprokit.core.parallel.distribution import NeedsAllWorkers
from reprokit.core.place import Place, path_of
from reprokit.core.scope import RuleUsage
from reprokit.core.tree import Node


class ParallelWalk(Walk):
    """The main walk. It merges what the workers found, and visits the other members itself."""

    def __init__(self, aligner: Aligner, budget: Budget, noise: RoundNoise | None = None) -> None:
        super().__init__(aligner, budget, noise=noise)
        self.refused: set[Mark] = set()
        """The groups that made a worker give up, so that it does so at once the next time."""

    def schedule(self, place: Place, members: list[Pair], *, forkable: bool) -> Iterator[Pair]:
        if distribution.is_possible(len(members), forkable=forkable):
            return self._distribute(place, members)
        return iter(members)

    def _distribute(self, place: Place, members: list[Pair]) -> Iterator[Pair]:
        topic = f"{path_of(place)}, with {len(members):,} members"
        work = _Worker(self).walk
        for member, outcome in distribution.distribute(topic, members, work):
            if outcome is None:
                yield member
            else:
                self.tally.add(outcome.tally)
                self.rulebook.usage.add(outcome.usage)
                self.links.count(outcome.groups)


class _Outcome(NamedTuple):
    """What a worker found in one member."""

    tally: Tally
    usage: RuleUsage
    groups: int


class _Worker:
    """Walks the members of one group that fall to this process, on one budget."""

    def __init__(self, main: ParallelWalk) -> None:
        self._main = main
        self._budget = main.budget.copy()

    def walk(self, member: Pair, most_members: float) -> _Outcome:
        links = _WorkerLinks(self._main.links.entered, self._main.refused)
        walk = _WorkerWalk(self._main, self._budget.copy(), links, most_members)
        walk.run(member)
        self._budget = walk.budget  # only now, so that a member that is given up costs nothing
        return _Outcome(walk.tally, walk.rulebook.usage, links.groups)


class _WorkerWalk(Walk):
    """Gives up at a large array, or at a group with more than `most_members`."""

    def __init__(self, main: Walk, budget: Budget, links: Links, most_members: float) -> None:
        super().__init__(main.aligner, budget, links, main.noise)
        self._most_members = most_members

    def align(self, reference: Node, candidate: Node, site: Site) -> Aligned:
        if getattr(reference, "size", 0) > distribution.LARGE_LEAF:
            raise NeedsAllWorkers
        return super().align(reference, candidate, site)

    def schedule(self, place: Place, members: list[Pair], *, forkable: bool) -> Iterator[Pair]:
        if len(members) > self._most_members:
            raise NeedsAllWorkers
        return iter(members)


class _WorkerLinks(Links):
    """Gives up at a cycle or at very many groups: only the main walk knows where it has been."""

    def __init__(self, entered: set[Mark], refused: set[Mark]) -> None:
        super().__init__(entered)
        self._refused = refused

    def closes_cycle(self, mark: Mark) -> bool:
        if mark in self.entered or mark in self._refused:
            self._give_up()
        return False

    def count(self, groups: int) -> None:
        super().count(groups)
        if self.groups > MANY_GROUPS:
            self._give_up()

    def _give_up(self) -> NoReturn:
        self._refused.update(self.entered)
        raise NeedsAllWorkers
