"""A fast path for dicts, lists and tuples of plain Python values, which can be millions.

It measures all their floats in one batch, and settles the leaves that are equal or differ only in
their last digits. It leaves every other leaf, and any other kind of tree, to the walk.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import compress, islice
from typing import Any

import numpy as np

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Aligned, Site
from reprokit.core.compare.leaves import compare_leaves
from reprokit.core.compare.tally import Tally
from reprokit.core.evidence.budget import Budget
from reprokit.core.numerics import c_kernel, extension
from reprokit.core.objects import to_tree
from reprokit.core.pair import Pair, open_both
from reprokit.core.place import Place, natural_order
from reprokit.core.result import Finding, Postponed
from reprokit.core.rules import Settings
from reprokit.core.scope import Scope
from reprokit.core.tree import Node, PlainChildren, later

SURELY_ROUNDING = 1e-13
"""A relative error of which the diagnosis has nothing to say but that it is rounding."""
_DEEPEST = 16
_MOST_PATHS = 100
"""To each container, on average. The walk does not follow every path, so it takes what has more."""
_EXACT = {str, int, bool, type(None)}

Leaf = tuple[Place, object, object]


class _NotPlain(Exception):
    """The two sides hold more than plain values, or do not have the same names."""


def collect(reference: Node, candidate: Node, site: Site, aligner: Aligner) -> ScalarBatch | None:
    """Return all leaves below two nodes as one batch, or None if the walk must take them."""
    r, c = reference.children, candidate.children
    if not (isinstance(r, PlainChildren) and isinstance(c, PlainChildren)):
        return None
    if type(r.source) is not type(c.source) or not _rules_allow_batch(site.scope, aligner):
        return None
    batch = ScalarBatch()
    try:
        batch.add(site.place, r.source, c.source, _DEEPEST)
    except _NotPlain:
        return None
    return batch


def _rules_allow_batch(scope: Scope, aligner: Aligner) -> bool:
    """Tell whether the same rules hold for all leaves below, and judge them one by one."""
    if scope.aside or not scope.progress.finished or not extension.enabled:
        return False
    settings = scope.settings
    norms = settings.l2 is not None or settings.log_energy_ratio is not None
    return not (norms or settings.only or settings.bitwise or aligner.may_apply(settings))


class ScalarBatch:
    """The leaves of two plain trees, with all their floats in one list for each side."""

    def __init__(self) -> None:
        self._leaves: list[Leaf] = []
        self._floats: tuple[list[float], list[float]] = [], []
        self._ends: list[int] = []
        self._equal = self._equal_values = 0
        self._distinct: set[int] = set()
        self.repeats = 0
        """How often it has entered a container again, along another path."""

    def settle(self, scope: Scope, tally: Tally) -> Iterator[Pair]:
        """Add what is equal or close to the tally, and yield the rest, all in the walk's order."""
        r, c = (np.array(side, np.float64) for side in self._floats)
        seen = c_kernel.summaries(c_kernel.records(r, c, self._ends, scope.settings))
        sizes = np.diff(self._ends, prepend=0)
        settled = (sizes > 0) & (seen.mismatches == 0) & (seen.max_rel <= SURELY_ROUNDING)
        settled[np.searchsorted(self._ends, np.flatnonzero(np.isnan(r)), side="right")] = False
        with np.errstate(all="ignore"):
            scaled = np.where(seen.differing > 0, np.nan_to_num(seen.max_abs / seen.scale), -1)
        tally.compared += self._equal + int(settled.sum())
        tally.values += self._equal_values + int(sizes[settled].sum())
        close = settled & (scaled >= 0)
        leaves = compress(self._leaves, close.tolist())
        make_finding = partial(_finding, scope.settings)
        postponed = iter(Postponed.close(scaled[close].tolist(), make_finding, leaves))
        unsettled = np.flatnonzero(~settled)
        before = np.diff(np.cumsum(close)[unsettled], prepend=0)
        for i, count in zip(unsettled.tolist(), before.tolist(), strict=True):
            tally.findings += islice(postponed, count)
            place, reference, candidate = self._leaves[i]
            yield Pair(place, later(to_tree, reference), later(to_tree, candidate), scope, {})
        tally.findings += postponed

    def add(self, place: Place, reference: Any, candidate: Any, depth: int) -> None:
        """Add the leaves of two containers, to at most `depth` levels, or raise `_NotPlain`."""
        if id(reference) in self._distinct:
            self.repeats += 1
        self._distinct.add(id(reference))
        tangled = self.repeats > _MOST_PATHS * len(self._distinct)
        if not depth or tangled or len(reference) != len(candidate):
            raise _NotPlain
        if type(reference) is dict and reference.keys() == candidate.keys():
            members = [(n, reference[n], candidate[n]) for n in _sorted_names(tuple(reference))]
        elif type(reference) is not dict:
            members = list(zip(map(str, range(len(reference))), reference, candidate, strict=True))
        else:
            raise _NotPlain
        r_floats, c_floats = self._floats
        for name, r, c in members:
            kind = type(r)
            if kind is not type(c):
                raise _NotPlain
            if kind is float:
                r_floats.append(r)
                c_floats.append(c)
            elif kind in _EXACT:
                if r == c:
                    self._equal += 1
                    self._equal_values += 1
                    continue
            elif kind is dict or kind is tuple:
                self.add((*place, name), r, c, depth - 1)
                continue
            elif kind is not list:
                raise _NotPlain
            else:
                kinds = {*map(type, r), *map(type, c)}
                if kinds == {float} and len(r) == len(c):
                    r, c = r.copy(), c.copy()  # the caller may change them before a finding is read
                    r_floats += r
                    c_floats += c
                elif kinds and kinds <= {dict, tuple}:
                    self.add((*place, name), r, c, depth - 1)
                    continue
                elif not (len(kinds) < 2 and kinds <= {str, int, bool} and len(r) == len(c)):
                    raise _NotPlain
            self._leaves.append(((*place, name), r, c))
            self._ends.append(len(r_floats))


def _finding(settings: Settings, leaf: Leaf) -> Finding:
    """Work out the whole finding of a leaf that was settled as close."""
    place, reference, candidate = leaf
    r, c = open_both(to_tree(reference), to_tree(candidate), settings, ExitStack())
    return compare_leaves(place, Aligned(r, c), settings, Budget()).findings[0]


@lru_cache(maxsize=64)
def _sorted_names(names: tuple[Any, ...]) -> list[str]:
    """Sort a dict's keys as the walk does. They must all be strings."""
    if not all(type(name) is str for name in names):
        raise _NotPlain
    return sorted(names, key=natural_order)
