"""Views an Exodus file as a `Mesh`, with its blocks and sets as data on the points and cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.align import time_steps
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.tree import (
    TEXT,
    Array,
    Deferred,
    Group,
    Mesh,
    Tree,
    Values,
    constant,
    joined_notes,
    later,
)
from reprokit.formats.meshes import cells, exodus
from reprokit.formats.meshes.cells import Cells, Unstructured
from reprokit.formats.meshes.exodus import KINDS, File

_TIME = "time_step"
_MOST_SIDES = 6
_MOST_SIDE_BITS = 62
"""A side set gives each cell one int64, with a bit for each side."""
_MOST_SHOWN = 12
# fmt: off
_TYPES = {
    ("SPH", 1): "vertex", ("CIR", 1): "vertex",
    **{(family, size): name for family in ("BAR", "BEA", "EDG", "ROD", "TRU")
       for size, name in ((2, "line"), (3, "line3"))},
    **{(family, size): name for family in ("QUA", "SHE")
       for size, name in ((4, "quad"), (8, "quad8"), (9, "quad9"))},
    ("TRI", 3): "triangle", ("TRI", 6): "triangle6", ("TRI", 7): "triangle7",
    ("TET", 4): "tetra", ("TET", 10): "tetra10", ("HEX", 8): "hexahedron",
    ("WED", 6): "wedge", ("PYR", 5): "pyramid", ("PYR", 13): "pyramid13",
}
"""The elements whose nodes are in VTK's order, by the start of their type and by their size."""
# fmt: on
_ASIDE = re.compile(
    r"(node|elem|edge|face)_(num_map|map\d*|map[ibe])|(nm|em|edm|fam)_prop\d+|(n|e|ed|fa)map_names"
    r"|\w+_global|(int|bor|ext)_[ne]_stat|[ne]_comm_\w+|nem_ftype|(eb|ns|ss)_status|\w+_var_tab"
    r"|dist_fact_ss\d+|@(title|api_version|version|file_size|maximum_name_length|int64_status)"
    r"|@(processor_info|nemesis_\w+|last_written_time)"
)
"""What only tells how the mesh is numbered, split or stored."""


class _Stretch(NamedTuple):
    """A variable of the file, and the points or cells that its values belong to."""

    stored: str
    places: tuple[Values | slice, ...]


def read(file: File) -> Mesh:
    """Return the mesh with all its times, and with a mesh for each time as its `steps`."""
    view = _View(file)
    count = len(file.values("time_whole"))
    return replace(view.mesh(None), steps=[later(view.mesh, step) for step in range(count)])


