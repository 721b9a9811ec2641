"""Reads Zarr 2 and 3 from folders."""

from __future__ import annotations

import base64
import json
import math
import operator
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from reprokit import formats
from reprokit.core import arrays
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError, explain
from reprokit.core.parallel.workers import concurrent
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Node, Tree, Values, later
from reprokit.formats.documents.document import from_document
from reprokit.formats.io import effort, leftovers, read_ahead
from reprokit.formats.io.region import Region
from reprokit.formats.netcdf import cf

_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_DIMENSIONS = "_ARRAY_DIMENSIONS"
_CHUNK = re.compile(r"[c0-9][.0-9]*")
_BLOSC_HEADER = 16
_ABSENT_CHUNK = 50_000
"""The work of having the library find that a chunk is not there."""


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the array or the group that a folder holds."""
    stored = _open(path)
    if isinstance(stored, zarr.Array):
        return _array(stored, path, settings)
    # The folder is listed, as the library passes over members that it cannot read.
    folder = formats.folder(path)
    members = {name: child for name, child in folder.children.items() if name not in _METADATA}
    return replace(folder, children=members | _attributes(stored, set()), own_rows=False)


def strays(path: Path) -> Iterator[Path]:
    """Yield the files in an array's folder that are neither its metadata nor its chunks."""
    if not _holds_array(path):
        return  # a group is read as the folder that it is
    stored = _open(path)
    sizes = zip(stored.shape, stored.shards or stored.chunks, strict=True)
    counts = [math.ceil(length / max(chunk, 1)) for length, chunk in sizes]
    for name in _files(path):
        numbers = re.findall("[0-9]+", name)
        position = tuple(map(int, numbers)) if counts else ()
        inside = len(position) == len(counts) and all(map(operator.lt, position, counts))
        if not (
            name in _METADATA or (inside and stored.metadata.encode_chunk_key(position) == name)
        ):
            yield path / name


def _files(path: Path) -> Iterator[str]:
    for folder, _, names in os.walk(path):
        above = Path(folder).relative_to(path).parts
        yield from ("/".join([*above, name]) for name in names)


def _open(path: Path) -> Any:
    store = zarr.storage.LocalStore(path, read_only=True)
    with warnings.catch_warnings(action="ignore"):  # of codecs and types outside the standard
        try:
            if _holds_array(path):
                return zarr.open_array(store, mode="r")
            return zarr.open_group(store, mode="r", use_consolidated=False)  # which may be stale
        except Exception as error:
            raise ReadError(f"its Zarr metadata is missing or damaged: {explain(error)}") from None


def _holds_array(path: Path) -> bool:
    if (path / "zarr.json").exists():
        return bool(json.loads((path / "zarr.json").read_bytes())["node_type"] == "array")
    return (path / ".zarray").exists()


def _array(stored: Any, path: Path, settings: Settings) -> Node:
    """Return an array with its named axes and its attributes."""
    node, used_up = _values(stored, path, settings)

    def coordinate(name: str) -> Node:
        return _values(_open(path.parent / name), path.parent / name, settings)[0]

    names = getattr(stored.metadata, "dimension_names", None) or stored.attrs.get(_DIMENSIONS, ())
    if isinstance(node, Array) and len(names) == len(node.shape) and None not in names:
        node = cf.located(node, tuple(names), coordinate)
        used_up.add(_DIMENSIONS)
    return replace(node, children={**node.children, **_attributes(stored, used_up)})


def _values(stored: Any, path: Path, settings: Settings) -> tuple[Node, set[str]]:
    """Return an array's decoded values, and the attributes that the decoding used."""
    _check_chunks(stored, path)
    _check_size(stored, path, settings)

    def read_block(block: Block) -> Values:
        return np.asarray(stored[block.slices], stored.dtype)

    read = read_ahead.by_chunks(
        stored.shape, stored.chunks, stored.dtype.itemsize, concurrent(read_block)
    )
    node = arrays.typed(stored.shape, stored.dtype, read, _leaf)
    if isinstance(node, Array):
        return cf.decoded(node, _conventions(stored), settings)
    return node, set()


