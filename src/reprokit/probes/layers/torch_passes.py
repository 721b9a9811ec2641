"""Runs one pass through a torch module, with hooks on some of its submodules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from reprokit.core.place import path_of
from reprokit.probes import containers
from reprokit.probes.copies import copied

Tensors = dict[str, Any]
"""Tensors by their places in nested containers."""


class SubmoduleCall(NamedTuple):
    """Identifies one call of a submodule within a pass."""

    name: str
    number: int
    """How often it was called before."""


@dataclass
class CallRecord:
    """What went into one call of a submodule, and what came out."""

    arguments: Any
    """Positional and by keyword, with copies for tensors."""
    left: Tensors
    """The arguments' tensors when it returned."""
    outputs: Tensors

    @property
    def inputs(self) -> Tensors:
        return tensors(self.arguments, copy=False)


def tensors(tree: Any, *, copy: bool = True) -> Tensors:
    """Return the tensors in nested containers, dense, and by default as copies on the CPU."""
    found = {
        path_of(place): x for place, x in containers.leaves(tree).items() if torch.is_tensor(x)
    }
    return {key: _dense(x.detach().to("cpu", copy=True) if copy else x) for key, x in found.items()}


def _dense(tensor: Any) -> Any:
    return tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()


def map_tensors(change: Callable[[Any], Any], tree: Any) -> Any:
    """Rebuild nested containers with each tensor changed.

    A tensor that stands in two places still does, which some layers look for.
    """
    done: dict[int, Any] = {}

    def once(_: object, leaf: Any) -> Any:
        if torch.is_tensor(leaf) and id(leaf) not in done:
            done[id(leaf)] = change(leaf)
        return done.get(id(leaf), leaf)

    return containers.mapped(once, tree)


def moved_to(tree: Any, module: Any) -> Any:
    """Copy arguments to the device of the module's first weights and, for floats, their type."""
    own = [*module.parameters(), *module.buffers()]
    dtype = next((tensor.dtype for tensor in own if tensor.is_floating_point()), None)

    def move(tensor: Any) -> Any:
        device = own[0].device if own else None
        return tensor.detach().to(device, dtype if tensor.is_floating_point() else None)

    return map_tensors(move, copied(tree))


def fits(tree: Any, wanted: Tensors) -> bool:
    """Whether the tree's tensors are dense, and have the places and shapes of those wanted."""
    if any(
        x.is_nested or x.is_sparse for x in containers.leaves(tree).values() if torch.is_tensor(x)
    ):
        return False
    own = tensors(tree, copy=False)
    return {k: x.shape for k, x in own.items()} == {k: x.shape for k, x in wanted.items()}


def with_values(tree: Any, wanted: Tensors) -> Any:
    """Rebuild the tree with the wanted values, on its own devices and in its own types."""
    values = {id(own): wanted[key] for key, own in tensors(tree, copy=False).items()}
    return map_tensors(lambda own: values[id(own)].to(own.device, own.dtype, copy=True), tree)


def uncompiled(module: Any) -> Any:
    """Return the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def submodules(module: Any) -> dict[str, Any]:
    """Return the submodules that can take hooks, by name. TorchScript's cannot."""
    found = uncompiled(module).named_modules()
    return {name: x for name, x in found if not isinstance(x, torch.jit.ScriptModule)}


@contextmanager
def repeatable(module: Any) -> Iterator[None]:
    """Seed torch's random numbers for one pass, then restore them and the module's state."""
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


def run_module(module: Any, arguments: Any) -> tuple[Any, Any]:
    """Call the module, and return its output and the arguments as it left them."""
    args, kwargs = moved_to(arguments, module)
    with repeatable(module):
        return copied((module(*args, **kwargs), (args, kwargs)))  # type: ignore[no-any-return]


class Hooks:
    """Is called around each watched submodule, and may change what goes in and comes out."""

    def enter(self, call: SubmoduleCall, arguments: Any) -> Any:
        """Return the arguments that the submodule is to get."""
        return arguments

    def leave(self, call: SubmoduleCall, arguments: Any, output: Any) -> Any:
        """Return the output that the submodule's caller is to get."""
        return output

    def run(self, module: Any, watched: Collection[str], arguments: Any) -> Any:
        """Run the module with hooks on the watched submodules, and return its output."""
        counts: Counter[str] = Counter()
        stack: list[tuple[SubmoduleCall, Any]] = []

        def before(name: str, _: Any, args: Any, kwargs: Any) -> Any:
            call = SubmoduleCall(name, counts[name])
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
            return run_module(uncompiled(module), arguments)[0]


class Recorder(Hooks):
    """Records the arguments and outputs of each call."""

    def __init__(self) -> None:
        self.records: dict[SubmoduleCall, CallRecord] = {}
        """In the order in which the calls returned."""
        self._entered: dict[SubmoduleCall, Any] = {}

    def enter(self, call: SubmoduleCall, arguments: Any) -> Any:
        self._entered[call] = map_tensors(lambda x: x.detach().to("cpu", copy=True), arguments)
        return arguments

    def leave(self, call: SubmoduleCall, arguments: Any, output: Any) -> Any:
        record = CallRecord(self._entered.pop(call), tensors(arguments), tensors(output))
        self.records[call] = record
        inputs = record.inputs  # most are unchanged, and need not be held twice
        record.left |= {
            k: x for k, x in inputs.items() if k in record.left and x.equal(record.left[k])
        }
        return output
