"""Finds the columns under which the runs provably have the same rows, in another order."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

import numpy as np

from reprokit.audit.auto import vocabulary, witnesses
from reprokit.audit.auto.walking import Globs, Visit
from reprokit.core.blocks import whole
from reprokit.core.compare.comparer import Comparer
from reprokit.core.rules import parse_rules
from reprokit.core.tree import LIST, TEXT, Array, Group, Node, Values, is_masked, opened
from reprokit.report.results import Decision, DecisionKind

_MOST_MEMBERS, _MOST_COLUMNS, _LONGEST_KEY = 200, 6, 3
_MOST_FLOATS = 1 << 20
"""A longer column of floats is not tried as a key."""
_AGREEMENT = 1e-4
"""Under a key that is not named as one, the other columns must agree to this share."""

_Columns = Mapping[str, Values]


class Key(NamedTuple):
    """The columns that name each row once."""

    names: tuple[str, ...]
    is_in_doubt: bool
    """They may be results. Fields that were gathered in the wrong order have such a key too."""

    def decision(self, globs: Globs) -> Decision:
        kind, reason = DecisionKind.ALIGNMENT, "the runs have the same rows, in another order"
        if self.is_in_doubt:
            kind, reason = DecisionKind.DOUBT, f"{reason}, but no column is an id or a coordinate"
        match = [glob for glob in globs if glob != "/"]
        return Decision(kind, "key", match=match, value=list(self.names), reason=reason)


def find(visit: Visit) -> Key | None:
    """Return the key of a group whose rows some run has in another order than the baseline."""
    baseline, *others = witnesses.compared(visit.nodes).values()
    if not isinstance(baseline, Group) or baseline.type == LIST or visit.settings.key:
        return None
    if not 2 <= len(baseline.children) <= _MOST_MEMBERS:
        return None
    with suppress(Exception):  # the comparison will say what is wrong
        own = _columns(baseline, visit)
        naming = {name: values for name, values in own.items() if _names_rows(name, own)}
        for other in others if own else ():
            theirs = _columns(other, visit)
            key = _key(naming, theirs) or _key(own, theirs)
            is_moved = key and not all(np.array_equal(own[x], theirs[x]) for x in key)
            if key and is_moved and _pairs_rows(key, baseline, other):
                is_in_doubt = not naming.keys() >= set(key)
                return None if is_in_doubt and not visit.place else Key(key, is_in_doubt)
    return None


def _columns(group: Node, visit: Visit) -> _Columns:
    """Read the members that could be part of a key."""
    columns = {}
    for name, tree in group.children.items():
        if not isinstance(name, str):
            continue
        with ExitStack() as own:
            node = opened(tree, visit.settings, own)
            if not (isinstance(node, Array) and len(node.shape) == 1 and node.size > 1):
                continue
            is_small = node.size <= _MOST_FLOATS or vocabulary.IDENTIFIER.search(_words(name))
            if node.type == TEXT or "int" in node.type or (node.numeric and is_small):
                values = node.flat(whole(node.shape))
                if not is_masked(values):
                    columns[name] = np.array(values)
    return columns


def _names_rows(name: str, columns: _Columns) -> bool:
    """Say whether a column may say which row is which, unlike one of floats that are results.

    Without a header, floats count as coordinates if they rise down the first column or repeat.
    """
    values, words = columns[name], _words(name)
    if values.dtype.kind != "f" or _is_named_as_key(name) or vocabulary.COORDINATE.search(words):
        return True
    rises = name == next(iter(columns)) and bool((np.diff(values) >= 0).all())
    return words == "column" and (rises or 2 * len(np.unique(values)) <= len(values))


def _key(one: _Columns, other: _Columns) -> tuple[str, ...] | None:
    """Return the columns that name each row once on both sides. None if no value has moved."""
    shared = [name for name in one if name in other and one[name].shape == other[name].shape]
    if all(np.array_equal(one[name], other[name]) for name in shared):
        return None
    same = [name for name in shared if np.array_equal(np.sort(one[name]), np.sort(other[name]))]
    same.sort(key=lambda name: (not _is_named_as_key(name), one[name].dtype.kind == "f"))
    for length in range(1, _LONGEST_KEY + 1):
        for key in itertools.combinations(same[:_MOST_COLUMNS], length):
            if len({len(one[name]) for name in key}) > 1:
                continue
            rows, other_rows = (_row_codes(key, side) for side in (one, other))
            is_unique = len(np.unique(rows)) == len(rows)
            if is_unique and np.array_equal(np.sort(rows), np.sort(other_rows)):
                return key
    return None


def _row_codes(key: tuple[str, ...], columns: _Columns) -> Values:
    """Number each row by its values in these columns. Both sides have the same values."""
    codes = np.zeros(len(columns[key[0]]), np.int64)
    for name in key:
        distinct, positions = np.unique(columns[name], return_inverse=True)
        codes = codes * len(distinct) + positions
    return codes


def _pairs_rows(key: tuple[str, ...], one: Node, other: Node) -> bool:
    """Say whether a key identifies rows. It might be a result that a fault has shuffled."""
    rules = parse_rules([{"key": list(key), "scaled": _AGREEMENT}])
    plain = Comparer(parse_rules([{"scaled": _AGREEMENT}])).compare(one, other)
    keyed = Comparer(rules).compare(one, other)
    before, after = (
        {f.path for f in result.findings if f.verdict.failed} for result in (plain, keyed)
    )
    moved_along = before - set(key)
    if keyed.errors > plain.errors or not moved_along:
        return False
    return bool(moved_along - after) or all(map(_is_named_as_key, key))


def _is_named_as_key(name: str) -> bool:
    return bool(vocabulary.IDENTIFIER.search(_words(name)))


def _words(name: str) -> str:
    return vocabulary.words_of(name.partition(".")[0])
