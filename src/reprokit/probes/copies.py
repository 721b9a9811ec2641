"""Copies a call's arguments, and finds those that the call changed."""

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
from reprokit.probes import containers

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and the keyword arguments of a call."""


def copied(value: Any, shared: list[Any] | None = None) -> Any:
    """Return a deep copy.

    A part that cannot be copied, such as a lock, is used as it is and appended to `shared`.
    """
    memo: dict[int, Any] = {}
    try:
        result = copy.deepcopy(value, memo)
    except Exception:
        memo = {}
        _fill_memo(value, memo, set(), [] if shared is None else shared)
        result = copy.deepcopy(value, memo)
    # torch copies a parameter without its gradient. `deepcopy` lists the originals at this key.
    for original in memo.get(id(memo), ()):
        gradient = _gradient(original)
        if gradient is not None:
            memo[id(original)].grad = gradient.detach().clone()
    return result


def _gradient(value: Any) -> Any:
    """Return the gradient of a torch leaf tensor, or else None."""
    torch = sys.modules.get("torch")
    return value.grad if torch and isinstance(value, torch.Tensor) and value.is_leaf else None


def _fill_memo(value: Any, memo: dict[int, Any], seen: set[int], shared: list[Any]) -> None:
    """Find the innermost parts that `deepcopy` refuses, and put substitutes in its memo."""

    def is_uncopyable() -> bool:
        try:
            copy.deepcopy(value, dict(memo))
        except Exception:
            return True
        return False

    if id(value) in seen or not is_uncopyable():
        return
    seen.add(id(value))
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        memo[id(value)] = value.detach().clone().requires_grad_(value.requires_grad)
        return
    parts: Iterable[Any] = ()
    if isinstance(value, list | tuple | set):
        parts = value
    elif isinstance(value, Mapping):
        parts = value.values()
    for part in (*parts, *getattr(value, "__dict__", {}).values()):
        _fill_memo(part, memo, seen, shared)
    if is_uncopyable():
        memo[id(value)] = value
        shared.append(value)


def differ(before: Any, after: Any) -> bool:
    """Whether two values differ when they are compared with no tolerance."""
    if before is after:
        return False
    found = Comparer(()).compare(later(to_tree, before), later(to_tree, after))
    return found.verdict is Verdict.DIFFERENT


def named_arguments(call: Call) -> dict[Item, Any]:
    """Return a call's arguments, and their torch gradients, by their names in a result."""
    args, kwargs = call
    named = [*enumerate(args), *kwargs.items()]
    found = {Item(f"(argument {name})"): value for name, value in named}
    if torch := sys.modules.get("torch"):
        for name, value in named:
            tensors = (
                dict(value.named_parameters()) if isinstance(value, torch.nn.Module) else value
            )
            gradients = {
                path_of(place): _gradient(x) for place, x in containers.leaves(tensors).items()
            }
            found[Item(f"(argument {name}).grad")] = {
                k: x for k, x in gradients.items() if x is not None
            }
    return found


def changed_arguments(before: Call, after: Call, names: Collection[Item] = ()) -> list[Item]:
    """Name the arguments that the call changed, and those of `names` that it has."""
    now = named_arguments(after)
    return [
        x for x, value in named_arguments(before).items() if x in names or differ(value, now[x])
    ]


def is_status(output: Any) -> bool:
    """Whether an output holds only None, integers or text, so the answer is in the arguments."""
    return all(isinstance(leaf, int | str | None) for leaf in containers.leaves(output).values())
