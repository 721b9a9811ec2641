"""The nodes of a lazy tree with arrays at its leaves, which is how all data is seen."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.blocks import Block, Index, Shape, whole
from reprokit.core.place import Name, Place
from reprokit.core.rules import Settings

Values = np.ndarray[Any, np.dtype[Any]]
Number = int | float | Decimal

TEXT = "text"
NUMBER = "number"
"""The type of numbers written without a width, as in text or JSON. It meets any numeric type."""
LIST = "list"
"""The type of a group whose children are named "0", "1", ..."""


@cache
def _is_numeric(type: str) -> bool:
    return bool(re.fullmatch(rf"(u?int|b?float|complex)\d+|{NUMBER}", type))


class Renamed(str):
    """A column's name, for which rules may also give the one that it had in release 0.1.0."""

    former: str

    @classmethod
    def of(cls, name: str, former: str) -> Renamed:
        renamed = cls(name)
        renamed.former = former
        return renamed


class Aliased(Renamed):
    """A name for which rules may also give another, such as its file's. That pairs nothing."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """What all kinds of node have. A reader makes one of the subclasses."""

    children: Mapping[Name, Tree] = field(default_factory=dict)
    """A group's members and any node's attributes."""
    warning: str | None = None
    digits: int | None = None
    """The most significant digits among its fractions, if they were read from printed text."""
    undecoded: str | None = None
    """Why only the stored bytes can be compared. Equal ones pass; others prove no difference."""
    skipped: str | None = None
    """What the reader set aside because of a rule."""
    optional: bool = False
    """Set aside where the other side has no such thing, as a table's title is."""
    self_contained: bool = False
    """It is all of a file that refers to no other, and so can stand for a copy of that file."""


@dataclass(frozen=True, eq=False)
class Group(Node):
    """A node that only holds others: a folder, a file's group, a table, a mapping or an object."""

    type: str | None = None
    """The class of an object. None for folders, files and mappings, which can meet each other."""
    identity: Hashable | None = None
    """Equal for two groups that are the same thing; needed where cycles are possible."""
    own_rows: bool = False
    """A table of its own: its rows do not follow a key that lies above it."""
    columns: tuple[Name, ...] = ()
    """The members that together make up its rows or records, which lie along their first axis."""
    takes_key: bool = True
    """False if part of each row lies where a key would not move it, as in XML's attributes."""
    steps: Sequence[Tree] = ()
    """Its content step by step, in a format that is written so."""
    forkable: bool = False
    """Whether forked processes can read its members side by side: they share no file position."""


@dataclass(frozen=True, eq=False)
class Mesh(Group):
    """Points and the cells between them, on which the rule `mesh` works. Its members are:

    - `points`, with a row of up to three coordinates for each;
    - `cells/type` as text and `cells/size` for each cell, and `cells/nodes`: the points of all the
      cells in one flat array, counted from 0;
    - with polyhedra, `cells/faces/count` for each cell, `cells/faces/size` for each face, and
      `cells/faces/nodes`;
    - `point_data` and `cell_data`, whose arrays have the points or cells along the dimension named
      `point` or `cell`, or else along the first. `vtkGhostType` among them marks ghosts;
    - any others, which belong to the mesh as a whole.
    """

    pieces: Sequence[Tree] = ()
    """The meshes that it is made of, as they were written. The rule then reads only these."""


