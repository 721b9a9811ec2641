"""What JSON and YAML hold, as a tree."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from reprokit.core.objects import by_name, to_tree, uniform
from reprokit.core.place import Name
from reprokit.core.tree import LIST, NUMBER, Array, Group, Tree, later


@dataclass(frozen=True, eq=False)
class Tagged:
    """A YAML value with a tag of its own. Nothing that the tag names is loaded."""

    tag: str
    value: object


def from_document(value: object) -> Tree:
    children: dict[Name, Tree]
    match value:
        case dict():
            children = by_name((key, later(from_document, item)) for key, item in value.items())
            return Group(children=children)
        case list():
            children = {str(i): later(from_document, item) for i, item in enumerate(value)}
            return uniform(value, loose=True) or Group(LIST, children=children)
        case Tagged():
            return Group(value.tag, children={"value": later(from_document, value.value)})
        case int() | float() | Decimal() if not isinstance(value, bool):
            return Array((), NUMBER, lambda _: np.asarray(value))
    return to_tree(value)
