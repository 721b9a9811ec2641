"""The rule `mesh`: any renumbering and partition passes, and any one change fails."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from helpers import reasons
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reprokit import report
from reprokit.core import arrays
from reprokit.core.compare.comparer import compare
from reprokit.core.noise.controls import Control, ControlKind
from reprokit.core.rules import parse_rules
from reprokit.core.tree import Group, Mesh

TURNS = {"triangle": [1, 2, 0], "quad": [1, 2, 3, 0], "hexahedron": [4, 5, 1, 0, 7, 6, 2, 3]}


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    cells: list
    """(type, points)"""
    u: np.ndarray
    p: np.ndarray
    more: dict = field(default_factory=dict)

    def tree(self):
        def group(**members):
            return Group(children={k: arrays.in_memory(np.array(x)) for k, x in members.items()})

        cells = group(
            type=[name for name, _ in self.cells] or np.zeros(0, str),
            size=np.array([len(own) for _, own in self.cells], int),
            nodes=np.array([point for _, own in self.cells for point in own], int),
        )
        data = {"point_data": group(u=self.u), "cell_data": group(p=self.p, **self.more)}
        return Mesh(children={"points": arrays.in_memory(self.points), "cells": cells, **data})

    def part(self, chosen, chance, ghosts=()):
        """These cells, turned and in this order, with their points shuffled."""
        every = [*chosen, *ghosts]
        used = chance.permutation(sorted({x for i in every for x in self.cells[i][1]})).astype(int)
        place, cells = {point: i for i, point in enumerate(used)}, []
        for name, own in (self.cells[i] for i in every):
            turn = TURNS.get(name) if chance.random() < 0.5 else None
            cells.append((name, [place[own[i]] for i in turn or range(len(own))]))
        p = np.append(self.p[chosen], np.full(len(ghosts), -1.0))
        flags = {"vtkGhostType": np.uint8([0] * len(chosen) + [1] * len(ghosts))}
        return Sample(self.points[used], cells, self.u[used], p, flags)

    def split(self, count, chance):
        owners, every = chance.integers(count, size=len(self.cells)), np.arange(len(self.cells))
        return [
            self.part(chance.permutation(every[owners == i]), chance, every[owners != i][:2])
            for i in range(count)
        ]


def sample(kind, n=3, seed=0):
    """A grid that is graded over six orders of magnitude along y."""
    chance, depth = np.random.default_rng(seed), 2 if kind == "solid" else 1
    ys = np.geomspace(1e-6, 1, n + 1) if n < 9 else np.linspace(0, n, n + 1)
    points = np.array([(x, y, z) for z in range(depth) for y in ys for x in range(n + 1)], float)
    cells = []
    for i, j in itertools.product(range(n), repeat=2):
        a = j * (n + 1) + i
        quad = [a, a + 1, a + n + 2, a + n + 1]
        if kind == "solid":
            cells.append(("hexahedron", quad + [x + (n + 1) ** 2 for x in quad]))
        elif (i + j) % 2:
            cells += [("triangle", quad[:3]), ("triangle", [quad[0], *quad[2:]])]
        else:
            cells.append(("quad", quad))
    if kind == "discontinuous":
        numbers = itertools.count()
        points = points[[point for _, own in cells for point in own]]
        cells = [(name, [next(numbers) for _ in own]) for name, own in cells]
    return Sample(points, cells, 1 + chance.random((len(points), 2)), chance.random(len(cells)))


def tree(side):
    return side.tree() if isinstance(side, Sample) else Mesh(pieces=[x.tree() for x in side])


def compared(reference, candidate, controls=None, **rules):
    rules = parse_rules([{"mesh": True} | rules])
    return compare(tree(reference), tree(candidate), rules, controls)


LAYOUTS = given(
    kind=st.sampled_from(["mixed", "solid", "discontinuous"]),
    counts=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    seed=st.integers(0, 10_000),
    is_noisy=st.booleans(),
)


def laid_out(kind, counts, seed, is_noisy):
    chance, whole = np.random.default_rng(seed), sample(kind, seed=seed)
    reference, candidate = (whole.split(count, chance) for count in counts)
    if is_noisy:
        noise = (1 + 1e-14 * chance.normal(size=x.points.shape) for x in candidate)
        candidate = [
            replace(x, points=x.points * by) for x, by in zip(candidate, noise, strict=True)
        ]
    return chance, reference, candidate


@LAYOUTS
@settings(max_examples=40)
def test_any_renumbering_and_partition_passes(kind, counts, seed, is_noisy):
    _, reference, candidate = laid_out(kind, counts, seed, is_noisy)
    result = compared(reference, candidate, rtol=1e-12)
    assert reasons(result) == {}
    assert result.verdict == ("close" if is_noisy else "identical")


@pytest.mark.parametrize(
    "fault", ["u", "p", "position", "lost", "doubled", "other point", "type", "twisted"]
)
@LAYOUTS
@settings(max_examples=15)
def test_any_one_change_fails(fault, kind, counts, seed, is_noisy):
    chance, reference, candidate = laid_out(kind, counts, seed, is_noisy)
    owned = [(i, j) for i, x in enumerate(candidate) for j in np.flatnonzero(x.p >= 0)]
    piece, cell = owned[chance.integers(len(owned))]
    one = candidate[piece]
    name, own = one.cells[cell]
    point = own[chance.integers(len(own))]
    if fault == "u":
        one.u[point, 1] *= 1 + 1e-9
    elif fault == "p":
        one.p[cell] += 1e-9
    elif fault == "position":
        one.points[point, 0] += 10.0 ** chance.integers(-10, 0)
    elif fault == "lost":
        one.more["vtkGhostType"][cell] = 1
    elif fault == "doubled":
        candidate.append(one.part([cell], chance))
    elif fault == "other point":
        others = sorted(set(range(len(one.points))) - set(own))
        assume(others)
        own[own.index(point)] = chance.choice(others)
    elif fault == "type":
        one.cells[cell] = ("tetra" if name == "quad" else "polygon", own)
    else:
        assume(name != "triangle")
        own[:2] = own[1::-1]
    result = compared(reference, candidate, rtol=1e-12)
    assert result.verdict == "different"
    place = {"u": "point_data/u", "p": "cell_data/p"}.get(fault)
    assert not place or reasons(result) == {place: "values"}


def test_a_finding_gives_the_position_and_both_ids():
    whole = sample("mixed")
    pieces = whole.split(2, np.random.default_rng(1))
    own = pieces[1].cells[0][1][0]
    pieces[1].u[own, 0] = 5
    (worst, *_), at = compared(whole, pieces).findings[-1].worst, pieces[1].points[own]
    (number,) = np.flatnonzero((whole.points == at).all(axis=1))
    assert worst.index == (number, 0)
    position = f"({at[0]:g}, {at[1]:g}, 0)"
    assert worst.label == f"point {number} at {position}; the candidate's point {own} of piece 1"


def halves(whole):
    is_left = np.array([whole.points[own, 0].mean() < 6 for _, own in whole.cells])
    chance = np.random.default_rng(0)
    return [whole.part(np.flatnonzero(side), chance) for side in (is_left, ~is_left)]


def test_a_shared_point_must_agree_even_if_both_sides_are_split_alike():
    pieces = halves(sample("mixed", 12))
    pieces[1].u[pieces[1].points[:, 0] == 6] += 1e-3
    finding = compared(pieces, pieces).findings[-1]
    assert (finding.path, finding.verdict) == ("point_data/u", "different")
    assert "pieces disagree at (6," in finding.worst[0].label
    assert compared(pieces, pieces, atol=2e-3).passed


def test_a_fault_at_a_seam_is_called_so_and_drawn_with_the_borders():
    whole = sample("mixed", 12)
    pieces = halves(whole)
    pieces[1].u[pieces[1].points[:, 0] == 6] += 1e-3
    result = compared(whole, pieces).diagnosed()
    assert "seams between the mesh's pieces" in result.diagnosis.evidence
    picture = result.findings[-1].picture
    assert picture.spot[1] == 36
    assert picture.borders.count("M36 ") > 36
    assert picture.borders in report.render("html", result)


def test_ghosts_and_unused_points_are_dropped_and_counted():
    whole = sample("mixed")
    spare = replace(
        whole, points=np.vstack([whole.points, [9, 9, 9]]), u=np.vstack([whole.u, [0, 0]])
    )
    result = compared(spare, whole.split(2, np.random.default_rng(0)))
    assert result.verdict == "identical"
    said = [finding.message for finding in result.findings]
    assert "the candidate's ghost cells (4)" in said
    assert "the reference's points that are ghosts or belong to no cell (1)" in said


@pytest.mark.parametrize(("data", "bit"), [("point_data", 2), ("cell_data", 32)])
def test_what_only_one_side_hides_is_a_difference(data, bit):
    shown = sample("mixed").tree()
    members = shown.children[data].children
    flags = np.zeros(next(iter(members.values())).shape[0], np.uint8)
    flags[1] = bit
    flagged = Group(children={**members, "vtkGhostType": arrays.in_memory(flags)})
    hidden = replace(shown, children={**shown.children, data: flagged})
    rules = parse_rules([{"mesh": True}])
    assert compare(hidden, hidden, rules).passed
    assert reasons(compare(shown, hidden, rules)) == {"cells": "mesh"}


def test_a_crack_differs_from_a_whole_mesh_even_with_equal_values():
    whole, cracked = sample("mixed"), sample("discontinuous")
    whole.u[:], cracked.u[:], cracked.p[:] = 1, 1, whole.p
    assert reasons(compared(whole, cracked)) == {"cells": "mesh"}


def test_a_face_between_two_pieces_is_set_aside_but_one_in_a_single_piece_is_not():
    def with_face(one):
        ends = [np.flatnonzero((one.points == (6, y, 0)).all(axis=1))[0] for y in (0, 1)]
        return Sample(one.points, [*one.cells, ("line", ends)], one.u, np.append(one.p, 9))

    whole = sample("mixed", 12)
    left, right = halves(whole)
    assert compared(whole, [with_face(left), with_face(right)]).passed
    assert compared(with_face(whole), [with_face(left), with_face(right)]).passed
    assert reasons(compared(whole, [with_face(left), right])) == {"cells": "mesh"}


def test_the_inner_points_of_a_higher_order_cell_keep_their_places():
    points = np.array([[0, 0], [2, 0], [0, 2], [1, 0], [1, 1], [0, 1]], float)

    def triangle(*order):
        return Sample(points, [("triangle6", list(order))], np.arange(6.0), np.ones(1))

    assert compared(triangle(*range(6)), triangle(1, 2, 0, 4, 5, 3)).passed
    assert not compared(triangle(*range(6)), triangle(0, 1, 2, 4, 3, 5)).passed


def test_a_cloud_of_points_is_matched_by_position():
    chance = np.random.default_rng(0)
    cloud = Sample(chance.random((50, 3)), [], chance.random(50), np.zeros(0))
    order = chance.permutation(50)
    other = replace(cloud, points=cloud.points[order] + 1e-15, u=cloud.u[order])
    assert compared(cloud, other, atol=1e-12).verdict == "close"
    assert reasons(compared(cloud, replace(other, u=cloud.u), atol=1e-12)) == {
        "point_data/u": "values"
    }


def test_without_the_rule_the_diagnosis_names_it():
    whole = sample("mixed")
    other = replace(
        whole.part(np.arange(len(whole.cells))[::-1], np.random.default_rng(0)), more={}
    )
    diagnosis = compared(whole, other, mesh=False).diagnosed().diagnosis
    assert (diagnosis.kind, "`mesh: true`" in diagnosis.advice) == ("reordered", True)


def test_controls_may_be_split_in_other_ways():
    def run(count, seed, share=1e-10):
        chance, whole = np.random.default_rng(seed), sample("mixed")
        return replace(whole, u=whole.u * (1 + share * chance.normal(size=whole.u.shape))).split(
            count, chance
        )

    controls = {Control(str(n), ControlKind.USER): tree(run(n, n)) for n in (1, 3)}
    assert compared(sample("mixed"), run(2, 7), controls, noise=True).verdict == "close"
    assert not compared(sample("mixed"), run(2, 7, 1e-7), controls, noise=True).passed
