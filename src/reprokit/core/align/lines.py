"""Pairs the lines of two texts by their words."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reprokit.core.align.paired_lines import NO_LINE, PairedLines, offsets_within
from reprokit.core.line_batch import LineBatch, batches_of
from reprokit.core.tree import Lines, Values

LOOK_AHEAD = 2000
"""How many lines may be added or removed in one place before the sides lose each other."""
_CHARACTERS_HELD = 1 << 21
_CHARACTERS_A_PAIR = 200
"""What a pair counts for beside its text, so that a batch of short lines is bounded too."""

PairingKeys = Callable[[LineBatch], Sequence[Hashable]]
"""Gives for each line what its partner must share with it."""


class _Run(NamedTuple):
    """So many lines of each side, which are paired in their order. The rest has no partner."""

    reference: int
    candidate: int
    has_same_keys: bool


def words(batch: LineBatch) -> Sequence[Hashable]:
    return batch.kinds


def in_batches(
    reference: Lines, candidate: Lines, keys_of: PairingKeys = words
) -> Iterator[PairedLines]:
    """Yield each line with its partner, if it has one, in batches of bounded size.

    Where the batches end depends on the lines alone, and so do the last bits of their sums.
    """
    left, right = _Side(reference, keys_of), _Side(candidate, keys_of)
    has_same_keys = np.empty(0, bool)
    while not (left.is_finished and right.is_finished):
        left.fill()
        right.fill()
        runs = np.array(list(_runs(left, right)), np.int64).reshape(-1, len(_Run._fields))
        lengths = runs[:, :2].max(axis=1, initial=0)
        left.add_rows(runs[:, 0], lengths)
        right.add_rows(runs[:, 1], lengths)
        has_same_keys = np.concatenate([has_same_keys, runs[:, 2].astype(bool).repeat(lengths)])
        sizes = _CHARACTERS_A_PAIR + left.sizes_of_rows() + right.sizes_of_rows()
        done = 0
        for stop in _batch_ends(sizes, is_last=left.is_finished and right.is_finished):
            yield _paired(left, right, has_same_keys, slice(done, stop))
            done = stop
        left.forget(done)
        right.forget(done)
        has_same_keys = has_same_keys[done:]


class _Side:
    """The lines of one text that are in memory: first those that are paired, then the next."""

    def __init__(self, text: Lines, keys_of: PairingKeys) -> None:
        self._source, self._keys_of = batches_of(text), keys_of
        self._is_all_read = False
        self.lines = LineBatch.of([])
        self.keys: list[Hashable] = []
        self.rows: Values = np.empty(0, np.int64)
        """This side's line in each pair that is not handed out yet, or `NO_LINE`."""
        self.next = 0
        """The first line that is not paired yet."""
        self._horizons: Values = self.rows
        """For each line, where the lines end among which a meeting is sought from there."""

    @property
    def _sizes(self) -> Values:
        return self.lines.texts.sizes

    @property
    def is_finished(self) -> bool:
        return self._is_all_read and self.next == len(self.keys)

    @property
    def sees_far_enough(self) -> bool:
        """Whether all the lines are in memory among which the next meeting is sought."""
        return self._is_all_read or self.horizon < len(self.keys)

    @property
    def horizon(self) -> int:
        return int(self._horizons[self.next]) if self.next < len(self.keys) else self.next

    def fill(self) -> None:
        """Read on if it does not see far enough, and until it has some lines to spare."""
        batches: list[LineBatch] = []
        count, held = len(self.keys) - self.next, self._sizes[self.next :].sum()
        must_read = not self.sees_far_enough
        while must_read or not (count > 4 * LOOK_AHEAD or held > 2 * _CHARACTERS_HELD):
            batch = next(self._source, None)
            if batch is None:
                self._is_all_read = True
                break
            batches.append(batch)
            self.keys += self._keys_of(batch)
            count, held = count + len(batch), held + batch.texts.sizes.sum()
            must_read = False
        if batches:
            self.lines = LineBatch.joined([self.lines, *batches] if self.lines else batches)
            self._find_horizons()

    def _find_horizons(self) -> None:
        count, starts = len(self.keys), self._sizes.cumsum() - self._sizes
        self._horizons = np.minimum(np.arange(count) + LOOK_AHEAD, count)
        if self._sizes.max(initial=0) * LOOK_AHEAD >= _CHARACTERS_HELD:
            by_size = starts.searchsorted(starts + _CHARACTERS_HELD)
            self._horizons = np.minimum(self._horizons, by_size)

    def add_rows(self, counts: Values, lengths: Values) -> None:
        """Note the runs that end at `next`: each has `lengths` pairs and `counts` lines of ours."""
        has_line = offsets_within(lengths) < counts.repeat(lengths)
        rows = np.full(len(has_line), NO_LINE)
        rows[has_line] = np.arange(self.next - counts.sum(), self.next)
        self.rows = np.concatenate([self.rows, rows])

    def sizes_of_rows(self) -> Values:
        sizes: Values = np.append(self._sizes, 0)[self.rows]  # `NO_LINE` is the last index
        return sizes

    def forget(self, pairs: int) -> None:
        """Drop the lines of the first pairs."""
        count = int(np.count_nonzero(self.rows[:pairs] != NO_LINE))
        rest = self.rows[pairs:]
        self.rows = np.where(rest == NO_LINE, NO_LINE, rest - count)
        self.lines = self.lines.after(count)
        self.keys, self._horizons = self.keys[count:], self._horizons[count:] - count
        self.next -= count


