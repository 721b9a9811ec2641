"""Pairs the lines of two texts by their words, and sorts their numbers into series."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from reprokit.core.tree import Line, Lines, Number, Values

LOOK_AHEAD = 2000
"""How many lines may be added or removed in one place before the sides lose each other."""
_CHARACTERS_HELD = 1 << 21

LinePair = tuple[Line | None, Line | None]
PairingKey = Callable[[Line], Hashable]
"""What a line's partner must share with it."""


class Series(NamedTuple):
    """The numbers at one position in all the lines that have the same words."""

    words: tuple[str, ...]
    position: int
    """From 1."""


class PairedNumber(NamedTuple):
    """A number and its partner, with their position in their lines."""

    reference: Number
    candidate: Number
    position: int
    lines: tuple[Line, Line]


def words(line: Line) -> Hashable:
    return line.words


def in_batches(
    reference: Lines, candidate: Lines, key_of: PairingKey = words
) -> Iterator[list[LinePair]]:
    """Yield each line with its partner, or with None, in batches of bounded size."""
    batch, held = [], 0
    for pair in _paired(_Window(reference, key_of), _Window(candidate, key_of)):
        batch.append(pair)
        held += 200 + sum(len(line.text) for line in pair if line)
        if held >= _CHARACTERS_HELD:
            yield batch
            batch, held = [], 0
    yield batch


def sorted_out(batch: Sequence[LinePair]) -> tuple[list[tuple[Line, Line]], list[LinePair]]:
    """Return the pairs that have the same words, and the others."""
    alike = [(r, c) for r, c in batch if r and c and r.words == c.words]
    return alike, [(r, c) for r, c in batch if not (r and c and r.words == c.words)]


def numbers_of(pairs: Iterable[tuple[Line, Line]]) -> Iterator[PairedNumber]:
    """Yield the numbers of lines that have the same words."""
    for pair in pairs:
        for position, (r, c) in enumerate(zip(pair[0].values, pair[1].values, strict=True), 1):
            yield PairedNumber(r, c, position, pair)


def by_series(pairs: Iterable[tuple[Line, Line]]) -> dict[Series, list[PairedNumber]]:
    """Sort the numbers of lines that have the same words into their series."""
    found: dict[Series, list[PairedNumber]] = defaultdict(list)
    for number in numbers_of(pairs):
        found[Series(number.lines[0].words, number.position)].append(number)
    return found


def as_floats(numbers: Sequence[PairedNumber]) -> tuple[Values, Values]:
    """Return both sides as floats. Raise OverflowError for an integer that is too large."""
    return (
        np.array([float(number.reference) for number in numbers]),
        np.array([float(number.candidate) for number in numbers]),
    )


class _Window:
    """The next lines of one side, and for each what its partner must share with it."""

    def __init__(self, lines: Lines, key_of: PairingKey) -> None:
        self.keys: deque[Hashable] = deque()
        self._source, self._key_of = lines.read(), key_of
        self._lines: deque[Line] = deque()
        self._held = 0
        self.fill()

    def fill(self) -> None:
        while len(self.keys) < LOOK_AHEAD and self._held < _CHARACTERS_HELD:
            line = next(self._source, None)
            if line is None:
                return
            self._lines.append(line)
            self.keys.append(self._key_of(line))
            self._held += len(line.text)

    def take(self) -> Line:
        self.keys.popleft()
        self._held -= len(self._lines[0].text)
        return self._lines.popleft()


def _paired(left: _Window, right: _Window) -> Iterator[LinePair]:
    """Yield each line with its partner, or with None if it has none."""
    while left.keys or right.keys:
        if left.keys and right.keys and left.keys[0] == right.keys[0]:
            yield left.take(), right.take()
        else:
            skip_left, skip_right = _next_meeting(left.keys, right.keys)
            for i in range(max(skip_left, skip_right)):
                yield (
                    left.take() if i < skip_left else None,
                    right.take() if i < skip_right else None,
                )
        left.fill()
        right.fill()


def _next_meeting(left: deque[Hashable], right: deque[Hashable]) -> tuple[int, int]:
    """Return how many lines to skip on each side to reach the nearest two that are alike."""
    seen_left: dict[Hashable, int] = {}
    seen_right: dict[Hashable, int] = {}
    for i, (one, other) in enumerate(zip_longest(left, right)):
        if one is not None:
            seen_left.setdefault(one, i)
        if other is not None:
            seen_right.setdefault(other, i)
        if one in seen_right:
            return i, seen_right[one]
        if other in seen_left:
            return seen_left[other], i
    return len(left), len(right)
