"""Reads HDF5 files as trees of groups, datasets, attributes and links."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block, Index, Shape
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import (
    LIST,
    TEXT,
    Array,
    Aside,
    Deferred,
    Group,
    Node,
    Tree,
    Values,
    constant,
    later,
)
from reprokit.formats.hdf5 import direct, storage
from reprokit.formats.hdf5.small_datasets import SmallMembers


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's root group."""
    return _object(resources.enter_context(storage.open_file(path)), settings)


def member(group: Any, name: str | bytes) -> Tree:
    """Return a group's member, to be opened when it is needed."""
    return Deferred(partial(_link, group, name))


def attribute(item: Any, name: str | bytes) -> Tree:
    """Return an attribute of a group or dataset, to be read when it is needed."""
    if name == "REFERENCE_LIST" and isinstance(item, h5py.Dataset) and item.is_scale:
        return Aside("lists the users of a dimension scale; their DIMENSION_LIST is compared")
    return later(_attribute, item, name)


def _object(item: Any, settings: Settings) -> Node:
    """Return a group, dataset or named datatype with its attributes."""
    node = content(item, settings)
    if isinstance(node, Array) and "DIMENSION_LABELS" in item.attrs:
        labels = tuple(map(_text, np.ravel(item.attrs["DIMENSION_LABELS"]).tolist()))
        node = replace(node, dimensions=labels if len(labels) == len(node.shape) else ())
    attributes: dict[Name, Tree] = {
        Attribute(_text(name)): attribute(item, name) for name in item.attrs
    }
    return replace(node, children={**node.children, **attributes})


def content(item: Any, settings: Settings) -> Node:
    """Return a group, dataset or named datatype without its attributes."""
    if isinstance(item, h5py.Group):
        return _group(item)
    if isinstance(item, h5py.Datatype):
        return constant("datatype", _type_name(item.dtype), incidental=True)
    return _dataset(item, settings)


def _group(group: Any) -> Node:
    file = direct.descriptor(group.id)
    if file is None:
        return Group(identity=group.id, children={_text(n): member(group, n) for n in group})
    small = SmallMembers(group.id, file)
    children: dict[Name, Tree] = {
        _text(name): Deferred(partial(_link, group, name), partial(small.get, name))
        for name in small.links
    }
    return Group(identity=group.id, children=children, forkable=True)


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _link(group: Any, name: str | bytes, settings: Settings, resources: ExitStack) -> Tree:
    """Return what a link leads to or, for a soft or external one not to be followed, its text."""
    raw = name.encode() if isinstance(name, str) else name
    kind = group.id.links.get_info(raw).type
    if kind == h5py.h5l.TYPE_HARD:
        return _object(group[name], settings)
    if kind not in (h5py.h5l.TYPE_SOFT, h5py.h5l.TYPE_EXTERNAL):
        raise ReadError("a user-defined link, which only its own program can follow")
    value = group.id.links.get_val(raw)
    target = "::".join(map(_text, value)) if isinstance(value, tuple) else _text(value)
    path = storage.beside(group, _text(value[0])) if isinstance(value, tuple) else None
    if path:
        storage.open_file(path).close()  # or a damaged file would pass for a missing one
    try:
        item = group[name]
    except (KeyError, RuntimeError):
        reason = f"a link to {target}, which does not exist"
        return Aside(reason, warning=reason)
    if settings.follow_links:
        return _object(item, settings)
    warning = f"only the name {target} was compared; follow_links compares what it holds"
    external = kind == h5py.h5l.TYPE_EXTERNAL
    return constant("link", target, incidental=True, warning=warning if external else None)


def _dataset(dataset: Any, settings: Settings) -> Node:
    shape, dtype = dataset.shape, dataset.dtype
    if shape is None:
        return _empty(dtype)
    storage.check(dataset, settings)

    def values(dtype: np.dtype[Any], field: str | None = None) -> Node:
        return arrays.typed(shape, dtype, storage.reader(dataset, field), partial(_leaf, dataset))

    if dtype.names:
        return Group(children={name: later(values, dtype[name], name) for name in dtype.names})
    return values(dtype)


