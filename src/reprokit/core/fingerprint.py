"""A tree with a digest at each leaf, under the rules that decide what its leaves are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from reprokit.core import digests, join
from reprokit.core.join import Key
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
        orders: Mapping[Key, join.Join],
        above: tuple[Hashable, ...] = (),
    ) -> Node:
        """`orders` put the rows of each key found above in the key's own order."""
        if (identity := getattr(node, "identity", None)) is not None and identity in above:
            return Aside("it leads back to what holds it")
        if (rows := orders.get(scope.settings.key)) and (axis := rows.axis(node, node)) is not None:
            node = rows.aligned(node, node, axis, resources, renumber=True)[1]
        node = self.stitched(scope, node)
        scopes = {name: self.rulebook.below(scope, name) for name in node.children}
        orders = {} if getattr(node, "own_rows", False) else dict(orders)
        for key in filter(None, dict.fromkeys(below.settings.key for below in scopes.values())):
            if all(name in node.children for name in key):
                columns = {n: opened(node.children[n], scopes[n].settings, resources) for n in key}
                if all(map(join.is_column, columns.values())):
                    orders[key] = join.in_order(columns)  # type: ignore[arg-type]
                    self.found_key(key)

        def child(name: Name, tree: Tree) -> Tree:
            inherited = {} if isinstance(name, Attribute) else orders
            return Deferred(
                lambda settings, held: self.view(
                    opened(tree, settings, held), scopes[name], held, inherited, (*above, identity)
                )
            )

        children = {
            name: tree if getattr(tree, "optional", False) else child(name, tree)
            for name, tree in node.children.items()
        }
        node = replace(node, children=children)
        return digests.of(node) if isinstance(node, Array | Lines) else node
