"""Turns Python values into trees. State that cannot be seen is an error, never equal."""

from __future__ import annotations

import copyreg
import datetime
import struct
import sys
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum
from functools import singledispatch
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Shape, whole
from reprokit.core.devices import from_device
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import (
    LIST,
    NUMBER,
    TEXT,
    Array,
    Aside,
    Deferred,
    Group,
    Node,
    PlainChildren,
    Tree,
    Values,
    constant,
    later,
    opened,
)

T = TypeVar("T")

MOST_REPEATED = 30_000_000
"""How many values a nested list may gain by holding the same row many times."""


@dataclass(frozen=True)
class NotReproducible(Generic[T]):
    """Marks a value, such as a timing, that is set aside when both sides mark it alike."""

    value: T
    reason: str = "marked as not reproducible"


def register(cls: type[T], view: Callable[[T], object]) -> None:
    """Compare instances of `cls` and its subclasses by what `view` returns for them.

    For example `register(Mesh, lambda mesh: {"points": mesh.points})` leaves out a cache.
    """

    def adapt(value: T) -> Tree:
        return _retyped(to_tree(view(value)), value)

    to_tree.register(cls, adapt)


@singledispatch
def to_tree(value: object) -> Tree:
    """Return the tree of a Python value. The types registered below have their own views."""
    cls = type(value)
    if hasattr(cls, "__dlpack__"):
        return from_device(value)
    pandas, random = sys.modules.get("pandas"), sys.modules.get("numpy.random")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        return _pandas_table(value)
    if random and isinstance(value, random.Generator | random.BitGenerator | random.RandomState):
        return _random_generator(value)
    if not _hides_state(cls):
        return _group(_fields(value), value)
    return _reduced(value)


def _reduced(value: object) -> Tree:
    """View an object by what `pickle` would store of it."""
    cls = type(value)
    try:
        reduce = copyreg.dispatch_table.get(cls)
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        raise ReadError(
            f"cannot see the state of a {_class_name(cls)}; say how with reprokit.register, "
            "or set it aside with an ignore rule"
        ) from None
    if isinstance(recipe, str):
        return constant(_class_name(cls), recipe)
    parts = dict(zip(("maker", "arguments", "state", "items", "pairs"), recipe, strict=False))
    parts |= {name: list(parts[name]) for name in ("items", "pairs") if parts.get(name)}
    # The maker and the class among its arguments say nothing about the state.
    parts["arguments"] = tuple(item for item in parts["arguments"] if item is not cls)
    return _group({name: part for name, part in parts.items() if part is not None}, value)


@to_tree.register(Node)
@to_tree.register(Deferred)
def _tree(value: Tree) -> Tree:
    return value


@to_tree.register(NotReproducible)
def _marked(value: NotReproducible[object]) -> Tree:
    return Aside(value.reason)


@to_tree.register(type(None))
@to_tree.register(bytes)
@to_tree.register(bytearray)
@to_tree.register(range)
@to_tree.register(PurePath)
@to_tree.register(np.dtype)
@to_tree.register(datetime.date)
@to_tree.register(datetime.time)
@to_tree.register(datetime.timedelta)
def _by_repr(value: object) -> Tree:
    return constant(type(value).__name__, repr(value))


