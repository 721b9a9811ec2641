"""Sums up the values of one variable over all the rounds of a run, in bounded memory."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from reprokit.core.noise.levels import LAST_DIGITS
from reprokit.core.tree import Values

QUANTILES = {"10th percentile": 0.1, "median": 0.5, "90th percentile": 0.9}
_FEWEST_FOR_QUANTILES = 50
_DROPPED_BITS = 42
"""Quantiles come from a histogram whose bins keep 10 of a number's 52 bits."""
_BIN_WIDTH = 2.0**-10


@dataclass(frozen=True)
class Statistic:
    value: float
    floor: float
    """How much of it may be rounding. The spread of a conserved quantity counts as this much."""


@dataclass(frozen=True)
class Summary:
    """What one run has of one variable."""

    form: str
    """A hash of what must agree: its types, shapes and NaNs in each round, or else all its text."""
    description: str
    """Of that form, for a message."""
    statistics: dict[str, Statistic]
    allowed: float = 0.0
    """The shift that the user's tolerances let pass."""


class Accumulator:
    """Takes in a variable's blocks, round after round."""

    def __init__(self) -> None:
        self.largest = 0.0
        self._form, self._description = hashlib.sha256(), ""
        self._count, self._mean, self._squares = 0, 0.0, 0.0
        self._not_finite: Counter[str] = Counter()
        self._precision, self._is_discrete = 2.0**-52, True
        self._bins, self._counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._ends: dict[int, tuple[int, float]] = {}
        """The count and the sum of the values in its first round, and in the latest."""

    def note(self, form: str, description: str = "") -> None:
        """Add to what must agree between the runs."""
        self._form.update(form.encode(errors="surrogateescape") + b"\0")
        self._description = self._description or description

    def add(self, round: int, values: Values, precision: float) -> None:
        """Take in a block of floats."""
        is_finite = np.isfinite(values)
        if not is_finite.all():
            self._not_finite["NaN or masked"] += int(np.isnan(values).sum())
            self._not_finite["+inf"] += int(np.isposinf(values).sum())
            self._not_finite["-inf"] += int(np.isneginf(values).sum())
            values = values[is_finite]
        if not len(values):
            return
        mean, total = float(values.mean()), self._count + len(values)
        step = mean - self._mean
        self._squares += float(np.square(values - mean).sum())
        self._squares += step * step * self._count * len(values) / total
        self._mean, self._count = self._mean + step * len(values) / total, total
        self.largest = max(self.largest, float(abs(values).max()))
        self._precision = max(self._precision, precision)
        self._is_discrete &= bool((values == values.round()).all())
        count, so_far = self._ends.get(round, (0, 0.0))
        if round not in self._ends and len(self._ends) == 2:
            del self._ends[max(self._ends)]
        self._ends[round] = count + len(values), so_far + mean * len(values)
        bins, counts = np.unique(values.view(np.int64) >> _DROPPED_BITS, return_counts=True)
        self._bins, positions = np.unique(np.append(self._bins, bins), return_inverse=True)
        self._counts = np.bincount(positions, np.append(self._counts, counts)).astype(np.int64)

    def summary(self) -> Summary:
        """Return the statistics. `drift` shows a leak that the mean's own spread would hide."""
        nans = "".join(f", with {n:,} {name}" for name, n in self._not_finite.items() if n)
        self.note(nans)
        statistics = {}
        if self._count:
            spread = math.sqrt(self._squares / self._count)
            floor = math.hypot(self._mean, spread) * self._precision**LAST_DIGITS
            statistics["mean"] = Statistic(self._mean, floor)
            if self._count > 1:
                statistics["spread"] = Statistic(spread, floor)
            if len(self._ends) == 2:
                first, last = (total / count for count, total in self._ends.values())
                statistics["drift"] = Statistic(last - first, floor)
            if self._count >= _FEWEST_FOR_QUANTILES and not self._is_discrete:
                for name, value in zip(QUANTILES, self._quantiles(), strict=True):
                    statistics[name] = Statistic(value, max(floor, abs(value) * _BIN_WIDTH))
        return Summary(self._form.hexdigest(), self._description + nans, statistics)

    def _quantiles(self) -> list[float]:
        middles = (self._bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float64)
        order = np.argsort(middles)
        wanted = np.array(list(QUANTILES.values())) * self._count
        found: list[float] = middles[
            order[np.searchsorted(self._counts[order].cumsum(), wanted)]
        ].tolist()
        return found
