"""Takes nested containers apart and rebuilds them, to make a function's arguments.

Values that are to be compared become trees instead, in `core.objects`.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import UserDict, deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from reprokit.core.place import Place


def mapped(change: Callable[[Place, Any], Any], value: Any, place: Place = ()) -> Any:
    """Rebuild nested containers with `change(place, leaf)` in place of each leaf.

    The containers are dicts, lists, deques, tuples, namespaces, dataclasses and JAX's pytrees.
    """

    def inner(name: object, item: Any) -> Any:
        return mapped(change, item, (*place, str(name)))

    if isinstance(value, dict | UserDict):
        result = copy.copy(value)
        for name, item in value.items():
            result[name] = inner(name, item)
        return result
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(inner, value._fields, value))
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "n_fields")):
        return type(value)([inner(i, item) for i, item in enumerate(value)])
    if isinstance(value, list | deque):
        sequence = copy.copy(value)
        for i, item in enumerate(value):
            sequence[i] = inner(i, item)
        return sequence
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: inner(name, item) for name, item in vars(value).items()})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        rebuilt = copy.copy(value)
        for name in (field.name for field in dataclasses.fields(value)):
            object.__setattr__(rebuilt, name, inner(name, getattr(value, name)))
        return rebuilt
    trees = sys.modules.get("jax.tree_util")
    if trees and value is not None:
        items, structure = trees.tree_flatten(value, is_leaf=lambda item: item is not value)
        if not trees.treedef_is_leaf(structure):
            return structure.unflatten([inner(i, item) for i, item in enumerate(items)])
    return change(place, value)


def leaves(value: Any) -> dict[Place, Any]:
    """Return the leaves of nested containers by their places."""
    found: dict[Place, Any] = {}
    mapped(found.setdefault, value)
    return found


def replaced(value: Any, new: Mapping[Place, Any]) -> Any:
    """Rebuild nested containers with new leaves at some places."""
    return mapped(new.get, value)