class _View:
    """Makes meshes of one file, and keeps track of the variables that go into them."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._used: set[str] = set()

    def mesh(self, step: int | None) -> Mesh:
        """Return the mesh at one step, or at all of them."""
        geometry = self._geometry
        children: dict[Name, Tree] = {
            **geometry.children,
            "point_data": Group(children=dict(self._point_data(step))),
            "cell_data": Group(children=dict(self._cell_data(step))),
            "field_data": Group(children=dict(self._field_data(step))),
            "names": Group(children=dict(self._names())),
        }
        rest = {n: tree for n, tree in self._file.top.children.items() if n not in self._used}
        aside = sorted(str(name) for name in rest if _ASIDE.fullmatch(str(name)))
        for name, tree in (rest | exodus.history(self._file)).items():
            if str(name) not in aside:
                children[name] = tree if step is None else self._at_step(name, tree, step)
        shown = ", ".join(aside[:_MOST_SHOWN])
        if len(aside) > _MOST_SHOWN:
            shown += ", ..."
        note = f"how it is numbered, split and stored ({shown})" if aside else None
        return Mesh(children=children, skipped=joined_notes(self._file.top.skipped, note))

    def _at_step(self, name: Name, tree: Tree, step: int) -> Tree:
        is_variable = isinstance(name, str) and isinstance(tree, Deferred)
        if is_variable and _TIME in self._file.array(str(name)).dimensions:
            return time_steps.at_step(tree, _TIME, step)
        return tree

    def _values(self, name: str) -> Values:
        """Read a variable that describes the mesh, none of which may be left unwritten."""
        self._used.add(name)
        values = self._file.values(name)
        if np.ma.is_masked(values):
            raise ReadError(f"some of {name} was never written; write the file again")
        return np.ma.getdata(values)

    def _parts(self, prefix: str) -> Iterator[tuple[int, str]]:
        """Yield the number and the id of each block or set."""
        self._used.add(f"{prefix}_prop1")
        return enumerate(self._file.ids(prefix), 1)

    @cached_property
    def _blocks(self) -> list[Cells]:
        return [self._block(number) for number, _ in self._parts("eb")]

    def _block(self, number: int) -> Cells:
        if f"facconn{number}" in self._file:
            raise ReadError("its polyhedra cannot be matched; compare it without the rule mesh")
        nodes = cells.whole_numbers(self._values(f"connect{number}").astype(np.int64)) - 1
        if not nodes.size:
            return cells.concatenated([])
        family = self._type(number)
        if family == "NSI":
            sizes = self._values(f"ebepecnt{number}")
            offsets = cells.from_zero(np.cumsum(sizes))
            return Cells(np.zeros(len(sizes), np.uint8), offsets, nodes.ravel(), names=["polygon"])
        size = nodes.shape[-1]
        return cells.alike(_TYPES.get((family, size), f"{family}{size}"), nodes.reshape(-1, size))

    def _type(self, number: int) -> str:
        """Return the first three letters of a block's type, which are all that Exodus goes by."""
        attributes = replace(self._file, top=self._file.array(f"connect{number}"))
        return "".join(attributes.texts(Attribute("elem_type"))).upper()[:3]

    @cached_property
    def _points(self) -> Values:
        if "coord" in self._file:
            return self._values("coord").T
        axes = [self._values(f"coord{axis}") for axis in "xyz" if f"coord{axis}" in self._file]
        return np.stack(axes, axis=1) if axes else np.empty((0, 3))

    @cached_property
    def _geometry(self) -> Mesh:
        return cells.tree(Unstructured(self._points, cells.concatenated(self._blocks), {}, {}, {}))

    @cached_property
    def _starts(self) -> list[int]:
        """Where each block's cells start, and last their count."""
        return [0, *np.cumsum([len(block.types) for block in self._blocks]).tolist()]

    def _members(self, name: str, count: int) -> Values:
        """Read the numbers of a set's nodes, elements or sides, and count them from 0."""
        members = self._values(name).astype(np.int64) - 1
        if len(members) and not 0 <= members.min() <= members.max() < count:
            raise cells.damaged(f"{name} has a number that is not between 1 and {count:,}")
        return members

    def _variables(self, kind: str) -> Iterator[tuple[int, str]]:
        self._used.add(f"name_{kind}_var")
        names, table = self._file.variables(kind), f"vals_{kind}_var"
        if table in self._file and self._file.array(table).shape[1:2] != (len(names),):
            raise cells.damaged(f"{table} does not have one name for each variable")
        return enumerate(names, 1)

    def _point_data(self, step: int | None) -> Iterator[tuple[Name, Tree]]:
        count = len(self._points)
        spread = partial(self._spread, "point", (count,), step)
        for number, name in self._variables("nod"):
            stored = "vals_nod_var" if "vals_nod_var" in self._file else f"vals_nod_var{number}"
            yield name, spread([_Stretch(stored, (slice(None),))], number - 1)
        for part, id in self._parts("ns"):
            nodes = self._members(f"node_ns{part}", count)
            factors = self._values(f"dist_fact_ns{part}")
            yield f"node set {id}", later(_node_set, count, nodes, factors)
            for number, name in self._variables("nset"):
                stretch = _Stretch(f"vals_nset_var{number}ns{part}", (nodes,))
                yield f"{name} {KINDS['nset'].words} {id}", spread([stretch])

    def _cell_data(self, step: int | None) -> Iterator[tuple[Name, Tree]]:
        starts, count = self._starts, self._starts[-1]
        blocks = {n: (slice(starts[n - 1], starts[n]),) for n, _ in self._parts("eb")}
        ids = self._values("eb_prop1").astype(np.int64)
        yield "block id", later(lambda: cells.leaf(np.repeat(ids, np.diff(starts))))
        for number, name in self._variables("elem"):
            stretches = [_Stretch(f"vals_elem_var{number}eb{n}", at) for n, at in blocks.items()]
            yield name, self._spread("cell", (count,), step, stretches)
        attributes = [self._values(f"attrib{number}") for number in blocks]
        if any(own.size for own in attributes):
            yield "block attributes", later(_attributes, attributes, starts)
        for part, id in self._parts("ss"):
            elements = self._members(f"elem_ss{part}", count)
            sides = elements, self._members(f"side_ss{part}", _MOST_SIDE_BITS)
            yield f"side set {id}", later(_side_set, count, *sides)
            for number, name in self._variables("sset"):
                stretches = [_Stretch(f"vals_sset_var{number}ss{part}", sides)]
                tree = self._spread("cell", (count, _MOST_SIDES), step, stretches)
                yield f"{name} {KINDS['sset'].words} {id}", tree

    def _field_data(self, step: int | None) -> Iterator[tuple[Name, Tree]]:
        if "vals_glo_var" in self._file and self._file.variables("glo"):
            self._used.add("vals_glo_var")
            for number, name in self._variables("glo"):
                stored = self._file.top.children["vals_glo_var"]
                tree: Tree = Deferred(partial(exodus.column, stored, number - 1))
                yield name, tree if step is None else time_steps.at_step(tree, _TIME, step)

    def _names(self) -> Iterator[tuple[Name, Tree]]:
        """Yield what the blocks and sets are called, and the blocks' types."""
        for prefix, word in (("eb", "block"), ("ns", "node set"), ("ss", "side set")):
            self._used.add(f"{prefix}_names")
            names = self._file.texts(f"{prefix}_names")
            for (_, id), name in zip(self._parts(prefix), names, strict=False):
                if name:
                    yield f"{word} {id}", constant(TEXT, name)
        for number, id in self._parts("eb"):
            if f"connect{number}" in self._file:
                yield f"type of block {id}", constant(TEXT, self._type(number))

    def _spread(
        self,
        entity: str,
        shape: Shape,
        step: int | None,
        stretches: Sequence[_Stretch],
        column: int = 0,
    ) -> Tree:
        """Return a variable on all the points or cells. It is masked where the file has none."""
        self._used.update(stretch.stored for stretch in stretches)
        written = [stretch for stretch in stretches if stretch.stored in self._file]
        return later(self._variable, entity, shape, step, written, column)

    def _variable(
        self, entity: str, shape: Shape, step: int | None, written: Sequence[_Stretch], column: int
    ) -> Array:
        """Return an array that is made when it is first read, and freed with its node."""
        count = self._file.array("time_whole").shape[0]
        steps = slice(0, count) if step is None else slice(step, step + 1)
        type = self._file.array(written[0].stored if written else "time_whole").type

        @cache
        def values() -> Values:
            spread = _masked((steps.stop - steps.start, *shape), type)
            for stored, places in written:
                array = self._file.array(stored)
                own = [slice(column, column + 1)] if stored == "vals_nod_var" else []
                held = array.box((steps, *own, slice(0, array.shape[-1]))).reshape(len(spread), -1)
                if (held.shape, array.type) != (spread[:, *places].shape, type):
                    raise cells.damaged(f"{stored} does not fit its {entity}s")
                spread[:, *places] = held
                if not np.array_equal(spread.data[:, *places], np.ma.getdata(held), equal_nan=True):
                    raise ReadError(f"{stored} has two values for one {entity}")
            return spread if np.ma.is_masked(spread) else np.ma.getdata(spread)

        def read(block: Block) -> Values:
            found: Values = values() if step is None else values()[0]
            return found[block.slices]

        dimensions = (entity, "side")[: len(shape)]
        if step is None:
            return Array((count, *shape), type, read, dimensions=(_TIME, *dimensions))
        return Array(shape, type, read, dimensions=dimensions)


def _masked(shape: Shape, type: str) -> np.ma.MaskedArray[Any, Any]:
    return np.ma.MaskedArray(np.zeros(shape, type), np.ones(shape, bool))


def _node_set(count: int, nodes: Values, factors: Values) -> Tree:
    """Return each point's distribution factor in a set, which is 1 by default, or else a mask."""
    if len(factors) not in (0, len(nodes)):
        raise cells.damaged("a node set does not have one factor for each node")
    values = _masked((count,), "float64")
    values[nodes] = factors if len(factors) else 1.0
    return cells.leaf(values)


def _side_set(count: int, elements: Values, sides: Values) -> Tree:
    """Return a number for each cell, which has bit `i` set if side `i + 1` is in a set."""
    bits = np.zeros(count, np.int64)
    np.bitwise_or.at(bits, elements, 1 << sides)
    return cells.leaf(bits)


def _attributes(blocks: Sequence[Values], starts: Sequence[int]) -> Tree:
    """Return each cell's attributes, such as a shell's thickness."""
    values = _masked((starts[-1], max(own.shape[-1] for own in blocks)), "float64")
    for own, start in zip(blocks, starts, strict=False):
        if own.size:
            values[start : start + len(own), : own.shape[1]] = own
    return cells.leaf(values)
