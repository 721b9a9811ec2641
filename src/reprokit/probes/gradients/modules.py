"""Turns torch modules into dicts of their parameters, by which a function is differentiated."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from reprokit.core.place import Place
from reprokit.probes import containers


def is_module(value: object) -> bool:
    """Tell whether a value is a torch module."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def trained(module: Any) -> dict[str, Any]:
    """Return the parameters that are not frozen, by name. A tied one is listed once."""
    return {name: x for name, x in module.named_parameters() if x.requires_grad}


def opened(f: Callable[[Any], Any], x: Any) -> tuple[Callable[[Any], Any], Any]:
    """Return `f` and `x` with a dict of parameters in place of each module in `x`."""
    modules = {place: leaf for place, leaf in containers.leaves(x).items() if is_module(leaf)}
    if not modules:
        return f, x

    def of_parameters(tree: Any) -> Any:
        given = containers.leaves(tree)
        parameters = {
            f"{i}.{name}": given[*place, name]
            for i, (place, module) in enumerate(modules.items())
            for name in trained(module)
        }

        def with_modules(place: Place, leaf: Any) -> Any:
            return leaf if place in modules else given[place]

        arguments = containers.mapped(with_modules, x)
        return call(list(modules.values()), parameters, lambda: f(arguments))

    dicts = {place: trained(module) for place, module in modules.items()}
    return of_parameters, containers.replaced(x, dicts)


def call(modules: list[Any], parameters: dict[str, Any], function: Callable[[], Any]) -> Any:
    """Call a function while the modules hold other parameters, and copies of their buffers.

    The parameters are named as in a `ModuleList`. The modules are left as they were.
    """
    torch = sys.modules["torch"]
    holder = torch.nn.ModuleList(modules)
    holder.forward = function
    buffers = {name: buffer.clone() for name, buffer in holder.named_buffers()}
    return torch.func.functional_call(holder, parameters | buffers)
