"""The rule `stitch`: joins the pieces that ranks wrote, whatever the decomposition."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from reprokit.core.align import open_files
from reprokit.core.align.base import Alignment, AreSame, Site
from reprokit.core.align.pieces import Numbers, already_joined, find_families, whole_name
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Family, Name
from reprokit.core.result import Result
from reprokit.core.rules import Settings, Stitch
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Array, Deferred, Group, Mesh, Node, Tree, Values, describe, opened

Children = Mapping[Name, Tree]
Axis = int | str
_Item = TypeVar("_Item")
_NOTES_SHOWN = 3


class Pieces(Alignment):
    """Puts one lazy node in place of each family of pieces among a group's members."""

    rule_key = "stitch"

    def regroup(self, reference: Node, candidate: Node, site: Site) -> tuple[Node, Node]:
        names = reference.children.keys() | candidate.children.keys()
        scopes = (self.rulebook.peek(site.scope, name) for name in names)
        for rule in sorted({rule for scope in scopes for rule in scope.settings.stitch}, key=repr):
            stitcher = _Stitcher(rule, self.rulebook, site.scope, self.are_same)
            if sides := stitcher.gather(reference.children, candidate.children):
                self.mark_used(rule)
                reference = replace(reference, children=sides[0])
                candidate = replace(candidate, children=sides[1])
        return reference, candidate

    def unused_rules(self) -> Result:
        given = (stitch for rule in self.rulebook.rules for stitch in rule.get("stitch", ()))
        unused = [stitch for stitch in dict.fromkeys(given) if not self.was_used(stitch)]
        return Result([], [f"stitch: {stitch.pattern!r} matched no piece" for stitch in unused])


class _Stitcher(NamedTuple):
    """Follows one `stitch` rule among the members of one group."""

    rule: Stitch
    rulebook: Rulebook
    scope: Scope
    """The group's."""
    are_same: AreSame

    def gather(self, *sides: Children) -> list[Children] | None:
        """Return the sides with each family of pieces under one name. None if there is none."""
        found = [find_families(children, self.rule) for children in sides]
        joined = [name for side in sides for name in already_joined(side, self.rule)]
        names = sorted({*joined, *(name for side in found for name in side)})
        if not names:
            return None
        earlier_names: dict[str, list[Family]] = {name: [] for name in names}
        for name in joined:
            if isinstance(name, Family):
                earlier_names[name].append(name)
        members = [dict(children) for children in sides]
        for name in names:
            pieces = [side.get(name, {}) for side in found]
            self._gather(Family(name), earlier_names[name], members, pieces)
        return list(members)

    def _gather(
        self,
        family: Family,
        earlier_names: list[Family],
        sides: list[dict[Name, Tree]],
        pieces: list[dict[str, Numbers]],
    ) -> None:
        """Move one family under its name. `earlier_names` are those it got when gathered before."""
        plain = whole_name(family)
        family.pieces = {name for side in pieces for name in side}
        family.pieces |= {name for earlier in earlier_names for name in earlier.pieces}
        for members, own in zip(sides, pieces, strict=True):
            if own and family in members:
                raise ReadError(f"{family!r} exists both whole and in pieces; remove or rename it")
            if own:
                trees = [(numbers, members.pop(piece)) for piece, numbers in own.items()]
                members[family] = Deferred(partial(self._whole, family, trees))
            elif family in members:
                members[family] = members.pop(family)  # the new key knows the other names
            elif plain in members:
                members[family] = members.pop(plain)
                family.wholes = [plain]
        if any(plain in members for members in sides):
            family.wholes = []  # a rule for that name is about what still has it
        elif not family.wholes:
            family.unused = [plain]

    def _whole(
        self,
        family: Family,
        pieces: Sequence[tuple[Numbers, Tree]],
        settings: Settings,
        resources: ExitStack,
    ) -> Tree:
        """Open a family's pieces, and join them along each axis in turn."""
        ranges = _ranges([numbers for numbers, _ in pieces])
        if len(pieces) <= open_files.MOST_OPEN:
            nodes = {numbers: opened(tree, settings, resources) for numbers, tree in pieces}
        else:
            cache = open_files.TreeCache(self.rulebook, resources)
            scope = self.rulebook.peek(self.scope, family)._replace(settings=settings)
            nodes = {numbers: cache.put(tree, scope) for numbers, tree in pieces}
        axes = _named_axes(self.rule.axes, nodes[min(nodes)], settings)

        def level(outer: Numbers) -> Tree:
            depth = len(outer)
            if depth == len(ranges):
                return nodes[outer]
            parts = [level((*outer, number)) for number in ranges[depth]]
            return Deferred(
                partial(_join, parts, axes[depth], self.rule.halos[depth], self.are_same)
            )

        return level(())


def _ranges(numbers: Sequence[Numbers]) -> list[range]:
    """Return the pieces' numbers along each axis, and refuse gaps and duplicates."""
    present = set(numbers)
    if len(present) < len(numbers):
        raise ReadError("two pieces have the same number, as in 1 and 01; remove the stale one")
    ranges = [range(min(1, *axis), max(axis) + 1) for axis in zip(*numbers, strict=True)]
    if math.prod(axis.stop - axis.start for axis in ranges) > len(present):
        first = (axis[: len(present) + 1] for axis in ranges)
        gap = next(piece for piece in itertools.product(*first) if piece not in present)
        raise ReadError(f"piece {'.'.join(map(str, gap))} is missing")
    return ranges