@to_tree.register(str)
@to_tree.register(int)
@to_tree.register(float)
@to_tree.register(complex)
@to_tree.register(Decimal)
@to_tree.register(np.generic)
@to_tree.register(Enum)
def _scalar(value: Any) -> Tree:
    if isinstance(value, Enum):
        return _group({"name": value.name, "value": value.value}, value)
    if isinstance(value, str):
        node: Node = constant(TEXT, str.__str__(value))
    elif isinstance(value, Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        node = constant(NUMBER, value)
    else:
        node = _values(np.asarray(value))
    return _with_attributes(node, value)


@to_tree.register(np.ndarray)
def _array(value: Values) -> Tree:
    if type(value) is not np.ndarray and np.ma.isMA(value):
        return _values(value)
    node = _values(np.asarray(value))
    if isinstance(node, Group):  # an array of objects may hold itself
        node = replace(node, identity=_Identity(value))
    return _with_attributes(node, value)


@to_tree.register(list)
def _list(value: list[object]) -> Tree:
    if type(value) is not list:
        return _sequence(value)
    node = uniform(value)
    return node or _group({str(i): item for i, item in enumerate(value)}, value)


@to_tree.register(tuple)
@to_tree.register(deque)
def _sequence(value: Any) -> Tree:
    names = getattr(value, "_fields", None) or map(str, range(len(value)))
    return _with_attributes(_group(dict(zip(names, value, strict=True)), value), value)


@to_tree.register(Mapping)
def _mapping(value: Mapping[object, object]) -> Tree:
    group = replace(_group(by_name(value.items()), value), type=None)
    return _with_attributes(group, value)


@to_tree.register(set)
@to_tree.register(frozenset)
def _set(value: set[Any] | frozenset[Any]) -> Tree:
    if {type(member) for member in value} <= {int, float}:
        # In order, so that tolerances can apply. NaN would upset the sort, so it goes last.
        return _group({"members": sorted(value, key=lambda x: (x != x, x))}, value)
    return _group(by_name((member, True) for member in value), value)


@to_tree.register(type)
@to_tree.register(ModuleType)
@to_tree.register(FunctionType)
@to_tree.register(BuiltinFunctionType)
def _code(value: Any) -> Tree:
    """View a module, class or function by its name, provided that the name leads to it."""
    if isinstance(value, ModuleType):
        return constant("module", value.__name__)
    owner = getattr(value, "__self__", None)
    if isinstance(value, BuiltinFunctionType) and not isinstance(owner, ModuleType | None):
        return _group({"name": value.__name__, "self": owner}, value)
    name = f"{value.__module__}.{value.__qualname__}"
    found: object = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    if found is not value and not isinstance(value, type):
        raise ReadError(
            f"the function {name} cannot be looked up by its name, as with a lambda or a closure; "
            "add an ignore rule for it"
        )
    return constant("code", name)


def _random_generator(value: Any) -> Tree:
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
    else:
        state = getattr(value, "bit_generator", value).state
    # As text: no tolerance makes two states of a generator alike.
    flat = {name: part for name, part in state.items() if name != "state"} | state["state"]
    return _group({name: str(np.asarray(part).tolist()) for name, part in flat.items()}, value)


def _pandas_table(table: Any) -> Tree:
    """View a frame or series by its columns and labels, whatever blocks it keeps them in."""
    parts = by_name(table.items()) if table.ndim == 2 else {"values": table}
    members: dict[Name, object] = {name: column.to_numpy() for name, column in parts.items()}
    if not table.index.equals(sys.modules["pandas"].RangeIndex(len(table))):
        members[Item("(index)")] = table.index.to_numpy()
    members.update((Attribute(str(name)), item) for name, item in table.attrs.items())
    return replace(_group(members, table), type=None)


def uniform(items: list[Any], loose: bool = False) -> Array | None:
    """Return a rectangular list of numbers, strings or booleans as an array, or else None.

    `loose` numbers were written without a width.
    """
    shape, above = [len(items)], {id(items)}
    kinds = set(map(type, items))
    while kinds == {list}:
        if len(set(map(len, items))) > 1 or len(shape) == 32:
            return None
        shape.append(len(items[0]))
        rows = set(map(id, items))
        if rows & above:
            return None  # a list that holds itself
        if (len(items) - len(rows)) * shape[-1] > MOST_REPEATED:
            raise ReadError(
                f"a list holds the same rows many times, for over {MOST_REPEATED:,} values in all; "
                "make it an array"
            )
        above |= rows
        items = [item for row in items for item in row]
        kinds = set(map(type, items))
    if kinds == {str}:
        values, name = np.array(items, dtype=object), TEXT
    elif kinds in ({bool}, {float}, {complex}):
        values = np.array(items)
        name = NUMBER if loose and kinds == {float} else values.dtype.name
    elif kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        values, name = np.array(items, dtype=np.int64), NUMBER if loose else "int64"
    elif kinds <= {int, float, Decimal}:
        values, name = np.array(items, dtype=object), NUMBER
    else:
        return None
    return Array(tuple(shape), name, lambda block: values[block.start : block.stop])


def by_name(items: Iterable[tuple[object, T]]) -> dict[Name, T]:
    """Name a mapping's items by their keys. A key that is not a string becomes an `Item`."""
    named: dict[Name, T] = {}
    for key, item in items:
        try:
            name = key if type(key) in (str, np.str_) else Item(_key_text(key))
        except RecursionError:
            raise ReadError(
                "a key or a set's member refers to itself, so it cannot be paired; set it aside "
                "with an ignore rule"
            ) from None
        if name in named:
            raise ReadError(f"two keys are both spelt {name}, so they cannot be told apart")
        named[str(name) if isinstance(name, str) else name] = item  # type: ignore[index]
    return named


def _key_text(key: object) -> str:
    """Return a key's whole content as text. `repr` may hide fields, or show an address."""
    if isinstance(key, np.number | np.bool_):
        key = key.item()
    if type(key) in (str, int, float, bool, complex, bytes, type(None)):
        return repr(key)
    if type(key) is tuple:
        return f"({', '.join(map(_key_text, key))})"
    return _tree_text(to_tree(key))


def _tree_text(tree: Tree) -> str:
    with ExitStack() as resources:
        node = opened(tree, Settings(), resources)
        parts = sorted(f"{name}={_tree_text(child)}" for name, child in node.children.items())
        if isinstance(node, Array):
            parts.insert(0, repr(node.flat(whole(node.shape)).reshape(node.shape).tolist()))
        return f"{getattr(node, 'type', None) or ''}({', '.join(parts)})"


class _Identity:
    """Equal only for the same object, which it keeps alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _group(members: Mapping[Any, object], owner: object) -> Group:
    children: dict[Name, Tree] = {name: later(to_tree, item) for name, item in members.items()}
    if type(owner) in (dict, list, tuple):
        children = PlainChildren(children, owner)
    return Group(_class_name(type(owner)), _Identity(owner), children=children)


def _retyped(tree: Tree, owner: object) -> Tree:
    """Mark what a user's view returned as being of the owner's class."""
    if isinstance(tree, Group):
        return replace(tree, type=_class_name(type(owner)), identity=_Identity(owner))
    kind = constant("code", _class_name(type(owner)))
    if isinstance(tree, Array):
        return replace(tree, children={**tree.children, Attribute("class"): kind})
    return tree


def _values(values: Values) -> Node:
    return arrays.in_memory(values, _leaf)


def _leaf(shape: Shape, dtype: np.dtype[Any], read: arrays.Read) -> Node:
    if dtype.kind != "O":
        return arrays.plain(shape, dtype, read)
    if 0 in shape:
        return Array(shape, NUMBER, read)  # as an empty list is, but nested lists lose a shape
    values = read(whole(shape))
    if not shape:
        return Group("object array", children={"item": later(to_tree, values.tolist())})
    items = values.reshape(shape).tolist()
    children: dict[Name, Tree] = {str(i): later(to_tree, item) for i, item in enumerate(items)}
    return uniform(items) or Group(LIST, children=children)


def _with_attributes(node: Node, owner: object) -> Node:
    """Add the fields of a user's subclass, such as an array's unit, as attributes."""
    cls = type(owner)
    package = cls.__module__.partition(".")[0]
    if package == "numpy" or package in sys.stdlib_module_names:
        return node
    fields = _fields(owner)
    if isinstance(owner, UserDict):
        del fields["data"]
    if isinstance(node, Array):
        fields["class"] = cls
    children = dict(node.children)
    children.update((Attribute(name), later(to_tree, item)) for name, item in fields.items())
    return replace(node, children=children)


def _fields(value: object) -> dict[str, object]:
    fields = dict(getattr(value, "__dict__", {}))
    for name, slot in _slots(type(value)):
        try:
            fields[name] = slot.__get__(value)
        except AttributeError:
            continue  # never set, so it is on neither side or shows as missing from this one
    return fields


def _slots(cls: type) -> list[tuple[str, MemberDescriptorType]]:
    return [
        (name, member)
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _hides_state(cls: type) -> bool:
    """Tell whether instances are larger than their fields explain, as those written in C are."""
    offsets = [offset for offset in (cls.__dictoffset__, cls.__weakrefoffset__) if offset > 0]
    pointers = len(_slots(cls)) + len(offsets)
    explained = object.__basicsize__ + pointers * struct.calcsize("P")
    return bool(cls.__itemsize__) or cls.__basicsize__ > explained


def _class_name(cls: type) -> str:
    builtin = cls.__module__ == "builtins"
    return cls.__qualname__ if builtin else f"{cls.__module__}.{cls.__qualname__}"
