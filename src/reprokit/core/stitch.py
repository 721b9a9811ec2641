"""Joins the pieces that ranks wrote into one tree, whatever the decomposition."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import PIECE, Settings, Stitch
from reprokit.core.tree import Array, Deferred, Group, Node, Tree, Values, describe, opened

Children = Mapping[Name, Tree]
Same = Callable[[Node, Node], bool]
Axis = int | str
_Item = TypeVar("_Item")


def gather(
    reference: Children, candidate: Children, rule: Stitch, same: Same
) -> tuple[Children, Children] | None:
    """Both sides with each family of pieces under one name. None if neither has a piece."""
    sides = (reference, candidate)
    families = [_families(children, rule) for children in sides]
    if not (names := families[0].keys() | families[1].keys()):
        return None
    joined = []
    for children, own in zip(sides, families, strict=True):
        rest = dict(children)
        for name in names:
            if name in own:
                pieces = [(numbers, rest.pop(piece)) for numbers, piece in own[name]]
                rest[name] = Deferred(partial(_whole, pieces, rule, same))
            elif (plain := _without_numbers(name)) in rest:  # as a serial run may write it
                rest[name] = rest.pop(plain)
        joined.append(rest)
    return joined[0], joined[1]


def _families(children: Children, rule: Stitch) -> dict[str, list[tuple[tuple[int, ...], Name]]]:
    tokens = re.split(rf"({PIECE.pattern}|\*|\{{round\}})", rule.pattern)
    numbered = [bool(PIECE.fullmatch(token)) for token in tokens]
    expression = "".join(
        r"((?<![0-9])[0-9]+)" if number else "(.*?)" if i % 2 else f"({re.escape(token)})"
        for i, (token, number) in enumerate(zip(tokens, numbered, strict=True))
    )
    families: dict[str, list[tuple[tuple[int, ...], Name]]] = defaultdict(list)
    for child in children:
        if isinstance(child, str) and (found := re.fullmatch(expression, child)):
            parts = list(zip(tokens, found.groups(), numbered, strict=True))
            name = "".join(token if number else text for token, text, number in parts)
            families[name].append((tuple(int(text) for _, text, number in parts if number), child))
    return families


def _without_numbers(name: str) -> str:
    return re.sub(rf"[._-]?{PIECE.pattern}", "", name)


def _whole(
    pieces: Sequence[tuple[tuple[int, ...], Tree]],
    rule: Stitch,
    same: Same,
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    by_numbers = dict(pieces)
    if len(by_numbers) < len(pieces):
        raise ReadError("two pieces have the same number, as in 1 and 01; remove the stale one")
    ranges = [range(min(1, *axis), max(axis) + 1) for axis in zip(*by_numbers, strict=True)]
    if gap := next((n for n in itertools.product(*ranges) if n not in by_numbers), None):
        raise ReadError(f"piece {'.'.join(map(str, gap))} is missing")
    nodes = {numbers: opened(tree, settings, resources) for numbers, tree in pieces}
    axes = _by_name(rule.axes, next(iter(nodes.values())), settings, resources)

    def level(outer: tuple[int, ...]) -> Tree:
        if (depth := len(outer)) == len(ranges):
            return nodes[outer]
        parts = [level((*outer, number)) for number in ranges[depth]]
        return Deferred(partial(_join, parts, axes[depth], rule.halos[depth], same))

    return level(())


def _by_name(
    axes: Sequence[Axis], piece: Node, settings: Settings, resources: ExitStack
) -> Sequence[Axis]:
    """Where dimensions have names, a number means that of the array with the most of them."""
    dimensions: tuple[str, ...] = ()
    for name, child in piece.children.items():
        if not isinstance(name, Attribute):
            try:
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
    same: Same,
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    nodes = [opened(tree, settings, resources) for tree in trees]
    first = nodes[0]
    children: dict[Name, Tree] = {}
    for name in dict.fromkeys(name for node in nodes for name in node.children):
        below = [node.children.get(name, Deferred(_lacking)) for node in nodes]
        along = None if isinstance(name, Attribute) else axis
        children[name] = Deferred(partial(_join, below, along, halo, same))
    notes: dict[str, Any] = {
        note: next(filter(None, (getattr(node, note) for node in nodes)), None)
        for note in ("warning", "undecoded", "skipped")
    }
    digits = max((node.digits or 0) for node in nodes) or None
    if isinstance(first, Array) and (position := _position(first, axis)) is not None:
        first = _concatenated(nodes, position, halo)
    elif isinstance(first, Group):
        if any(not isinstance(node, Group) or node.type != first.type for node in nodes):
            raise ReadError("its pieces are of different kinds")
        first = replace(first, steps=())
    elif not all(same(replace(first, children={}), replace(n, children={})) for n in nodes[1:]):
        raise ReadError(
            "it differs from piece to piece, and has no axis to be joined along; if it describes "
            "the decomposition, set it aside with `ignore`"
        )
    return replace(first, children=children, digits=digits, **notes)


def _lacking(_settings: Settings, _resources: ExitStack) -> Tree:
    raise ReadError("some of the pieces lack it")


def _position(array: Array, axis: Axis | None) -> int | None:
    if isinstance(axis, str):
        return array.dimensions.index(axis) if axis in array.dimensions else None
    rank = len(array.shape)
    return axis % rank if axis is not None and -rank <= axis < rank else None


def _concatenated(nodes: Sequence[Node], axis: int, halo: int) -> Array:
    def across(node: Node) -> object:
        return isinstance(node, Array) and (node.type, _at(node.shape, axis, 0))

    arrays = [node for node in nodes if isinstance(node, Array)]
    if odd := next((node for node in nodes if across(node) != across(nodes[0])), None):
        raise ReadError(
            f"{describe(nodes[0])} and {describe(odd)} cannot be joined along axis {axis}"
        )
    if any(array.shape[axis] < 2 * halo for array in arrays):
        raise ReadError(f"a piece is thinner than its two halos of {halo}")
    starts = [0, *itertools.accumulate(array.shape[axis] - 2 * halo for array in arrays)]

    def parts(block: Block) -> Iterator[Values]:
        wanted = block.slices[axis]
        for i in range(bisect.bisect_right(starts, wanted.start) - 1, len(arrays)):
            low, high = max(wanted.start, starts[i]), min(wanted.stop, starts[i + 1])
            if low < high:
                inside = slice(low - starts[i] + halo, high - starts[i] + halo)
                yield arrays[i].box(_at(block.slices, axis, inside))

    def read(block: Block) -> Values:
        found = list(parts(block))
        if len({part.dtype.kind for part in found}) > 1:  # NumPy would round large integers
            found = [part.astype(object) for part in found]
        join = np.ma.concatenate if any(map(np.ma.isMA, found)) else np.concatenate
        joined: Values = join(found, axis=axis)
        return joined

    return replace(arrays[0], shape=_at(arrays[0].shape, axis, starts[-1]), read=read, label=None)


def _at(items: tuple[_Item, ...], position: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:position], item, *items[position + 1 :])
