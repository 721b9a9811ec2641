"""Turns a tree into its fingerprint: the same tree, aligned, with a digest at each leaf."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Site
from reprokit.core.compare import digests
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import READERS, Settings
from reprokit.core.tree import Array, Aside, Deferred, Group, Lines, Node, Tree, opened


@dataclass(frozen=True, eq=False)
class Fingerprint(Group):
    """The top of a stored fingerprint."""

    readers: int = READERS
    """The generation of readers with which it was made."""


def in_same_form(
    reference: Node, candidate: Node, site: Site, aligner: Aligner
) -> tuple[Node, Node]:
    """Return both sides as fingerprints if one of them is, and else as they are."""
    if isinstance(reference, Fingerprint) == isinstance(candidate, Fingerprint):
        return reference, candidate
    site = site._replace(matchings={})
    if isinstance(reference, Fingerprint):
        return reference, _view_like(reference, candidate, site, aligner)
    assert isinstance(candidate, Fingerprint)
    return _view_like(candidate, reference, site, aligner), candidate


def _view_like(stored: Fingerprint, node: Node, site: Site, aligner: Aligner) -> Node:
    """Return a node's fingerprint, with its files read as those of the stored one were."""
    return view(node, site, aligner, readers=stored.readers)


def view(
    node: Node,
    site: Site,
    aligner: Aligner,
    above: tuple[Hashable, ...] = (),
    *,
    readers: int = READERS,
) -> Node:
    """Return a node's lazy fingerprint. `above` has the identities of the groups that hold it."""
    identity = getattr(node, "identity", None)
    if identity is not None and identity in above:
        return Aside("it leads back to what holds it")
    node, scopes, matchings = aligner.canonical(node, site)

    def child_view(name: Name, tree: Tree) -> Tree:
        def site_of_child(resources: ExitStack) -> Site:
            inherited = {} if isinstance(name, Attribute) else matchings
            return Site((*site.place, name), scopes[name], inherited, resources)

        def open_child(settings: Settings, resources: ExitStack) -> Node:
            child = opened(tree, replace(settings, readers=readers), resources)
            lineage = (*above, identity)
            return view(child, site_of_child(resources), aligner, lineage, readers=readers)

        if isinstance(tree, Node) and tree.optional:  # the walk must see that without opening it
            return replace(view(tree, site_of_child(site.resources), aligner), optional=True)
        return Deferred(open_child)

    children = {name: child_view(name, tree) for name, tree in node.children.items()}
    node = replace(node, children=children)
    return digests.of(node) if isinstance(node, Array | Lines) else node
