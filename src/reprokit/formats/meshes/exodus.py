"""Views an Exodus file by its variables' names, which NetCDF's reader gives by their numbers."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Block, Index, whole
from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Aliased, Array, Aside, Deferred, Node, Tree, Values, opened

_HISTORY = ("qa_records", "info_records")
_NUMBERED = re.compile(r"vals_([a-z]+)_var(\d+)(?:[a-z]+(\d+))?")


class Kind(NamedTuple):
    """What a kind of variable lies on: blocks, or sets."""

    prefix: str
    """That of the variables which describe those, as in `eb_prop1`."""
    words: str


KINDS = {
    "elem": Kind("eb", "in block"),
    "edge": Kind("ed", "in edge block"),
    "face": Kind("fa", "in face block"),
    "nset": Kind("ns", "on node set"),
    "sset": Kind("ss", "on side set"),
    "eset": Kind("es", "on edge set"),
    "fset": Kind("fs", "on face set"),
    "elset": Kind("els", "on element set"),
}


@dataclass(frozen=True)
class File:
    """The tree that NetCDF's reader has made of an Exodus file."""

    top: Node
    settings: Settings
    resources: ExitStack

    def __contains__(self, name: Name) -> bool:
        return name in self.top.children

    def array(self, name: Name) -> Array:
        """Open a variable that must be there."""
        if name in self:
            found = opened(self.top.children[name], self.settings, self.resources)
            if isinstance(found, Array):
                return found
        raise ReadError(f"it is Exodus, and lacks {name}; write it again")

    def values(self, name: Name) -> Values:
        """Read all of a variable. One that is not there has no values."""
        if name not in self:
            return np.empty(0, np.int64)
        array = self.array(name)
        if not array.size:
            return np.empty(array.shape)
        return array.flat(whole(array.shape)).reshape(array.shape)

    def texts(self, name: Name) -> list[str]:
        """Read names, without what follows their ends in their buffers."""
        return [str(text).partition("\0")[0].strip() for text in self.values(name).ravel()]

    def variables(self, kind: str) -> list[str]:
        """Return the names of the variables of a kind, such as `nod`. No two are the same."""
        names = self.texts(f"name_{kind}_var")
        return [
            name if name and names.count(name) == 1 else f"{name} ({number})".lstrip()
            for number, name in enumerate(names, 1)
        ]

    def ids(self, prefix: str) -> list[str]:
        """Return the ids of the blocks or sets, or their numbers if the ids are not distinct."""
        ids = [str(id) for id in self.values(f"{prefix}_prop1").tolist()]
        return ids if len(set(ids)) == len(ids) else [f"number {i + 1}" for i in range(len(ids))]


def by_names(file: File) -> Node:
    """Return the file with each variable under its name. Rules may still give its number."""
    children = dict(file.top.children)
    for stored, tree in file.top.children.items():
        for name, part in _named(file, str(stored), tree):
            children.pop(stored, None)
            is_taken = name in children or name in file
            children[Aliased.of(f"{name} ({stored})" if is_taken else name, str(stored))] = part
    for kind in ("glo", "nod", *KINDS):
        order = np.argsort(file.variables(kind), kind="stable")
        for table in (f"name_{kind}_var", f"{kind}_var_tab"):
            if table in file and file.array(table).shape[-1:] == order.shape:
                children[table] = Deferred(partial(_reordered, children[table], order))
    return replace(file.top, children=children | history(file))


def history(file: File) -> dict[Name, Tree]:
    """Return what takes the place of the records of when and by what the file was written."""
    reason = "records when or how the file was written (all_attributes compares it)"
    names = [] if file.settings.all_attributes else [name for name in _HISTORY if name in file]
    return {name: Aside(reason, optional=True) for name in names}


def _named(file: File, stored: str, tree: Tree) -> list[tuple[str, Tree]]:
    """Return the variables that one of NetCDF's holds, by their names, if they have names."""
    if stored in ("vals_glo_var", "vals_nod_var"):
        names = file.variables(stored.split("_")[1])
        if file.array(stored).shape[1:2] != (len(names),):
            return []
        return [(name, Deferred(partial(column, tree, i))) for i, name in enumerate(names)]
    found = _NUMBERED.fullmatch(stored)
    if not found:
        return []
    kind, number, part = found[1], int(found[2]), int(found[3] or 0)
    names, ids = file.variables(kind), file.ids(KINDS[kind].prefix) if kind in KINDS else []
    if not 0 < number <= len(names) or part > len(ids):
        return []
    name = names[number - 1]
    return [(f"{name} {KINDS[kind].words} {ids[part - 1]}" if part else name, tree)]


def column(tree: Tree, number: int, settings: Settings, resources: ExitStack) -> Array:
    """Return one of the variables that lie along an array's second axis."""
    array = opened(tree, settings, resources)
    assert isinstance(array, Array)

    def read(block: Block) -> Values:
        return array.box((block.slices[0], slice(number, number + 1), *block.slices[1:]))

    def label(index: Index) -> str:
        return ", ".join(f"{name}[{i}]" for name, i in zip(dimensions, index, strict=False))

    shape = array.shape[:1] + array.shape[2:]
    dimensions = array.dimensions[:1] + array.dimensions[2:]
    return replace(array, shape=shape, dimensions=dimensions, read=read, label=label)


def _reordered(tree: Tree, order: Values, settings: Settings, resources: ExitStack) -> Array:
    """Return a table whose last axis runs over the variables, with those in another order."""
    array = opened(tree, settings, resources)
    assert isinstance(array, Array)

    def read(block: Block) -> Values:
        return array.box(whole(array.shape).slices).take(order, axis=-1)[block.slices]

    return replace(array, read=read, label=None)
