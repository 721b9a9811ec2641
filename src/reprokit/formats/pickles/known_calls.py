"""Recorded calls as values and trees. Importing this module teaches `to_tree` about them.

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
from reprokit.formats.pickles.machine import Global, Record, keys
from reprokit.formats.pickles.opcodes import Mutable

_TIMES = {f"datetime.{name}": getattr(datetime, name) for name in ("date", "time", "datetime")}
_DECIMAL = re.compile(r"-?(?:[0-9.]{1,4000}(?:E[-+][0-9]{1,4})?|NaN|Infinity)")


def rebuild(record: Record) -> object:
    """The value of a call that needs nothing more. Such values may be a mapping's keys."""
    match record.name, record.arguments:
        case "_codecs.encode", (str(text), "latin1"):
            return text.encode("latin-1")
        case "builtins.bytes", ():
            return b""
        case "builtins.bytearray", () | (bytes() | Region(),):
            return Mutable(record.arguments[0] if record.arguments else b"")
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
            return numpy_arrays.scalar(record)
        case "copyreg.__newobj__", (cls, *arguments):
            return Record(cls, tuple(arguments))
        case "copyreg._reconstructor", (cls, Global(base), content):
            return _instance(cls, base, content)
    return record


def _instance(cls: object, base: str, content: object) -> Record:
    """What the protocols before 2 write, in the terms of the later ones."""
    match base, content:
        case "builtins.object", None:
            return Record(cls, ())
        case "builtins.list", list(items):
            return Record(cls, (), items=items)
        case "builtins.dict", dict(pairs):
            return Record(cls, (), pairs=pairs)
        case "builtins.tuple", tuple(items):
            return Record(cls, items)
    return Record(cls, (content,))


@to_tree.register(Global)
def _named(value: Global) -> Tree:
    return constant("code", value.name)


@to_tree.register(Region)
def _bytes(value: Region) -> Tree:
    return to_tree(value.load())


@to_tree.register(Mutable)
def _bytearray(value: Mutable) -> Tree:
    return to_tree(bytearray(numpy_arrays.region(value).load()))


@to_tree.register(Record)
def _recorded(record: Record) -> Tree:
    if node := numpy_arrays.view(record) or _container(record):
        return node
    parts: dict[Name, Any] = {
        Item("(arguments)"): record.arguments,
        Item("(keywords)"): record.keywords,
        Item("(items)"): record.items,
        Item("(pairs)"): record.pairs,
        Item("(maker)"): () if record.name else (record.maker,),
    }
    parts = {name: part for name, part in parts.items() if part}
    if (fields := _fields(record)) is None:
        parts[Item("(state)")] = record.states[0] if len(record.states) == 1 else record.states
    parts.update(fields or {})
    kind = (record.name or "call").removeprefix("builtins.")
    return Group(kind, record, children={name: later(to_tree, x) for name, x in parts.items()})


def _container(record: Record) -> Node | None:
    """Mappings and deques as their live counterparts are seen, with any fields as attributes."""
    match record.name, record.arguments:
        case "collections.deque", () | ((), int()) if not record.pairs:
            node = replace(to_tree(deque(record.items)), identity=record)  # type: ignore[type-var]
        case _ if record.items:
            return None
        case "collections.Counter", (dict(counts),) if not record.pairs:
            node = to_tree(counts)
        case ("collections.OrderedDict", ()) | ("collections.defaultdict", () | (Global(),)):
            node = to_tree(record.pairs)
        case str(), () if record.pairs:
            node = to_tree(record.pairs)
        case _:
            return None
    if record.keywords or (fields := _fields(record)) is None:
        return None
    assert isinstance(node, Group)
    children = dict(node.children)
    children.update((Attribute(name), later(to_tree, item)) for name, item in fields.items())
    return replace(node, children=children)


def _fields(record: Record) -> dict[str, Any] | None:
    """The state by name, unless the class keeps it in a form of its own."""
    match record.states:
        case []:
            return {}
        case [dict(fields)] | [(None, dict(fields))]:
            pass
        case [(dict(ordinary), dict(slots))] if not ordinary.keys() & slots.keys():
            fields = ordinary | slots
        case _:
            return None
    return fields if all(type(name) is str for name in fields) else None
