"""One pass through a torch module, with some of its submodules watched."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from reprokit.core.place import path_of
from reprokit.probes.copies import copied
from reprokit.probes.gradients import nests

Call = tuple[str, int]
"""A submodule's name, and how often it was called before."""
Tensors = dict[str, Any]
"""Copies on the CPU, by where they stand in a container."""


@dataclass
class Record:
    arguments: Any
    """Positional and by keyword, with copies for tensors."""
    left: Tensors
    """The arguments' tensors when it returned."""
    outputs: Tensors

    @property
    def inputs(self) -> Tensors:
        return tensors(self.arguments, copy=False)


def tensors(tree: Any, *, copy: bool = True) -> Tensors:
    found = {path_of(place): x for place, x in nests.leaves(tree).items() if torch.is_tensor(x)}
    return {key: _dense(x.detach().to("cpu", copy=True) if copy else x) for key, x in found.items()}


def _dense(tensor: Any) -> Any:
    return tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()


def each_tensor(change: Callable[[Any], Any], tree: Any) -> Any:
    """A tensor that stands in two places still does, which some layers look for."""
    done: dict[int, Any] = {}

    def once(_: object, leaf: Any) -> Any:
        if torch.is_tensor(leaf) and id(leaf) not in done:
            done[id(leaf)] = change(leaf)
        return done.get(id(leaf), leaf)

    return nests.mapped(once, tree)


def moved(tree: Any, module: Any) -> Any:
    """A copy on the device of the module's first weights and, for floats, in their type."""
    own = [*module.parameters(), *module.buffers()]
    dtype = next((tensor.dtype for tensor in own if tensor.is_floating_point()), None)

    def move(tensor: Any) -> Any:
        device = own[0].device if own else None
        return tensor.detach().to(device, dtype if tensor.is_floating_point() else None)

    return each_tensor(move, copied(tree))


def fits(tree: Any, wanted: Tensors) -> bool:
    if any(x.is_nested or x.is_sparse for x in nests.leaves(tree).values() if torch.is_tensor(x)):
        return False
    own = tensors(tree, copy=False)
    return {k: x.shape for k, x in own.items()} == {k: x.shape for k, x in wanted.items()}


def forced(tree: Any, wanted: Tensors) -> Any:
    """The tree with those values, on its own devices and in its own types."""
    values = {id(own): wanted[key] for key, own in tensors(tree, copy=False).items()}
    return each_tensor(lambda own: values[id(own)].to(own.device, own.dtype, copy=True), tree)


def uncompiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


def submodules(module: Any) -> dict[str, Any]:
    """Those that can be watched."""
    found = uncompiled(module).named_modules()
    return {name: x for name, x in found if not isinstance(x, torch.jit.ScriptModule)}


@contextmanager
def undisturbed(module: Any) -> Iterator[None]:
    """Every pass draws the same random numbers, and leaves the module and streams as they were."""
    buffers = [
        (owner, name, buffer, buffer.clone())
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False)
    ]
    fields = [(vars(owner), dict(vars(owner))) for owner in submodules(module).values()]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.no_grad(), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(0)
        if gpus:
            torch.cuda.manual_seed_all(0)
        try:
            yield
        finally:
            for now, before in fields:
                now.clear()
                now.update(before)
            for owner, name, buffer, values in buffers:
                setattr(owner, name, buffer.copy_(values))


def plain(module: Any, arguments: Any) -> tuple[Any, Any]:
    """Its output, and the arguments as it left them."""
    args, kwargs = moved(arguments, module)
    with undisturbed(module):
        return copied((module(*args, **kwargs), (args, kwargs)))  # type: ignore[no-any-return]


class Watcher:
    """Hears of each call of the watched submodules, and may change what goes in and comes out."""

    def enter(self, call: Call, arguments: Any) -> Any:
        return arguments

    def leave(self, call: Call, arguments: Any, output: Any) -> Any:
        return output

    def run(self, module: Any, watched: Collection[str], arguments: Any) -> Any:
        counts: Counter[str] = Counter()
        stack: list[tuple[Call, Any]] = []

        def before(name: str, _: Any, args: Any, kwargs: Any) -> Any:
            call = name, counts[name]
            counts[name] += 1
            stack.append((call, self.enter(call, (args, kwargs))))
            return stack[-1][1]

        def after(_: Any, _args: Any, output: Any) -> Any:
            return self.leave(*stack.pop(), output)

        with ExitStack() as hooks:
            for name, inner in submodules(module).items():
                if name in watched:
                    hook = partial(before, name)
                    hooks.enter_context(
                        inner.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)
                    )
                    hooks.enter_context(inner.register_forward_hook(after))
            return plain(uncompiled(module), arguments)[0]


class Recorder(Watcher):
    def __init__(self) -> None:
        self.records: dict[Call, Record] = {}
        """In the order in which the calls returned."""
        self._entered: dict[Call, Any] = {}

    def enter(self, call: Call, arguments: Any) -> Any:
        self._entered[call] = each_tensor(lambda x: x.detach().to("cpu", copy=True), arguments)
        return arguments

    def leave(self, call: Call, arguments: Any, output: Any) -> Any:
        record = self.records[call] = Record(
            self._entered.pop(call), tensors(arguments), tensors(output)
        )
        inputs = record.inputs  # most are unchanged, and need not be held twice
        record.left |= {
            k: x for k, x in inputs.items() if k in record.left and x.equal(record.left[k])
        }
        return output
