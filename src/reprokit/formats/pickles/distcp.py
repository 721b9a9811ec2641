"""Reads a folder of `torch.distributed.checkpoint` without torch, and joins its shards."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Array, Aside, Deferred, Group, Tree, Values, opened
from reprokit.formats.io import archive, raw
from reprokit.formats.io.region import Region
from reprokit.formats.pickles import distcp_metadata, torch
from reprokit.formats.pickles.distcp_metadata import DAMAGED, NAME, Entry, Piece

_SHARDS = "*.distcp"
_HEAD = 256


def claims(folder: Path) -> bool:
    """Tell whether a folder is such a checkpoint, with pieces as `torch.save` wrote them."""
    if b"torch.distributed.checkpoint" not in _head(folder / NAME):
        return False
    heads = (_head(shard) for shard in folder.glob(_SHARDS) if shard.is_file())
    return all(head.startswith(archive.MAGIC) for head in heads if head)


def read(folder: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the saved state, nested as it was before it was flattened."""
    if not (folder / NAME).is_file():
        raise ReadError(f"it is not a folder with a {NAME}; name the checkpoint's folder")
    metadata = distcp_metadata.load(folder)
    state: dict[str | int, Any] = {}
    for entry in metadata.entries:
        level = state
        for step in entry.place[:-1]:
            level = level.setdefault(step, {})
            if not isinstance(level, dict):
                raise ReadError(DAMAGED)
        leaf = Deferred(partial(_leaf, folder, entry))
        if level.setdefault(entry.place[-1], leaf) is not leaf:
            raise ReadError(DAMAGED)
    if NAME in state:
        raise ReadError(f"its state has an entry named {NAME}; save that under another name")
    reason = "it tells how the checkpoint was saved"
    notes: dict[Name, Tree] = {name: Aside(reason, optional=True) for name in metadata.others}
    state[NAME] = Group(children=notes, optional=True)
    return _nested(state)


def strays(folder: Path) -> Iterator[Path]:
    """Yield the files that hold bytes of no piece, such as a shard left by an earlier save."""
    pieces: dict[Path, set[tuple[int, int]]] = defaultdict(set)
    for entry in distcp_metadata.load(folder).entries:
        for piece in entry.pieces:
            pieces[folder / piece.shard].add((piece.start, piece.start + piece.size))
    holders = {parent for shard in pieces for parent in shard.parents}
    for path in sorted(folder.rglob("*")):
        if path == folder / NAME or path in holders or path.parent not in {folder, *holders}:
            continue
        spans = sorted(pieces.get(path, ()))
        is_shard = path.is_file() and (bool(spans) or path.match(_SHARDS))
        starts, stops = [start for start, _ in spans], [stop for _, stop in spans]
        if not is_shard or [*starts, path.stat().st_size] != [0, *stops]:
            yield path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def _nested(level: Any) -> Tree:
    if not isinstance(level, dict):
        return level  # type: ignore[no-any-return]
    children: dict[Name, Tree] = {str(step): _nested(inner) for step, inner in level.items()}
    if len(children) < len(level):
        raise ReadError(DAMAGED)
    return Group(LIST if set(level) == set(range(len(level))) else None, children=children)


def _leaf(folder: Path, entry: Entry, settings: Settings, resources: ExitStack) -> Tree:
    @cache
    def shard(name: str) -> Region:
        if not (folder / name).is_file():
            raise ReadError(f"the shard {name} is missing; copy the whole checkpoint")
        return raw.entire(folder / name, resources)

    def stored(piece: Piece) -> Tree:
        whole = shard(piece.shard)
        if piece.start + piece.size > whole.size:
            raise ReadError(f"the shard {piece.shard} is cut short; write or copy it again")
        content = Region(whole.file, piece.start, piece.size)
        if content.take(0, min(content.size, len(archive.MAGIC))) != archive.MAGIC:
            return raw.as_bytes(content)  # a planner of the user's own may write anything
        return to_tree(torch.embedded_zip(content, resources))

    if entry.shape is None:
        return stored(entry.pieces[0])
    parts = []
    for piece in entry.pieces:
        array = opened(stored(piece), settings, resources)
        if not isinstance(array, Array) or array.type == "byte" or array.shape != piece.shape:
            raise ReadError(DAMAGED)
        parts.append((piece.corner, array))
    return _joined(entry.shape, parts)


def _joined(shape: Shape, parts: list[tuple[Shape, Array]]) -> Array:
    """Return one array of parts, each given with its corner. They must fill it exactly once."""
    misfit = ReadError(f"its pieces overlap, leave gaps or differ in type: {DAMAGED}")
    types = {array.type for _, array in parts}
    if len(types) != 1 or sum(array.size for _, array in parts) != math.prod(shape):
        raise misfit
    if any(len(corner) != len(shape) or len(array.shape) != len(shape) for corner, array in parts):
        raise misfit
    if len(parts) == 1 and parts[0][1].shape == shape and not any(parts[0][0]):
        return parts[0][1]

    def read_block(block: Block) -> Values:
        values: Values | None = None
        filled = np.zeros(block.shape, bool)
        for corner, array in parts:
            common = [
                (max(axis.start, first), min(axis.stop, first + length))
                for axis, first, length in zip(block.slices, corner, array.shape, strict=True)
            ]
            if all(start < stop for start, stop in common):
                found = array.box(_counted_from(corner, common))
                values = np.empty(block.shape, found.dtype) if values is None else values
                where = _counted_from(tuple(axis.start for axis in block.slices), common)
                values[where], filled[where] = found, True
        if not filled.all():
            raise misfit
        return np.empty(block.shape) if values is None else values

    return Array(shape, types.pop(), read_block)


def _counted_from(origin: Shape, ranges: list[tuple[int, int]]) -> tuple[slice, ...]:
    pairs = zip(origin, ranges, strict=True)
    return tuple(slice(start - first, stop - first) for first, (start, stop) in pairs)
