"""Reads NumPy's pickled arrays without NumPy's own code for it, which trusts their state."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.place import Attribute, Name
from reprokit.core.tree import Group, Node, Tree, later
from reprokit.formats.io.region import Region, c_strides, counts, fortran_strides
from reprokit.formats.pickles.machine import Call, Global
from reprokit.formats.pickles.opcodes import Mutable

_CODE = re.compile(r"[<>|=](?:[biufcSUV][0-9]{1,9}|O[48]|[Mm]8(?:\[[0-9]+[A-Za-z]{1,2}\])?)")
_DAMAGED = "a pickled array is damaged; write the file again"


class _Unknown(Exception):
    """Raised for an element type that only its own package can read."""


def view(call: Call) -> Node | None:
    """Return the array that a call makes, or None if it must be compared by its stored parts."""
    if call.keywords or call.items or call.pairs:
        return None
    try:
        node = _view(call)
    except _Unknown:
        return None
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
        raise ReadError(_DAMAGED) from None
    return replace(node, identity=call) if isinstance(node, Group) else node


def scalar(call: Call) -> object:
    """Return the NumPy scalar that a call makes, or else the call."""
    match call.arguments:
        case Call(states=[(_, _, None, None, *_)]) as kind, bytes() | str() as data:
            try:
                dtype = _dtype(kind)
            except _Unknown:
                return call
            if dtype.kind == "U" and dtype.itemsize:  # NumPy does not check the characters
                order = "be" if dtype.str[0] == ">" else "le"
                return np.str_(region(data).load().decode(f"utf-32-{order}", "surrogatepass"))
            if dtype.itemsize and not dtype.hasobject:
                (value,) = np.frombuffer(region(data).load(), dtype)
                return value
    return call


def item_size(kind: object) -> int | None:
    """Return the size of a recorded dtype, or None if it holds objects or is not known."""
    try:
        dtype = _dtype(kind)
    except _Unknown:
        return None
    return None if dtype.hasobject else dtype.itemsize


def region(data: object) -> Region:
    """Return an array's pickled data as a region, whichever form the protocol gave it."""
    match data:
        case Region():
            return data
        case Mutable():
            return region(data.data)
        case bytes():
            return Region.of(data)
        case str():
            return Region.of(data.encode("latin-1"))
    raise _Unknown


def _view(call: Call) -> Node | None:
    match call.name, call.arguments, call.states:
        case "numpy.dtype", _, _:
            return _node(_dtype(call))
        case "numpy._core.numeric._frombuffer", (data, kind, shape, "K", axes), []:
            stored, order = counts(shape), counts(axes)
            if sorted(order) != list(range(len(stored))):
                raise ReadError(_DAMAGED)
            shape, strides = (tuple(x[i] for i in order) for x in (stored, c_strides(stored)))
            return _array(region(data), _dtype(kind), shape, strides)
        case "numpy._core.numeric._frombuffer", (data, kind, shape, "C" | "F" as layout), []:
            return _from_state(shape, kind, layout == "F", data)
        case "numpy._core.multiarray._reconstruct", (Global() as cls, _, _), [state]:
            match state:
                case (1, shape, kind, transposed, data):
                    return _of_class(_from_state(shape, kind, transposed, data), cls, {})
                case ((1, shape, kind, transposed, data), dict(fields)):
                    return _of_class(_from_state(shape, kind, transposed, data), cls, fields)
        case "numpy.ma.core._mareconstruct", (Global() as cls, *_), [state]:
            match state:
                case (1, shape, kind, transposed, data, mask, _):
                    parts = (region(data), _dtype(kind)), (region(mask), np.dtype(bool))
                    return _of_class(_masked(counts(shape), transposed, *parts), cls, {})
    return None


def _from_state(shape: Any, kind: object, transposed: object, data: object) -> Node:
    shape, dtype = counts(shape), _dtype(kind)
    if dtype.kind == "O" and isinstance(data, list):
        return _node(np.fromiter(data, object).reshape(shape))
    return _array(region(data), dtype, shape, fortran_strides(shape) if transposed else None)


def _array(data: Region, dtype: np.dtype[Any], shape: Shape, strides: Shape | None) -> Node:
    return arrays.typed(shape, dtype, _elements(data, dtype, shape, strides))


def _elements(data: Region, dtype: np.dtype[Any], shape: Shape, strides: Any) -> arrays.Read:
    if dtype.hasobject or data.size != math.prod(shape) * dtype.itemsize:
        raise ReadError(_DAMAGED)
    if not dtype.itemsize:
        raise _Unknown
    return data.elements(dtype, shape, strides)


def _masked(shape: Shape, transposed: object, *parts: tuple[Region, np.dtype[Any]]) -> Node:
    _, dtype = parts[0]
    if dtype.kind == "V":
        raise _Unknown
    strides = fortran_strides(shape) if transposed else None
    values, mask = (_elements(*part, shape, strides) for part in parts)
    return arrays.plain(shape, dtype, lambda block: np.ma.array(values(block), mask=mask(block)))


def _of_class(node: Node, cls: Global, fields: dict[Any, Any]) -> Node:
    """Add an array's fields to it as attributes, and its class unless that is NumPy's."""
    children: dict[Name, Tree] = dict(node.children)
    children.update((Attribute(name), later(to_tree, item)) for name, item in fields.items())
    if not all(type(name) is str and name != "class" for name in fields):
        raise _Unknown
    if not cls.name.startswith("numpy."):
        children[Attribute("class")] = to_tree(cls)
    return replace(node, children=children)


def _node(value: object) -> Node:
    node = to_tree(value)
    assert isinstance(node, Node)
    return node


def _dtype(kind: object) -> np.dtype[Any]:
    """Return the dtype that a recorded call makes."""
    match kind:
        case Call(Global("numpy.dtype"), (code, *_), states=[(_, str(order), *state)]):
            inner, names, fields, size, *rest = state
        case _:
            raise _Unknown
    if inner:
        return np.dtype((_dtype(inner[0]), counts(inner[1])))
    if names is not None:
        formats = [_dtype(fields[name][0]) for name in names]
        offsets = [fields[name][1] for name in names]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
        return np.dtype(layout)  # type: ignore[no-any-return]
    match code, rest:
        case "M8" | "m8", [_, _, (_, (bytes() | str() as unit, int(count), *_))]:
            unit = region(unit).load().decode()
            code += "" if unit == "generic" else f"[{count}{unit}]"
    if not (isinstance(code, str) and _CODE.fullmatch(order + code)):
        raise _Unknown
    return np.dtype(object if code[0] == "O" else order + code)
