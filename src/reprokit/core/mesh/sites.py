"""Finds which points of two meshes lie at one place, called a site."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reprokit.core.mesh.side import Side
from reprokit.core.tree import Values

TOLERANCE = 0.01
"""Points lie at one site if they are nearer than this share of the smallest cell around them."""
_COLLAPSED = 1e-9
"""Two points of a cell that are nearer than this share of its width set no spacing."""
_DROPPED_BITS = 14
"""Coordinates that differ in no more than these last bits are equal without a search."""
_NEIGHBOURS = 3
_CORNERS_BACK = 8
"""A corner's distance is measured to at most so many of those before it in its cell."""


def find(sides: Sequence[Side], *, thoroughly: bool) -> list[Values]:
    """Return for each side the site of each point. That of an unused point means nothing.

    Unless it is to look `thoroughly`, it seeks neighbours only for what the other side lacks.
    """
    positions = np.concatenate([side.points[side.used] for side in sides])
    positions += 0.0  # no -0.0
    bits = positions.view(np.uint64)
    bits += np.uint64(1 << (_DROPPED_BITS - 1))
    bits &= ~np.uint64((1 << _DROPPED_BITS) - 1)
    sites, firsts = _of_equal_rows(positions)
    parts, positions = np.split(sites, [len(sides[0].used)]), positions[firsts]
    is_on = [np.bincount(part, minlength=len(firsts)) > 0 for part in parts]
    is_sought = (is_on[0] != is_on[1]) | thoroughly
    if is_sought.any():
        reach = np.full(len(firsts), np.inf)
        for side, part in zip(sides, parts, strict=True):
            own = is_sought[part]
            np.minimum.at(reach, part[own], TOLERANCE * _spacing(side, side.used[own]))
        merged = _of_near_rows(positions, reach, is_sought)
        parts = [merged[part] for part in parts]
    found = [np.zeros(len(side.points), np.int64) for side in sides]
    for own, side, part in zip(found, sides, parts, strict=True):
        own[side.used] = part
    return found


def mixed(numbers: Values) -> Values:
    """Return a hash of each integer, so that sums of hashes tell sets apart."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _of_equal_rows(positions: Values) -> tuple[Values, Values]:
    """Number the distinct positions. Return each row's number, and a row for each number."""
    x, y, z = positions.view(np.uint64).T
    order = np.argsort(mixed(mixed(mixed(x) ^ y) ^ z))
    is_new = np.zeros(len(order), bool)
    is_new[:1] = True
    for column in (x, y, z):
        is_new[1:] |= np.diff(column[order]) != 0
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new) - 1
    return numbers, order[is_new]


def _spacing(side: Side, points: Values) -> Values:
    """Return for these points the least distance within their cells, or else to another point."""
    spacing, is_asked = np.full(len(side.points), np.inf), np.zeros(len(side.points), bool)
    is_asked[points] = True
    for _, every in side.batches(side.cells):
        corners = every[is_asked[every].any(axis=1)]
        columns = [side.points[column] for column in corners.T]
        least, most = np.full(len(corners), np.inf), np.zeros(len(corners))
        squares = [
            _squared_lengths(one - other)
            for i, one in enumerate(columns)
            for other in columns[max(i - _CORNERS_BACK, 0) : i]
        ]
        for square in squares:
            np.fmax(most, square, out=most)
        for square in squares:
            np.fmin(least, np.where(square > _COLLAPSED**2 * most, square, np.inf), out=least)
        for column in corners.T:
            np.minimum.at(spacing, column, np.sqrt(least))
    lone = points[np.isinf(spacing[points]) & np.isfinite(side.points[points]).all(axis=1)]
    if len(lone):
        from scipy.spatial import KDTree

        known = side.points[side.used]
        distinct = np.unique(known[np.isfinite(known).all(axis=1)], axis=0)
        spacing[lone] = KDTree(distinct).query(side.points[lone], [2])[0][:, 0]
    found: Values = spacing[points]
    return found


def _squared_lengths(vectors: Values) -> Values:
    squares: Values = np.einsum("ij,ij->i", vectors, vectors)
    return squares


def _of_near_rows(positions: Values, reach: Values, is_sought: Values) -> Values:
    """Number the groups of positions that lie within each other's reach."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    finite = np.flatnonzero(np.isfinite(positions).all(axis=1))
    tree = KDTree(positions[finite], balanced_tree=False, compact_nodes=False)
    waiting, count = finite[tree.indices], _NEIGHBOURS  # in the tree's order, for the cache's sake
    waiting, pairs = waiting[is_sought[waiting]], [np.zeros((2, 0), int)]
    while len(waiting):
        count, unfinished = min(count, len(finite)), []
        for some in np.array_split(waiting, 1 + len(waiting) * count // 500_000):
            distances, found = tree.query(positions[some], list(range(1, count + 1)))
            others = finite[found]
            is_near = distances <= np.minimum(reach[some, None], reach[others])
            rows, columns = np.nonzero(is_near & (others != some[:, None]))
            pairs.append(np.array([some[rows], others[rows, columns]]))
            unfinished.append(some[distances[:, -1] <= reach[some]])
        waiting = np.concatenate(unfinished) if count < len(finite) else waiting[:0]
        count *= 4
    one, other = np.concatenate(pairs, axis=1)
    links = coo_array((np.ones(len(one), bool), (one, other)), shape=(len(positions),) * 2)
    groups: Values = connected_components(links, directed=False)[1]
    return groups
