"""Structured grids: as plain arrays, joined from their pieces, or as explicit meshes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Shape
from reprokit.core.compare.judge import judge
from reprokit.core.compare.leaves import measure_arrays
from reprokit.core.errors import ReadError
from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Deferred, Group, Node, Tree, Values
from reprokit.formats.meshes import cells
from reprokit.formats.meshes.cells import Cells, Fields, Unstructured

GHOSTS = "vtkGhostType"
OTHER_PIECES = Item("(in other pieces)")
"""Below an array on which pieces disagree: the values that they give where they overlap."""
_DUPLICATE = 1
"""The bit of `vtkGhostType` for a point or a cell that another piece owns."""
_AXES = ("z", "y", "x")

Extent = tuple[int, ...]
"""The first and last index of the points along x, then y, then z."""


class Structured(NamedTuple):
    """All that a grid holds. Its arrays are flat, and x runs fastest."""

    extent: Extent
    geometry: Fields
    """`origin`, `spacing` and `direction`; or `x`, `y` and `z`; or `points`."""
    point_data: Fields
    cell_data: Fields
    field_data: Fields


@dataclass(frozen=True, eq=False, kw_only=True)
class Grid(Group):
    """The tree of a grid, which can be joined with others."""

    parts: Sequence[Structured]


class _Patch(NamedTuple):
    """One piece's share of an array."""

    start: Shape
    values: Values
    ghosts: Values | None = None


def point_shape(extent: Extent) -> Shape:
    """Return the number of points along z, y and x."""
    return tuple(max(extent[i + 1] - extent[i] + 1, 0) for i in (4, 2, 0))


def cell_shape(extent: Extent) -> Shape:
    """Return the number of cells along z, y and x. A flat grid has one layer of them."""
    return _between(point_shape(extent))


def _between(points: Shape) -> Shape:
    return tuple(count - 1 if count > 1 else count for count in points)


def explicit(grid: Structured) -> Unstructured:
    """Return a grid with each of its points and cells spelled out."""
    data = grid.point_data, grid.cell_data, grid.field_data
    return Unstructured(_points(grid), _cells(point_shape(grid.extent)), *data)


def _points(grid: Structured) -> Values:
    geometry = grid.geometry
    if "points" in geometry:
        return geometry["points"]
    if "origin" not in geometry:
        return _product([geometry[name] for name in "xyz"])
    ranges = (np.arange(grid.extent[i], grid.extent[i + 1] + 1) for i in (0, 2, 4))
    points = _product([i * step for i, step in zip(ranges, geometry["spacing"], strict=True)])
    if not np.array_equal(geometry["direction"], np.eye(3)):
        points = np.einsum("ij,pj->pi", geometry["direction"], points)
    points += geometry["origin"]
    return points


def _product(axes: Sequence[Values]) -> Values:
    """Return each combination of the coordinates along x, y and z."""
    x, y, z = axes
    points = np.empty((len(z), len(y), len(x), 3), np.result_type(*axes))
    points[..., 0], points[..., 1], points[..., 2] = x, y[:, None], z[:, None, None]
    return points.reshape(-1, 3)


def _cells(shape: Shape) -> Cells:
    count = math.prod(shape)
    if not count:
        return cells.concatenated([])
    lengths = [length for length in shape if length > 1]
    ids = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    first = ids.reshape(shape)[tuple(map(slice, _between(shape)))].reshape(-1, 1)
    row, layer = math.prod(lengths[-1:]), math.prod(lengths[-2:])
    square = [0, 1, row + 1, row]
    corners = [*square, *(corner + layer for corner in square)][: 2 ** len(lengths)]
    type = ("vertex", "line", "quad", "hexahedron")[len(lengths)]
    return cells.alike(type, first + np.array(corners, ids.dtype))


def tree(parts: Sequence[Structured], extent: Extent) -> Grid:
    """Return the grid of this extent that the parts make up. Its arrays run along z, y and x."""
    parts = [part for part in parts if math.prod(point_shape(part.extent))] or parts[:1]
    for part in parts:
        starts, ends = np.subtract(part.extent, extent).reshape(3, 2).T
        if math.prod(point_shape(part.extent)) and (starts.min() < 0 or ends.max() > 0):
            raise cells.damaged(f"the extent {part.extent} of a piece is not within {extent}")
    children: dict[Name, Tree] = {"extent": cells.leaf(np.array(extent, np.int64))}
    for name in _names([part.geometry for part in parts]):
        children[name] = _geometry(name, parts, extent)
    groups = {
        "point_data": _on_grid([part.point_data for part in parts], parts, extent, on_cells=False),
        "cell_data": _on_grid([part.cell_data for part in parts], parts, extent, on_cells=True),
        "field_data": _shared([part.field_data for part in parts]),
    }
    children |= {name: members for name, members in groups.items() if members.children}
    has_ghosts = any(GHOSTS in {**part.point_data, **part.cell_data} for part in parts)
    skipped = "the ghosts of its pieces" if has_ghosts and len(parts) > 1 else None
    return Grid(children=children, parts=parts, skipped=skipped)


def _names(pieces: Sequence[Fields]) -> list[str]:
    """Return the names of the arrays, which every piece must have, apart from that of ghosts."""
    names = list(dict.fromkeys(name for fields in pieces for name in fields))
    for name in names:
        if name != GHOSTS and not all(name in fields for fields in pieces):
            raise cells.damaged(f"some of its pieces lack {name}")
    return names


def _start(part: Structured, extent: Extent) -> Shape:
    return tuple(part.extent[i] - extent[i] for i in (4, 2, 0))


