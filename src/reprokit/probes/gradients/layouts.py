"""Copies values into arrays with another's strides, since a kernel may be right for some only."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from reprokit.core.tree import Values

_OFFSETS_KEPT = 64
"""A tensor keeps its offset modulo so many elements, and with that its alignment."""


def numpy_like(original: Any, values: Values) -> Values:
    """Copy the values, with the strides of `original` if that is an array of their kind."""
    fits = isinstance(original, np.ndarray) and original.shape == values.shape and values.size > 0
    if not fits or original.dtype != values.dtype or original.flags.c_contiguous:
        return values.copy()
    if _overlaps(original.shape, original.strides, original.itemsize):
        return values.copy()
    reaches = [(n - 1) * step for n, step in zip(values.shape, original.strides, strict=True)]
    memory = np.zeros(sum(map(abs, reaches)) + values.itemsize, np.uint8)
    offset = -sum(reach for reach in reaches if reach < 0)
    copy: Values = np.ndarray(values.shape, values.dtype, memory, offset, original.strides)
    copy[...] = values
    return copy


def torch_like(original: Any, values: Any) -> Any:
    """Copy a tensor, with the strides of `original` if that is a tensor of its shape.

    Derivatives pass through the copy.
    """
    fits = isinstance(original, sys.modules["torch"].Tensor) and original.shape == values.shape
    if not (fits and values.numel()) or _overlaps(original.shape, original.stride(), 1):
        return values.clone()
    offset = original.storage_offset() % _OFFSETS_KEPT
    return with_strides(values, original.stride(), offset)


def with_strides(values: Any, strides: Sequence[int], offset: int = 0) -> Any:
    """Copy a tensor into memory of this layout, with zeros in the gaps."""
    last = sum((n - 1) * step for n, step in zip(values.shape, strides, strict=True))
    memory = values.detach().new_zeros(offset + max(last, 0) + 1)
    return memory.as_strided(values.shape, strides, offset).detach().copy_(values)


def _overlaps(shape: Sequence[int], strides: Sequence[int], width: int) -> bool:
    """Whether elements may share memory, as after broadcasting, and so cannot move one by one."""
    for step, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and step < width:
            return True
        width += (length - 1) * step
    return False
