"""Pairs the columns that have both a name from a header with commas or units, and a plain one."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from reprokit.core.place import Name
from reprokit.core.tree import Aliased, Group, Node, Renamed


def with_shared_names(reference: Node, candidate: Node) -> tuple[Node, Node]:
    """Return two tables under their plain names, if they do not have the same other ones.

    What was taken for a header may be a remark that varies. Its line is compared all the same.
    """
    unshared = reference.children.keys() ^ candidate.children.keys()
    if not any(map(_has_plain_name, unshared)):
        return reference, candidate
    return _with_plain_names(reference), _with_plain_names(candidate)


def all_names(reference: Node, candidate: Node) -> set[Name]:
    """Return the names of both nodes' children. A fingerprint's do not know their former ones."""
    renamed: set[Name] = {name for name in candidate.children if isinstance(name, Renamed)}
    return renamed.union(reference.children, candidate.children)


def _with_plain_names(node: Node) -> Node:
    if not isinstance(node, Group):
        return node
    children = {_plain(name): child for name, child in node.children.items()}
    return replace(node, children=children, columns=tuple(map(_plain, node.columns)))


def _plain(name: Name) -> Name:
    return Renamed.of(name.former, former=str(name)) if _has_plain_name(name) else name


def _has_plain_name(name: Name) -> TypeGuard[Renamed]:
    return isinstance(name, Renamed) and not isinstance(name, Aliased)
