"""Turns any tree into JSON with its large arrays beside it, and back, as checkpoints store it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from reprokit.core.blocks import Block, whole
from reprokit.core.errors import ReadError, explain
from reprokit.core.place import Attribute, Item, Name, Place, path_of
from reprokit.core.result import Json
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Aside, Group, Node, Tree, Values, later, opened

_INLINE = 256
_NAMES: dict[str, Callable[[str], Name]] = {"/": str, "@": Attribute, "#": Item}
_ITEMS: dict[str, Callable[[str], object]] = {
    "text": str,
    "int": lambda text: int(text, 16),
    "float": float.fromhex,
    "decimal": Decimal,
}


@dataclass
class Freezer:
    """Turns trees into JSON, and collects in `arrays` the values that are too large for it."""

    special: Callable[[Node, Place], Json | None]
    """What to store in place of a node that is kept elsewhere."""
    arrays: dict[str, Values] = field(default_factory=dict)
    _above: list[Hashable] = field(default_factory=list)

    def freeze(self, tree: Tree, place: Place = ()) -> Json:
        """Return the JSON of a tree."""
        with ExitStack() as resources:
            try:
                node = opened(tree, Settings(), resources)
            except ReadError as error:
                raise ReadError(f"{path_of(place)}: {explain(error)}") from None
            if link := self.special(node, place):
                return {"link": link}
            if isinstance(node, Aside):
                return {"aside": node.reason}
            identity = getattr(node, "identity", None)
            if identity is not None and identity in self._above:
                return {"cycle": len(self._above) - self._above.index(identity)}
            self._above.append(identity)
            children = {
                key_of(name): self.freeze(child, (*place, name))
                for name, child in node.children.items()
            }
            self._above.pop()
            if isinstance(node, Group):
                return {"group": node.type, "children": children}
            assert isinstance(node, Array)
            stored = self._values(node, place)
            return {"array": node.type, "shape": node.shape, "children": children, **stored}

    def _values(self, array: Array, place: Place) -> Json:
        values = np.asanyarray(array.read(whole(array.shape))).reshape(array.shape)
        stored = {}
        if np.ma.is_masked(values):
            stored["mask"] = self._numbers(np.ma.getmaskarray(values), (*place, "mask"))
            values = np.where(np.ma.getmaskarray(values), np.zeros((), values.dtype), values)
        values = np.ma.getdata(values)
        if values.dtype.kind in "biufcmM":
            return stored | {"numbers": self._numbers(values, place)}
        return stored | {"items": [_item(item) for item in values.ravel().tolist()]}

    def _numbers(self, values: Values, place: Place) -> Json:
        if values.nbytes <= _INLINE:
            return {"dtype": values.dtype.str, "hex": values.tobytes().hex()}
        title = ascii(path_of(place).replace("/", "."))[1:-1][-100:]
        name = f"{len(self.arrays)}:{title}"
        self.arrays[name] = values.view(np.int64) if values.dtype.kind in "mM" else values
        return {"dtype": values.dtype.str, "dataset": name}

    def digests(self, frozen: Json, place: Place = ()) -> Iterator[tuple[str, str]]:
        """Yield each node's place and hash, in an order that does not depend on a mapping's."""
        own = {key: value for key, value in frozen.items() if key != "children"}
        for key in ("numbers", "mask"):
            if name := own.get(key, {}).get("dataset"):
                data = np.ascontiguousarray(self.arrays[name]).view(np.uint8).data
                own[key] = [own[key]["dtype"], hashlib.sha256(data).hexdigest()]
        yield path_of(place), hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()
        for key, child in sorted(frozen.get("children", {}).items()):
            yield from self.digests(child, (*place, name_of(key)))


def key_of(name: Name) -> str:
    """Return a name as a JSON key, whose first character tells the kind of name."""
    if isinstance(name, Attribute):
        return str(name)
    return f"#{name}" if isinstance(name, Item) else f"/{name}"


def name_of(key: str) -> Name:
    """Return the name that `key_of` made this key from."""
    return _NAMES[key[0]](key[1:])


def _item(item: object) -> tuple[str, str]:
    """Return the kind and the exact text of a Python object in an array."""
    match item:
        case int():
            return "int", hex(item)
        case float():
            return "float", item.hex()
        case Decimal():
            return "decimal", str(item)
    return "text", item if isinstance(item, str) else repr(item)


def thaw(
    frozen: Json, datasets: Any, follow: Callable[[Json], Tree], above: tuple[Json, ...] = ()
) -> Tree:
    """Return the tree that `Freezer.freeze` made this JSON from.

    `datasets` gives an array by its name, and `follow` the tree that a link stands for.
    """
    if "link" in frozen:
        return later(follow, frozen["link"])
    if "aside" in frozen:
        return Aside(frozen["aside"])
    if levels := frozen.get("cycle"):
        return thaw(above[-levels], datasets, follow, above[:-levels])
    children: dict[Name, Tree] = {
        name_of(key): later(thaw, child, datasets, follow, (*above, frozen))
        for key, child in frozen["children"].items()
    }
    if "group" in frozen:
        identity = frozen.setdefault("identity", object())
        return Group(frozen["group"], children=children, identity=identity)
    shape = tuple(frozen["shape"])

    def numbers(stored: Json, block: Block) -> Values:
        if "hex" in stored:
            values = np.frombuffer(bytes.fromhex(stored["hex"]), stored["dtype"])
            return values[block.start : block.stop]
        return np.asarray(datasets[stored["dataset"]][block.slices]).view(stored["dtype"]).ravel()

    def read(block: Block) -> Values:
        if "numbers" in frozen:
            values = numbers(frozen["numbers"], block)
        else:
            items = frozen["items"][block.start : block.stop]
            values = np.array([_ITEMS[kind](text) for kind, text in items], dtype=object)
        masked = "mask" in frozen
        return np.ma.array(values, mask=numbers(frozen["mask"], block)) if masked else values

    return Array(shape, frozen["array"], read, children=children)