@dataclass(frozen=True, eq=False)
class Array(Node):
    """A leaf whose elements are read block by block."""

    shape: Shape
    type: str
    """The elements' type, without what only concerns storage, such as byte order."""
    read: Callable[[Block], Values]
    """The block's elements in any shape, masked or not. See `workers.concurrent`."""
    incidental: bool = False
    """Describes data rather than being data, as a link's target does."""
    dimensions: tuple[str, ...] = ()
    """The names of its axes, if the format has such. Then `read` takes any box, by its slices."""
    label: Callable[[Index], str] | None = None
    """An index in the user's terms, such as `lat=45.5` or `line 12`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numeric(self) -> bool:
        return _is_numeric(self.type)

    def flat(self, block: Block) -> Values:
        """Read a block as a flat array."""
        values: Values = np.asanyarray(self.read(block)).reshape(block.stop - block.start)
        return values

    def box(self, slices: tuple[slice, ...]) -> Values:
        """Read any box, by cutting it from the smallest unbroken range that holds it."""
        wide = (axis for axis, part in enumerate(slices) if part.stop - part.start > 1)
        cut = next(wide, len(slices)) + 1
        block = Block.of(self.shape, slices[:cut] + whole(self.shape[cut:]).slices)
        outer = whole(block.shape[:cut]).slices
        return self.flat(block).reshape(block.shape)[outer + slices[cut:]]


class Line(NamedTuple):
    """A line of text, split into words and numbers."""

    number: int
    text: str
    words: tuple[str, ...]
    """What stands before, between and after the values."""
    values: tuple[Number, ...]


@dataclass(frozen=True, eq=False)
class Lines(Node):
    """Running text, whose words must match and whose numbers are judged."""

    read: Callable[[], Iterator[Line]]


@dataclass(frozen=True, eq=False)
class Aside(Node):
    """Something with no value to compare. It is set aside if the other side is so too."""

    reason: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Digest(Node):
    """Stands for a leaf in a fingerprint. No reader of values makes one."""

    type: str
    shape: Shape
    values: str
    """A hash that is equal for equal values, however they are stored."""
    signs: str
    """A hash of the signs of zeros and NaNs, which `values` does not see."""
    inexact: bool
    """Whether it holds numbers to which tolerances apply without `integers`."""
    figures: dict[str, float]
    """The `min`, `max` and `mean` of its finite numbers, if it has any."""
    incidental: bool = False
    dimensions: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return 0 if self.incidental else math.prod(self.shape)


class Small(NamedTuple):
    """An array of plain numbers with no attributes, as its bytes in C order."""

    type: str
    shape: Shape
    data: bytes

    def array(self) -> Array:
        values = np.frombuffer(self.data, self.type).reshape(self.shape)
        return Array(self.shape, self.type, lambda block: values[block.slices])


class Deferred:
    """A node that is read when the walk reaches it, and closed when the walk leaves it.

    `small` is a quicker way to its content, and gives None where that is not so simple.
    """

    __slots__ = ("open", "small")

    def __init__(
        self,
        open: Callable[[Settings, ExitStack], Tree],
        small: Callable[[Settings], Small | None] | None = None,
    ) -> None:
        self.open, self.small = open, small

    def is_copy_of(self, other: object) -> bool:
        """Tell whether both are files with the same bytes, whose names ask for the same reader."""
        return False

    def brings(self) -> Collection[Place]:
        """Return the files that this index leads to as a mesh, counted from its own folder."""
        return ()


Tree = Node | Deferred


class PlainChildren(dict[Name, Tree]):
    """The children of a dict, list or tuple, which keep hold of it for a fast path.

    A view with other children does not keep this type, and so does not take that path.
    """

    def __init__(self, children: dict[Name, Tree], source: object) -> None:
        super().__init__(children)
        self.source = source


class DocumentChildren(PlainChildren):
    """Those of a dict or list in a document such as JSON, which has no links and no tuples.

    `view` returns the tree of a value that lies so many levels below the source.
    """

    def __init__(
        self, children: dict[Name, Tree], source: object, view: Callable[[object, int], Tree]
    ) -> None:
        super().__init__(children, source)
        self.view = view


def opened(tree: Tree, settings: Settings, resources: ExitStack) -> Node:
    """Open a tree until it is a node. Whatever needs closing goes to `resources`."""
    while isinstance(tree, Deferred):
        tree = tree.open(settings, resources)
    return tree


def later(make: Callable[..., Tree], *arguments: object) -> Deferred:
    """Defer a node that needs neither the rules nor closing."""
    return Deferred(lambda _settings, _resources: make(*arguments))


def constant(type: str, value: object, **details: Any) -> Array:
    """Return a leaf of one Python value, compared with `==` unless its type is numeric."""
    held = np.empty(1, dtype=object)
    held[0] = value
    return Array((), type, lambda _: held, **details)


def joined_notes(*notes: str | None) -> str | None:
    """Join notes, such as those for `skipped` or `warning`. Return None if there are none."""
    return "; ".join(filter(None, notes)) or None


def is_masked(values: Values) -> bool:
    """Tell whether any value is masked, without the time that importing `numpy.ma` takes."""
    return type(values) is not np.ndarray and bool(np.ma.is_masked(values))


def describe(node: Node) -> str:
    """Say what kind of thing a node is, for a message."""
    match node:
        case Group():
            return f"a {node.type or 'group'}"
        case Array(shape=()):
            return f"one {node.type} value"
        case Array():
            return f"an array of {node.type} with shape {node.shape}"
        case Aside():
            return f"no value ({node.reason})"
        case Lines():
            return "lines of text"
    return "the hash of some values"
