"""A tree with a digest at each leaf, under the rules that decide what its leaves are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from reprokit.core.align import keys
from reprokit.core.align.keys import Key
from reprokit.core.compare import digests
from reprokit.core.place import Attribute, Name
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Array, Aside, Deferred, Group, Lines, Node, Tree, opened


@dataclass(frozen=True, eq=False)
class Fingerprint(Group):
    """The top of such a tree. The walk gives whatever faces it the same form."""


class Digester(NamedTuple):
    rulebook: Rulebook
    stitched: Callable[[Scope, Node], Node]
    found_key: Callable[[Key], None]

    def view(
        self,
        node: Node,
        scope: Scope,
        resources: ExitStack,
        orders: Mapping[Key, keys.Join],
        above: tuple[Hashable, ...] = (),
    ) -> Node:
        """`orders` put the rows of each key found above in the key's own order."""
        if (identity := getattr(node, "identity", None)) is not None and identity in above:
            return Aside("it leads back to what holds it")
        if (rows := orders.get(scope.settings.key)) and (axis := rows.axis(node, node)) is not None:
            node = rows.aligned(node, node, axis, resources, renumber=True)[1]
        node = self.stitched(scope, node)
        table = getattr(node, "own_rows", False)
        scopes = {n: self.rulebook.below(scope, n, is_path=not table) for n in node.children}
        orders = {} if table else dict(orders)
        for key in filter(None, dict.fromkeys(below.settings.key for below in scopes.values())):
            names = keys.column_names(key, scopes)
            if all(name in node.children for name in names):
                columns = {
                    name: opened(node.children[name], scopes[name].settings, resources)
                    for name in names
                }
                if all(map(keys.is_column, columns.values())):
                    orders[key] = keys.in_order(columns)  # type: ignore[arg-type]
                    self.found_key(key)

        def child(name: Name, tree: Tree) -> Tree:
            inherited = {} if isinstance(name, Attribute) else orders
            if isinstance(tree, Node) and tree.optional:  # which the walk must see unopened
                return replace(self.view(tree, scopes[name], resources, inherited), optional=True)
            return Deferred(
                lambda settings, held: self.view(
                    opened(tree, settings, held), scopes[name], held, inherited, (*above, identity)
                )
            )

        children = {name: child(name, tree) for name, tree in node.children.items()}
        node = replace(node, children=children)
        return digests.of(node) if isinstance(node, Array | Lines) else node
