"""Copies of a call's arguments, and which of those the call wrote to."""

from __future__ import annotations

import copy
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from reprokit.core.compare.comparer import Comparer
from reprokit.core.objects import to_tree
from reprokit.core.place import Item, path_of
from reprokit.core.result import Verdict
from reprokit.core.tree import later
from reprokit.probes.gradients import nests

Call = tuple[tuple[Any, ...], dict[str, Any]]


def copied(value: Any, shared: list[Any] | None = None) -> Any:
    """A deep copy. The parts that have none, such as a lock, stay as they are and are noted."""
    known: dict[int, Any] = {}
    try:
        result = copy.deepcopy(value, known)
    except Exception:
        _settle(value, known := {}, set(), [] if shared is None else shared)
        result = copy.deepcopy(value, known)
    for original in known.get(id(known), ()):  # torch's parameters are copied without these
        if (gradient := _gradient(original)) is not None:
            known[id(original)].grad = gradient.detach().clone()
    return result


def _gradient(value: Any) -> Any:
    torch = sys.modules.get("torch")
    return value.grad if torch and isinstance(value, torch.Tensor) and value.is_leaf else None


def _settle(value: Any, known: dict[int, Any], seen: set[int], shared: list[Any]) -> None:
    """Find the innermost parts that `deepcopy` refuses, and put in `known` what stands for them."""

    def refused() -> bool:
        try:
            copy.deepcopy(value, dict(known))
        except Exception:
            return True
        return False

    if id(value) in seen or not refused():
        return
    seen.add(id(value))
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        known[id(value)] = value.detach().clone().requires_grad_(value.requires_grad)
        return
    parts: Iterable[Any] = value.values() if isinstance(value, Mapping) else ()
    parts = value if isinstance(value, list | tuple | set) else parts
    for part in (*parts, *getattr(value, "__dict__", {}).values()):
        _settle(part, known, seen, shared)
    if refused():
        known[id(value)] = value
        shared.append(value)


def differ(before: Any, after: Any) -> bool:
    if before is after:
        return False
    found = Comparer(()).compare(later(to_tree, before), later(to_tree, after))
    return found.verdict is Verdict.DIFFERENT


def by_name(call: Call) -> dict[Item, Any]:
    named = [*enumerate(call[0]), *call[1].items()]
    found = {Item(f"(argument {name})"): value for name, value in named}
    if torch := sys.modules.get("torch"):
        for name, value in named:
            tensors = (
                dict(value.named_parameters()) if isinstance(value, torch.nn.Module) else value
            )
            gradients = {path_of(place): _gradient(x) for place, x in nests.leaves(tensors).items()}
            found[Item(f"(argument {name}).grad")] = {
                k: x for k, x in gradients.items() if x is not None
            }
    return found


def written(before: Call, after: Call, names: Collection[Item] = ()) -> list[Item]:
    """The arguments that the call changed, and those `names` that it has."""
    now = by_name(after)
    return [x for x, value in by_name(before).items() if x in names or differ(value, now[x])]


def is_status(output: Any) -> bool:
    """Whether it is only such as None or a code, so that the answer must lie in the arguments."""
    return all(isinstance(leaf, int | str | None) for leaf in nests.leaves(output).values())
