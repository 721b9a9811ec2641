"""Finds and replaces the tensors in containers, in objects such as a KV cache, and in modules."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import torch

from reprokit.probes.layers.masks import SMALLEST_MASK

Path = tuple[str, ...]
Tensors = dict[Path, Any]
"""Tensors by their places in nested containers and objects."""

_CLOSED = (torch.Tensor, int, float, str, torch.nn.Module, Enum, type)
_MODULE_FIELDS = frozenset(vars(torch.nn.Module()))


@dataclass(frozen=True)
class State:
    """Stands for what one module holds besides its parameters and submodules."""

    module: Any


def members(value: Any) -> dict[Any, Any]:
    """Return what a container or an object holds. Modules and Python's own objects are closed."""
    if value is None or isinstance(value, _CLOSED):
        return {}
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, tuple | list | deque):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, State):
        return _state(value.module)
    cls = type(value)
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names and cls is not SimpleNamespace:
        return {}
    slots = [
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def _state(module: Any) -> dict[str, Any]:
    buffers = dict(module._buffers.items())  # with those that are still None
    if isinstance(module, torch.jit.ScriptModule):
        return buffers
    return buffers | {k: x for k, x in vars(module).items() if k not in _MODULE_FIELDS}


def put(holder: Any, name: Any, item: Any) -> None:
    """Set one of the members of a mutable container or an object."""
    if isinstance(holder, dict | list | deque):
        holder[name] = item
    elif isinstance(holder, State):
        setattr(holder.module, name, item)
    else:
        object.__setattr__(holder, name, item)


def update(tree: Any, change: Callable[[Path, Any], Any]) -> Any:
    """Put `change(path, item)` in place of each item, the innermost first, and return the tree.

    Tuples are rebuilt. All else is changed in place, so that whoever shares it sees the change.
    """
    seen: dict[int, Any] = {}

    def visit(path: Path, value: Any) -> Any:
        before = members(value)
        if not before:
            return change(path, value)
        if not isinstance(value, tuple):
            if id(value) in seen:
                return value
            seen[id(value)] = value
        after = {name: visit((*path, str(name)), item) for name, item in before.items()}
        changed = [name for name in before if after[name] is not before[name]]
        if changed and isinstance(value, tuple):
            value = getattr(value, "_make", type(value))(list(after.values()))
        else:
            for name in changed:
                put(value, name, after[name])
        return change(path, value)

    return visit((), tree)


def items(tree: Any) -> dict[Path, Any]:
    """Return everything in a tree, containers too, by its path."""
    found: dict[Path, Any] = {}
    update(tree, found.setdefault)
    return found


def tensors(tree: Any) -> Tensors:
    return {path: x for path, x in items(tree).items() if torch.is_tensor(x)}


def with_tensors(tree: Any, new: Tensors) -> Any:
    """Update a tree with new tensors at some of its paths."""
    return update(tree, new.get) if new else tree


def in_tuples(value: Any, path: Path) -> list[Path]:
    """Return the paths of the tensors that no mutable container or object holds."""
    if not isinstance(value, tuple):
        return [path] if torch.is_tensor(value) else []
    return [x for name, item in members(value).items() for x in in_tuples(item, (*path, str(name)))]


def dense(tensor: Any) -> Any:
    return tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def same_bits(one: Any, other: Any) -> bool:
    if (one.dtype, one.shape, one.device) != (other.dtype, other.shape, other.device):
        return False
    if one.is_floating_point():
        integer = getattr(torch, f"int{8 * one.element_size()}")
        one, other = (x.resolve_neg().view(integer) for x in (one, other))
    return bool(one.equal(other))


def same_kind(one: Any, other: Any) -> bool:
    """Whether both hold booleans, integers, floats or complex numbers, of whatever width."""
    kinds = [(x.dtype == torch.bool, x.is_floating_point(), x.is_complex()) for x in (one, other)]
    return kinds[0] == kinds[1]


def is_mask(tensor: Any) -> bool:
    """Whether it holds only booleans, only 0 and 1, or only 0 and hugely negative numbers."""
    return bool(((tensor == 0) | (tensor == 1)).all()) or is_additive_mask(tensor)


def is_additive_mask(tensor: Any) -> bool:
    if not (tensor.is_floating_point() and tensor.numel()) or tensor.max() > 0:
        return False
    return bool(((tensor == 0) | (tensor <= -SMALLEST_MASK)).all())


def cast(tensor: Any, dtype: Any) -> Any:
    """Convert a tensor. A finite mask stays finite, since -inf would make NaN of a masked row."""
    found = tensor.to(dtype)
    is_plain = tensor.is_floating_point() and is_dense(tensor) and tensor.numel() > 0
    may_overflow = found is not tensor and 1 < found.element_size() <= tensor.element_size()
    if not (is_plain and may_overflow) or tensor.min() >= torch.finfo(dtype).min:
        return found
    return found.masked_fill(found.isneginf() & tensor.isfinite(), torch.finfo(dtype).min)


def moved(tree: Any, device: Any, dtype: Any) -> Any:
    """Update a tree so that its tensors lie on a device, and its floats have one type.

    None leaves either as it is. Where an object such as a cache notes the device and type of its
    tensors, those change too. A tensor that stands in two places still does.
    """
    done: dict[int, tuple[Any, Any]] = {}

    def move(_: Path, item: Any) -> Any:
        if torch.is_tensor(item):
            if id(item) not in done:
                new = item.detach().to(device)
                if dtype and new.is_floating_point():
                    new = cast(new, dtype)
                done[id(item)] = item, new  # the original is kept, so that its id is not reused
            return done[id(item)][1]
        if not isinstance(item, dict | tuple | list | deque):
            for name, member in members(item).items():
                if device and isinstance(member, torch.device):
                    put(item, name, device)
                elif dtype and isinstance(member, torch.dtype) and member.is_floating_point:
                    put(item, name, dtype)
        return item

    return update(tree, move)


def without_placement(tree: Any) -> Any:
    """Update a tree so that it no longer notes devices or float types. Its tensors show those."""

    def blank(_: Path, item: Any) -> Any:
        is_float_type = isinstance(item, torch.dtype) and item.is_floating_point
        return None if is_float_type or isinstance(item, torch.device) else item

    return update(tree, blank)


class Snapshots:
    """Copies tensors to the CPU. One that has not changed since its last copy gets that again."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def of(self, found: Tensors) -> Tensors:
        return {path: self._copy(tensor) for path, tensor in found.items()}

    def _copy(self, tensor: Any) -> Any:
        now, earlier = dense(tensor.detach()).cpu(), self._copies.get(id(tensor))
        if earlier is None or not same_bits(earlier, now):
            self._copies[id(tensor)] = now.clone()
        return self._copies[id(tensor)]
