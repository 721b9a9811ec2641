"""Pairs the cells of two meshes by their sites, and their points by those cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reprokit.core.mesh import cells, sites
from reprokit.core.mesh.side import Side
from reprokit.core.place import SIDES
from reprokit.core.tree import Values


class Pairs(NamedTuple):
    """Points or cells that belong together, by their numbers on each side."""

    reference: Values
    candidate: Values

    def at(self, chosen: Values) -> Pairs:
        return Pairs(self.reference[chosen], self.candidate[chosen])

    def followed_by(self, *others: Pairs) -> Pairs:
        return Pairs(*(np.concatenate(side) for side in zip(self, *others, strict=True)))


@dataclass(frozen=True, eq=False)
class MeshMatching:
    """How two meshes correspond."""

    sides: Sequence[Side]
    points: Pairs
    """In the reference's order. A point with several partners comes again at the end."""
    cells: Pairs
    copies: Sequence[Pairs]
    """For each side, the points that its pieces share and that the pairs do not tie together."""
    differences: list[str]
    dropped: list[str]

    @property
    def is_renumbering(self) -> bool:
        """Whether they are one mesh, numbered or split in two ways."""
        is_as_written = all(np.array_equal(*pairs) for pairs in (self.points, self.cells))
        splits = {tuple(side.point_starts) for side in self.sides}
        return not self.differences and not (is_as_written and len(splits) == 1)

    def pairs_like(self, other: object) -> bool:
        return self is other


def match(sides: Sequence[Side]) -> MeshMatching:
    """Match the reference's mesh with the candidate's."""
    found = _match(sides, sites.find(sides, thoroughly=False))
    return _match(sides, sites.find(sides, thoroughly=True)) if found.differences else found


def _match(sides: Sequence[Side], found: Sequence[Values]) -> MeshMatching:
    differences = list[str]()
    dropped = [
        text for name, side in zip(SIDES, sides, strict=True) for text in _dropped(name, side)
    ]
    if any(len(side.sizes) for side in sides):
        paired = _pair_cells(sides, found, differences, dropped)
        points = _pair_points(sides, found, paired, differences)
    else:
        paired = Pairs(np.zeros(0, int), np.zeros(0, int))
        points = _pair_cloud(sides, found, differences)
    differences += _joined_otherwise(sides, points)
    differences += _hidden_on_one_side(sides, points, paired)
    return MeshMatching(sides, points, paired, _copies(sides, found), differences, dropped)


def _dropped(name: str, side: Side) -> Iterator[str]:
    if count := len(side.sizes) - len(side.cells):
        yield f"the {name}'s ghost cells ({count:,})"
    if count := len(side.points) - len(side.used):
        yield f"the {name}'s points that are ghosts or belong to no cell ({count:,})"


def _pair_equal(one: Values, other: Values) -> Pairs:
    """Return the positions of equal keys. The nth of one side's copies meets the other's nth."""
    orders = [np.argsort(keys, kind="stable") for keys in (one, other)]
    one, other = one[orders[0]], other[orders[1]]
    wanted = np.searchsorted(other, one) + np.arange(len(one)) - np.searchsorted(one, one)
    is_found = wanted < np.searchsorted(other, one, side="right")
    pairs = Pairs(orders[0][is_found], orders[1][wanted[is_found]])
    return pairs.at(np.argsort(pairs.reference))


def _others(count: int, taken: Values) -> Values:
    """Return the numbers below `count` that are not taken."""
    is_left = np.ones(count, bool)
    is_left[taken] = False
    return np.flatnonzero(is_left)


def _pair_cells(
    sides: Sequence[Side], found: Sequence[Values], differences: list[str], dropped: list[str]
) -> Pairs:
    """Pair the cells, and note those that have no partner.

    Some writers give each piece its whole boundary. So a face that two pieces both hold may meet
    the other side's one copy of it, or none.
    """
    keys = [cells.keys(side, own) for side, own in zip(sides, found, strict=True)]
    pairs, further = _pair_equal(*keys), []
    for which, (name, side) in enumerate(zip(SIDES, sides, strict=True)):
        lone = _others(len(side.cells), pairs[which])
        is_seam = _is_between_pieces(side, keys[which], lone) if len(lone) else np.zeros(0, bool)
        seams, lone = lone[is_seam], side.cells[lone[~is_seam]]
        if len(seams):
            distinct, firsts = np.unique(keys[1 - which], return_index=True)
            is_shared = np.isin(keys[which][seams], distinct)
            partners = firsts[np.searchsorted(distinct, keys[which][seams[is_shared]])]
            own = seams[is_shared]
            further.append(Pairs(own, partners) if which == 0 else Pairs(partners, own))
            if count := int((~is_shared).sum()):
                dropped.append(f"the {name}'s faces between its pieces ({count:,})")
        if len(lone):
            first = f"{side.name('cell', lone[0])}, a {side.type_names[side.types[lone[0]]]}"
            differences.append(
                f"{len(lone):,} of {len(side.cells):,} cells are only in the {name}; the first is "
                f"{first} at {side.position('cell', lone[0])}"
            )
    pairs = pairs.followed_by(*further)
    return Pairs(sides[0].cells[pairs.reference], sides[1].cells[pairs.candidate])


def _is_between_pieces(side: Side, keys: Values, lone: Values) -> Values:
    """Tell of some cells whether two pieces have each, and it is only a face of other cells."""
    pieces = side.piece_of("cell", side.cells)
    order = np.lexsort((pieces, keys))
    is_repeat = (np.diff(keys[order]) == 0) & (np.diff(pieces[order]) != 0)
    dimensions = np.array([cells.dimension_of(name) for name in side.type_names])[side.types]
    is_face = dimensions[side.cells[lone]] < dimensions.max()
    found: Values = is_face & np.isin(keys[lone], keys[order[1:][is_repeat]])
    return found


