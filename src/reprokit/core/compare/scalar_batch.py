"""A short cut through dicts, lists and tuples of plain Python values, which can be millions.

It measures all their floats in one batch, and settles the leaves that are equal or differ only in
their last digits. It leaves every other leaf, and any other kind of tree, to the walk.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import compress, islice
from typing import Any

import numpy as np

from reprokit.core.compare.tally import Tally
from reprokit.core.numerics import c_kernel, extension
from reprokit.core.place import Name, Place, natural_order
from reprokit.core.result import Finding, Postponed
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree

QUIET = 1e-13
"""A relative error of which the diagnosis has nothing to say but that it is rounding."""
_DEEPEST = 16
_MOST_PATHS = 100
"""To each container, on average. The walk does not follow every path, so it takes what has more."""
_EXACT = {str, int, bool, type(None)}

Leaf = tuple[Place, object, object]


class Members(dict[Name, Tree]):
    """The children of a dict, list or tuple. A view that has others does not keep this type."""

    def __init__(self, children: dict[Name, Tree], source: object) -> None:
        super().__init__(children)
        self.source = source


class _NotPlain(Exception):
    pass


def applies(settings: Settings) -> bool:
    reshaping = settings.key or settings.stitch or settings.sign_axis is not None
    norms = settings.l2 is not None or settings.log_energy_ratio is not None
    return extension.enabled and not (reshaping or norms or settings.only or settings.bitwise)


class Sieve:
    def __init__(self) -> None:
        self._leaves: list[Leaf] = []
        self._floats: tuple[list[float], list[float]] = [], []
        self._ends: list[int] = []
        self._equal = self._equal_values = 0
        self._distinct: set[int] = set()
        self.repeats = 0
        """How often it has entered a container again, along another path."""

    def takes(self, place: Place, reference: Any, candidate: Any) -> bool:
        """Whether both are plain throughout, and have the same names everywhere."""
        try:
            self._enter(place, reference, candidate, _DEEPEST)
        except _NotPlain:
            return False
        return True

    def sift(
        self, settings: Settings, tally: Tally, finding: Callable[[Leaf], Finding]
    ) -> Iterator[Leaf]:
        """Add to the tally what is settled, and give out the rest, all in the walk's order."""
        r, c = (np.array(side, np.float64) for side in self._floats)
        seen = c_kernel.glance(c_kernel.records(r, c, self._ends, settings))
        sizes = np.diff(self._ends, prepend=0)
        settled = (sizes > 0) & (seen.mismatches == 0) & (seen.max_rel <= QUIET)
        settled[np.searchsorted(self._ends, np.flatnonzero(np.isnan(r)), side="right")] = False
        with np.errstate(all="ignore"):
            scaled = np.where(seen.differing > 0, np.nan_to_num(seen.max_abs / seen.scale), -1)
        tally.compared += self._equal + int(settled.sum())
        tally.values += self._equal_values + int(sizes[settled].sum())
        close = settled & (scaled >= 0)
        leaves = compress(self._leaves, close.tolist())
        postponed = iter(Postponed.close(scaled[close].tolist(), finding, leaves))
        unsettled = np.flatnonzero(~settled)
        before = np.diff(np.cumsum(close)[unsettled], prepend=0)
        for i, count in zip(unsettled.tolist(), before.tolist(), strict=True):
            tally.findings += islice(postponed, count)
            yield self._leaves[i]
        tally.findings += postponed

    def _enter(self, place: Place, reference: Any, candidate: Any, depth: int) -> None:
        self.repeats += id(reference) in self._distinct
        self._distinct.add(id(reference))
        tangled = self.repeats > _MOST_PATHS * len(self._distinct)
        if not depth or tangled or len(reference) != len(candidate):
            raise _NotPlain
        if type(reference) is dict and reference.keys() == candidate.keys():
            members = [(n, reference[n], candidate[n]) for n in _in_order(tuple(reference))]
        elif type(reference) is not dict:
            members = list(zip(map(str, range(len(reference))), reference, candidate, strict=True))
        else:
            raise _NotPlain
        r_floats, c_floats = self._floats
        for name, r, c in members:
            if (kind := type(r)) is not type(c):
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
                self._enter((*place, name), r, c, depth - 1)
                continue
            elif kind is not list:
                raise _NotPlain
            elif (kinds := {*map(type, r), *map(type, c)}) == {float} and len(r) == len(c):
                r, c = r.copy(), c.copy()  # the caller may change them before a finding is read
                r_floats += r
                c_floats += c
            elif kinds and kinds <= {dict, tuple}:
                self._enter((*place, name), r, c, depth - 1)
                continue
            elif not (len(kinds) < 2 and kinds <= {str, int, bool} and len(r) == len(c)):
                raise _NotPlain
            self._leaves.append(((*place, name), r, c))
            self._ends.append(len(r_floats))


@lru_cache(maxsize=64)
def _in_order(names: tuple[Any, ...]) -> list[str]:
    if not all(type(name) is str for name in names):
        raise _NotPlain
    return sorted(names, key=natural_order)
