"""Containers taken apart and put together again, for making arguments. Comparing has its trees."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

from reprokit.core.place import Place


def mapped(change: Callable[[Place, Any], Any], value: Any, place: Place = ()) -> Any:
    """The same dicts, lists, tuples and dataclasses around changed leaves."""

    def inner(name: object, item: Any) -> Any:
        return mapped(change, item, (*place, str(name)))

    if isinstance(value, dict):
        result = copy.copy(value)
        for name, item in value.items():
            result[name] = inner(name, item)
        return result
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(inner, value._fields, value))
    if type(value) in (list, tuple):
        return type(value)(inner(i, item) for i, item in enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        rebuilt = copy.copy(value)
        for name in (field.name for field in dataclasses.fields(value)):
            object.__setattr__(rebuilt, name, inner(name, getattr(value, name)))
        return rebuilt
    return change(place, value)


def leaves(value: Any) -> dict[Place, Any]:
    found: dict[Place, Any] = {}
    mapped(found.setdefault, value)
    return found


def replaced(value: Any, new: Mapping[Place, Any]) -> Any:
    return mapped(new.get, value)


def copied(value: Any, shared: list[Place] | None = None) -> Any:
    """A deep copy. What has none, such as a communicator, stays as it is and is noted."""
    torch, memo = sys.modules.get("torch"), dict[int, Any]()

    def duplicate(place: Place, leaf: Any) -> Any:
        if torch and isinstance(leaf, torch.Tensor) and id(leaf) not in memo:
            memo[id(leaf)] = leaf.detach().clone().requires_grad_(leaf.requires_grad)
        try:
            return copy.deepcopy(leaf, memo)
        except Exception:
            if shared is not None:
                shared.append(place)
            return leaf

    try:
        return mapped(duplicate, value)
    except RecursionError:  # it holds itself
        return duplicate((), value)