def _runs(left: _Side, right: _Side) -> Iterator[_Run]:
    """Pair the lines for as long as both sides see far enough."""
    while left.sees_far_enough and right.sees_far_enough:
        if left.is_finished and right.is_finished:
            return
        count = _count_of_same_keys(left, right)
        run = _Run(count, count, True) if count else _Run(*_next_meeting(left, right), False)
        left.next += run.reference
        right.next += run.candidate
        yield run


def _count_of_same_keys(left: _Side, right: _Side) -> int:
    """Count the next lines that have the same keys on both sides, in ever longer strides."""
    most = min(len(left.keys) - left.next, len(right.keys) - right.next)
    count, stride = 0, 1
    while count < most:
        stride = min(stride, most - count)
        i, j = left.next + count, right.next + count
        if left.keys[i : i + stride] == right.keys[j : j + stride]:
            count, stride = count + stride, 2 * stride
        elif stride == 1:
            break
        else:
            stride //= 2
    return count


def _next_meeting(left: _Side, right: _Side) -> tuple[int, int]:
    """Return how many lines to skip on each side to reach the nearest two that are alike."""
    left_count, right_count = left.horizon - left.next, right.horizon - right.next
    seen_left: dict[Hashable, int] = {}
    seen_right: dict[Hashable, int] = {}
    for i in range(max(left_count, right_count)):
        one = left.keys[left.next + i] if i < left_count else None
        other = right.keys[right.next + i] if i < right_count else None
        if one is not None:
            seen_left.setdefault(one, i)
        if other is not None:
            seen_right.setdefault(other, i)
        if one in seen_right:
            return i, seen_right[one]
        if other in seen_left:
            return seen_left[other], i
    return left_count, right_count


def _batch_ends(sizes: Values, *, is_last: bool) -> Iterator[int]:
    """Yield where each full batch ends among pairs of these sizes, and the last one if it may."""
    totals, start = sizes.cumsum(), 0
    while start < len(sizes):
        stop = int(totals.searchsorted(totals[start] - sizes[start] + _CHARACTERS_HELD)) + 1
        if stop > len(sizes) and not is_last:
            return
        start = min(stop, len(sizes))
        yield start


def _paired(left: _Side, right: _Side, has_same_keys: Values, part: slice) -> PairedLines:
    r_rows, c_rows, is_alike = left.rows[part], right.rows[part], has_same_keys[part].copy()
    for pair in np.flatnonzero(~is_alike & (r_rows != NO_LINE) & (c_rows != NO_LINE)).tolist():
        is_alike[pair] = left.lines.kinds[r_rows[pair]] == right.lines.kinds[c_rows[pair]]
    return PairedLines(left.lines, right.lines, r_rows, c_rows, is_alike)
