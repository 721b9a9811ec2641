"""Reads one ADIOS variable at one step: a global array, a list of local ones, or a scalar."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.blocks import Block, Shape, whole
from reprokit.core.errors import ReadError
from reprokit.core.parallel.workers import concurrent
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, TEXT, Array, Group, Node, Tree, Values, later
from reprokit.formats.adios import files, isolated
from reprokit.formats.io import effort, read_ahead

_SLAB = 1 << 20
_WORTH_A_PROCESS = 1 << 24
"""In elements. Threads read a larger array at once, each through a process of its own."""
_UNWRITTEN = 20
"""The work of finding that nobody wrote a cell."""


class Source(NamedTuple):
    """Identifies an open file to the process that runs the library."""

    path: str
    engine: str
    opening: int
    """Tells two sides apart that are one file."""


class AdiosStep(NamedTuple):
    """The names of the variables, and the attributes, that one step holds."""

    variables: tuple[str, ...]
    attributes: Mapping[str, Values]


class Description(NamedTuple):
    """A variable's type, shape and blocks at one step."""

    dtype: np.dtype[Any]
    shape: Shape | None
    """None for local arrays, which have no common one."""
    starts: tuple[Shape, ...] = ()
    counts: tuple[Shape, ...] = ()
    first: Any = None
    """Of a scalar, the first writer's value: the library gives no other."""
    printed: tuple[str, ...] | None = None
    """Of a scalar in BP5, each writer's value to six digits, or in full for an integer."""


@dataclass(frozen=True)
class File:
    """An ADIOS file that is being read."""

    source: Source
    layout: files.BpLayout
    settings: Settings

    def ask(self, function: str, *arguments: object) -> Any:
        """Call a function of `library` on this file, in an isolated process."""
        return isolated.call(f"{__package__}.library:{function}", self.source, *arguments)

    def close(self) -> None:
        """Close it in every isolated process."""
        isolated.call_all(f"{__package__}.library:close", self.source)

    @cached_property
    def steps(self) -> list[AdiosStep]:
        """All its steps. Raises if the library finds other than the index lists."""
        steps: list[AdiosStep] = self.ask("steps")
        if self.layout.steps not in (None, len(steps)):
            raise ReadError(
                f"ADIOS reads {len(steps)} of its {self.layout.steps} steps; is it damaged?"
            )
        return steps

    @cached_property
    def scalars(self) -> dict[tuple[str, int], list[Any]]:
        """Every writer's value of each scalar, by name and step. Only BP3 and BP4 index them."""
        found = files.scalars(self.layout)
        turns = {name: iter(values) for name, values in found.items()}
        return {
            (name, number): next(turns[name], [])
            for number, step in enumerate(self.steps)
            for name in step.variables
            if name in turns
        }


@dataclass(frozen=True)
class Variable:
    """One variable at one step."""

    file: File
    step: int
    name: str

    @cached_property
    def described(self) -> Description:
        """What the library says of its type, shape and blocks."""
        return Description(*self.file.ask("describe", self.step, self.name))

    def node(self) -> Node:
        """Return it as an array, or as a list if each writer has a local one."""
        shape, counts = self.described.shape, self.described.counts
        if shape is not None:
            return self.array(shape, None) if shape else self._scalar()
        blocks: dict[Name, Tree] = {str(i): later(self.array, n, i) for i, n in enumerate(counts)}
        return Group(LIST, children=blocks)

    def array(self, shape: Shape, number: int | None) -> Array:
        """Return the global array, or the local one of that number."""
        spare = 0 if number is not None else self._written() - math.prod(shape)
        if spare < 0:
            stored = self._written() * self.described.dtype.itemsize
            effort.require_stored(math.prod(shape), _UNWRITTEN * -spare, stored, self.file.settings)

        def read_block(block: Block) -> Values:
            values: Values = self.file.ask("read", self.step, self.name, number, block)
            if spare >= 0 and np.ma.is_masked(values):
                raise ReadError("ADIOS gives no values for some cells, though enough were written")
            return values

        warning = "its blocks overlap; there, only the last one counts" if spare > 0 else None
        if self.file.layout.may_be_compressed:  # then each read decodes whole written blocks
            read = read_ahead.buffered(shape, _SLAB, read_block)
        else:
            read = concurrent(read_block) if math.prod(shape) >= _WORTH_A_PROCESS else read_block
        return Array(shape, self.described.dtype.name, read, warning=warning)

    def _written(self) -> int:
        return sum(map(math.prod, self.described.counts))

    def integers(self) -> list[int]:
        """Return each writer's integer, from scalars or from an array; or else nothing."""
        dtype, shape = self.described.dtype, self.described.shape
        if dtype.kind not in "iu" or shape is None or len(shape) > 1 or 0 in shape:
            return []
        values = (
            self.array(shape, None).flat(whole(shape)) if shape else self._from_each_writer()[0]
        )
        return [] if np.ma.is_masked(values) else list(map(int, values))

    def _scalar(self) -> Array:
        """Return one value if all its writers agree, and otherwise one for each."""
        listed, unread = self._from_each_writer()
        values = np.array(listed, self.described.dtype)
        text = values.dtype.kind == "O"
        distinct = set(listed) if text else {value.tobytes() for value in values}
        return Array(
            () if len(distinct) == 1 else values.shape,
            TEXT if text else values.dtype.name,
            lambda block: values[block.start : block.stop],
            skipped=unread,
        )

    def _from_each_writer(self) -> tuple[list[Any], str | None]:
        """Return the writers' values, and a note on any that cannot be read."""
        dtype, first, printed = self.described.dtype, self.described.first, self.described.printed
        unread = "the values of any writers after the first, which ADIOS cannot read back"
        if printed is None:
            return [first], unread
        if len(printed) == 1 and first is not None:
            return [first], None
        if self.file.layout.metadata:
            listed = self.file.scalars.get((self.name, self.step), [])
            if listed and len(listed) == len(printed):
                return listed, None
        elif dtype.kind in "iu" and printed[:1] == (str(first),):
            return list(map(int, printed)), None
        elif len(set(printed)) == 1 and first is not None:
            if dtype.kind == "f":
                unread += " (they agree to six digits)"
            return [first], unread
        raise ReadError(
            "ADIOS cannot read back the value that each writer gave it; "
            "write it as an array of numbers, or ignore it"
        )
