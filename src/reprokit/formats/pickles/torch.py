"""Reads torch's checkpoints without torch: a pickle whose tensors are views of storages."""

from __future__ import annotations

import io
import math
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.place import Attribute
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Group, Tree, Values, later
from reprokit.formats.io import archive, effort, raw, tensors
from reprokit.formats.io.region import CUT_SHORT, Region, Window, copied, counts
from reprokit.formats.pickles import known_calls, machine, numpy_arrays
from reprokit.formats.pickles.machine import PERSISTENT, Call, Global

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_OLD_START = re.compile(
    rb"\x80[\2-\5](?:\x95.{8})?\x8a\x0a" + re.escape(_OLD_MAGIC.to_bytes(10, "little")), re.DOTALL
)
_KNOWN_MEMBER = re.compile(
    r"data\.pkl|data/.*|byteorder|(\.data/)?version|\.data/serialization_id|\.format_version"
    r"|\.storage_alignment"
)
_STORAGES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
}
_CHECKED = 1 << 22
_DAMAGED = "the checkpoint is damaged; write or copy it again"


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file is a checkpoint, in the zip layout or the older one."""
    names = archive.names(path, head)
    return bool(_OLD_START.match(head)) or "data.pkl" in map(_inner_name, names)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the saved value as a tree, or the bytes of a packaged program."""
    content = raw.entire(path, resources)
    head = content.file.read(32)
    if _OLD_START.match(head):
        return to_tree(_old_layout(content))
    if not head.startswith(archive.MAGIC):
        raise ReadError("not a checkpoint from torch.save; name its reader, as in `reader: text`")
    zipped = archive.opened(path, resources)
    members = archive.by_name(zipped, _inner_name)
    if "data.pkl" not in members or not all(map(_KNOWN_MEMBER.fullmatch, members)):
        fix = "it is a packaged program, such as TorchScript; save its state_dict with torch.save"
        return replace(
            raw.as_bytes(content),
            warning=f"compared as bytes, since {fix}",
            undecoded=f"the bytes differ, and the values cannot be read: {fix}",
        )
    return to_tree(_zip_layout(content, zipped, members, resources))


def embedded_zip(content: Region, resources: ExitStack) -> object:
    """Return the value that `torch.save` wrote into a stretch of a larger file."""
    zipped = archive.opened(io.BufferedReader(Window(content)), resources)
    members = archive.by_name(zipped, _inner_name)
    starts_there = any(info.header_offset == 0 for info in members.values())
    if not (starts_there and all(map(_KNOWN_MEMBER.fullmatch, members))):
        raise ReadError(_DAMAGED)
    return _zip_layout(content, zipped, members, resources)


def _zip_layout(
    content: Region, zipped: ZipFile, members: Mapping[str, ZipInfo], resources: ExitStack
) -> object:
    @cache
    def member(name: str) -> Region:
        if name not in members:
            raise ReadError(f"{name} is missing: {_DAMAGED}")
        return _member(content, zipped, members[name], resources)

    order = ">" if "byteorder" in members and member("byteorder").load() == b"big" else "<"
    storages = _Storages(lambda key: member(f"data/{key}"), order)
    pickled = member("data.pkl")
    stream = io.BytesIO(pickled.load())
    value = machine.load(stream, pickled.size, storages.rebuild)
    stored = {name.removeprefix("data/") for name in members if name.startswith("data/")}
    if stream.tell() < pickled.size or stored - storages.seen.keys():
        raise ReadError(f"it holds data that its pickle does not use: {_DAMAGED}")
    return value


def rebuild(call: Call) -> object:
    """Return the value of a call that makes a tensor, or one that `known_calls` knows."""
    match call.name, call.arguments:
        case "torch.storage._load_from_bytes", (bytes() | Region() as data,):
            return _embedded(numpy_arrays.region(data))
        case "torch._utils._rebuild_tensor_v2", (_Storage() as storage, *layout):
            return later(_tensor, storage, storage.type, *layout[:3], *layout[5:6])
        case "torch._utils._rebuild_tensor_v3", (_Storage() as storage, *layout):
            name = layout[5].name.removeprefix("torch.")
            return later(_tensor, storage, name, *layout[:3], *layout[6:7])
        case "torch._utils._rebuild_parameter", (tensor, _, _):
            return tensor
    return known_calls.rebuild(call)


@dataclass(frozen=True, eq=False)
class _Storage:
    """The flat data of which tensors are views."""

    type: str
    count: int
    order: str
    region: Callable[[], Region]

    @property
    def size(self) -> int:
        return self.count * tensors.storage_dtype(self.type).itemsize


