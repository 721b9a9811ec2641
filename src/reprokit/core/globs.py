"""Matches globs against a place, name by name.

A name may itself hold `/` or `@`, and one name may stand for several stitched pieces. So a glob
can cover a place, or only touch it, as `time` touches the column `dE/time`.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from functools import cache, reduce
from typing import NamedTuple

_ANY_DEPTH = "**"
_SEPARATOR = re.compile(r"/|(?=@)")
_TEXT_PLACE = re.compile(r"(text)|(table|column)(?: [-0-9*?\[\]!]+|[*?]+[0-9]*)")


def text_places(names: Iterable[str]) -> frozenset[str]:
    """Return which of `text`, `table N` and `column N` these names or patterns ask for."""
    found = filter(None, map(_TEXT_PLACE.fullmatch, names))
    return frozenset(match[1] or match[2] for match in found)


@cache
def _steps(glob: str) -> tuple[str, ...]:
    """Split a glob into one pattern for each name. Without a leading slash it starts anywhere."""
    steps = tuple(_parts(glob))
    return steps if glob.startswith("/") else (_ANY_DEPTH, *steps)


def _parts(name: str) -> list[str]:
    return [part for part in _SEPARATOR.split(name) if part]


class _Matches(NamedTuple):
    """The globs that are matched, and how many steps of each other one are."""

    positions: frozenset[tuple[str, int]]
    matched: frozenset[str]

    @classmethod
    def reaching(cls, positions: set[tuple[str, int]], matched: frozenset[str]) -> _Matches:
        """Return the state at these positions, with the globs that they complete as matched."""
        for glob, position in list(positions):
            steps = _steps(glob)
            # `**` may match no name at all, except at the end: `a/**` is what lies inside `a`.
            while position < len(steps) - 1 and steps[position] == _ANY_DEPTH:
                position += 1
                positions.add((glob, position))
        matched |= {glob for glob, position in positions if position == len(_steps(glob))}
        return cls(frozenset(pair for pair in positions if pair[0] not in matched), matched)

    def after(self, name: str) -> _Matches:
        """Match one whole name. Several steps may spell one that has slashes."""
        positions = set()
        for glob, start in self.positions:
            steps = _steps(glob)
            if steps[start] == _ANY_DEPTH:
                positions |= {(glob, start), (glob, start + 1)}
                continue
            last = len(steps) if "/" in name else start + 1
            for end in range(start + 1, last + 1):
                pattern = "/".join(steps[start:end])
                if pattern == name or fnmatch.fnmatchcase(name, pattern):
                    positions.add((glob, end))
        return _Matches.reaching(positions, self.matched)

    def union(self, other: _Matches) -> _Matches:
        return _Matches(self.positions | other.positions, self.matched | other.matched)

    def intersection(self, other: _Matches) -> _Matches:
        return _Matches(self.positions & other.positions, self.matched & other.matched)


class Progress(NamedTuple):
    """How far each glob has been matched by the names so far."""

    by_parts: _Matches
    """With each part of a name taken for a name, and any one piece for all."""
    by_names: _Matches
    leading: frozenset[str] = frozenset()
    """The globs that matched the first parts of a name, as `encoder` does of `encoder/bias`."""

    @classmethod
    def start(cls, globs: Iterable[str]) -> Progress:
        matches = _Matches.reaching({(glob, 0) for glob in globs}, frozenset())
        return cls(matches, matches)

    @property
    def finished(self) -> bool:
        """True if nothing below can match another glob."""
        return not (self.by_parts.positions or self.by_names.positions)

    @property
    def pending(self) -> set[str]:
        """The globs that something below may still match."""
        return {glob for glob, _ in self.by_parts.positions}

    @property
    def next_names(self) -> set[str]:
        """The next pattern of each glob that is not matched yet, passing over `*` and `**`."""
        rests = (_steps(glob)[position:] for glob, position in self.by_parts.positions)
        return {next((step for step in rest if step.strip("*")), "") for rest in rests}

    @property
    def touching(self) -> frozenset[str]:
        """The globs that match this place, or part of its name."""
        return self.by_parts.matched

    @property
    def covering(self) -> frozenset[str]:
        """The globs that match this place by whole names."""
        return self.by_names.matched & self.by_parts.matched

    def after(self, name: str, *, is_path: bool) -> Progress:
        """Return the progress after one more name.

        If `is_path`, slashes in the name may stand for groups, unlike those in a column's name.
        """
        parts = _parts(name)
        by_parts = reduce(_Matches.after, parts, self.by_parts)
        if len(parts) < 2 and self.by_names == self.by_parts:
            return Progress(by_parts, by_parts, self.leading)
        leading = self.leading
        if is_path:
            for end in range(1, len(parts)):
                leading |= self.by_names.after("/".join(parts[:end])).matched & by_parts.matched
        by_names = self.by_names.after("/".join(parts)) if parts else self.by_names
        return Progress(by_parts, by_names, leading)

    def after_joined(
        self, names: Iterable[str], pieces: Iterable[str], others: Iterable[str]
    ) -> Progress:
        """Return the progress after the name of some stitched pieces.

        A glob covers them if it matches one of their `names`, or every piece. It touches them if it
        matches some piece, or one of the `others`.
        """
        named, pieced, other = (
            {self.after(name, is_path=False) for name in kind} for kind in (names, pieces, others)
        )
        covers = [progress.by_names for progress in named]
        if pieced:
            covers.append(reduce(_Matches.intersection, (piece.by_names for piece in pieced)))
        touches = (progress.by_parts for progress in named | pieced | other)
        return Progress(
            reduce(_Matches.union, touches), reduce(_Matches.union, covers), self.leading
        )
