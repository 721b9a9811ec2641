"""Pairs rows by their keys, and reorders arrays to match. Only the keys are held in memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Index, grid, whole
from reprokit.core.errors import ReadError
from reprokit.core.parallel import workers
from reprokit.core.place import Attribute, Name
from reprokit.core.spool import Column, Spool, concatenate
from reprokit.core.tree import LIST, Array, Group, Node, Tree, Values, is_masked

WINDOW = 1 << 20
"""How many elements are put in order at once."""
_KEYS_SHOWN = 3


class KeyedRows(NamedTuple):
    """One side's key columns, and which of its rows were paired."""

    keys: Mapping[str, Values]
    rows: Values
    """The numbers of the rows that have a partner, in the reference's order."""
    name_of: Callable[[Index], str] | None = None
    """Names a row as the table's own columns do in a finding."""

    @property
    def length(self) -> int:
        return len(next(iter(self.keys.values())))

    def label(self, row: int) -> str:
        """Name a row by its key, such as `id=17`."""
        if self.name_of:
            return self.name_of((row,))
        return ", ".join(f"{name}={values[row]}" for name, values in self.keys.items())

    def unmatched(self) -> str | None:
        """Describe the rows that have no partner. None if all have one."""
        count = self.length - len(self.rows)
        if not count:
            return None
        first = np.setdiff1d(np.arange(self.length), self.rows)[:_KEYS_SHOWN]
        shown = "; ".join(self.label(int(row)) for row in first)
        if count > _KEYS_SHOWN:
            shown += "; ..."
        return f"{count:,} of {self.length:,} rows ({shown})"


class Join(NamedTuple):
    """The pairing of two tables' rows."""

    reference: KeyedRows
    candidate: KeyedRows
    repeats: bool
    """Some key names several rows; those are paired in the order in which they stand."""

    def axis(self, reference: Node, candidate: Node) -> int | None:
        """Return the first axis that is as long as the key on both sides."""
        lengths = list(zip(_shape(reference), _shape(candidate), strict=False))
        rows = (self.reference.length, self.candidate.length)
        return lengths.index(rows) if rows in lengths else None

    def pairs_like(self, other: object) -> bool:
        """Tell whether both pair the same rows."""
        if not isinstance(other, Join):
            return False
        sides = (self.reference, other.reference), (self.candidate, other.candidate)
        return all(a.length == b.length and np.array_equal(a.rows, b.rows) for a, b in sides)

    def locate(self, axis: int, index: Index) -> tuple[Index, str | None]:
        """Translate an index among the paired rows to the reference's own, and name its row."""
        row = int(self.reference.rows[index[axis]])
        label = None if self.reference.name_of else self.reference.label(row)
        return (*index[:axis], row, *index[axis + 1 :]), label

    def aligned(
        self,
        reference: Node,
        candidate: Node,
        axis: int,
        resources: ExitStack,
        *,
        renumber: bool = False,
    ) -> tuple[Node, Node]:
        """Return two arrays or lists with only the paired rows, in the same order.

        A list's items keep the reference's numbers, unless they are to be renumbered.
        """
        if isinstance(reference, Array) and isinstance(candidate, Array):
            return (
                _reordered_array(reference, self.reference.rows, axis, resources),
                _reordered_array(candidate, self.candidate.rows, axis, resources),
            )
        names = np.arange(len(self.reference.rows)) if renumber else self.reference.rows
        return (
            _reordered_list(reference, self.reference.rows, names),
            _reordered_list(candidate, self.candidate.rows, names),
        )


def join(reference: Mapping[str, Array], candidate: Mapping[str, Array]) -> Join:
    """Pair the rows of two tables, given their key columns."""
    r_keys, c_keys = _load(reference), _load(candidate)
    split = len(next(iter(r_keys.values())))
    found = _permutation(*r_keys.values(), *c_keys.values()) if len(r_keys) == 1 else None
    if found is not None:
        return Join(KeyedRows(r_keys, _row_numbers(split)), KeyedRows(c_keys, found), repeats=False)
    codes = _codes([_concatenated_keys(r_keys[name], c_keys[name]) for name in r_keys])
    occurrences = np.concatenate([_occurrences(codes[:split]), _occurrences(codes[split:])])
    repeats = bool(occurrences.any())
    if repeats:
        codes = _codes([codes, occurrences])
    partner = np.full(len(codes), -1)
    partner[codes[split:]] = np.arange(len(codes) - split)
    partners = partner[codes[:split]]
    matched = np.flatnonzero(partners >= 0)
    return Join(KeyedRows(r_keys, matched), KeyedRows(c_keys, partners[matched]), repeats)


def in_order(columns: Mapping[str, Array]) -> Join:
    """Pair a table with itself, with its rows in the order of their keys."""
    keys = _load(columns)
    side = KeyedRows(keys, np.argsort(_codes(list(keys.values())), kind="stable"))
    return Join(side, side, repeats=False)


def _load(columns: Mapping[str, Array]) -> dict[str, Values]:
    """Read the key columns into memory, and check them."""
    keys = {
        name: _narrowed(column.flat(whole(column.shape)) if column.size else _row_numbers(0))
        for name, column in columns.items()
    }
    if len({len(values) for values in keys.values()}) > 1:
        raise ReadError(f"the key columns {', '.join(keys)} differ in length")
    if any(np.ma.is_masked(values) for values in keys.values()):
        raise ReadError("a key column has masked cells, so their rows cannot be matched")
    return {name: np.asarray(values) for name, values in keys.items()}


