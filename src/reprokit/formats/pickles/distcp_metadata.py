"""Reads the `.metadata` of `torch.distributed.checkpoint`, which says where each piece lies."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.formats.io.region import counts
from reprokit.formats.pickles import reader
from reprokit.formats.pickles.machine import Call

NAME = ".metadata"
DAMAGED = f"its {NAME} is damaged, or does not fit its shards; write or copy it again"


class Piece(NamedTuple):
    """What one call of `torch.save` wrote into a shard."""

    shard: str
    start: int
    size: int
    corner: Shape = ()
    """Its first index in the whole tensor."""
    shape: Shape = ()


class Entry(NamedTuple):
    """One leaf of the saved state."""

    place: tuple[str | int, ...]
    shape: Shape | None
    """None for a value that is no tensor, and has one piece."""
    pieces: list[Piece]


@dataclass(frozen=True)
class Metadata:
    """The leaves of a checkpoint."""

    entries: list[Entry]
    others: list[str]
    """The names of its further fields, which tell of the saving and not of the state."""


def load(folder: Path) -> Metadata:
    """Read a folder's metadata without running it, or raise a `ReadError`."""
    path = folder / NAME
    with path.open("rb") as file:
        top = reader.next_value(file, path.stat().st_size)
        if file.read(1):
            raise ReadError(DAMAGED)
    try:
        fields = dict(_fields(top))
        described, places = fields.pop("state_dict_metadata"), fields.pop("planner_data", None)
        stored = dict(map(_located, fields.pop("storage_data").items()))
        places = places if isinstance(places, dict) else {}
        entries = [
            _entry(name, places.get(name, (name,)), call, stored)
            for name, call in described.items()
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ReadError(DAMAGED) from None
    return Metadata(entries, list(fields))


_Key = tuple[str, Shape | None]


def _located(item: tuple[Call, Call]) -> tuple[_Key, Piece]:
    index, storage = map(_fields, item)
    start, size = counts([storage["offset"], storage["length"]])
    shard = Path(storage["relative_path"])
    if shard.is_absolute() or ".." in shard.parts:
        raise ValueError("outside the folder")
    corner = index.get("offset")
    return (index["fqn"], corner and _size(corner)), Piece(str(shard), start, size)


def _entry(name: str, place: Any, call: Call, stored: dict[_Key, Piece]) -> Entry:
    if not (place and all(isinstance(step, str | int) for step in place)):
        raise ValueError("no place")
    if (call.name or "").endswith(".BytesStorageMetadata"):
        return Entry(tuple(place), None, [stored[name, None]])
    tensor, pieces = _fields(call), []
    for chunk in map(_fields, tensor["chunks"]):
        corner = _size(chunk["offsets"])
        pieces.append(stored[name, corner]._replace(corner=corner, shape=_size(chunk["sizes"])))
    return Entry(tuple(place), _size(tensor["size"]), pieces)


def _fields(call: Any) -> dict[str, Any]:
    (fields,) = call.states
    return dict(fields)


def _size(value: Any) -> Shape:
    """Return the numbers of a pickled `torch.Size`."""
    return counts(value.arguments[0] if isinstance(value, Call) else value)
