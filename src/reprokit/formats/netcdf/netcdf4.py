"""Reads NetCDF 4 as the HDF5 that it is.

The netCDF library leaves out variables of types that it does not know, and crashes on a file with
strings that is open twice.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block, Shape
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Array, Deferred, Group, Node, Tree, Values, constant, later
from reprokit.formats.hdf5 import reader, storage
from reprokit.formats.netcdf import cf
from reprokit.formats.registry import BUILT_IN

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_RENAMED = "_nc4_non_coord_"
_NETCDF_ATTRIBUTES = ("_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict")
_OF_SCALES = ("CLASS", "NAME", "REFERENCE_LIST")
_MEMBERS_PROBED = 20


@dataclass(frozen=True, eq=False)
class _Dimension:
    name: str
    scale: Any

    @cached_property
    def length(self) -> int:
        """The length of its longest variable.

        Along an unlimited dimension, each variable is stored only as far as it was written.
        """
        users = self.scale.attrs.get("REFERENCE_LIST", ()) if self.scale.maxshape[0] is None else ()
        lengths = [self.scale.file[user].shape[axis] for user, axis in users]
        return int(max([len(self.scale), *lengths]))

    @cached_property
    def is_for_strings(self) -> bool:
        """Whether it is of fixed length, and no variable but of characters runs along it."""
        users = (self.scale.file[user] for user, _ in self.scale.attrs.get("REFERENCE_LIST", ()))
        fixed = _is_bare(self.scale) and self.scale.maxshape[0] is not None
        return fixed and all(user.dtype == "S1" for user in users)


_Dimensions = Mapping[Hashable, _Dimension]
"""By the identity of their scales, and by their numbers."""


def claims(path: Path, head: bytes) -> bool:
    """Tell whether an HDF5 file has NetCDF's suffix or its attributes."""
    if path.suffix.lower() in BUILT_IN["netcdf4"].suffixes:
        return True
    with storage.open_file(path) as file:
        items = [file, *(_stored(file, name) for name in itertools.islice(file, _MEMBERS_PROBED))]
        return any(sign in item.attrs for item in items if item for sign in _NETCDF_ATTRIBUTES)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's root group."""
    return _group(resources.enter_context(storage.open_file(path)), {})


def _stored(group: Any, name: str | bytes) -> Any:
    """Return a group's member, or None if it is a soft or external link."""
    kind = group.id.links.get_info(os.fsencode(name)).type
    return group[name] if kind == h5py.h5l.TYPE_HARD else None


def _group(group: Any, outer: _Dimensions) -> Node:
    dimensions = dict(outer)
    children: dict[Name, Tree] = {}
    for stored_name in group:
        item, name = _stored(group, stored_name), os.fsdecode(stored_name)
        if _is_scale(item):
            dimensions[item.id] = _Dimension(name, item)
            dimensions[int(item.attrs.get("_Netcdf4Dimid", -1))] = dimensions[item.id]
        if isinstance(item, h5py.Group):
            children[name] = later(_group, item, dimensions)
        elif not isinstance(item, h5py.Dataset):
            children[name] = reader.member(group, stored_name)
        elif not _is_bare(item):
            shown = name.removeprefix(_RENAMED)
            free = shown != name and (shown not in group or _is_bare(group[shown]))
            children[shown if free else name] = Deferred(
                partial(_variable, group, stored_name, dimensions)
            )
    children |= _attributes(group, set())
    return Group(identity=group.id, children=children, forkable=True)


def _is_scale(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.shape) and item.is_scale


def _is_bare(item: Any) -> bool:
    """Tell whether a dataset only stands for a dimension, and is no variable."""
    return _is_scale(item) and _BARE_DIMENSION in str(item.attrs.get("NAME"))


