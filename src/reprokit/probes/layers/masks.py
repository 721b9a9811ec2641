"""Keeps the huge values that stand for a mask from setting the scale of their array.

They move to the attribute `huge`, where they are compared among themselves under the same rules.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from reprokit.core.arrays import in_memory
from reprokit.core.blocks import whole
from reprokit.core.place import Attribute
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Deferred, Group, Node, Tree, Values, is_masked, opened

SMALLEST_MASK = 9984.0
"""The size of the mask -10,000 in bfloat16."""
_LARGE_MASK = 1e8
_GAP = 100
"""A mask is at least so many times larger than all other values of its array."""
_LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "float32": 3.38e38, "float64": 1.79e308}
_HUGE = Attribute("huge")


def with_masks_apart(reference: Tree, candidate: Tree) -> tuple[Tree, Tree]:
    """Return views of two trees in which each array's masks are an attribute of it."""
    nodes: list[Node] = []

    def open_side(side: int, settings: Settings, resources: ExitStack) -> Node:
        if not nodes:
            nodes.extend(_split(*(opened(x, settings, resources) for x in (reference, candidate))))
        return nodes[side]

    return Deferred(partial(open_side, 0)), Deferred(partial(open_side, 1))


def floats_of(node: Node | None) -> Values | None:
    """Return the values of a plain array of real floats, or else None."""
    if not (isinstance(node, Array) and node.type in _LARGEST and node.size):
        return None
    values = node.flat(whole(node.shape)).reshape(node.shape)
    return None if is_masked(values) else values


def _split(reference: Node, candidate: Node) -> tuple[Node, Node]:
    if isinstance(reference, Array) and isinstance(candidate, Array):
        return _split_arrays(reference, candidate)
    if not (isinstance(reference, Group) and isinstance(candidate, Group)):
        return reference, candidate
    ours, theirs = dict(reference.children), dict(candidate.children)
    for name in ours.keys() & theirs.keys():
        ours[name], theirs[name] = with_masks_apart(ours[name], theirs[name])
    return replace(reference, children=ours), replace(candidate, children=theirs)


def _split_arrays(reference: Array, candidate: Array) -> tuple[Array, Array]:
    r = floats_of(reference)
    if r is None or (r.min() > -SMALLEST_MASK and r.max() < SMALLEST_MASK):
        return reference, candidate
    c = floats_of(candidate)
    if c is None or c.shape != r.shape:
        return reference, candidate
    if reference.type != candidate.type:
        # Each type has its own lowest number, and one that is cast to a narrower type overflows.
        lowest = np.float64(-min(_LARGEST[reference.type], _LARGEST[candidate.type]))
        is_mask = r <= np.float64(-min(_LARGEST[reference.type], _LARGE_MASK))
        alike = is_mask & (r <= lowest) & (c <= lowest)
        r, c = np.where(alike, -np.inf, r), np.where(alike, -np.inf, c)
    huge = _huge(r)
    return _parted(reference, r, huge), _parted(candidate, c, huge)


def _huge(values: Values) -> Values | None:
    """Mark the finite values that stand far above all others, if there are such."""
    sizes = np.where(np.isfinite(values), abs(values), 0).astype(np.float64)
    for limit in (SMALLEST_MASK, _LARGE_MASK, 1e30):
        huge = sizes >= limit
        if huge.any() and not huge.all() and sizes[~huge].max() <= sizes[huge].min() / _GAP:
            return huge
    return None


def _parted(array: Array, values: Values, huge: Values | None) -> Array:
    def holding(part: Values) -> Array:
        node = in_memory(part)
        assert isinstance(node, Array)
        return replace(array, read=node.read)

    if huge is None:
        return holding(values)
    children = {**array.children, _HUGE: holding(np.where(huge, values, 0))}
    return replace(holding(np.where(huge, 0, values)), children=children)
