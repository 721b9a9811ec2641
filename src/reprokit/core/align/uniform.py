"""Lets a field that is written as one value for all its cells meet one with a value for each."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from reprokit.core.blocks import Block, whole
from reprokit.core.tree import Array, Node, Values


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(Array):
    """Values on a mesh, with its cells along the first axis."""

    uniform: bool
    """Whether it holds just the value that all cells have, and so lacks that axis."""


def on_same_cells(reference: Node, candidate: Node) -> tuple[Node, Node]:
    """Return both sides with a value for each cell, if one is uniform and the other is not."""
    if not (isinstance(reference, Field) and isinstance(candidate, Field)):
        return reference, candidate
    return _spread(reference, candidate), _spread(candidate, reference)


def _spread(field: Field, other: Field) -> Field:
    if other.uniform or not field.uniform:
        return field
    shape = (other.shape[0], *field.shape) if other.size else other.shape
    value = field.flat(whole(field.shape)).reshape(field.shape)

    def read(block: Block) -> Values:
        return np.broadcast_to(value, shape)[block.slices].copy()

    return replace(field, shape=shape, read=read, label=other.label, uniform=False)
