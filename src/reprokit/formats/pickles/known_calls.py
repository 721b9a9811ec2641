"""Turns recorded calls into values and trees. Importing it teaches `to_tree` about them.

The few calls known here are followed by this code, and only with arguments of the expected kind.
Any other is compared by its name and by all that it was given.
"""

from __future__ import annotations

import datetime
import re
from collections import deque
from dataclasses import replace
from decimal import Decimal
from typing import Any

from reprokit.core.objects import to_tree
from reprokit.core.place import Attribute, Item, Name
from reprokit.core.tree import Group, Node, Tree, constant, later
from reprokit.formats.io.region import Region
from reprokit.formats.pickles import numpy_arrays
from reprokit.formats.pickles.machine import Call, Global, keys
from reprokit.formats.pickles.opcodes import Mutable

_TIMES = {f"datetime.{name}": getattr(datetime, name) for name in ("date", "time", "datetime")}
_DECIMAL = re.compile(r"-?(?:[0-9.]{1,4000}(?:E[-+][0-9]{1,4})?|NaN|Infinity)")


def rebuild(call: Call) -> object:
    """Return the value of a call that needs nothing more, or else the call.

    Such values may be a mapping's keys.
    """
    match call.name, call.arguments:
        case "_codecs.encode", (str(text), "latin1"):
            return text.encode("latin-1")
        case "builtins.bytes", ():
            return b""
        case "builtins.bytearray", () | (bytes() | Region(),):
            return Mutable(call.arguments[0] if call.arguments else b"")
        case "builtins.set", (list(members),):
            return set(keys(members))
        case "builtins.frozenset", (list(members),):
            return frozenset(keys(members))
        case "builtins.complex", (float(real), float(imaginary)):
            return complex(real, imaginary)
        case "builtins.range", (int(start), int(stop), int(step)):
            return range(start, stop, step)
        case "decimal.Decimal", (str(text),) if _DECIMAL.fullmatch(text):
            return Decimal(text)
        case "datetime.timedelta", (int(days), int(seconds), int(microseconds)):
            return datetime.timedelta(days, seconds, microseconds)
        case name, (bytes(packed),) if name in _TIMES:
            return _TIMES[name](packed)
        case "numpy._core.multiarray.scalar", _:
            return numpy_arrays.scalar(call)
        case "copyreg.__newobj__", (cls, *arguments):
            return Call(cls, tuple(arguments))
        case "copyreg._reconstructor", (cls, Global(base), content):
            return _instance(cls, base, content)
    return call


def _instance(cls: object, base: str, content: object) -> Call:
    """Translate an instance as protocols 0 and 1 write it into the call of the later ones."""
    match base, content:
        case "builtins.object", None:
            return Call(cls, ())
        case "builtins.list", list(items):
            return Call(cls, (), items=items)
        case "builtins.dict", dict(pairs):
            return Call(cls, (), pairs=pairs)
        case "builtins.tuple", tuple(items):
            return Call(cls, items)
    return Call(cls, (content,))


@to_tree.register(Global)
def _named(value: Global) -> Tree:
    return constant("code", value.name)


@to_tree.register(Region)
def _bytes(value: Region) -> Tree:
    return to_tree(value.load())


@to_tree.register(Mutable)
def _bytearray(value: Mutable) -> Tree:
    return to_tree(bytearray(numpy_arrays.region(value).load()))


@to_tree.register(Call)
def _recorded(call: Call) -> Tree:
    """Return a call as an array or container if it makes one, or else as a group of its parts."""
    if node := numpy_arrays.view(call) or _container(call):
        return node
    parts: dict[Name, Any] = {
        Item("(arguments)"): call.arguments,
        Item("(keywords)"): call.keywords,
        Item("(items)"): call.items,
        Item("(pairs)"): call.pairs,
        Item("(maker)"): () if call.name else (call.maker,),
    }
    parts = {name: part for name, part in parts.items() if part}
    fields = _fields(call)
    if fields is None:
        parts[Item("(state)")] = call.states[0] if len(call.states) == 1 else call.states
    parts.update(fields or {})
    kind = (call.name or "call").removeprefix("builtins.")
    return Group(kind, call, children={name: later(to_tree, x) for name, x in parts.items()})


def _container(call: Call) -> Node | None:
    """Return a mapping or deque as its live counterpart, with any fields as attributes."""
    match call.name, call.arguments:
        case "collections.deque", () | ((), int()) if not call.pairs:
            node = replace(to_tree(deque(call.items)), identity=call)  # type: ignore[type-var]
        case _ if call.items:
            return None
        case "collections.Counter", (dict(counts),) if not call.pairs:
            node = to_tree(counts)
        case ("collections.OrderedDict", ()) | ("collections.defaultdict", () | (Global(),)):
            node = to_tree(call.pairs)
        case str(), () if call.pairs:
            node = to_tree(call.pairs)
        case _:
            return None
    fields = _fields(call)
    if call.keywords or fields is None:
        return None
    assert isinstance(node, Group)
    children = dict(node.children)
    children.update((Attribute(name), later(to_tree, item)) for name, item in fields.items())
    return replace(node, children=children)


def _fields(call: Call) -> dict[str, Any] | None:
    """Return the state by name, or None if the class keeps it in a form of its own."""
    match call.states:
        case []:
            return {}
        case [dict(fields)] | [(None, dict(fields))]:
            pass
        case [(dict(ordinary), dict(slots))] if not ordinary.keys() & slots.keys():
            fields = ordinary | slots
        case _:
            return None
    return fields if all(type(name) is str for name in fields) else None