def _narrowed(keys: Values) -> Values:
    """Store integers in 32 bits, if they fit."""
    if keys.dtype.kind not in "iu" or is_masked(keys):
        return keys
    narrow = np.iinfo(np.dtype(f"{keys.dtype.kind}4"))
    fits = narrow.min <= int(keys.min(initial=0)) and int(keys.max(initial=0)) <= narrow.max
    return keys.astype(narrow.dtype, copy=False) if fits else keys


def _row_numbers(count: int) -> Values:
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)


def _inverse(rows: Values, length: int, first: int = 0) -> Values:
    """Return where in `rows` each of `length` numbers from `first` on stands, or else -1."""
    places = np.full(length, -1, np.int32 if len(rows) < 2**31 else np.int64)
    for block in grid(rows.shape):
        places[rows[block.slices] - first] = np.arange(block.start, block.stop)
    return places


def _permutation(reference: Values, candidate: Values) -> Values | None:
    """Return each row's partner if both sides have the same integers, each once, or else None.

    That is the usual case, and takes far less time and memory than the general one.
    """
    kind = reference.dtype.kind
    if not (kind in "iu" and candidate.dtype.kind == kind and len(reference)):
        return None
    first, last = int(reference.min()), int(reference.max())
    if len(reference) != len(candidate) or (first, last) != (candidate.min(), candidate.max()):
        return None
    if last - first >= min(2 * len(reference), 2**31):
        return _by_sorting(reference, candidate)
    places = _inverse(candidate, last - first + 1, first)
    partners = np.empty(len(reference), places.dtype)
    paired = np.zeros(len(candidate), bool)
    for block in grid(reference.shape):
        found = places[reference[block.slices] - first]
        partners[block.slices] = found
        paired[found] = True
    return partners if partners.min() >= 0 and paired.all() else None


def _by_sorting(reference: Values, candidate: Values) -> Values | None:
    """Do what `_permutation` does, for keys that lie too far apart for a look-up table."""
    r_order, c_order = workers.each(np.argsort, [reference, candidate])
    ordered = reference[r_order]
    if (ordered[1:] == ordered[:-1]).any() or not np.array_equal(ordered, candidate[c_order]):
        return None
    del ordered
    partners: Values = np.empty_like(c_order)
    partners[r_order] = c_order
    return partners


def _concatenated_keys(reference: Values, candidate: Values) -> Values:
    # NumPy would take int64 with uint64 or a float to float64, in which large keys collide.
    alike = reference.dtype.kind == candidate.dtype.kind
    return np.concatenate([reference, candidate], dtype=None if alike else object)


def _codes(columns: list[Values]) -> Values:
    """Number the rows with small integers that are equal where all the columns are."""
    codes = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        distinct, more = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(distinct) + more, return_inverse=True)[1]
    return codes


def _occurrences(codes: Values) -> Values:
    """Count for each row how many earlier ones have its code."""
    order = np.argsort(codes, kind="stable")
    occurrences = np.empty_like(order)
    occurrences[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return occurrences


def _shape(node: Node) -> tuple[int, ...]:
    """Return an array's shape, or a list's length as one."""
    if isinstance(node, Group) and node.type == LIST:
        return (sum(not isinstance(name, Attribute) for name in node.children),)
    return node.shape if isinstance(node, Array) else ()


def _reordered_list(node: Node, rows: Values, names: Values) -> Node:
    """Return a list with the items at `rows`, under new names."""
    if not isinstance(node, Group):
        return node
    children: dict[Name, Tree] = {
        name: child for name, child in node.children.items() if isinstance(name, Attribute)
    }
    children.update((str(n), node.children[str(row)]) for n, row in zip(names, rows, strict=True))
    return replace(node, children=children, own_rows=True)


def _reordered_array(array: Array, rows: Values, axis: int, resources: ExitStack) -> Array:
    """Return an array with only `rows` along an axis, in that order.

    To bound the memory, the elements are spooled by the window of the result in which they belong,
    and then each window is put in order.
    """
    length = array.shape[axis]
    if len(rows) == length and (rows[:-1] < rows[1:]).all():
        return array
    new_row = _inverse(rows, length)
    stride = math.prod(array.shape[axis + 1 :])
    unit = stride if 0 < stride <= WINDOW else 1  # so many elements move as one
    stride, window = stride // unit, WINDOW // unit
    spool = Spool(resources)
    windows: dict[int, list[int]] = defaultdict(list)
    for block in grid(array.shape, WINDOW):
        before, inner = np.divmod(np.arange(block.start // unit, block.stop // unit), stride)
        outer, row = np.divmod(before, length)
        moved = new_row[row]
        kept = np.flatnonzero(moved >= 0)
        numbers, places = np.divmod(((outer * len(rows) + moved) * stride + inner)[kept], window)
        order = np.argsort(numbers.astype(np.min_scalar_type(array.size // window)), kind="stable")
        places = places[order].astype(np.int32)
        values = array.flat(block).reshape(-1, unit).take(kept[order], axis=0)
        for number, (start, stop) in enumerate(pairwise([0, *np.bincount(numbers).cumsum()])):
            if start < stop:
                windows[number].append(spool.put((places[start:stop], values[start:stop])))

    column = Column(spool)
    for number in sorted(windows):
        positions, pieces = zip(*map(spool.get, windows[number]), strict=True)
        order = np.empty(sum(map(len, positions)), np.intp)
        order[np.concatenate(positions)] = np.arange(len(order))
        column.append(concatenate(pieces).take(order, axis=0).ravel())
    shape = (*array.shape[:axis], len(rows), *array.shape[axis + 1 :])
    return replace(array, shape=shape, read=column.read)
