"""Keeps more trees at hand than there may be open files.

Each tree is opened once. Its structure and its small arrays go to a spool, and it is closed. It is
opened again only for what the spool lacks, and at most `MOST_OPEN` trees are open at a time.
"""

from __future__ import annotations

from array import array
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from reprokit.core.blocks import Block, whole
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.spool import Spool
from reprokit.core.tree import TEXT, Array, Deferred, Group, Line, Lines, Node, Tree, Values, opened

MOST_OPEN = 64
SMALL_ARRAY = 1 << 14
"""In elements. A larger array is read from its own file."""


class _Route(NamedTuple):
    """The names and settings by which to open one node again."""

    tree: Tree
    settings: Settings
    below: tuple[tuple[Name, Settings], ...] = ()


class _StoredNode(NamedTuple):
    """A node as the spool keeps it."""

    bare: Node
    """The node without what ties it to its file."""
    settings: int
    """The number of the settings under which it was opened."""
    children: dict[Name, int | None]
    """The number of each child that is stored."""
    values: int | None
    """Where the spool has its values, if it does."""


class TreeCache:
    """Keeps copies of trees in a spool, and opens their files again only when it must."""

    def __init__(self, rulebook: Rulebook, resources: ExitStack) -> None:
        self._rulebook = rulebook
        self._spool = Spool(resources)
        self._handles = array("q")
        self._settings: dict[Settings, int] = {}
        self._open: OrderedDict[_Route, tuple[Node, ExitStack]] = OrderedDict()
        resources.callback(self._close_all_but, 0)

    def put(self, tree: Tree, scope: Scope) -> Node:
        """Return a node that reads like the tree, and keeps no file open."""
        with ExitStack() as resources:
            number = self._store_tree(opened(tree, scope.settings, resources), scope, {})
        return self._node(self._load(number), number, _Route(tree, scope.settings))

    def _store_tree(self, node: Node, scope: Scope, known: dict[Hashable, int]) -> int:
        """Store a node and what the rules want below it. Each group is stored once."""
        mark = getattr(node, "identity", None), scope.progress
        if mark in known:
            return known[mark]
        number = self._reserve()
        if mark[0] is not None:
            known[mark] = number
        children: dict[Name, int | None] = dict.fromkeys(node.children)
        for name, child in node.children.items():
            below = self._rulebook.peek(scope, name)
            if not below.skipped:
                # What cannot be read is tried again when the walk reaches it, and reported there.
                with suppress(Exception), ExitStack() as resources:
                    inner = opened(child, below.settings, resources)
                    children[name] = self._store_tree(inner, below, known)
        self._store(number, node, scope.settings, children, wanted=not scope.aside)
        return number

    def _reserve(self) -> int:
        self._handles.append(-1)
        return len(self._handles) - 1

    def _store(
        self,
        number: int,
        node: Node,
        settings: Settings,
        children: dict[Name, int | None],
        *,
        wanted: bool,
    ) -> None:
        """Store one node, and its values too if they are `wanted` and few."""
        handle = None
        if wanted and isinstance(node, Array) and 0 < node.size <= SMALL_ARRAY:
            values = node.flat(whole(node.shape))
            if node.numeric or node.type == TEXT or not values.dtype.hasobject:
                handle = self._spool.put(values.reshape(node.shape))
        settings_number = self._settings.setdefault(settings, len(self._settings))
        stored = _StoredNode(_detached(node), settings_number, children, handle)
        self._handles[number] = self._spool.put(stored)

    def _load(self, number: int) -> _StoredNode:
        stored: _StoredNode = self._spool.get(self._handles[number])
        return stored

    def _node(self, stored: _StoredNode, number: int, route: _Route) -> Node:
        """Make a stored node readable again."""
        children: dict[Name, Tree] = {
            name: Deferred(partial(self._child, route, name, child))
            for name, child in stored.children.items()
        }
        match stored.bare:
            case Group() as group:
                return replace(group, children=children, identity=(self, number))
            case Array() as bare:
                read = partial(self._values, route, stored.values)
                return replace(bare, children=children, read=read)
            case Lines() as lines:
                return replace(lines, children=children, read=partial(self._lines, route))
        return replace(stored.bare, children=children)

    def _child(
        self, above: _Route, name: Name, number: int | None, settings: Settings, _: ExitStack
    ) -> Node:
        """Return a stored child, or read it now if it was not stored under these settings."""
        route = above._replace(below=(*above.below, (name, settings)))
        if number is not None and self._handles[number] >= 0:
            stored = self._load(number)
            if stored.settings == self._settings.get(settings):
                return self._node(stored, number, route)
        node, number = self._reopened(route), self._reserve()
        self._store(number, node, settings, dict.fromkeys(node.children), wanted=True)
        return self._node(self._load(number), number, route)

    def _values(self, route: _Route, handle: int | None, block: Block) -> Values:
        if handle is not None:
            values: Values = self._spool.get(handle)[(*block.slices, ...)]
            return values
        node = self._reopened(route)
        assert isinstance(node, Array)
        return node.read(block)

    def _lines(self, route: _Route) -> Iterator[Line]:
        node = self._reopened(route)
        assert isinstance(node, Lines)
        return node.read()

    def _reopened(self, route: _Route) -> Node:
        """Open a node in its own file, closing the least recently used file if need be."""
        if route not in self._open:
            self._close_all_but(MOST_OPEN - 1)
            with ExitStack() as resources:
                node = opened(route.tree, route.settings, resources)
                for name, settings in route.below:
                    node = opened(node.children[name], settings, resources)
                self._open[route] = node, resources.pop_all()
        self._open.move_to_end(route)
        return self._open[route][0]

    def _close_all_but(self, count: int) -> None:
        while len(self._open) > count:
            _, (_, resources) = self._open.popitem(last=False)
            resources.close()


def _detached(node: Node) -> Node:
    """Return a node without its children and whatever ties it to its file, so that it pickles."""
    match node:
        case Group():
            return replace(node, children={}, identity=None, steps=(), forkable=False)
        case Lines():
            return replace(node, children={}, read=_cannot_read)
        case Array():
            return replace(node, children={}, read=_cannot_read, label=None)
    return replace(node, children={})


def _cannot_read(*_: object) -> NoReturn:
    raise AssertionError("a stored node is given a new `read` when it is loaded")
