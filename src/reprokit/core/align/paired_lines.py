"""Lines of two texts with their partners, and their numbers side by side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reprokit.core.line_batch import Kind, LineBatch, Numbers, words_of
from reprokit.core.tree import Line, Values

NO_LINE = -1

LinePair = tuple[Line | None, Line | None]


class Series(NamedTuple):
    """The numbers at one position in all the lines that have the same words."""

    words: tuple[str, ...]
    position: int
    """From 1."""


@dataclass(frozen=True)
class PairedLines:
    """Consecutive pairs of lines. A pair is known by its position among them."""

    reference: LineBatch
    candidate: LineBatch
    reference_rows: Values
    candidate_rows: Values
    """Each pair's line in that side's batch, or `NO_LINE`."""
    is_alike: Values
    """Whether a pair has two lines, with the same words."""

    def __len__(self) -> int:
        return len(self.is_alike)

    def unlike(self) -> Values:
        """Return the pairs that have other words, or only one line."""
        return np.flatnonzero(~self.is_alike)

    def lines(self, pair: int) -> LinePair:
        r, c = self.reference_rows[pair], self.candidate_rows[pair]
        return (
            None if r == NO_LINE else self.reference.line(r),
            None if c == NO_LINE else self.candidate.line(c),
        )

    def texts(self, pair: int) -> list[str]:
        """Return the one or two lines of a pair, as they are shown."""
        sides = (self.reference, self.reference_rows), (self.candidate, self.candidate_rows)
        return [side.texts[rows[pair]] for side, rows in sides if rows[pair] != NO_LINE]

    def number(self, pair: int) -> int:
        """Return the number of the reference's line."""
        return int(self.reference.line_numbers[self.reference_rows[pair]])

    def count_of_numbers(self, pair: int) -> int:
        """Count the numbers in the reference's line."""
        row = self.reference_rows[pair]
        return int(self.reference.starts[row + 1] - self.reference.starts[row])

    def kinds(self, pairs: Values) -> list[Kind]:
        """Return the kind of each pair's first line."""
        own, others = self.reference.kinds, self.candidate.kinds
        r_rows, c_rows = self.reference_rows[pairs].tolist(), self.candidate_rows[pairs].tolist()
        return [others[c] if r == NO_LINE else own[r] for r, c in zip(r_rows, c_rows, strict=True)]

    def numbers(self) -> PairedNumbers:
        """Return the numbers of the pairs that are alike."""
        alike = np.flatnonzero(self.is_alike)
        r_starts = self.reference.starts[self.reference_rows[alike]]
        c_starts = self.candidate.starts[self.candidate_rows[alike]]
        counts = self.reference.starts[self.reference_rows[alike] + 1] - r_starts
        offsets = offsets_within(counts)
        return PairedNumbers(
            self,
            alike.repeat(counts),
            offsets + 1,
            self.reference.numbers.at(r_starts.repeat(counts) + offsets),
            self.candidate.numbers.at(c_starts.repeat(counts) + offsets),
        )


@dataclass(frozen=True)
class PairedNumbers:
    """Numbers with their partners."""

    lines: PairedLines
    pairs: Values
    """The pair of lines in which each stands."""
    positions: Values
    """In its line, from 1."""
    reference: Numbers
    candidate: Numbers

    def __len__(self) -> int:
        return len(self.pairs)

    def at(self, chosen: Values) -> PairedNumbers:
        """Return those that a mask or some indices choose."""
        sides = self.reference.at(chosen), self.candidate.at(chosen)
        return PairedNumbers(self.lines, self.pairs[chosen], self.positions[chosen], *sides)

    def differs(self) -> Values:
        """Tell for each whether its partner has another value. NaN differs from everything."""
        return np.asarray(self.reference.values != self.candidate.values, bool)

    def are_integers(self) -> Values:
        """Tell for each whether it is an integer on both sides."""
        both: Values = self.reference.is_integer & self.candidate.is_integer
        return both

    def as_floats(self) -> tuple[Values, Values]:
        """Return both sides as floats. Raise OverflowError for an integer that is too large."""
        return self.reference.as_type(np.float64), self.candidate.as_type(np.float64)

    def in_lines_that_differ(self) -> PairedNumbers:
        """Return all the numbers of the lines in which one differs."""
        has_difference = np.zeros(len(self.lines), bool)
        has_difference[self.pairs[self.differs()]] = True
        return self.at(has_difference[self.pairs])

    def by_series(self) -> Iterator[tuple[Series, PairedNumbers]]:
        """Sort the numbers of whole lines into their series, in the order in which those start."""
        firsts = np.flatnonzero(self.positions == 1)
        by_kind: dict[Kind, list[int]] = {}
        for first, kind in zip(firsts.tolist(), self.lines.kinds(self.pairs[firsts]), strict=True):
            by_kind.setdefault(kind, []).append(first)
        for kind, listed in by_kind.items():
            words, starts = words_of(kind), np.array(listed)
            for offset in range(self.lines.count_of_numbers(self.pairs[listed[0]])):
                yield Series(words, offset + 1), self.at(starts + offset)


def offsets_within(counts: Values) -> Values:
    """Count from 0 up to each of the counts, one after the other."""
    offsets: Values = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return offsets