def _check_size(stored: Any, path: Path, settings: Settings) -> None:
    """Raise if there is too much to go through. Absent chunks take time, though no room."""
    chunks = math.prod(
        math.ceil(n / max(m, 1)) for n, m in zip(stored.shape, stored.chunks, strict=True)
    )
    work = effort.of_cells(stored.shape, stored.dtype)
    if work + _ABSENT_CHUNK * chunks > effort.FREE:
        sizes = [(path / name).stat().st_size for name in _files(path)]
        work += _ABSENT_CHUNK * max(chunks - len(sizes), 0)
        effort.require_stored(math.prod(stored.shape), work, sum(sizes), settings)


def _leaf(shape: Shape, dtype: np.dtype[Any], read: arrays.Read) -> Node:
    # The only objects that Zarr holds are strings of bytes.
    return arrays.plain(shape, np.dtype("S") if dtype.kind == "O" else dtype, read)


def _conventions(stored: Any) -> dict[str, Any]:
    """Return an array's attributes, with the mark of a masked cell as NetCDF would have it.

    xarray keeps that mark as the fill value in version 2, and in base64 in version 3.
    """
    attributes = dict(stored.attrs)
    if stored.metadata.zarr_format == 2 and _DIMENSIONS in attributes:
        attributes.setdefault(cf.FILL, stored.metadata.fill_value)
    mark = attributes.get(cf.FILL)
    if isinstance(mark, str) and stored.dtype.kind == "f":
        with suppress(ValueError, struct.error):
            (attributes[cf.FILL],) = struct.unpack("<d", base64.b64decode(mark, validate=True))
    return attributes


def _check_chunks(stored: Any, path: Path) -> None:
    """Raise if the chunks are pickles, or have damage that the library would not notice."""
    codecs = [_name(codec) for codec in (*stored.filters, *stored.compressors)]
    if "pickle" in codecs:
        raise ReadError("its chunks are pickles, which are not loaded; save plain arrays")
    # The library takes an empty shard for an absent one, and Blosc reads on past a chunk's end.
    blosc = codecs[-1:] == ["blosc"] and not stored.shards
    if not (blosc or stored.shards):
        return
    for chunk in path.rglob("*"):
        if not (_CHUNK.fullmatch(chunk.name) and chunk.is_file()):
            continue
        size = chunk.stat().st_size
        expected = _blosc_size(chunk) if blosc else max(size, 1)
        if size != expected or (stored.shards and _holds_more(stored, chunk)):
            fault = "is cut short" if size < expected else "is longer than it says"
            name = chunk.relative_to(path)
            raise ReadError(f"its chunk {name} {fault}; write or copy it again")


def _holds_more(stored: Any, shard: Path) -> bool:
    """Tell whether anything but zeros follows the last chunk that a shard's index lists."""
    codec = stored.metadata.codecs[0].to_dict().get("configuration", {})
    encoding = [step["name"] for step in codec.get("index_codecs", ())]
    if encoding not in (["bytes"], ["bytes", "crc32c"]):
        return False
    order = codec["index_codecs"][0].get("configuration", {}).get("endian", "little")
    count = math.prod(map(operator.floordiv, stored.shards, stored.chunks))
    size, index_size = shard.stat().st_size, 16 * count + 4 * encoding.count("crc32c")
    if size < index_size:
        return False  # the library says that it is cut short
    at_end = codec["index_location"] == "end"
    start, stop = (0, size - index_size) if at_end else (index_size, size)
    with shard.open("rb") as file:
        file.seek(stop if at_end else 0)
        index = np.frombuffer(file.read(16 * count), "<u8" if order == "little" else ">u8")
        offsets, lengths = index[::2], index[1::2]
        end = int((offsets + lengths).max(where=offsets < size, initial=start))
        return end < stop and not leftovers.only_zeros(Region(file, end, stop - end))


def _blosc_size(chunk: Path) -> int:
    with chunk.open("rb") as file:
        return max(int.from_bytes(file.read(_BLOSC_HEADER)[12:], "little"), _BLOSC_HEADER)


def _name(codec: Any) -> str:
    name: str = getattr(codec, "codec_id", None) or codec.to_dict()["name"]
    return name.removeprefix("numcodecs.")


def _attributes(stored: Any, used_up: set[str]) -> dict[Name, Tree]:
    kept = {name: value for name, value in stored.attrs.items() if name not in used_up}
    return {Attribute(name): later(from_document, value) for name, value in kept.items()}
