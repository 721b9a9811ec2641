"""Stores fingerprints as JSON: for each round, a hash and a few figures of each variable."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reprokit.core.compare.fingerprint import Fingerprint
from reprokit.core.compare.links import MANY_GROUPS
from reprokit.core.errors import ReadError
from reprokit.core.place import Name, natural_order
from reprokit.core.result import Json
from reprokit.core.rules import READERS, Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Aside, Digest, Group, Node, Tree, opened
from reprokit.formats.own.frozen_tree import key_of, name_of

FORMAT = 1
START = '{"reprokit-fingerprint": '
_FIELDS = ("type", "shape", "values", "signs", "inexact", "figures", "incidental")
_LATER_FIELDS = ("optional", "dimensions")
"""Stored only where they are set. The first release stored neither."""
MOST_PATHS = 100
"""To each group, on average. A fingerprint has an entry for every path."""


def stored(tree: Tree, scope: Scope, rulebook: Rulebook) -> Json:
    """Return the JSON of a tree whose leaves are digests."""
    return _FingerprintWriter(rulebook).entry(tree, scope)


class _FingerprintWriter:
    """Turns a tree into JSON, and refuses one that links make too large."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._groups: set[Hashable] = set()
        self._paths = 0

    def entry(self, tree: Tree, scope: Scope) -> Json:
        """Return the JSON of a node and all below it."""
        if scope.skipped:
            return {"aside": "a rule kept it out of the fingerprint"}
        with ExitStack() as resources:
            node = opened(tree, scope.settings, resources)
            if isinstance(node, Aside):
                return {"aside": node.reason}
            if isinstance(node, Group) and node.identity is not None:
                self._count(node.identity)
            children = {
                key_of(name): self.entry(node.children[name], self._rulebook.below(scope, name))
                for name in sorted(node.children, key=natural_order)
            }
        if isinstance(node, Group):
            return {"group": node.type, "children": children}
        entry = {name: getattr(node, name) for name in _FIELDS}
        entry |= {name: getattr(node, name) for name in _LATER_FIELDS if getattr(node, name)}
        return entry | {"children": children} if children else entry

    def _count(self, identity: Hashable) -> None:
        self._groups.add(identity)
        self._paths += 1
        if self._paths > MANY_GROUPS + MOST_PATHS * len(self._groups):
            raise ReadError(
                "links lead to the same groups along too many paths for a fingerprint; "
                "store the files instead, or set the links aside with `ignore`"
            )


def as_text(rounds: Mapping[str, Json], provenance: Json) -> str:
    """Return a fingerprint file's text, a round a line so that a diff shows which changed."""
    lines = ",\n".join(f"{json.dumps(round)}: {json.dumps(tree)}" for round, tree in rounds.items())
    return (
        f'{START}{FORMAT},\n"readers": {READERS},\n'
        f'"provenance": {json.dumps(provenance)},\n"rounds": {{\n{lines}\n}}}}\n'
    )


def read_rounds(path: Path) -> dict[str, Fingerprint]:
    """Read a fingerprint file's rounds by their labels. That of the final outputs is empty."""
    try:
        content = json.loads(path.read_bytes())
        version = content["reprokit-fingerprint"]
        if version != FORMAT:
            raise ReadError(f"{path} has format {version}, not {FORMAT}; upgrade reprokit")
        readers = content.get("readers", 1)  # the first release stored no such number
        if readers > READERS:
            raise ReadError(f"{path} was made by a later version's readers; upgrade reprokit")
        tops = {round: _node(tree) for round, tree in content["rounds"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ReadError(f"the fingerprint {path} is damaged ({error!r}); bless it again") from None
    return {
        round: Fingerprint(children=top.children, readers=readers) for round, top in tops.items()
    }


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return all the rounds as one tree, as the run's folder had them."""
    return _merged(read_rounds(path).values())


def _node(entry: Json) -> Node:
    if "aside" in entry:
        return Aside(entry["aside"])
    children: dict[Name, Tree] = {
        name_of(k): _node(v) for k, v in entry.get("children", {}).items()
    }
    if "group" in entry:
        return Group(entry["group"], children=children)
    fields: Json = {name: entry[name] for name in _FIELDS} | {"shape": tuple(entry["shape"])}
    dimensions, optional = tuple(entry.get("dimensions", ())), entry.get("optional", False)
    return Digest(children=children, dimensions=dimensions, optional=optional, **fields)


def _merged(trees: Iterable[Tree]) -> Node:
    """Join trees into one that has the children of them all."""
    nodes = [tree for tree in trees if isinstance(tree, Node)] or [Fingerprint()]
    if len(nodes) > 1 and not all(isinstance(node, Group) for node in nodes):
        raise ReadError(
            "its rounds lie along a dimension, so it can be compared only by the audit that stored "
            "it"
        )
    names = dict.fromkeys(name for node in nodes for name in node.children)
    below: dict[Name, Tree] = {
        name: _merged(node.children[name] for node in nodes if name in node.children)
        for name in names
    }
    return replace(nodes[0], children=below)
