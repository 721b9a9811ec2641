"""Turns anything with a NumPy dtype into a tree, in which a compound's fields are names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from reprokit.core.blocks import Block, Shape, whole
from reprokit.core.parallel.workers import concurrent
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import NUMBER, TEXT, Array, Group, Node, Tree, Values, is_masked

Read = Callable[[Block], Values]
Leaf = Callable[[Shape, "np.dtype[Any]", Read], Node]


def plain(shape: Shape, dtype: np.dtype[Any], read: Read) -> Node:
    """Return the leaf for a dtype that has no fields and holds no objects."""
    if dtype.kind in "SUT":
        return Array(shape, TEXT, lambda block: as_text(read(block)))
    if dtype.name == "bfloat16":
        return Array(shape, dtype.name, lambda block: read(block).astype(np.float32))
    return Array(shape, dtype.name, read)


def typed(shape: Shape, dtype: np.dtype[Any], read: Read, leaf: Leaf = plain) -> Node:
    """Take compound and array dtypes apart, down to what `leaf` can handle."""
    if dtype.subdtype:
        base, inner = dtype.subdtype

        held: list[tuple[Block, Values]] = []  # one element may span many blocks

        def read_inner(block: Block) -> Values:
            outer = Block.of(shape, block.slices[: len(shape)])
            if not held or held[0][0] != outer:
                held.clear()
                held.append((outer, read(outer).reshape(outer.shape + inner)))
            values = held[0][1]
            return values[whole(outer.shape).slices + block.slices[len(shape) :]]

        return typed(shape + inner, base, read_inner, leaf)
    if dtype.names is None:
        return leaf(shape, dtype, read)

    def field(name: str) -> Node:
        return typed(shape, dtype[name], lambda block: read(block)[name], leaf)

    fields: dict[Name, Tree] = {name: field(name) for name in dtype.names}
    return Group(children=fields)


def in_memory(values: Values, leaf: Leaf = plain) -> Node:
    """Return the tree of a NumPy array."""

    def read(block: Block) -> Values:
        return values[block.slices] if values.shape else values

    return typed(values.shape, values.dtype, concurrent(read), leaf)


def incompatibility(
    reference: Array, candidate: Array, settings: Settings
) -> tuple[str, str] | None:
    """Return a reason and a message if two arrays cannot be compared element by element."""
    if reference.shape != candidate.shape:
        return "shape", f"shape {reference.shape} against {candidate.shape}"
    names = zip(reference.dimensions, candidate.dimensions, strict=False)
    if any(one and other and one != other for one, other in names):
        return "shape", f"dimensions {reference.dimensions} against {candidate.dimensions}"
    if reference.type == candidate.type:
        return None
    types = f"{reference.type} against {candidate.type}"
    if not (reference.numeric and candidate.numeric):
        return "dtype", types
    if NUMBER in (reference.type, candidate.type) or (settings.any_dtype and not settings.bitwise):
        return None
    return "dtype", types if settings.bitwise else f"{types}; any_dtype judges them by value"


def as_text(values: Values) -> Values:
    """Convert strings of any storage to Python's. Bytes that are not UTF-8 stay distinct."""
    texts = np.empty(values.size, dtype=object)
    texts[:] = [
        item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
        for item in np.asarray(values).ravel().tolist()
    ]
    return np.ma.array(texts, mask=np.ma.getmaskarray(values)) if is_masked(values) else texts
