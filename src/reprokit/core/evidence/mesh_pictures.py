"""Draws an array on its mesh, with the borders of the pieces, and says if its errors lie there.

The mesh is seen along its thinnest axis. Each pixel shows the row behind it that differs most.
"""

from __future__ import annotations

import numpy as np

from reprokit.core.blocks import Index
from reprokit.core.evidence import pictures
from reprokit.core.evidence.pictures import PLANE
from reprokit.core.finding import Clues, Picture
from reprokit.core.mesh.cells import dimension_of
from reprokit.core.mesh.side import values_of
from reprokit.core.mesh.views import OnMesh, Rows
from reprokit.core.tree import Array, Values

_LARGE, _MOSTLY = 0.1, 0.9
"""An error is large from this share of the largest. So many of those must lie at the seams."""
_THINNEST = 8


def of(reference: OnMesh, candidate: Array, worst: Index) -> Picture:
    """Draw the component and the step of two arrays that hold their worst element."""
    cut = tuple(slice(None) if axis == reference.axis else i for axis, i in enumerate(worst))
    r, c = (pictures.as_floats(values_of(side)[cut]) for side in (reference, candidate))
    errors, row = pictures.errors_of(r, c), worst[reference.axis]
    errors[row] = np.inf
    positions = np.nan_to_num(reference.rows.positions(), posinf=0, neginf=0)
    low, widths = positions.min(axis=0), np.ptp(positions, axis=0)
    across, up = sorted(np.argsort(-widths, kind="stable")[:2].tolist())
    widest = widths.max() or 1
    size = [max(round(PLANE * widths[axis] / widest), _THINNEST) for axis in (up, across)]
    shares = (positions - low) / np.where(widths, widths, 1)
    lines = np.minimum((1 - shares[:, up]) * size[0], size[0] - 1).astype(int)
    columns = np.minimum(shares[:, across] * size[1], size[1] - 1).astype(int)

    shown = np.full(size, -1)
    order = np.argsort(errors, kind="stable")
    shown[lines[order], columns[order]] = order  # the last to be written stays
    shown, is_outside = _filled(shown)
    plane = np.tile(positions[row], (*size, 1))
    plane[..., up] = (low[up] + widths[up] * (1 - (np.arange(size[0]) + 0.5) / size[0]))[:, None]
    plane[..., across] = low[across] + widths[across] * (np.arange(size[1]) + 0.5) / size[1]
    colours = pictures.Colours.of(r[shown], c[shown], "complex" in reference.type, is_outside)
    return Picture(
        axes=[0, 1],
        names=["xyz"[up], "xyz"[across]],
        shape=tuple(size),
        through=worst,
        size=size,
        spot=[int(lines[row]), int(columns[row])],
        range=colours.range,
        largest=colours.largest,
        complex="complex" in reference.type,
        pixels=colours.pixels,
        borders=_borders(reference.rows, plane, is_outside),
    )


def _filled(shown: Values) -> tuple[Values, Values]:
    """Give each empty pixel its nearest row. Also say which lie too far from any for a cell."""
    from scipy.spatial import KDTree

    taken, every = np.argwhere(shown >= 0), np.argwhere(np.ones(shown.shape, bool))
    tree = KDTree(taken)
    spacing = np.fmin(tree.query(taken, [min(4, len(taken))])[0][:, 0], PLANE)
    distances, nearest = tree.query(every)
    is_outside = (distances > np.maximum(spacing[nearest], 1.5)).reshape(shown.shape)
    is_a_line = (np.ptp(taken, axis=0) == 0).any()
    return shown[*taken[nearest].T].reshape(shown.shape), is_outside & ~is_a_line


def _borders(rows: Rows, plane: Values, is_outside: Values) -> str:
    """Return an SVG path along the edges of the pixels between which the piece changes."""
    from scipy.spatial import KDTree

    reference, candidate = rows.matching.sides
    side = candidate if len(candidate.pieces) > 1 else reference
    if len(side.pieces) < 2 or not len(side.cells):
        return ""
    dimensions = np.array(list(map(dimension_of, side.type_names)))[side.types[side.cells]]
    solid = side.cells[dimensions == dimensions.max()]
    centres = np.nan_to_num(side.centres(solid), posinf=0, neginf=0)
    nearest = KDTree(centres, balanced_tree=False, compact_nodes=False).query(plane)[1]
    pieces = side.piece_of("cell", solid[nearest])
    below = np.argwhere((pieces[1:] != pieces[:-1]) & ~is_outside[1:])
    beside = np.argwhere((pieces[:, 1:] != pieces[:, :-1]) & ~is_outside[:, 1:])
    strokes = [f"M{x} {y + 1}h1" for y, x in below] + [f"M{x + 1} {y}v1" for y, x in beside]
    return "".join(strokes)


def clues(reference: OnMesh, candidate: Array) -> Clues:
    """Count the rows with large errors, and say whether they lie at the borders between pieces."""
    r, c = (pictures.as_floats(values_of(side)) for side in (reference, candidate))
    others = tuple(axis for axis in range(r.ndim) if axis != reference.axis)
    errors = pictures.errors_of(r, c).max(axis=others)
    is_large, is_at_seam = errors >= _LARGE * errors.max(), _at_seams(reference.rows)
    is_telling = is_at_seam.mean() < 0.5 and is_at_seam[is_large].mean() >= _MOSTLY
    return Clues(elements=int(is_large.sum()), at_seams=bool(is_telling) or None)


def _at_seams(rows: Rows) -> Values:
    """Tell of each row whether it is a point that pieces share, or a cell that touches one."""
    matching = rows.matching
    is_shared = [np.zeros(len(side.points), bool) for side in matching.sides]
    for which, copies in enumerate(matching.copies):
        own, other = matching.points[which], matching.points[1 - which]
        is_shared[which][own[np.bincount(other)[other] > 1]] = True
        is_shared[which][np.concatenate(copies)] = True
    for which in (0, 1):
        is_shared[which][matching.points[which]] |= is_shared[1 - which][matching.points[1 - which]]
    if rows.entity == "point":
        return np.concatenate([is_shared[sides[0]][numbers[0]] for sides, numbers in rows.runs])
    touches = np.zeros(len(rows), bool)
    for positions, corners in matching.sides[0].batches(matching.cells.reference):
        touches[positions] = is_shared[0][corners].any(axis=1)
    return touches
