"""Applies the conventions by which NetCDF, and Zarr after it, mask, pack and locate values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from reprokit.core.arrays import Read, as_text
from reprokit.core.blocks import Block, Index, Shape, whole
from reprokit.core.compare.special_leaves import CStrings
from reprokit.core.parallel.workers import concurrent
from reprokit.core.place import Item
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Array, Node, Values, is_masked

FILL = "_FillValue"
_MARKS = (FILL, "missing_value")
_PACKING = ("scale_factor", "add_offset")
_UNSIGNED = "_Unsigned"
DECODING = (*_MARKS, *_PACKING, _UNSIGNED)
_LONGEST_C_STRING = 4096
"""More characters in a row are sooner a block of bytes than a name or a path."""

# What NetCDF puts where nothing was written. Bytes have no value to spare for that.
_DEFAULT_FILLS = {
    "int16": -(2**15) + 1,
    "int32": -(2**31) + 1,
    "int64": -(2**63) + 2,
    "uint16": 2**16 - 1,
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 2,
    "float32": 15.0 * 2**119,
    "float64": 15.0 * 2**119,
}


def numbers(
    shape: Shape,
    dtype: np.dtype[Any],
    read: Read,
    attributes: Mapping[str, Any],
    settings: Settings,
) -> tuple[Array, set[str]]:
    """Decode a NetCDF variable of numbers as `decoded` does, with NetCDF's default fill value."""
    default = {FILL: _DEFAULT_FILLS[dtype.name]} if dtype.name in _DEFAULT_FILLS else {}
    return decoded(Array(shape, dtype.name, read), {**default, **attributes}, settings)


def strings(shape: Shape, read: Read, terminated: bool) -> Array:
    """Join a variable's characters along its last axis.

    `terminated` says that this axis is only the room for a string, which a zero byte may end.
    """
    kind = CStrings if terminated and shape[-1] <= _LONGEST_C_STRING else Array
    return kind(shape[:-1], TEXT, partial(_strings, shape, read))


def _strings(shape: Shape, read: Read, block: Block) -> Values:
    """Read a block of strings, whose characters run along the last axis."""
    if 0 in shape:
        return np.full(block.shape, "", dtype=object)
    characters = read(Block.of(shape, block.slices + whole(shape[-1:]).slices))
    return as_text(np.frombuffer(characters.tobytes(), f"S{math.prod(shape[-1:])}"))


def decoded(
    array: Array, attributes: Mapping[str, Any], settings: Settings
) -> tuple[Array, set[str]]:
    """Return the values that the stored numbers stand for, and the attributes that this used.

    `valid_range` and its like mask nothing: they would hide how two wild values differ.
    """
    if not array.numeric:
        return array, set()
    given = {name: np.ravel(attributes[name]) for name in _MARKS + _PACKING if name in attributes}
    given = {name: values for name, values in given.items() if values.dtype.kind in "iuf"}
    marks = {name: given[name] for name in _MARKS if name in given}
    packing = {name: float(given[name][0]) for name in _PACKING if len(given.get(name, ())) == 1}
    if not _loses_nothing(array.type, packing):
        packing = {}  # the stored numbers are compared then, and so are these attributes
    flag = as_text(np.ravel(attributes.get(_UNSIGNED, "")))
    unsigned = array.type.startswith("int") and [str(word).lower() for word in flag] == ["true"]

    def read(block: Block) -> Values:
        stored = array.flat(block)
        values = stored.view(stored.dtype.str.replace("i", "u")) if unsigned else stored
        with np.errstate(all="ignore"):
            sides = (stored, values) if unsigned else (stored,)
            masks = [
                _marked(x, mark) for listed in marks.values() for mark in listed for x in sides
            ]
            masks = [mask for mask in masks if mask is not False and mask.any()]
            if packing:
                values = values.astype(kind) * packing.get("scale_factor", 1.0)
            if "add_offset" in packing:
                values += packing["add_offset"]
        return np.ma.array(values, mask=reduce(operator.or_, masks)) if masks else values

    kind = f"u{array.type}" if unsigned else array.type
    if packing:
        kind = "complex128" if kind.startswith("complex") else "float64"
    used_up = {*marks, *packing}
    if unsigned:
        used_up.add(_UNSIGNED)
    unpacked = replace(array, type=kind, read=concurrent(read, array.read))
    exactly = settings.bitwise or not any(settings.allowed.values())
    if exactly and _may_round_alike(array.type, packing):
        # Named after the packing, since numbers that are packed otherwise are not to meet these.
        name = Item(f"(as stored with {', '.join(f'{k} {v!r}' for k, v in packing.items())})")
        stored, _ = decoded(array, marks, settings)
        children = {**array.children, name: replace(stored, incidental=True, optional=True)}
        unpacked = replace(unpacked, children=children)
    return unpacked, used_up


def _may_round_alike(type: str, packing: Mapping[str, float]) -> bool:
    """Tell whether two stored floats may be so close that unpacking makes them one."""
    if "int" in type:
        return False
    spare_digits = type in ("float16", "float32", "complex64")
    scale = abs(packing.get("scale_factor", 1.0))
    exact = scale == 1 or (spare_digits and 1e-200 < scale < 1e200)
    return bool(packing.get("add_offset")) or not exact


def _loses_nothing(type: str, packing: Mapping[str, float]) -> bool:
    """Tell whether stored numbers that differ by 1 still differ once they are unpacked."""
    scale, offset = abs(packing.get("scale_factor", 1.0)), abs(packing.get("add_offset", 0.0))
    largest = offset + scale * (float(np.iinfo(type).max) if "int" in type else 1.0)
    return 4 * math.ulp(largest) < scale < math.inf


def _marked(values: Values, mark: np.number[Any]) -> Any:
    """Return the mask of the values that equal a fill value, or False if none can."""
    if values.dtype.kind in "iu":
        return float(mark).is_integer() and values == int(mark)
    if np.isnan(mark):
        return np.isnan(values)
    rounded = values.dtype.type(mark)  # a float32 variable's mark is often written as a double
    if (
        values.size
        and values.dtype.kind == "f"
        and (values.max() < rounded if mark > 0 else values.min() > rounded)
    ):
        return False  # as most often, and told in half the time
    fits = np.isinf(rounded) == np.isinf(mark) and bool(rounded) == bool(mark)
    return bool(fits) and values == rounded


def located(array: Array, dimensions: tuple[str, ...], find: Callable[[str], Node]) -> Array:
    """Return the array with named axes, and with places given by their coordinates.

    With named axes. `find` gives the variable of a dimension's name, if there is one.
    """

    def position(name: str, length: int, i: int) -> str:
        with suppress(Exception):  # a missing or damaged coordinate must not hide the difference
            axis = find(name)
            if isinstance(axis, Array) and axis.shape == (length,):
                value = axis.flat(Block.of(axis.shape, (slice(i, i + 1),)))
                if not is_masked(value):
                    return f"{name}={value[0]!s}"
        return f"{name}[{i}]"

    def label(index: Index) -> str:
        return ", ".join(map(position, dimensions, array.shape, index))

    dimensions = dimensions[: len(array.shape)]  # a string's length is no axis
    return replace(array, dimensions=dimensions, label=label) if dimensions else array