def _pair_points(
    sides: Sequence[Side], found: Sequence[Values], paired: Pairs, differences: list[str]
) -> Pairs:
    """Pair the points of each two cells by their sites. That tells coincident points apart."""
    reference, candidate = sides
    partners = np.full(len(reference.points), -1)
    further = []  # a point's other partners, each pair packed into one integer
    askew = [paired.reference[:0]]  # cells whose corners agree in order, and other nodes do not
    for positions, own in reference.batches(paired.reference):
        other = candidate.corners(paired.candidate[positions])
        name = reference.type_names[reference.types[paired.reference[positions[0]]]]
        corners = cells.shape_of(name, own.shape[1]).corners
        is_same = found[0][own] == found[1][other]
        is_askew = is_same[:, :corners].all(axis=1) & ~is_same.all(axis=1)
        askew.append(paired.reference[positions[is_askew]])
        turned = np.flatnonzero(~is_same.all(axis=1))
        for rows, at in ((own, found[0]), (other, found[1])):
            order = np.argsort(at[rows[turned]], axis=1, kind="stable")
            rows[turned] = np.take_along_axis(rows[turned], order, axis=1)
        own, other = own.ravel(), other.ravel()
        is_new = partners[own] < 0
        partners[own[is_new]] = other[is_new]
        is_further = partners[own] != other
        further.append(own[is_further].astype(np.int64) * len(candidate.points) + other[is_further])
    if len(wrong := np.concatenate(askew)):
        differences.append(
            f"{len(wrong):,} cells have their higher-order nodes in another order; the first is "
            f"{reference.name('cell', wrong[0])} at {reference.position('cell', wrong[0])}"
        )
    met = np.flatnonzero(partners >= 0)
    more = np.divmod(np.unique(np.concatenate([met[:0], *further])), max(len(candidate.points), 1))
    return Pairs(met, partners[met]).followed_by(Pairs(*more))


def _pair_cloud(sides: Sequence[Side], found: Sequence[Values], differences: list[str]) -> Pairs:
    """Pair points that have no cells."""
    pairs = _pair_equal(*(own[side.used] for side, own in zip(sides, found, strict=True)))
    for name, side, taken in zip(SIDES, sides, pairs, strict=True):
        if len(lone := side.used[_others(len(side.used), taken)]):
            differences.append(
                f"{len(lone):,} of {len(side.used):,} points are only in the {name}; the first is "
                f"{side.name('point', lone[0])} at {side.position('point', lone[0])}"
            )
    return Pairs(sides[0].used[pairs.reference], sides[1].used[pairs.candidate])


def _repeated(numbers: Values) -> Values:
    """Return the positions of the numbers that occur more than once."""
    return np.flatnonzero(np.bincount(numbers)[numbers] > 1)


def _joined_otherwise(sides: Sequence[Side], points: Pairs) -> Iterator[str]:
    """Say where one side has a single point, and one piece of the other has several."""
    for which, (name, side) in enumerate(zip(SIDES, sides, strict=True)):
        other, several = sides[1 - which], points.at(_repeated(points[which]))
        pieces = other.piece_of("point", several[1 - which])
        both, counts = np.unique(several[which] * len(other.pieces) + pieces, return_counts=True)
        if len(split := both[counts > 1] // len(other.pieces)):
            yield (
                f"at {len(split):,} places the {name}'s cells share a point, but the "
                f"{SIDES[1 - which]}'s each have their own copy; the first is "
                f"{side.name('point', split[0])} at {side.position('point', split[0])}"
            )


def _hidden_on_one_side(sides: Sequence[Side], points: Pairs, paired: Pairs) -> Iterator[str]:
    """Say which points and cells only one side has blanked. A ghost's flags do not count."""
    reference, candidate = sides
    if reference.is_hidden_point.any() or candidate.is_hidden_point.any():
        r, c = points
        differs = reference.is_hidden_point[r] != candidate.is_hidden_point[c]
        differs &= ~(reference.is_ghost_point[r] | candidate.is_ghost_point[c])
        yield from _said_hidden(reference, "point", np.unique(r[differs]))
    if reference.is_hidden_cell.any() or candidate.is_hidden_cell.any():
        r, c = paired
        differs = reference.is_hidden_cell[r] != candidate.is_hidden_cell[c]
        yield from _said_hidden(reference, "cell", np.unique(r[differs]))


def _said_hidden(side: Side, entity: str, numbers: Values) -> Iterator[str]:
    if len(numbers):
        yield (
            f"vtkGhostType hides {len(numbers):,} of the {entity}s on one side only; the first is "
            f"{side.name(entity, numbers[0])} at {side.position(entity, numbers[0])}"
        )


def _copies(sides: Sequence[Side], found: Sequence[Values]) -> list[Pairs]:
    """Pair each point that pieces share with its first copy, where both sides are in pieces.

    Against a whole mesh, each copy is compared with the one point there. In a discontinuous mesh,
    points at one site are no copies.
    """
    none = [Pairs(np.zeros(0, int), np.zeros(0, int))] * 2
    if min(len(side.pieces) for side in sides) < 2:
        return none
    copies = []
    for side, own in zip(sides, found, strict=True):
        shared = side.used[_repeated(own[side.used])]
        shared = shared[np.argsort(own[shared], kind="stable")]
        is_later = np.diff(own[shared], prepend=-1) == 0
        if (is_later & (np.diff(side.piece_of("point", shared), prepend=-1) == 0)).any():
            return none
        firsts = shared[~is_later][np.cumsum(~is_later) - 1]
        copies.append(Pairs(firsts[is_later], shared[is_later]))
    return copies