def _attribute(item: Any, name: str | bytes) -> Node:
    stored = item.attrs.get_id(name)
    if stored.shape is None:
        return _empty(stored.dtype)
    return from_values(item, stored.shape, stored.dtype, storage.attribute(stored))


def from_values(owner: Any, shape: Shape, dtype: np.dtype[Any], values: Values) -> Node:
    """Return a node of values that were read already.

    References among them count from the file of `owner`.
    """

    def read_block(block: Block) -> Values:
        return values[block.slices] if shape else values

    return arrays.typed(shape, dtype, read_block, partial(_leaf, owner))


def _empty(dtype: np.dtype[Any]) -> Node:
    return constant("empty dataspace", _type_name(dtype), incidental=True)


def _leaf(owner: Any, shape: Shape, dtype: np.dtype[Any], read: arrays.Read) -> Node:
    """Return the node for elements of any type but a record."""
    if h5py.check_string_dtype(dtype):
        return Array(shape, TEXT, lambda block: arrays.as_text(read(block)))
    if h5py.check_enum_dtype(dtype):
        return Array(shape, _type_name(dtype), read)
    if dtype.kind != "O":
        return arrays.plain(shape, dtype, read)
    if h5py.check_ref_dtype(dtype):
        element = partial(_referenced, owner)
    else:
        element = partial(_sequence, owner, np.dtype(h5py.check_vlen_dtype(dtype)))
    if 0 in shape:
        return Array(shape, _type_name(dtype), read)
    return _nested(shape, read, element, ())


def _nested(shape: Shape, read: arrays.Read, element: Callable[[Any], Node], index: Index) -> Node:
    """Return elements that are arrays or objects themselves, as nested lists."""
    if len(index) == len(shape):
        return element(read(Block.of(shape, tuple(slice(i, i + 1) for i in index))).flat[0])
    children: dict[Name, Tree] = {
        str(i): later(_nested, shape, read, element, (*index, i)) for i in range(shape[len(index)])
    }
    return Group(LIST, children=children)


def _sequence(owner: Any, dtype: np.dtype[Any], values: Values) -> Node:
    if not dtype.isnative and values.dtype.isnative and not dtype.names:
        values = values.view(dtype)  # h5py leaves these bytes as stored, but labels them native
    return from_values(owner, values.shape[:1], dtype, values)


def _referenced(owner: Any, reference: Any) -> Node:
    if not reference:
        return constant("null reference", None)
    target = owner.file[reference]
    return Group("reference", children={"target": Deferred(partial(_target, target, reference))})


def _target(item: Any, reference: Any, settings: Settings, resources: ExitStack) -> Node:
    """Return what a reference leads to. Its attributes are compared where it lies."""
    if isinstance(reference, h5py.RegionReference):
        storage.check(item, settings)
        return arrays.in_memory(np.asarray(item[reference]), partial(_leaf, item))
    node = content(item, settings)
    # References can run in a circle. The mark is not the item's own, which covers attributes too.
    return replace(node, identity=("content", item.id)) if isinstance(node, Group) else node


def _type_name(dtype: np.dtype[Any]) -> str:
    """Describe a type in words that do not depend on how it is stored."""
    if dtype.subdtype:
        return f"{_type_name(dtype.subdtype[0])}{list(dtype.subdtype[1])}"
    if dtype.names:
        return "{" + ", ".join(f"{n}: {_type_name(dtype[n])}" for n in sorted(dtype.names)) + "}"
    if h5py.check_string_dtype(dtype):
        return TEXT
    if members := h5py.check_enum_dtype(dtype):
        return f"enum({', '.join(f'{name}={members[name]}' for name in sorted(members))})"
    if kind := h5py.check_ref_dtype(dtype):
        return str(kind.__name__)
    base = h5py.check_vlen_dtype(dtype)
    if base is not None:
        return f"sequence of {_type_name(np.dtype(base))}"
    return dtype.name