def _named_axes(axes: Sequence[Axis], piece: Node, settings: Settings) -> Sequence[Axis]:
    """Replace the axes' numbers by names, taken from the array with the most named dimensions."""
    dimensions: tuple[str, ...] = ()
    for name, child in piece.children.items():
        if not isinstance(name, Attribute):
            try:
                with ExitStack() as resources:
                    node = opened(child, settings, resources)
            except Exception:  # the walk reports it, unless a rule sets it aside
                continue
            dimensions = max(dimensions, getattr(node, "dimensions", ()), key=len)
    known = range(-len(dimensions), len(dimensions))
    return [dimensions[axis] if isinstance(axis, int) and axis in known else axis for axis in axes]


def _join(
    trees: Sequence[Tree],
    axis: Axis | None,
    halo: int,
    are_same: AreSame,
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    """Join trees along one axis. Leaves that lack the axis must be the same in all of them."""
    nodes = [opened(tree, settings, resources) for tree in trees]
    first = nodes[0]
    children: dict[Name, Tree] = {
        name: Deferred(partial(_join_child, nodes, name, axis, halo, are_same))
        for name in dict.fromkeys(name for node in nodes for name in node.children)
    }
    skipped = _in_brief(node.skipped for node in nodes)
    digits = max((node.digits or 0) for node in nodes) or None
    position = _position(first, axis) if isinstance(first, Array) else None
    if position is not None:
        first = _concatenated(nodes, position, halo)
        if halo:
            cut = f"a halo of {halo} at both ends of each piece, along axis {position}"
            skipped = f"{cut}; {skipped}" if skipped else cut
    elif isinstance(first, Group):
        first = _merged(first, nodes)
        if isinstance(first, Mesh):
            first = replace(first, pieces=nodes)
    elif not all(
        are_same(_without_children(first), _without_children(node), settings) for node in nodes[1:]
    ):
        raise ReadError(
            "it differs from piece to piece, and has no axis to be joined along; if it describes "
            "the decomposition, set it aside with `ignore`"
        )
    return replace(
        first,
        children=children,
        digits=digits,
        skipped=skipped,
        warning=_in_brief(node.warning for node in nodes),
        undecoded=_in_brief(node.undecoded for node in nodes),
    )


def _join_child(
    nodes: Sequence[Node],
    name: Name,
    axis: Axis | None,
    halo: int,
    are_same: AreSame,
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    """Join the children of one name. Attributes have no axis to be joined along."""
    if not all(name in node.children for node in nodes):
        raise ReadError("some of the pieces lack it")
    along = None if isinstance(name, Attribute) else axis
    return _join(
        [node.children[name] for node in nodes], along, halo, are_same, settings, resources
    )


def _in_brief(notes: Iterable[str | None]) -> str | None:
    """Join the first few distinct notes into one."""
    distinct = list(dict.fromkeys(filter(None, notes)))
    if len(distinct) > _NOTES_SHOWN:
        distinct[_NOTES_SHOWN:] = ["and the like in other pieces"]
    return "; ".join(distinct) or None


def _without_children(node: Node) -> Node:
    return replace(node, children={})


def _merged(first: Group, nodes: Sequence[Node]) -> Group:
    """Return one group to stand for all, which must be of the same type."""
    groups = [node for node in nodes if isinstance(node, Group) and node.type == first.type]
    if len(groups) < len(nodes):
        raise ReadError("its pieces are of different kinds")
    identities = tuple(group.identity for group in groups)
    return replace(
        first,
        steps=(),
        identity=None if None in identities else identities,
        forkable=all(group.forkable for group in groups),
    )


def _position(array: Array, axis: Axis | None) -> int | None:
    """Return the position of an axis in an array, or None if it has no such axis."""
    if isinstance(axis, str):
        return array.dimensions.index(axis) if axis in array.dimensions else None
    rank = len(array.shape)
    return axis % rank if axis is not None and -rank <= axis < rank else None


def _concatenated(nodes: Sequence[Node], axis: int, halo: int) -> Array:
    """Return a lazy concatenation of arrays, without their halos."""

    def cross_section(node: Node) -> tuple[str, Shape] | None:
        return (node.type, _with_item(node.shape, axis, 0)) if isinstance(node, Array) else None

    arrays = [node for node in nodes if isinstance(node, Array)]
    for node in nodes[1:]:
        if cross_section(node) != cross_section(nodes[0]):
            raise ReadError(
                f"{describe(nodes[0])} and {describe(node)} cannot be joined along axis {axis}"
            )
    named = {array.dimensions for array in arrays if any(array.dimensions)}
    if len(named) > 1:
        raise ReadError(f"its pieces have the dimensions {' and '.join(map(str, sorted(named)))}")
    if any(array.shape[axis] < 2 * halo for array in arrays):
        raise ReadError(f"a piece is thinner than its two halos of {halo}")
    starts = [0, *itertools.accumulate(array.shape[axis] - 2 * halo for array in arrays)]

    def parts(block: Block) -> Iterator[Values]:
        wanted = block.slices[axis]
        first = bisect.bisect_right(starts, wanted.start) - 1
        for i in range(first, bisect.bisect_left(starts, wanted.stop)):
            low, high = max(wanted.start, starts[i]), min(wanted.stop, starts[i + 1])
            if low < high:
                inside = slice(low - starts[i] + halo, high - starts[i] + halo)
                yield arrays[i].box(_with_item(block.slices, axis, inside))

    def read(block: Block) -> Values:
        found = list(parts(block))
        if len({part.dtype.kind for part in found}) > 1:  # NumPy would round large integers
            found = [part.astype(object) for part in found]
        join = np.ma.concatenate if any(map(np.ma.isMA, found)) else np.concatenate
        joined: Values = join(found, axis=axis)
        return joined

    return replace(
        arrays[0], shape=_with_item(arrays[0].shape, axis, starts[-1]), read=read, label=None
    )


def _with_item(items: tuple[_Item, ...], position: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:position], item, *items[position + 1 :])
