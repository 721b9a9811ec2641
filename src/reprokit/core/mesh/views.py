"""Shows two matched meshes as trees whose arrays can be compared row by row."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from reprokit.core.blocks import Block, Index
from reprokit.core.errors import ReadError
from reprokit.core.mesh.matching import MeshMatching
from reprokit.core.mesh.side import GHOSTS, Side, joined, values_of
from reprokit.core.place import SIDES, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Deferred, Group, Node, Tree, Values, describe, opened


@dataclass(frozen=True, eq=False)
class Rows:
    """The points or the cells that are compared, one pair to a row.

    After those of the two sides come the pairs of copies within the reference's pieces, and within
    the candidate's.
    """

    matching: MeshMatching
    entity: str
    """`point` or `cell`."""

    @cached_property
    def runs(self) -> list[tuple[Sequence[int], Sequence[Values]]]:
        """For each run of rows: the sides that its two columns are from, and their numbers."""
        if self.entity == "cell":
            return [((0, 1), self.matching.cells)]
        copies = (((i, i), pairs) for i, pairs in enumerate(self.matching.copies) if len(pairs[0]))
        return [((0, 1), self.matching.points), *copies]

    def __len__(self) -> int:
        return sum(len(numbers[0]) for _, numbers in self.runs)

    def positions(self) -> Values:
        """Return where each row lies."""
        of_runs = ((self.matching.sides[sides[0]], numbers[0]) for sides, numbers in self.runs)
        return np.concatenate(
            [side.points[x] if self.entity == "point" else side.centres(x) for side, x in of_runs]
        )

    def locate(self, axis: int, index: Index) -> tuple[Index, str]:
        """Return an index with the row's number in its own file, and a label that names both."""
        starts = np.cumsum([0, *(len(numbers[0]) for _, numbers in self.runs)])
        run = int(np.searchsorted(starts, index[axis], side="right")) - 1
        (which, numbers), row = self.runs[run], index[axis] - starts[run]
        one, other = (self.matching.sides[i] for i in which)
        first, second = int(numbers[0][row]), int(numbers[1][row])
        names = one.name(self.entity, first), other.name(self.entity, second)
        label = f"{names[0]} at {one.position(self.entity, first)}; the candidate's {names[1]}"
        if one is other:
            label = (
                f"the {SIDES[which[0]]}'s pieces disagree at {one.position(self.entity, first)}: "
                f"{names[0]} against {names[1]}"
            )
        own = one.own_number(self.entity, first)[1]
        return (*index[:axis], own, *index[axis + 1 :]), label


@dataclass(frozen=True, eq=False, kw_only=True)
class OnMesh(Array):
    """An array with a row for each pair of points or of cells."""

    rows: Rows
    axis: int


def data_of(rows: Rows, name: str) -> tuple[Tree | None, Tree | None]:
    """Return both sides' views of one member: `points`, `point_data` or `cell_data`."""
    trees = [
        [piece.children.get(name) for piece in _filled(side, rows.entity)]
        for side in rows.matching.sides
    ]
    return _views(rows, trees)


def _filled(side: Side, entity: str) -> list[Node]:
    """Return the pieces that have any points, or cells. An empty one may lack the arrays too."""
    counts = np.diff(side.starts(entity))
    filled: list[Node] = [piece for piece, count in zip(side.pieces, counts, strict=True) if count]
    return filled or [side.pieces[0]]


def _views(rows: Rows, trees: Sequence[Sequence[Tree | None]]) -> tuple[Tree | None, Tree | None]:
    first, second = (
        Deferred(partial(_open, rows, trees, which)) if any(x is not None for x in own) else None
        for which, own in enumerate(trees)
    )
    return first, second


def _open(
    rows: Rows,
    trees: Sequence[Sequence[Tree | None]],
    which: int,
    settings: Settings,
    resources: ExitStack,
) -> Node:
    """Open one side's view of a group or an array that each of its pieces has."""
    if None in trees[which]:
        raise ReadError("some of the pieces lack it")
    nodes = [[None if x is None else opened(x, settings, resources) for x in own] for own in trees]
    own = [node for node in nodes[which] if node]
    if all(isinstance(node, Array) for node in own):
        return _rows_of(rows, nodes, which)
    if not all(isinstance(node, Group) for node in own):
        raise ReadError("its pieces are of different kinds")
    names: dict[Name, None] = {name: None for node in own for name in node.children}
    below = {
        name: _views(rows, [[x and x.children.get(name) for x in side] for side in nodes])[which]
        for name in names
        if name not in GHOSTS
    }
    return Group(children={name: tree for name, tree in below.items() if tree})


def _rows_of(rows: Rows, nodes: Sequence[Sequence[Node | None]], which: int) -> Array:
    """Return the view of an array. It is read whole, when its first block is asked for."""
    arrays = [[node for node in own if isinstance(node, Array)] for own in nodes]
    first = arrays[which][0]
    axis = first.dimensions.index(rows.entity) if rows.entity in first.dimensions else 0

    def section(array: Array) -> tuple[str, tuple[int, ...]]:
        return array.type, (*array.shape[:axis], *array.shape[axis + 1 :])

    for other in arrays[which]:
        if section(other) != section(first):
            raise ReadError(f"{describe(first)} in one piece and {describe(other)} in another")
    lengths = [array.shape[axis] if array.shape else -1 for array in arrays[which]]
    counts = np.diff(rows.matching.sides[which].starts(rows.entity)).tolist()
    if [n for n in lengths if n] != [n for n in counts if n]:
        raise ReadError(f"{describe(first)} does not have one row for each {rows.entity}")

    @cache
    def whole() -> Values:
        sides = cache(lambda side: joined(list(map(values_of, arrays[side])), axis))
        parts = [sides(of[which]).take(numbers[which], axis) for of, numbers in rows.runs]
        return joined(parts, axis)

    def read(block: Block) -> Values:
        return whole()[block.slices]

    shape = (*first.shape[:axis], len(rows), *first.shape[axis + 1 :])
    fields = vars(replace(first, shape=shape, read=read, label=None, self_contained=False))
    return OnMesh(**fields, rows=rows, axis=axis)
