"""Runs a torch module as one side of a comparison, and leaves it as it was."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from reprokit.probes import containers
from reprokit.probes.copies import Call, copied
from reprokit.probes.layers import torch_values
from reprokit.probes.layers.torch_values import State


class Cast(NamedTuple):
    """A weight, and the types that it is converted to in turn."""

    weight: Any
    dtypes: Sequence[Any]


class Autocast(NamedTuple):
    """The arguments of `torch.autocast`."""

    device_type: str
    dtype: Any


@dataclass(frozen=True)
class Side:
    """A module with its arguments, perhaps in another precision than its own."""

    module: Any
    arguments: Call
    casts: Sequence[Cast] = ()
    dtype: Any = None
    """The type of its float arguments, if it has no weights to tell that."""
    autocast: Autocast | None = None
    falls_back: bool = False
    """Whether an operation that refuses float64 is run in float32."""

    @contextmanager
    def running(self) -> Iterator[Call]:
        """Set the module up for one pass, and yield a copy of the arguments that suits it."""
        with (
            _converted(self.casts),
            _restored(self.module),
            _seeded(),
            torch.no_grad(),
            torch.autocast(*self.autocast) if self.autocast else nullcontext(),
            _Float32Fallback() if self.falls_back else nullcontext(),
        ):
            yield suited(copied(self.arguments), self.module, self.dtype)

    def call(self, name: str = "") -> Any:
        """Run the module, or only a submodule of it, with no hooks. Return a copy of the output."""
        module = submodules(self.module)[name] if name else self.module
        with self.running() as arguments:
            args, kwargs = suited(arguments, module)
            return copied(module(*args, **kwargs))


class Sides(NamedTuple):
    """The two sides and, for the rule `noise`, the reference in another precision."""

    reference: Side
    candidate: Side
    control: Side | None = None

    def given(self, arguments: Call) -> Sides:
        """Return the same sides with other arguments."""
        control = self.control and replace(self.control, arguments=arguments)
        reference, candidate = (replace(side, arguments=arguments) for side in self[:2])
        return Sides(reference, candidate, control)


def as_call(inputs: Any) -> Call:
    """Return a tensor, a tuple of arguments or a dict of keywords as the arguments of a call."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return inputs if isinstance(inputs, tuple) else (inputs,), {}


def uncompiled(module: Any) -> Any:
    """Return the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def submodules(module: Any) -> dict[str, Any]:
    """Return the submodules that can take hooks, by name. TorchScript's cannot."""
    found = uncompiled(module).named_modules()
    return {name: x for name, x in found if not isinstance(x, torch.jit.ScriptModule)}


def states(module: Any) -> dict[str, State]:
    return {name: State(x) for name, x in uncompiled(module).named_modules()}


def device_type(side: Side) -> str:
    tensors = [*float_weights(side.module).values(), *torch_values.tensors(side.arguments).values()]
    return str(tensors[0].device.type) if tensors else "cpu"


def float_weights(module: Any) -> dict[str, Any]:
    """Return the parameters and buffers that hold floats, by name."""
    module = uncompiled(module)
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: x for name, x in named if x.is_floating_point()}


def suited(arguments: Call, module: Any, dtype: Any = None) -> Call:
    """Move arguments to the device of the module's first weights and, for floats, their type."""
    own = [*module.parameters(), *module.buffers()]
    dtype = next((tensor.dtype for tensor in own if tensor.is_floating_point()), dtype)
    found: Call = torch_values.moved(arguments, own[0].device if own else None, dtype)
    return found


def control_of(reference: Side, dtypes: dict[str, Any], main: Any) -> Side:
    """Return the reference in another precision.

    That is the candidate's, whose weights have `dtypes` and mostly the type `main`. If the two
    sides have the same precision, it is float64 for float32, and float32 for any other.
    """
    weights = float_weights(reference.module)
    wanted = {name: dtypes.get(name, main) for name in weights}
    is_narrower = any(wanted[name].itemsize < x.dtype.itemsize for name, x in weights.items())
    if main == main_dtype(reference) and not is_narrower:
        main = torch.float64 if main == torch.float32 else torch.float32
        wanted = dict.fromkeys(weights, main)
    casts = [Cast(x, [wanted[name]]) for name, x in weights.items()]
    return replace(reference, casts=casts, dtype=main)


