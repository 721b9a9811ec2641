"""A fast path for dicts, lists and tuples of plain values, which can be millions.

It measures all their floats in one batch, and settles the leaves that are equal or differ only in
their last digits. It leaves every other leaf, and any other kind of tree, to the walk.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain, compress, islice
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Aligned, Site
from reprokit.core.compare.leaves import compare_leaves
from reprokit.core.compare.tally import Tally
from reprokit.core.evidence.budget import Budget
from reprokit.core.numerics import c_kernel, extension
from reprokit.core.objects import to_tree
from reprokit.core.pair import Pair, open_both
from reprokit.core.place import Place, in_attribute, natural_order
from reprokit.core.result import Finding, Postponed
from reprokit.core.rules import Settings
from reprokit.core.scope import Scope
from reprokit.core.tree import DocumentChildren, Node, PlainChildren, Tree, Values, later

SURELY_ROUNDING = 1e-13
"""A relative error of which the diagnosis has nothing to say but that it is rounding."""
_DEEPEST = 16
_MOST_PATHS = 100
"""To each container, on average. The walk does not follow every path, so it takes what has more."""
_LARGEST_MATRIX = 4096
_EXACT = {str, int, bool, type(None)}
_SCALARS = {*_EXACT, float}
_FLOAT, _RECORDS = {float}, {dict, tuple}

Leaf = tuple[Place, object, object, Scope]
View = Callable[[object, int], Tree]


class _NotPlain(Exception):
    """The two sides hold what only the walk can take, and may have links that it must follow."""


class _Views(NamedTuple):
    """Makes trees of the values in a batch, as each side's reader would have."""

    depth_of_top: int
    reference: View
    candidate: View

    def pair(self, leaf: Leaf) -> Pair:
        place, r, c, scope = leaf
        levels = len(place) - self.depth_of_top
        sides = later(self.reference, r, levels), later(self.candidate, c, levels)
        return Pair(place, *sides, scope, {})

    def finding(self, leaf: Leaf) -> Finding:
        """Work out the whole finding of a leaf that was settled as close."""
        place, reference, candidate, scope, _ = self.pair(leaf)
        r, c = open_both(reference, candidate, scope.settings, ExitStack())
        return compare_leaves(place, Aligned(r, c), scope.settings, Budget()).findings[0]


def collect(reference: Node, candidate: Node, site: Site, aligner: Aligner) -> ScalarBatch | None:
    """Return all that lies below two nodes as one batch, or None if the walk must take it."""
    r, c = reference.children, candidate.children
    if not (isinstance(r, PlainChildren) and isinstance(c, PlainChildren) and extension.enabled):
        return None
    if type(r) is not type(c) or type(r.source) is not type(c.source):
        return None
    if _may_align(site, aligner) or not _judges_one_by_one(site.scope):
        return None
    batch = ScalarBatch(site.place, aligner, r, c)
    try:
        return batch if batch.add(site.place, r.source, c.source, site.scope) else None
    except _NotPlain:
        return None


def _may_align(site: Site, aligner: Aligner) -> bool:
    """Tell whether an alignment may change anything at a place or below it."""
    if site.matchings or aligner.may_apply(site.scope.settings):
        return True
    return not (aligner.is_idle or site.scope.progress.finished)


def _judges_one_by_one(scope: Scope) -> bool:
    """Tell whether the rules at a place ask for nothing but a tolerance for each value."""
    settings = scope.settings
    norms = settings.l2 is not None or settings.log_energy_ratio is not None
    return not (scope.aside or scope.selections or norms or settings.only or settings.bitwise)