class _Storages:
    """Resolves the pickle's references to data that lies outside it."""

    def __init__(self, find: Callable[[str], Region], order: str) -> None:
        self._find, self._order = find, order
        self.seen: dict[str, _Storage] = {}

    def rebuild(self, call: Call) -> object:
        """Return the storage for a reference to one, and rebuild any other call."""
        if call.name == "collections.OrderedDict":
            return _StateDict(call.maker, call.arguments)
        if call.maker is not PERSISTENT:
            return rebuild(call)
        match call.arguments[0]:
            case ("storage", Global(cls), str(key), _, int(count), *view) if not any(view):
                kind = cls.rpartition(".")[2].removesuffix("Storage")
                name = _STORAGES.get(kind, kind.lower())
                self.seen[key] = _Storage(name, count, self._order, partial(self._find, key))
                return self.seen[key]
            case ("module", cls, _, _):  # with its source code, in the old layout
                return cls
        raise ReadError(_DAMAGED)


@to_tree.register(_Storage)
def _whole_storage(storage: _Storage) -> Tree:
    return _tensor(storage, storage.type, 0, (storage.count,), (1,))


def _tensor(
    storage: _Storage, name: str, first: Any, shape: Any, strides: Any, flags: Any = None
) -> Array:
    """Return a view of a storage as an array."""
    shape, strides, region = counts(shape), counts(strides), storage.region()
    if region.size != storage.size or len(shape) != len(strides):
        raise ReadError(_DAMAGED)
    if math.prod(shape) > effort.allowed(region.size):
        raise ReadError(
            f"it is a few values expanded to {math.prod(shape):,} elements, too many to compare; "
            "save it unexpanded"
        )
    dtype = tensors.storage_dtype(name, storage.order)
    stored = tensors.tensor(name, shape, region.elements(dtype, shape, strides, *counts([first])))
    pending = {flag for flag, is_set in dict(flags or {}).items() if is_set}
    if pending - {"conj", "neg"} or (pending and not stored.numeric):
        raise ReadError("the tensor is stored with flags that are not known; save a clone of it")

    def read_block(block: Block) -> Values:
        values = np.conj(stored.read(block)) if "conj" in pending else stored.read(block)
        return -values if "neg" in pending else values

    return replace(stored, read=read_block)


def _inner_name(name: str) -> str:
    """Return a member's name without its folder, which is named after the file."""
    return name.partition("/")[2]


def _member(content: Region, zipped: ZipFile, info: ZipInfo, resources: ExitStack) -> Region:
    """Return a member of the archive as a region, after verifying its checksum."""
    if info.compress_type:
        with zipped.open(info) as packed:
            return Region(copied(packed, resources), 0, info.file_size)
    header = archive.LOCAL_HEADER
    lengths = header.unpack(content.take(info.header_offset, header.size))
    start = content.start + info.header_offset + header.size + sum(lengths)
    region = Region(content.file, start, info.file_size)
    checksum = 0
    for offset in range(0, region.size, _CHECKED):
        checksum = zlib.crc32(region.take(offset, min(_CHECKED, region.size - offset)), checksum)
    if info.CRC not in (checksum, 0):  # torch can be told to write none
        raise ReadError(f"a checksum is wrong: {_DAMAGED}")
    return region


def _embedded(content: Region) -> object:
    """Read a storage inside an ordinary pickle, and keep the position in that pickle's file."""
    position = content.file.tell()
    try:
        return _old_layout(content)
    finally:
        content.file.seek(position)


def _old_layout(content: Region) -> object:
    """Read what torch wrote before 1.6: five pickles, then each storage after its length."""
    file, end = content.file, content.start + content.size
    regions: dict[str, Region] = {}
    storages = _Storages(regions.__getitem__, "<")
    file.seek(content.start)
    magic, _, _, value, keys = (machine.load(file, end, storages.rebuild) for _ in range(5))
    listed = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    if magic != _OLD_MAGIC or not listed or sorted(keys) != sorted(storages.seen):
        raise ReadError(_DAMAGED)
    position = file.tell()
    for key in keys:
        regions[key] = Region(file, position + 8, storages.seen[key].size)
        position += 8 + regions[key].size
    if position != end:
        raise ReadError(CUT_SHORT if position > end else _DAMAGED)
    return value


class _StateDict(Call):
    """An ordered mapping, to which torch may have added the versions of its modules' code."""


@to_tree.register(_StateDict)
def _state_dict(call: _StateDict) -> Tree:
    tree = to_tree.dispatch(Call)(call)
    match call.states:
        case [{"_metadata": Call(pairs=modules)}] if _only_versions(modules):
            assert isinstance(tree, Group)
            children = dict(tree.children)
            if children.pop(Attribute("_metadata"), None):
                note = "torch's _metadata, which holds only the versions of the modules' code"
                return replace(tree, children=children, skipped=note)
    return tree


def _only_versions(modules: Mapping[Any, Any]) -> bool:
    return all(isinstance(entry, dict) and set(entry) <= {"version"} for entry in modules.values())
