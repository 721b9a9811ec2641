"""Defines the wrappers that tell a checkpoint how to treat a part of the state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from reprokit.core.objects import to_tree
from reprokit.core.tree import Group, Tree, later
from reprokit.job.units import Units

T = TypeVar("T")


@dataclass(eq=False)
class Distributed:
    """A rank's box of a global array. A resume fills `local` in place, so it may be a view."""

    local: Any
    start: Sequence[int] | int
    """The global index of the box's first element; one number for a split along the first axis."""
    shape: Sequence[int]
    """Of the global array."""

    @property
    def corner(self) -> list[int]:
        """The global index of the box's first element, with a number for every axis."""
        start = self.start if isinstance(self.start, Sequence) else [self.start]
        other_axes = [0] * (len(self.shape) - len(start))
        return [*map(int, start), *other_axes]


@dataclass(eq=False)
class Constant(Generic[T]):
    """Data that never changes. It is stored once, by its hash, and compared like the rest."""

    value: T
    digest: str | None = field(default=None, repr=False)


@dataclass(eq=False)
class External:
    """State that lives in another process. Its hash is compared in its place."""

    digest: Callable[[], str]
    restore: Callable[[int], None] | None = None
    """Brings that process back to the end of a round. The hash must then be as it was."""


Mark = Distributed | Constant[Any] | External | Units[Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Marked(Group):
    """A mark as a node of a tree. Outside a checkpoint it shows this rank's part."""

    mark: Mark


def _as_tree(mark: Mark, content: Callable[[], object]) -> Tree:
    child = later(lambda: to_tree(content()))
    return Marked(type(mark).__name__, children={"content": child}, mark=mark)


to_tree.register(Distributed, lambda mark: _as_tree(mark, lambda: dict(vars(mark))))
to_tree.register(Constant, lambda mark: _as_tree(mark, lambda: mark.value))
to_tree.register(External, lambda mark: _as_tree(mark, mark.digest))
to_tree.register(Units, lambda mark: _as_tree(mark, lambda: mark.own))
