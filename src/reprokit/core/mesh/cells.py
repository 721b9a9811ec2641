"""Gives each cell a key that does not depend on the numbering, or on its first corner."""

from __future__ import annotations

import re
import zlib
from typing import NamedTuple

import numpy as np

from reprokit.core.mesh.side import Side
from reprokit.core.mesh.sites import mixed
from reprokit.core.tree import Values


class Shape(NamedTuple):
    """The corners of a kind of cell, which come before any further points, and its edges."""

    corners: int
    edges: list[tuple[int, int]]


def _ring(*corners: int) -> list[tuple[int, int]]:
    return list(zip(corners, (*corners[1:], corners[0]), strict=True))


_UPRIGHTS = [(0, 4), (1, 5), (2, 6), (3, 7)]
_SHAPES = {
    "polyhedron|nfaced": Shape(0, []),
    "voxel": Shape(8, _ring(0, 1, 3, 2) + _ring(4, 5, 7, 6) + _UPRIGHTS),
    "pixel": Shape(4, _ring(0, 1, 3, 2)),
    "hex(?!agonal|a_prism)": Shape(8, _ring(0, 1, 2, 3) + _ring(4, 5, 6, 7) + _UPRIGHTS),
    "wedge": Shape(6, [*_ring(0, 1, 2), *_ring(3, 4, 5), (0, 3), (1, 4), (2, 5)]),
    "pyramid": Shape(5, [*_ring(0, 1, 2, 3), (0, 4), (1, 4), (2, 4), (3, 4)]),
    "tet": Shape(4, [*_ring(0, 1, 2), (0, 3), (1, 3), (2, 3)]),
    "tri(?!.*strip)": Shape(3, _ring(0, 1, 2)),
    "quad(?!ratic)|shell": Shape(4, _ring(0, 1, 2, 3)),
    "(?<!poly)(?<!poly_)(line(?!ar)|vertex)|curve|edge|bar|beam|truss": Shape(2, [(0, 1)]),
}
"""By a part of the type's name. The first that fits counts."""


def shape_of(name: str, size: int) -> Shape:
    """Return the shape of a type of cell. In one that is not known, the points form a chain."""
    if re.search("polygon|nsided", name, re.IGNORECASE) and size:
        return Shape(size, _ring(*range(size)))
    for part, shape in _SHAPES.items():
        if re.search(part, name, re.IGNORECASE) and shape.corners <= size:
            return shape if shape.corners else Shape(size, [])
    return Shape(size, [(i, i + 1) for i in range(size - 1)])


def keys(side: Side, sites: Values) -> Values:
    """Return a hash of the type, sites, edges and faces of each cell that counts.

    A cell may thus be turned or mirrored, but not twisted.
    """
    hashes, found = mixed(sites), np.zeros(len(side.cells), np.uint64)
    for positions, corners in side.batches(side.cells):
        name = side.type_names[side.types[side.cells[positions[0]]]]
        own = np.ascontiguousarray(hashes[corners].T)
        key = own.sum(axis=0, dtype=np.uint64) + np.uint64(zlib.crc32(name.encode()))
        for one, other in shape_of(name, len(own)).edges:
            key += own[one] * own[other]
        found[positions] = key
    return found + _of_faces(side, hashes)[side.cells] if side.faces else found


def _of_faces(side: Side, hashes: Values) -> Values:
    assert side.faces
    cells, sizes, nodes = side.faces
    ends = np.cumsum(sizes)
    following = np.arange(1, len(nodes) + 1)
    following[ends[sizes > 0] - 1] = (ends - sizes)[sizes > 0]
    of_faces, of_cells = np.zeros(len(sizes), np.uint64), np.zeros(len(side.sizes), np.uint64)
    np.add.at(
        of_faces, np.repeat(np.arange(len(sizes)), sizes), hashes[nodes] * hashes[nodes[following]]
    )
    np.add.at(of_cells, cells, mixed(of_faces))
    return of_cells


def dimension_of(name: str) -> int:
    """Return 3 for a type of cell that has a volume, 2 for a surface, and less for the others."""
    if re.search("hedron|nfaced|voxel|hex|wedge|pyramid|tet|prism", name, re.IGNORECASE):
        return 3
    if re.search("polygon|nsided|pixel|tri|quad(?!ratic)|shell", name, re.IGNORECASE):
        return 2
    return 0 if re.search("vertex|sphere", name, re.IGNORECASE) else 1
