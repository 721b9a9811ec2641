"""HDF5 files."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block, Shape, whole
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


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    return _object(resources.enter_context(h5py.File(path, "r", locking=False)))


def _object(item: Any) -> Node:
    attributes: dict[Name, Tree] = {
        Attribute(_text(name)): later(_attribute, item, name) for name in item.attrs
    }
    if isinstance(item, h5py.Group):
        members: dict[Name, Tree] = {
            _text(name): Deferred(partial(_link, item, name)) for name in item
        }
        return Group(identity=item.id, children={**members, **attributes})
    if isinstance(item, h5py.Datatype):
        return constant("datatype", _spell_type(item.dtype), children=attributes)
    node = _dataset(item)
    return replace(node, children={**node.children, **attributes})


def _text(name: str | bytes) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _link(group: Any, name: str | bytes, settings: Settings, resources: ExitStack) -> Tree:
    raw = name.encode() if isinstance(name, str) else name
    kind = group.id.links.get_info(raw).type
    if kind == h5py.h5l.TYPE_HARD:
        return _object(group[name])
    if kind not in (h5py.h5l.TYPE_SOFT, h5py.h5l.TYPE_EXTERNAL):
        raise ReadError("a user-defined link, which only its own program can follow")
    value = group.id.links.get_val(raw)
    target = "::".join(map(_text, value)) if isinstance(value, tuple) else _text(value)
    try:
        item = group[name]
    except (KeyError, RuntimeError) as error:
        if isinstance(value, tuple) and _is_damaged(group, _text(value[0])):
            raise ReadError(f"{target} cannot be opened: {error}") from None
        reason = f"a link to {target}, which does not exist"
        return Aside(reason, warning=reason)
    if settings.follow_links:
        return _object(item)
    external = kind == h5py.h5l.TYPE_EXTERNAL
    warning = f"only the name {target} was compared; follow_links compares what it holds"
    return constant("link", target, incidental=True, warning=warning if external else None)


def _beside(item: Any, name: str) -> Path | None:
    """A file that another names, sought where HDF5 seeks it."""
    folder = Path(item.file.filename).parent
    places = (folder / name, Path(name), folder / Path(name).name)
    return next((path for path in places if path.exists()), None)


def _is_damaged(item: Any, name: str) -> bool:
    if (path := _beside(item, name)) is None:
        return False
    try:
        h5py.File(path, "r", locking=False).close()
    except OSError:
        return True
    return False


def _dataset(dataset: Any) -> Node:
    if dataset.shape is None:
        return _empty(dataset.dtype)
    _check_sources(dataset)

    def read_block(block: Block) -> Values:
        return _as_array(dataset[block.slices], dataset.dtype, block.shape)

    return arrays.typed(dataset.shape, dataset.dtype, read_block, partial(_leaf, dataset))


def _check_sources(dataset: Any, depth: int = 0) -> None:
    """HDF5 reads the fill value in place of a virtual dataset's missing source."""
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        own = source.file_name == "."
        path = Path(dataset.file.filename) if own else _beside(dataset, source.file_name)
        missing = f"its source {source.file_name}::{source.dset_name} is missing"
        if path is None or depth > 32:
            raise ReadError(missing)
        with h5py.File(path, "r", locking=False) as file:
            if not isinstance(found := file.get(source.dset_name), h5py.Dataset):
                raise ReadError(missing)
            _check_sources(found, depth + 1)
    for name, offset, size in dataset.external or ():
        path = Path(name)  # HDF5 seeks raw storage in the working directory alone
        if size != h5py.h5f.UNLIMITED and path.exists() and path.stat().st_size < offset + size:
            raise ReadError(f"its storage {name} is cut short")


def _attribute(item: Any, name: str) -> Node:
    stored = item.attrs.get_id(name)
    if stored.shape is None:
        return _empty(stored.dtype)
    values = _as_array(item.attrs[name], stored.dtype, stored.shape)
    return arrays.typed(
        stored.shape,
        stored.dtype,
        lambda block: values[block.slices] if block.slices else values,
        partial(_leaf, item),
    )


def _as_array(value: Any, dtype: np.dtype[Any], shape: Shape) -> Values:
    """h5py gives a lone string, reference or sequence without an array around it."""
    if shape or dtype.kind != "O":
        return np.asarray(value)
    held = np.empty((), dtype=object)
    held[()] = value
    return held


def _empty(dtype: np.dtype[Any]) -> Node:
    return constant("empty dataspace", _spell_type(dtype), incidental=True)


def _leaf(owner: Any, shape: Shape, dtype: np.dtype[Any], read: arrays.Read) -> Node:
    if h5py.check_string_dtype(dtype):
        return Array(shape, TEXT, lambda block: arrays.as_text(read(block)))
    if h5py.check_enum_dtype(dtype):
        return Array(shape, _spell_type(dtype), read)
    if dtype.kind != "O":
        return arrays.plain(shape, dtype, read)
    if h5py.check_ref_dtype(dtype):
        element = partial(_referenced, owner)
    else:
        element = partial(_sequence, owner, np.dtype(h5py.check_vlen_dtype(dtype)))
    if 0 in shape:
        return Array(shape, _spell_type(dtype), read)
    return _nested(read(whole(shape)).reshape(shape), element)


def _nested(items: Values, element: Any) -> Node:
    """Elements that are arrays or objects themselves, as nested lists."""
    if not items.shape:
        node: Node = element(items[()])
        return node
    children: dict[Name, Tree] = {
        str(i): later(_nested, items[i, ...], element) for i in range(len(items))
    }
    return Group(LIST, children=children)


def _sequence(owner: Any, dtype: np.dtype[Any], values: Values) -> Node:
    outer = values.shape[:1]
    if not dtype.isnative and values.dtype.isnative and not dtype.names:
        values = values.view(dtype)  # h5py leaves these bytes as stored, but labels them native
    return arrays.typed(outer, dtype, lambda block: values[block.slices], partial(_leaf, owner))


def _referenced(owner: Any, reference: Any) -> Node:
    if not reference:
        return constant("null reference", None)
    target = owner.file[reference]
    if isinstance(reference, h5py.RegionReference):
        return arrays.in_memory(np.asarray(target[reference]), partial(_leaf, owner))
    node = _object(target)
    # A dimension scale and its users refer to each other, so the way through here needs a mark.
    return Group("reference", identity=target.id, children={"target": node})


def _spell_type(dtype: np.dtype[Any]) -> str:
    if dtype.subdtype:
        return f"{_spell_type(dtype.subdtype[0])}{list(dtype.subdtype[1])}"
    if dtype.names:
        return "{" + ", ".join(f"{n}: {_spell_type(dtype[n])}" for n in sorted(dtype.names)) + "}"
    if h5py.check_string_dtype(dtype):
        return TEXT
    if members := h5py.check_enum_dtype(dtype):
        return f"enum({', '.join(f'{name}={members[name]}' for name in sorted(members))})"
    if kind := h5py.check_ref_dtype(dtype):
        return str(kind.__name__)
    if (base := h5py.check_vlen_dtype(dtype)) is not None:
        return f"sequence of {_spell_type(np.dtype(base))}"
    return dtype.name
