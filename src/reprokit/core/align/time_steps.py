"""Views of a tree whose arrays grow along one dimension, or which is written step by step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from reprokit.core.blocks import Block, Index
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Deferred, Group, Node, Tree, Values, opened

_DEEPEST = 16


def count(tree: Tree, along: str) -> int:
    """Count a tree's steps: those it was written in, or the length of the dimension `along`."""
    lengths = [0]

    def note(node: Node, axis: int | None) -> None:
        if isinstance(node, Array) and axis is not None:
            lengths.append(node.shape[axis])

    with ExitStack() as resources:
        top = opened(tree, Settings(), resources)
        if isinstance(top, Group) and top.steps:
            return len(top.steps)
        _rebuilt(top, along, note, resources)
    return max(lengths)


def at_step(tree: Tree, along: str, step: int) -> Tree:
    """Return the values of one step, without what does not change from step to step."""

    def take(node: Node, axis: int | None) -> Node | None:
        if isinstance(node, Array):
            if axis is None or step >= node.shape[axis]:
                return None
            return _array_at_step(node, axis, step)
        members = _children(node, attributes=False)
        return replace(node, children=members) if isinstance(node, Group) and members else None

    def view(settings: Settings, resources: ExitStack) -> Tree:
        top = opened(tree, settings, resources)
        if isinstance(top, Group) and top.steps:
            return top.steps[step]
        return _rebuilt(top, along, take, resources) or Group()

    return Deferred(view)


def without_steps(tree: Tree, along: str) -> Tree:
    """Return all that belongs to no step."""

    def leave(node: Node, axis: int | None) -> Node:
        return node if axis is None else Group(children=node.children)

    def view(settings: Settings, resources: ExitStack) -> Tree:
        top = opened(tree, settings, resources)
        if isinstance(top, Group) and top.steps:
            return replace(top, children=_children(top, attributes=True), steps=())
        return _rebuilt(top, along, leave, resources) or Group()

    return Deferred(view)


def _children(node: Node, *, attributes: bool) -> dict[Name, Tree]:
    return {n: tree for n, tree in node.children.items() if isinstance(n, Attribute) == attributes}


def _rebuilt(
    node: Node,
    along: str,
    change: Callable[[Node, int | None], Node | None],
    resources: ExitStack,
    depth: int = 0,
) -> Node | None:
    """Change or drop each node, from the leaves up. `change` also gets the growing axis."""
    if isinstance(node, Array):
        return change(node, node.dimensions.index(along) if along in node.dimensions else None)
    if depth == _DEEPEST:
        return None if change(Group(), None) is None else node
    children: dict[Name, Tree] = {}
    for name, child in node.children.items():
        if isinstance(name, Attribute):
            children[name] = child
            continue
        member = opened(child, Settings(), resources)
        if kept := _rebuilt(member, along, change, resources, depth + 1):
            children[name] = kept
    return change(replace(node, children=children), None)


def _array_at_step(array: Array, axis: int, step: int) -> Array:
    def read(block: Block) -> Values:
        slices = (*block.slices[:axis], slice(step, step + 1), *block.slices[axis:])
        return array.read(Block.of(array.shape, slices))

    def label(index: Index) -> str:
        assert array.label
        return array.label((*index[:axis], step, *index[axis:]))

    return replace(
        array,
        shape=array.shape[:axis] + array.shape[axis + 1 :],
        dimensions=array.dimensions[:axis] + array.dimensions[axis + 1 :],
        read=read,
        label=label if array.label else None,
        children={},
    )