def dtypes_of(side: Side) -> dict[str, Any]:
    return {name: x.dtype for name, x in float_weights(side.module).items()}


def main_dtype(side: Side) -> Any:
    """Return the type of most of the weights' values or, without any, of the float arguments."""
    weights = float_weights(side.module) or torch_values.tensors(side.arguments)
    counts: Counter[Any] = Counter()
    for tensor in weights.values():
        if tensor.is_floating_point():
            counts[tensor.dtype] += tensor.numel()
    return counts.most_common(1)[0][0] if counts else torch.float32


def in_float32(sides: Sides) -> Sides:
    """Return both sides in float32, with the reference's weights rounded as the candidate's are."""
    dtypes, main = dtypes_of(sides.candidate), main_dtype(sides.candidate)

    def widened(side: Side, dtype: Any) -> Side:
        weights = float_weights(side.module)
        casts = [Cast(x, [dtypes.get(name, main), dtype]) for name, x in weights.items()]
        return replace(side, casts=casts, dtype=dtype)

    return Sides(
        widened(sides.reference, torch.float32),
        widened(sides.candidate, torch.float32),
        replace(widened(sides.reference, torch.float64), falls_back=True),
    )


def unlike_weights(sides: Sides) -> list[str]:
    """Name the weights that are not simply the reference's, rounded to the candidate's type."""
    ours, theirs = float_weights(sides.reference.module), float_weights(sides.candidate.module)
    alike = {
        name
        for name, x in theirs.items()
        if name in ours and torch_values.cast(ours[name].detach(), x.dtype).to(x.device).equal(x)
    }
    return [name for name in ours | theirs if name not in alike]


class _Float32Fallback(TorchFunctionMode):  # type: ignore[misc]
    """Runs an operation that refuses float64, such as a grouped product, in float32."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **(kwargs or {}))
        except RuntimeError:
            args, kwargs = _retyped((args, kwargs or {}), torch.float64, torch.float32)
            return _retyped(function(*args, **kwargs), torch.float32, torch.float64)


def _retyped(tree: Any, old: Any, new: Any) -> Any:
    return containers.mapped(
        lambda _, x: x.to(new) if torch.is_tensor(x) and x.dtype == old else x, tree
    )


@contextmanager
def _converted(casts: Sequence[Cast]) -> Iterator[None]:
    """Convert weights in place, and then give them their own memory back.

    A copy of the module would not do: a patched `forward` would still use the original's weights.
    """
    originals = [cast.weight.data for cast in casts]
    try:
        for weight, dtypes in casts:
            for dtype in dtypes:
                weight.data = torch_values.cast(weight.data, dtype)
        yield
    finally:
        for cast, original in zip(casts, originals, strict=True):
            cast.weight.data = original


@contextmanager
def _seeded() -> Iterator[None]:
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(0)
        if gpus:
            torch.cuda.manual_seed_all(0)
        yield


@contextmanager
def _restored(module: Any) -> Iterator[None]:
    """Put back the module's buffers and attributes, and what the objects among those hold."""
    everything = {id(x): x for x in torch_values.items(states(module)).values()}.values()
    values = [(x, x.detach().clone()) for x in everything if _is_written_tensor(x)]
    holders = [(x, torch_values.members(x)) for x in everything if not isinstance(x, tuple)]
    try:
        yield
    finally:
        for holder, before in holders:
            _refill(holder, before)
        for tensor, before in values:
            if not torch_values.same_bits(tensor.detach(), before):
                tensor.data = tensor.data.resize_as_(before).copy_(before)


def _is_written_tensor(value: Any) -> bool:
    """Whether it is a tensor that a pass may write to."""
    is_tensor = torch.is_tensor(value) and not isinstance(value, torch.nn.Parameter)
    return is_tensor and torch_values.is_dense(value)


def _refill(holder: Any, before: dict[Any, Any]) -> None:
    """Give a container or an object the members that it had before."""
    now = torch_values.members(holder)
    changed = [name for name, item in before.items() if name not in now or now[name] is not item]
    added = [name for name in now if name not in before]
    if isinstance(holder, list | deque):
        if changed or added:
            holder.clear()
            holder.extend(before.values())
        return
    for name in added:
        if isinstance(holder, dict):
            del holder[name]
        else:
            delattr(holder.module if isinstance(holder, State) else holder, name)
    for name in changed:
        torch_values.put(holder, name, before[name])
