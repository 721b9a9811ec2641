"""One side's mesh in memory: the points and cells of all its pieces, numbered end to end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.blocks import grid, whole
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Mesh, Node, Values, opened

GHOSTS = ("vtkGhostType", "vtkGhostLevels")
_DUPLICATE = 1
"""The bit of `vtkGhostType` for what another piece owns."""
_HIDDEN = {"point_data": 2, "cell_data": 32}
"""Its bits for what is blanked, and so is no part of the result."""
_CORNERS_AT_ONCE = 1 << 20


class Faces(NamedTuple):
    """The faces of the polyhedra: the cell of each, its size, and the points of all."""

    cells: Values
    sizes: Values
    nodes: Values


@dataclass(frozen=True, eq=False)
class Side:
    """The geometry of a mesh. A point that several pieces share is there once for each."""

    pieces: Sequence[Mesh]
    points: Values
    """Three coordinates for each."""
    point_starts: Values
    """The number of each piece's first point, and last their count."""
    cell_starts: Values
    type_names: list[str]
    types: Values
    """Positions in `type_names`."""
    sizes: Values
    nodes: Values
    faces: Faces | None
    is_ghost_cell: Values
    is_ghost_point: Values
    is_hidden_cell: Values
    is_hidden_point: Values

    @cached_property
    def offsets(self) -> Values:
        """Where each cell starts in `nodes`."""
        starts: Values = np.cumsum(self.sizes, dtype=np.int64) - self.sizes
        return starts

    @cached_property
    def cells(self) -> Values:
        """The cells that count."""
        return np.flatnonzero(~self.is_ghost_cell)

    @cached_property
    def used(self) -> Values:
        """The points that count: those of the cells, or in a cloud of points all but the ghosts."""
        if not len(self.sizes):
            return np.flatnonzero(~self.is_ghost_point)
        is_used = np.zeros(len(self.points), bool)
        for _, corners in self.batches(self.cells):
            is_used[corners] = True
        return np.flatnonzero(is_used)

    def corners(self, cells: Values) -> Values:
        """Return a row of points for each of these cells, which must be of one size."""
        found: Values = self.nodes[self.offsets[cells, None] + np.arange(self.sizes[cells[0]])]
        return found

    def batches(self, cells: Values) -> Iterator[tuple[Values, Values]]:
        """Yield positions in `cells` whose cells have one type and size, with their corners."""
        kinds = self.sizes[cells].astype(np.int64) * len(self.type_names) + self.types[cells]
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            positions = np.flatnonzero(kinds == kind)
            step = max(_CORNERS_AT_ONCE // max(kind // len(self.type_names), 1), 1)
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                yield some, self.corners(cells[some])

    def centres(self, cells: Values) -> Values:
        """Return the mean of each of these cells' points."""
        centres = np.zeros((len(cells), 3))
        for positions, corners in self.batches(cells):
            for column in corners.T:
                centres[positions] += self.points[column] / corners.shape[1]
        return centres

    def starts(self, entity: str) -> Values:
        """Return where each piece's points, or its cells, start."""
        return self.point_starts if entity == "point" else self.cell_starts

    def piece_of(self, entity: str, numbers: Values) -> Values:
        found: Values = np.searchsorted(self.starts(entity), numbers, side="right") - 1
        return found

    def own_number(self, entity: str, number: int) -> tuple[int, int]:
        """Return the piece of a point or a cell, and the number that it has there."""
        piece = int(self.piece_of(entity, np.array(number)))
        return piece, int(number - self.starts(entity)[piece])

    def name(self, entity: str, number: int) -> str:
        """Name a point or a cell as the user's files do."""
        piece, own = self.own_number(entity, number)
        return f"{entity} {own} of piece {piece}" if len(self.pieces) > 1 else f"{entity} {own}"

    def position(self, entity: str, number: int) -> str:
        at = self.points[number] if entity == "point" else self.centres(np.array([number]))[0]
        return f"({', '.join(f'{x:.6g}' for x in at)})"


def load(mesh: Mesh, settings: Settings, resources: ExitStack) -> Side:
    """Read the geometry of a mesh, or of its pieces."""
    pieces, names = list(_pieces(mesh, settings, resources)), dict[str, int]()

    def read(piece: Node, *path: str) -> Values | None:
        found = member(piece, path, settings, resources)
        return values_of(found) if isinstance(found, Array) else None

    def integers(*path: str) -> list[Values]:
        found = (read(piece, *path) for piece in pieces)
        return [np.zeros(0, int) if one is None else one for one in found]

    def ghosts(data: str, counts: Sequence[Values]) -> Values:
        flags = [np.zeros(len(own), bool) for own in counts]
        for piece, own in zip(pieces, flags, strict=True):
            kinds, levels = (read(piece, data, name) for name in GHOSTS)
            if kinds is not None:
                own |= kinds.astype(int) & _DUPLICATE > 0
            if levels is not None:
                own |= levels > 0
        return np.concatenate(flags)

    def hidden(data: str, counts: Sequence[Values]) -> Values:
        flags = [np.zeros(len(own), bool) for own in counts]
        for piece, own in zip(pieces, flags, strict=True):
            kinds = read(piece, data, GHOSTS[0])
            if kinds is not None:
                own |= kinds.astype(int) & _HIDDEN[data] > 0
        return np.concatenate(flags)

    points = [_coordinates(read(piece, "points")) for piece in pieces]
    sizes = integers("cells", "size")
    point_starts = np.cumsum([0, *map(len, points)])
    typed = (member(piece, ("cells", "type"), settings, resources) for piece in pieces)
    types = np.concatenate([_codes(one, names) for one in typed])
    counts = integers("cells", "faces", "count")
    faces = None
    if any(map(len, counts)):
        counts = [
            x if len(x) else np.zeros(len(own), int) for x, own in zip(counts, sizes, strict=True)
        ]
        faces = Faces(
            np.repeat(np.arange(len(types)), np.concatenate(counts)),
            np.concatenate(integers("cells", "faces", "size")),
            _joined_nodes(integers("cells", "faces", "nodes"), point_starts),
        )
    side = Side(
        pieces=pieces,
        points=joined(points),
        point_starts=point_starts,
        cell_starts=np.cumsum([0, *map(len, sizes)]),
        type_names=list(names),
        types=types,
        sizes=joined(sizes),
        nodes=_joined_nodes(integers("cells", "nodes"), point_starts),
        faces=faces,
        is_ghost_cell=ghosts("cell_data", sizes),
        is_ghost_point=ghosts("point_data", points),
        is_hidden_cell=hidden("cell_data", sizes),
        is_hidden_point=hidden("point_data", points),
    )
    if len(side.types) != len(side.sizes) or side.sizes.sum() != len(side.nodes):
        raise ReadError("its cells' types, sizes and points do not fit together; write it again")
    return side


def member(
    node: Node, path: Sequence[str], settings: Settings, resources: ExitStack
) -> Node | None:
    """Open what lies at a path below a node, if anything does."""
    for name in path:
        if name not in node.children:
            return None
        node = opened(node.children[name], settings, resources)
    return node


def values_of(array: Array) -> Values:
    """Read all of an array."""
    if not array.size:
        return np.zeros(array.shape, int)
    return array.flat(whole(array.shape)).reshape(array.shape)


def joined(parts: Sequence[Values], axis: int = 0) -> Values:
    """Join the pieces' arrays. A single one is not copied, and empty ones do not set the type."""
    filled = [part for part in parts if part.size] or parts[:1]
    join = np.ma.concatenate if any(map(np.ma.isMA, filled)) else np.concatenate
    found: Values = filled[0] if len(filled) == 1 else join(filled, axis=axis)
    return found


def _pieces(mesh: Mesh, settings: Settings, resources: ExitStack) -> Iterator[Mesh]:
    if not mesh.pieces:
        yield mesh
    for tree in mesh.pieces:
        piece = opened(tree, settings, resources)
        if not isinstance(piece, Mesh):
            raise ReadError("one of its pieces is not a mesh")
        yield from _pieces(piece, settings, resources)


def _coordinates(points: Values | None) -> Values:
    if points is None or not points.size:
        return np.zeros((0, 3))
    rows = np.asarray(points, np.float64).reshape(len(points), -1)
    return rows if rows.shape[1] == 3 else np.pad(rows, ((0, 0), (0, 3 - rows.shape[1])))


def _codes(types: Node | None, names: dict[str, int]) -> Values:
    """Number the cells' types, by their positions in `names`. New ones are added there."""
    codes = [np.zeros(0, np.int16)]
    if not isinstance(types, Array):
        return codes[0]
    for block in grid(types.shape):
        texts = types.flat(block)
        own = np.zeros(len(texts), np.int16)
        for name in dict.fromkeys(texts.tolist()):
            own[texts == name] = names.setdefault(name, len(names))
        codes.append(own)
    return np.concatenate(codes)


def _joined_nodes(parts: Sequence[Values], starts: Values) -> Values:
    """Join the pieces' lists of points, each counted on from those before."""
    for nodes, count in zip(parts, np.diff(starts), strict=True):
        if len(nodes) and not 0 <= nodes.min() <= nodes.max() < count:
            raise ReadError("a cell names a point that the mesh does not have; write it again")
    if len(parts) == 1:
        return parts[0]
    kind: Any = np.int32 if starts[-1] < 2**31 else np.int64
    return np.concatenate(
        [x.astype(kind) + kind(start) for x, start in zip(parts, starts, strict=False)]
    )
