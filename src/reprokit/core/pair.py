"""What the two trees hold at one place."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from reprokit.core.errors import ReadError, explain
from reprokit.core.place import SIDES, Place
from reprokit.core.rules import Setting, Settings
from reprokit.core.scope import Scope
from reprokit.core.tree import Deferred, Group, Node, Tree, opened


class Matching(Protocol):
    """Which rows of the two sides belong together, as found in a group for all that is below it."""

    def pairs_like(self, other: Matching) -> bool:
        """Tell whether both pair the same rows."""


Matchings = Mapping[Setting, Matching]
"""By the setting that asked for each, such as `("key", ("id",))`."""


class Pair(NamedTuple):
    """The two sides at one place, not yet opened. A side that has nothing there is None."""

    place: Place
    reference: Tree | None
    candidate: Tree | None
    scope: Scope
    matchings: Matchings
    """Those that were found in the groups above this place."""


def open_both(
    reference: Tree | None, candidate: Tree | None, settings: Settings, resources: ExitStack
) -> tuple[Node, Node]:
    """Open two trees, a missing one as an empty group. An error names each side that fails."""
    nodes: list[Node] = []
    problems = []
    for side, tree in zip(SIDES, (reference, candidate), strict=True):
        try:
            if nodes and nodes[0].self_contained and _is_copy(tree, reference):
                nodes.append(nodes[0])
            else:
                nodes.append(Group() if tree is None else opened(tree, settings, resources))
        except Exception as error:
            problems.append(f"cannot read the {side}: {explain(error)}")
    if problems:
        raise ReadError("; ".join(problems))
    return nodes[0], nodes[1]


def _is_copy(tree: Tree | None, other: Tree | None) -> bool:
    return isinstance(tree, Deferred) and tree.is_copy_of(other)
