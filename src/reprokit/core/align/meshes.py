"""The rule `mesh`: compares two meshes point by point, whatever their numbering and partition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from reprokit.core.align.base import Aligned, Alignment, Match, Scopes, Site
from reprokit.core.errors import ReadError
from reprokit.core.place import Name, path_of
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Mesh, Node, Tree, opened

if TYPE_CHECKING:  # a diff without meshes starts sooner without these
    from reprokit.core.mesh.matching import MeshMatching

_ENTITIES = {"points": "point", "point_data": "point", "cell_data": "cell"}
_CELLS = "cells"


@dataclass(frozen=True, eq=False, kw_only=True)
class _Matched(Group):
    """The view of a mesh that has been matched. Its cells have been compared by that."""

    matching: MeshMatching
    pieces: Sequence[Mesh]
    """Those of both sides, whose readers' notes the walk has not seen."""


class Meshes(Alignment):
    """Puts views in place of two meshes, with a row for each pair of points or cells."""

    rule_key = "mesh"
    has_canonical_form = False

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        from reprokit.core.mesh import views

        if isinstance(reference, views.OnMesh):
            return Aligned(reference, candidate, (partial(reference.rows.locate, reference.axis),))
        settings = site.scope.settings
        if not (settings.mesh and isinstance(reference, Mesh) and isinstance(candidate, Mesh)):
            return None
        self.mark_used(True)
        found = matched(reference, candidate, settings, site.resources)
        children = [self._shared_members(side.pieces) for side in found.sides]
        for name, entity in _ENTITIES.items():
            pair = views.data_of(views.Rows(found, entity), name)
            for own, tree in zip(children, pair, strict=True):
                own[name] = tree or Group()
        every = (piece for side in found.sides for piece in side.pieces)
        pieces = [piece for piece in every if piece not in (reference, candidate)]
        one, other = (_Matched(children=own, matching=found, pieces=pieces) for own in children)
        return Aligned(one, other)

    def match(
        self, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Iterator[Match]:
        if not isinstance(reference, _Matched):
            return
        found, path = reference.matching, path_of((*site.place, _CELLS))
        scope = self.rulebook.below(site.scope, _CELLS)
        pieces = reference.pieces
        aside = [*found.dropped, *dict.fromkeys(x.skipped for x in pieces if x.skipped)]
        findings = [Finding(path, Verdict.IGNORED, "ignored", text) for text in aside]
        if scope.aside:
            findings.append(Finding(path, Verdict.IGNORED, "ignored", scope.aside))
        else:
            self.rulebook.judged(scope)
            findings += [Finding(path, Verdict.DIFFERENT, "mesh", x) for x in found.differences]
        warnings = dict.fromkeys(f"{path_of(site.place)}: {x.warning}" for x in pieces if x.warning)
        result = Result(findings, list(warnings), compared=0 if scope.aside else 1)
        yield Match((self.rule_key, True), found, result)

    def unused_rules(self) -> Result:
        is_asked = any(rule.get("mesh") for rule in self.rulebook.rules)
        if not is_asked or self.was_used(True):
            return Result([], [])
        return Result([], ["mesh: the rule found no place where both sides hold a mesh"])

    def _shared_members(self, pieces: Sequence[Mesh]) -> dict[Name, Tree]:
        """Return what belongs to a mesh as a whole, such as its time."""
        names = {name: None for piece in pieces for name in piece.children}
        return {
            name: self._shared([x.children[name] for x in pieces if name in x.children])
            for name in names
            if name not in (*_ENTITIES, _CELLS)
        }

    def _shared(self, trees: Sequence[Tree]) -> Tree:
        """Return the one tree that stands for those of all the pieces, which must be the same."""

        def open_one(settings: Settings, resources: ExitStack) -> Tree:
            first, *others = nodes = [opened(tree, settings, resources) for tree in trees]
            if all(isinstance(node, Group) for node in nodes):
                names = {name: None for node in nodes for name in node.children}
                of = {
                    name: [x.children[name] for x in nodes if name in x.children] for name in names
                }
                return Group(children={name: self._shared(own) for name, own in of.items()})
            if not all(self.are_same(first, other, settings) for other in others):
                raise ReadError(
                    "it differs from piece to piece; if it describes the decomposition, set it "
                    "aside with `ignore`"
                )
            return first

        return trees[0] if len(trees) == 1 else Deferred(open_one)


def matched(one: Mesh, other: Mesh, settings: Settings, resources: ExitStack) -> MeshMatching:
    """Read two meshes' points and cells, and match them."""
    from reprokit.core.mesh import matching, side

    return matching.match([side.load(mesh, settings, resources) for mesh in (one, other)])


def are_renumbered(one: Node, other: Node, settings: Settings) -> bool:
    """Tell whether two nodes are one mesh, which is numbered or split in two ways."""
    if isinstance(one, Mesh) and isinstance(other, Mesh) and not settings.mesh:
        with suppress(ReadError), ExitStack() as resources:
            return matched(one, other, settings, resources).is_renumbering
    return False