def _variable(
    group: Any, name: str, dimensions: _Dimensions, settings: Settings, resources: ExitStack
) -> Node:
    dataset = group[name]  # opened only now: an open dataset keeps its cache of chunks
    axes = _axes(dataset, dimensions)
    node, used_up = _values(dataset, axes, settings)

    def coordinate(name: str) -> Node:
        scale = next(axis.scale for axis in axes if axis.name == name)
        return Group() if _is_bare(scale) else _values(scale, _axes(scale, dimensions), settings)[0]

    if isinstance(node, Array):
        node = cf.located(node, tuple(axis.name for axis in axes), coordinate)
    return replace(node, children={**node.children, **_attributes(dataset, used_up)})


def _values(dataset: Any, axes: list[_Dimension], settings: Settings) -> tuple[Node, set[str]]:
    """Return a variable's decoded values, and the attributes that the decoding used."""
    node = reader.content(dataset, settings)
    if not (isinstance(node, Array) and node.shape == dataset.shape):
        return node, set()
    if not (node.numeric or dataset.dtype == "S1"):
        return node, set()
    shape = tuple(map(max, node.shape, (axis.length for axis in axes))) or node.shape
    if shape != node.shape:
        storage.check(dataset, settings, shape)
    attributes = {name: dataset.attrs[name] for name in cf.DECODING if name in dataset.attrs}
    read_block = _padded(dataset, shape)
    if not node.numeric:
        return cf.strings(shape, read_block, bool(axes) and axes[-1].is_for_strings), set()
    return cf.numbers(shape, dataset.dtype, read_block, attributes, settings)


def _axes(dataset: Any, dimensions: _Dimensions) -> list[_Dimension]:
    """Return a variable's dimensions, or none if one is unknown, as in plain HDF5."""
    keys: list[Hashable]
    if "DIMENSION_LIST" in dataset.attrs:
        attached = dataset.attrs["DIMENSION_LIST"]
        keys = [dataset.file[scales[0]].id if len(scales) == 1 else None for scales in attached]
    elif _is_scale(dataset):
        keys = [dataset.id, *map(int, dataset.attrs.get("_Netcdf4Coordinates", ())[1:])]
    else:
        return []
    known = [dimensions[key] for key in keys if key in dimensions]
    return known if len(known) == dataset.ndim else []


def _padded(dataset: Any, shape: Shape) -> arrays.Read:
    """Return a reader that gives the fill value beyond what was written of a variable."""
    read_stored = storage.reader(dataset)

    def read_block(block: Block) -> Values:
        values = np.full(block.shape, dataset.fillvalue, dataset.dtype)
        ends = zip(block.slices, dataset.shape, strict=True)
        stored = Block.of(dataset.shape, tuple(slice(s.start, min(s.stop, n)) for s, n in ends))
        if min(stored.shape) > 0:
            values[tuple(map(slice, stored.shape))] = read_stored(stored).reshape(stored.shape)
        return values

    return read_stored if shape == dataset.shape else read_block


def _attributes(item: Any, used_up: set[str]) -> dict[Name, Tree]:
    hidden = {
        *used_up,
        *_NETCDF_ATTRIBUTES,
        "DIMENSION_LIST",
        *(_OF_SCALES if _is_scale(item) else ()),
    }
    names = (name for name in item.attrs if name not in hidden)
    return {Attribute(os.fsdecode(name)): later(_attribute, item, name) for name in names}


def _attribute(item: Any, name: str) -> Tree:
    """Return an attribute as NetCDF sees it.

    NetCDF does not tell one value from a list of one, and stores none as a null space.
    """
    stored = item.attrs.get_id(name)
    if stored.shape is None and stored.dtype.kind == "S":
        return constant(TEXT, "")
    if stored.shape is None:
        return reader.from_values(item, (0,), stored.dtype, np.empty(0, stored.dtype))
    if stored.shape == (1,):
        return reader.from_values(item, (), stored.dtype, storage.attribute(stored)[0, ...])
    return reader.attribute(item, name)
