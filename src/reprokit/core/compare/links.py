"""Keeps a walk from going round cycles, or through one large group along many paths."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from reprokit.core.align.base import Site
from reprokit.core.pair import Matchings
from reprokit.core.place import Place
from reprokit.core.scope import Scope
from reprokit.core.tree import Node

MANY_GROUPS = 1000
"""A group that holds more is walked once, however many links lead to it."""

Mark = Hashable | None
"""Equal wherever the same two groups meet under the same rules. None if that cannot be told."""


def mark_of(reference: Node, candidate: Node, scope: Scope) -> Mark:
    """Return what identifies a pair of groups under these rules."""
    identities = [
        getattr(node, "identity", None) if node.children else "empty"
        for node in (reference, candidate)
    ]
    return None if None in identities else (*identities, scope.progress)


class Links:
    """Remembers the groups that a walk is in, and the large ones that it has finished."""

    def __init__(self, entered: Iterable[Mark] = ()) -> None:
        self.entered = set(entered)
        self.groups = 0
        """How many groups the walk has entered, along any path."""
        self._cycles = 0
        self._finished: dict[Mark, tuple[Place, Matchings]] = {}

    def closes_cycle(self, mark: Mark) -> bool:
        """Tell whether the walk is already in this pair of groups, and count the cycle if so."""
        if mark not in self.entered:
            return False
        self._cycles += 1
        return True

    def compared_at(self, mark: Mark, matchings: Matchings) -> Place | None:
        """Return where these large groups were already compared, with their rows paired alike."""
        if mark not in self._finished:
            return None
        place, earlier = self._finished[mark]
        alike = matchings.keys() == earlier.keys() and all(
            matching.pairs_like(earlier[setting]) for setting, matching in matchings.items()
        )
        return place if alike else None

    def count(self, groups: int) -> None:
        """Add to the number of groups entered."""
        self.groups += groups

    @contextmanager
    def inside(self, mark: Mark, site: Site) -> Iterator[None]:
        """Hold a pair of groups as entered while its children are walked."""
        if mark is None:
            yield
            return
        self.entered.add(mark)
        cycles_before, groups_before = self._cycles, self.groups
        try:
            yield
        finally:
            # Marks on a cycle stay, or a densely linked graph would be walked along every path.
            if self._cycles == cycles_before:
                self.entered.discard(mark)
        if self.groups - groups_before > MANY_GROUPS:
            self._finished[mark] = site.place, site.matchings