class ScalarBatch:
    """The leaves of two plain trees, with all their floats in one list for each side."""

    def __init__(
        self, top: Place, aligner: Aligner, reference: PlainChildren, candidate: PlainChildren
    ) -> None:
        self._top, self._rulebook = top, aligner.rulebook
        self._is_document = isinstance(reference, DocumentChildren)
        self._containers = {dict, list} if self._is_document else {dict, list, tuple}
        self._views = _Views(len(top), _view_of(reference), _view_of(candidate))
        self._leaves: list[Leaf] = []
        """All that is not simply equal. One without floats is left to the walk."""
        self._floats: tuple[list[float], list[float]] = [], []
        self._ends: list[int] = []
        self._equal = self._equal_values = 0
        self._scopes: dict[tuple[int, str], tuple[Scope, bool]] = {}
        self._distinct: set[int] = set()
        self.repeats = 0
        """How often it has entered a container again, along another path."""

    def add(self, place: Place, reference: Any, candidate: Any, scope: Scope) -> bool:
        """Add all that is in two containers. Return False, and add nothing, if they are unlike."""
        members = _members(reference, candidate)
        if members is None or len(place) - len(self._top) == _DEEPEST:
            return False
        if not self._is_document:
            self._note_visit(reference)
        r_floats, c_floats = self._floats
        own, is_batched, varies = scope, True, not scope.progress.finished
        masks_text = bool(scope.settings.ignore_text)
        for name, r, c in members:
            if varies:
                own, is_batched = self._below(scope, name)
                masks_text = bool(own.settings.ignore_text)
            kind = type(r)
            if kind is not type(c) or not is_batched:
                self._require_no_links(r, c, own)
            elif kind is float:
                r_floats.append(r)
                c_floats.append(c)
            elif kind in _EXACT:
                if r == c and not (masks_text and kind is str):
                    self._equal += 1
                    self._equal_values += 1
                    continue
            elif kind is list and not (kinds := {*map(type, r), *map(type, c)}) <= _RECORDS:
                if kinds == _FLOAT and len(r) == len(c):
                    r, c = r.copy(), c.copy()  # the caller may change them before a finding is read
                    r_floats += r
                    c_floats += c
                elif kinds == {list} and _are_float_matrices(r, c):
                    r, c = list(map(list, r)), list(map(list, c))
                    r_floats += chain.from_iterable(r)
                    c_floats += chain.from_iterable(c)
                elif kinds in ({int}, {bool}, {str}) and r == c and not masks_text:
                    self._equal += 1
                    self._equal_values += len(r)
                    continue
                elif not kinds <= _SCALARS:
                    self._require_no_links(r, c, own)
            elif kind is list and not (r or c):
                self._equal += 1
                continue
            elif kind in self._containers and self.add((*place, name), r, c, own):
                continue
            else:
                self._require_no_links(r, c, own)
            self._leaves.append(((*place, name), r, c, own))
            self._ends.append(len(r_floats))
        return True

    def settle(self, tally: Tally) -> Iterator[Pair]:
        """Add what is equal or close to the tally, and yield the rest, all in the walk's order."""
        sizes = np.diff(self._ends, prepend=0).astype(int)
        settled, scaled = self._measure(sizes)
        tally.compared += self._equal + int(settled.sum())
        if not in_attribute(self._top):
            tally.values += self._equal_values + int(sizes[settled].sum())
        close = settled & (scaled >= 0)
        leaves = compress(self._leaves, close.tolist())
        postponed = iter(Postponed.close(scaled[close].tolist(), self._views.finding, leaves))
        unsettled = np.flatnonzero(~settled)
        before = np.diff(np.cumsum(close)[unsettled], prepend=0)
        for i, count in zip(unsettled.tolist(), before.tolist(), strict=True):
            tally.findings += islice(postponed, count)
            yield self._views.pair(self._leaves[i])
        tally.findings += postponed

    def _measure(self, sizes: Values) -> tuple[Values, Values]:
        """Tell which leaves are settled, and each one's error over its scale: -1 if it has none."""
        r, c = (np.array(side, np.float64) for side in self._floats)
        settled, scaled = np.zeros(len(sizes), bool), np.empty(len(sizes))
        for settings, chosen in self._by_scope():
            own, ends = chosen.repeat(sizes), sizes[chosen].cumsum().tolist()
            seen = c_kernel.summaries(c_kernel.records(r[own], c[own], ends, settings))
            settled[chosen] = (seen.mismatches == 0) & (seen.max_rel <= SURELY_ROUNDING)
            with np.errstate(all="ignore"):
                errors = np.nan_to_num(seen.max_abs / seen.scale)
            scaled[chosen] = np.where(seen.differing > 0, errors, -1)
        settled[np.searchsorted(self._ends, np.flatnonzero(np.isnan(r)), side="right")] = False
        return settled & (sizes > 0), scaled

    def _by_scope(self) -> list[tuple[Settings, Values]]:
        """Return the settings of each scope, with the mask of the leaves that lie in it."""
        if not self._leaves:
            return []
        if not self._scopes:  # all leaves have the same
            return [(self._leaves[0][-1].settings, np.ones(len(self._leaves), bool))]
        ids = np.array([id(leaf[-1]) for leaf in self._leaves])
        firsts = np.unique(ids, return_index=True)[1].tolist()
        return [(self._leaves[first][-1].settings, ids == ids[first]) for first in firsts]

    def _below(self, scope: Scope, name: str) -> tuple[Scope, bool]:
        """Return a member's scope, and whether the batch can judge what lies there."""
        key = id(scope), name
        if key not in self._scopes:
            own = self._rulebook.below(scope, name)
            self._scopes[key] = own, _judges_one_by_one(own)
        return self._scopes[key]

    def _note_visit(self, container: object) -> None:
        if id(container) in self._distinct:
            self.repeats += 1
        self._distinct.add(id(container))
        if self.repeats > _MOST_PATHS * len(self._distinct):
            raise _NotPlain

    def _require_no_links(self, reference: object, candidate: object, scope: Scope) -> None:
        """Raise `_NotPlain` if a member that is left to the walk may lead back to what holds it."""
        are_scalars = type(reference) in _SCALARS and type(candidate) in _SCALARS
        if not (self._is_document or are_scalars or scope.skipped):
            raise _NotPlain


def _view_of(children: PlainChildren) -> View:
    return children.view if isinstance(children, DocumentChildren) else _python_value


def _python_value(value: object, levels: int) -> Tree:
    return to_tree(value)


def _members(reference: Any, candidate: Any) -> Iterable[tuple[str, Any, Any]] | None:
    """Pair the members of two containers in the walk's order. None if their names differ."""
    if len(reference) != len(candidate):
        return None
    if type(reference) is not dict:
        return zip(map(str, range(len(reference))), reference, candidate, strict=True)
    names = _sorted_names(tuple(reference))
    if names is None or reference.keys() != candidate.keys():
        return None
    return zip(names, map(reference.get, names), map(candidate.get, names), strict=True)


def _are_float_matrices(reference: list[list[object]], candidate: list[list[object]]) -> bool:
    """Tell whether two lists of lists are small arrays of floats, of one shape."""
    rows = reference + candidate
    if len(reference) != len(candidate) or len(set(map(len, rows))) > 1:
        return False
    is_small = len(reference) * len(rows[0]) <= _LARGEST_MATRIX
    return is_small and set(map(type, chain.from_iterable(rows))) == {float}


@lru_cache(maxsize=64)
def _sorted_names(names: tuple[Any, ...]) -> list[str] | None:
    """Sort a dict's keys as the walk does. None unless they are all strings."""
    return sorted(names, key=natural_order) if all(type(name) is str for name in names) else None