def _geometry(name: str, parts: Sequence[Structured], extent: Extent) -> Tree:
    shape = point_shape(extent)
    if name == "points":
        points = [part.geometry for part in parts]
        return _on_grid(points, parts, extent, on_cells=False).children[name]
    if name in _AXES:
        axis = _AXES.index(name)
        patches = [_Patch((_start(part, extent)[axis],), part.geometry[name]) for part in parts]
        return Deferred(partial(_joined, patches, (shape[axis],), (name,)))
    return _shared([{name: part.geometry[name]} for part in parts]).children[name]


def _shared(pieces: Sequence[Fields]) -> Group:
    """Return the arrays of which each piece has a copy."""
    children: dict[Name, Tree] = {}
    for name in dict.fromkeys(name for fields in pieces for name in fields):
        patches = [_Patch((), fields[name]) for fields in pieces if name in fields]
        children[name] = Deferred(partial(_joined, patches, (), ()))
    return Group(children=children)


def _on_grid(
    pieces: Sequence[Fields], parts: Sequence[Structured], extent: Extent, *, on_cells: bool
) -> Group:
    """Return the arrays that have a value for each point, or for each cell."""
    shape_of = cell_shape if on_cells else point_shape
    patches: dict[str, list[_Patch]] = {name: [] for name in _names(pieces)}
    for fields, part in zip(pieces, parts, strict=True):
        shape, ghosts = shape_of(part.extent), None
        if len(parts) > 1 and GHOSTS in patches:
            marks = fields.get(GHOSTS, np.zeros(math.prod(shape), np.uint8)).astype(np.uint8)
            ghosts = (marks & _DUPLICATE).astype(bool).reshape(shape)
            fields = {**fields, GHOSTS: marks & ~np.uint8(_DUPLICATE)}
        for name, values in fields.items():
            if len(values) != math.prod(shape):
                raise cells.damaged(f"{name} has {len(values):,} values on a grid of {shape}")
            boxed = values.reshape(shape + values.shape[1:])
            patches[name].append(_Patch(_start(part, extent), boxed, ghosts))
    if len(parts) > 1 and not any(patch.values.any() for patch in patches.get(GHOSTS, ())):
        patches.pop(GHOSTS, None)
    joined: Mapping[Name, Tree] = {
        name: Deferred(partial(_joined, own, shape_of(extent), _AXES))
        for name, own in patches.items()
    }
    return Group(children=joined)


def _joined(
    patches: Sequence[_Patch],
    shape: Shape,
    axes: tuple[str, ...],
    settings: Settings,
    resources: ExitStack,
) -> Node:
    """Join an array's pieces. Where they disagree, the first one's value is the array's own."""
    first = patches[0].values
    inner = first.shape[len(shape) :]
    if len(patches) == 1 and first.shape == shape + inner:
        return _leaf(first, axes)
    if any((p.values.dtype, p.values.shape[len(shape) :]) != (first.dtype, inner) for p in patches):
        raise ReadError("its pieces differ in type or in shape; write them again")
    values, known = np.zeros(shape + inner, first.dtype), np.zeros(shape, bool)
    others = []
    for patch in patches:
        box, owned = _box(patch, len(shape))
        np.copyto(values[box], patch.values, where=_widened(owned & ~known[box], inner))
        known[box] |= owned
    for patch in patches:
        box, owned = _box(patch, len(shape))
        np.copyto(values[box], patch.values, where=_widened(~known[box], inner))  # no one's ghosts
        known[box] = True
        differs = _widened(owned, inner) & _unequal(values[box], patch.values)
        if differs.any():
            others.append((box, differs, patch.values))
    if not known.all():
        gap = np.unravel_index(np.argmin(known), shape)
        where = ", ".join(f"{axis}[{i}]" for axis, i in zip(axes, gap, strict=True))
        raise ReadError(f"a piece is missing: none of them holds {where}")
    node = _leaf(values, axes)
    if not others:
        return node
    farthest = values.copy()
    for box, differs, theirs in others:
        np.copyto(
            farthest[box], theirs, where=differs & _farther(theirs, farthest[box], values[box])
        )
    other = _leaf(farthest, axes)
    found = judge("", measure_arrays(node, other, settings), settings, node.numeric)
    return replace(node, children={OTHER_PIECES: replace(other, optional=found.verdict.passed)})


def _box(patch: _Patch, rank: int) -> tuple[tuple[slice, ...], Values]:
    """Return where a piece lies in the whole, and which of its elements are not ghosts."""
    shape = patch.values.shape[:rank]
    box = tuple(slice(i, i + length) for i, length in zip(patch.start, shape, strict=True))
    owned = np.ones(shape, bool) if patch.ghosts is None else ~patch.ghosts
    return box or (...,), owned  # type: ignore[return-value]


def _widened(mask: Values, inner: Shape) -> Values:
    return np.reshape(mask, mask.shape + (1,) * len(inner))


def _unequal(one: Values, other: Values) -> Values:
    if one.dtype.kind != "f":
        return np.asarray(one != other)
    same = (one == other) & (np.signbit(one) == np.signbit(other))
    return np.asarray(~(same | (np.isnan(one) & np.isnan(other))))


def _farther(new: Values, old: Values, own: Values) -> Values:
    """Tell where a new value is at least as far from the array's own as the old one is."""
    if own.dtype.kind == "O":
        return np.ones(own.shape, bool)
    with np.errstate(all="ignore"):
        new_gap, old_gap = (abs(values.astype(np.float64) - own) for values in (new, old))
    return np.asarray(~_unequal(old, own) | np.isnan(new_gap) | (new_gap >= old_gap))


def _leaf(values: Values, axes: tuple[str, ...]) -> Array:
    node = cells.in_memory(values)
    assert isinstance(node, Array)
    return replace(node, dimensions=(*axes, "component")[: values.ndim]) if axes else node
