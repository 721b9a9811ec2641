"""Copies the arrays of other libraries, on any device, to the host and back."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from reprokit.core.arrays import in_memory
from reprokit.core.blocks import whole
from reprokit.core.errors import ReadError, explain
from reprokit.core.tree import Array, Node, Values


def from_device(array: Any) -> Node:
    """Copy an array that supports DLPack to the host, as a node."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        # DLPack refuses tensors that record gradients, are sparse or are lazily conjugated.
        tensor = array.detach().to_dense().cpu()
        if tensor.dtype == torch.bfloat16:
            node = in_memory(tensor.float().numpy())
            assert isinstance(node, Array)
            return replace(node, type="bfloat16")
        return in_memory(tensor.numpy(force=True))
    problems = []
    # NumPy's DLPack lacks bfloat16, which JAX hands over through `__array__`.
    for fetch in (_copy_by_dlpack, np.from_dlpack, _copy_by_own_means):
        try:
            return in_memory(fetch(array))
        except Exception as error:
            problems.append(explain(error))
    raise ReadError(f"cannot copy a {type(array).__name__} to the host ({problems[0]})")


def to_host(array: Any) -> Values:
    """Return the array itself if it is NumPy's, or else a copy that may be written to."""
    if isinstance(array, np.ndarray):
        return array
    node = from_device(array)
    if not isinstance(node, Array):
        raise ReadError(f"a {type(array).__name__} with fields cannot be copied as one array")
    return node.flat(whole(node.shape)).reshape(node.shape).copy()


def to_device(values: Values, target: Any) -> Any:
    """Put the values into a device's array, or into a new one if it cannot change, as JAX's."""
    library = sys.modules[type(target).__module__.partition(".")[0]]
    if hasattr(target, "__array_namespace__"):
        library = target.__array_namespace__()
    placement = {} if library.__name__ == "cupy" else {"device": target.device}
    new = library.asarray(values, dtype=target.dtype, **placement)
    try:
        target[...] = new
    except TypeError:
        return new
    return target


def _copy_by_dlpack(array: Any) -> Any:
    return np.from_dlpack(array, device="cpu")


def _copy_by_own_means(array: Any) -> Any:
    """Copy through `__array__`, or `get` for a CuPy whose DLPack cannot change the device."""
    return np.asarray(array.get() if hasattr(array, "get") else array.__array__())
