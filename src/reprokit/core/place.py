"""Places in a tree. They are tuples of names, since a name may itself hold a slash."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Attribute:
    """The name of a piece of metadata."""

    name: str

    def __str__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True, slots=True)
class Item:
    """A mapping's key that is not a string, so that 1 and "1" stay apart."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class Family(str):
    """The name of joined pieces, such as `u.{rank}.npy`, with its other names for the rules."""

    pieces: Collection[str] = ()
    wholes: Collection[str] = ()
    """The name under which a side has it in one piece, if one does."""
    unused: Collection[str] = ()
    """The name that it would have in one piece, if nothing has that name."""


Name = str | Attribute | Item
Place = tuple[Name, ...]

SIDES = ("reference", "candidate")

_DIGITS = re.compile(r"([0-9]{1,100})")


def path_of(place: Place) -> str:
    """Write a place as users read and write it, such as `fields/T@units`. The top is `.`."""
    parts = (str(name) if isinstance(name, Attribute) else f"/{name}" for name in place)
    return "".join(parts).removeprefix("/") or "."


def in_attribute(place: Place) -> bool:
    """Tell whether a place is an attribute, or lies inside one."""
    return Attribute in map(type, place)


@lru_cache(maxsize=4096)
def natural_order(name: Name) -> tuple[object, ...]:
    """Return a sort key that puts `step2` before `step10`, and attributes after values."""
    parts = _DIGITS.split(str(name))
    numbered = [int(part) if i % 2 else part for i, part in enumerate(parts)]
    return isinstance(name, Attribute), numbered, str(name), isinstance(name, Item)
