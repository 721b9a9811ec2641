"""Removes the padding by which SPECFEM and its like store a distributed array in equal blocks.

`V/array` holds a block from each writer. Beside it stand each block's `offset` and `local_dim`, the
`global_dim`, and from newer writers each block's `size` without the padding.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.spool import concatenate
from reprokit.core.tree import Array, Tree, Values, later
from reprokit.formats.adios.variables import Variable

_REQUIRED = ("array", "offset", "local_dim", "global_dim")


def without_padding(variables: Mapping[str, Variable]) -> dict[str, Tree]:
    """Return each variable's tree, with every padded array as just its values."""
    nodes: dict[str, Tree] = {name: later(variable.node) for name, variable in variables.items()}
    for stem in (name.removesuffix("array") for name in variables if name.endswith("/array")):
        parts = {p: variables[stem + p] for p in (*_REQUIRED, "size") if stem + p in variables}
        with suppress(ReadError):  # it comes up again at its own place
            pieces = _pieces(parts) if parts.keys() >= set(_REQUIRED) else None
            if pieces is not None:
                array = parts.pop("array")
                note = f"any padding, and {', '.join(parts)}, which only place each writer's block"
                nodes[array.name] = later(_joined, array, pieces, note)
                for part in parts.values():
                    del nodes[part.name]
    return nodes


def _pieces(parts: Mapping[str, Variable]) -> list[range] | None:
    """Return where the values lie, or None unless each written block is accounted for."""
    described = parts["array"].described
    shape, starts, counts = described.shape, described.starts, described.counts
    offsets, sizes = parts["offset"].integers(), parts.get("size", parts["local_dim"]).integers()
    if not (shape and len(shape) == 1 and starts and len(offsets) == len(sizes) == len(starts)):
        return None
    blocks = sorted((start, count) for (start,), (count,) in zip(starts, counts, strict=True))
    placed = sorted(zip(offsets, sizes, strict=True))
    end = 0
    for (start, count), (offset, size) in zip(blocks, placed, strict=True):
        fits = 0 <= size <= count if "size" in parts else size == count
        if not (fits and end <= start and start == offset):
            return None
        end = start + count
    return [range(offset, offset + size) for offset, size in placed if size]


def _joined(variable: Variable, pieces: Sequence[range], note: str) -> Array:
    """Return the pieces of a variable, end to end, as one array."""
    array = variable.node()
    assert isinstance(array, Array)
    firsts = [0, *itertools.accumulate(map(len, pieces))]

    def read(block: Block) -> Values:
        start, stop, parts = block.start, block.stop, []
        for i in range(bisect.bisect(firsts, start) - 1, bisect.bisect_left(firsts, stop)):
            part = pieces[i][max(start - firsts[i], 0) : stop - firsts[i]]
            parts.append(array.flat(Block.of(array.shape, (slice(part.start, part.stop),))))
        return concatenate(parts)

    return replace(array, shape=(firsts[-1],), read=read, skipped=note)
