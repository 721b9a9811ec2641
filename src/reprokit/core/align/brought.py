"""Under the rule `mesh`, sets aside a folder's files that are compared through an index in it."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace

from reprokit.core.align.base import Alignment, Site
from reprokit.core.place import Place
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Node, Tree, opened

_BROUGHT = Group(skipped="compared through the index that names it", optional=True)


class Brought(Alignment):
    """Keeps the pieces of a mesh from being compared one by one, beside the mesh as a whole."""

    rule_key = "mesh"

    def regroup(self, reference: Node, candidate: Node, site: Site) -> tuple[Node, Node]:
        return self._without_pieces(reference, site), self._without_pieces(candidate, site)

    def _without_pieces(self, node: Node, site: Site) -> Node:
        places: set[Place] = set()
        for name, child in node.children.items():
            if isinstance(child, Deferred) and (brought := child.brings()):
                scope = self.rulebook.peek(site.scope, name)
                settings = scope.settings
                if settings.mesh and not (scope.skipped or settings.ignore or settings.reader):
                    places.update(brought)
        return _without(node, places) if places else node


def _without(node: Node, places: Collection[Place]) -> Node:
    """Return a group in which what lies at these places is set aside."""
    children = dict(node.children)
    for name in {place[0] for place in places} & children.keys():
        below = [place[1:] for place in places if place[0] == name]
        children[name] = _BROUGHT if () in below else _deferred(children[name], below)
    return replace(node, children=children)


def _deferred(tree: Tree, places: Collection[Place]) -> Tree:
    def open_folder(settings: Settings, resources: ExitStack) -> Node:
        node = opened(tree, settings, resources)
        return _without(node, places) if isinstance(node, Group) else node

    return Deferred(open_folder)
