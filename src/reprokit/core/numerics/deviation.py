"""The summary of how two arrays differ. Summaries of parts add up to that of the whole."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

from reprokit.core.blocks import Index

WORST_KEPT = 5
TINY = math.ulp(0.0)


@dataclass(slots=True)
class Sample:
    """One element that differs."""

    index: Index
    reference: object
    candidate: object
    error: float
    fails: bool
    label: str | None = None
    """Where it lies in the user's terms, such as `id=17` or `line 12`."""
    line: str | None = None
    """The reference's line, for a number in running text."""

    def moved(self, index: Index, label: str | None) -> Sample:
        """Return the sample at another index, with `label` added to its own."""
        label = ", ".join(filter(None, [self.label, label])) or None
        return Sample(
            index, self.reference, self.candidate, self.error, self.fails, label, self.line
        )

    def rank(self) -> tuple[bool, float, Index]:
        """Return a sort key: mismatches first, then the largest error, then the lowest index."""
        return not self.fails, -self.error, self.index


@dataclass(slots=True)
class Deviation:
    """How two arrays, or parts of them, differ.

    Addition is exactly associative and commutative, so the order of merging never shows.
    """

    count: int = 0
    differing: int = 0
    """Elements whose bits differ."""
    mismatches: int = 0
    """Elements beyond the tolerance."""
    unlike: int = 0
    """Mismatches that no tolerance excuses: NaN against a number, other text, a lone mask."""
    lone_masks: int = 0
    shared_masks: int = 0
    shared_nans: int = 0
    integers: int = 0
    """Differing elements that are integers on both sides."""
    max_abs: float = 0.0
    max_abs_index: Index | None = None
    max_rel: float = 0.0
    max_ulp: int = 0
    max_unexcused: float = 0.0
    """The largest error among the mismatches; infinite if tolerances do not apply to one."""
    scale: float = 0.0
    """The largest finite |r|."""
    reference_squares: Fraction = Fraction(0)
    candidate_squares: Fraction = Fraction(0)
    error_squares: Fraction = Fraction(0)
    histogram: Counter[int] = field(default_factory=Counter)
    infinite_errors: int = 0
    worst: tuple[Sample, ...] = ()
    """Mismatches first, then by error; ties go to the lowest index."""

    def __add__(self, other: Deviation) -> Deviation:
        peak = other if _peak_rank(other) < _peak_rank(self) else self
        histogram = self.histogram.copy()
        histogram.update(other.histogram)
        return Deviation(
            self.count + other.count,
            self.differing + other.differing,
            self.mismatches + other.mismatches,
            self.unlike + other.unlike,
            self.lone_masks + other.lone_masks,
            self.shared_masks + other.shared_masks,
            self.shared_nans + other.shared_nans,
            self.integers + other.integers,
            peak.max_abs,
            peak.max_abs_index,
            max(self.max_rel, other.max_rel),
            max(self.max_ulp, other.max_ulp),
            max(self.max_unexcused, other.max_unexcused),
            max(self.scale, other.scale),
            self.reference_squares + other.reference_squares,
            self.candidate_squares + other.candidate_squares,
            self.error_squares + other.error_squares,
            histogram,
            self.infinite_errors + other.infinite_errors,
            tuple(sorted(self.worst + other.worst, key=Sample.rank)[:WORST_KEPT]),
        )

    def located(self, locate: Callable[[Index], tuple[Index, str | None]]) -> Deviation:
        """Return a copy with other indices and labels. `locate` must keep their order."""
        if self.max_abs_index is None:
            return self
        places = [locate(sample.index) for sample in self.worst]
        worst = tuple(
            sample.moved(index, label)
            for sample, (index, label) in zip(self.worst, places, strict=True)
        )
        return replace(self, max_abs_index=locate(self.max_abs_index)[0], worst=worst)

    @property
    def scaled(self) -> float:
        """The largest error relative to the largest value: max |c-r| / max |r|."""
        return over_scale(self.max_abs, self.scale)

    @property
    def rms(self) -> float:
        """The root mean square of the errors."""
        return self._norm(Fraction(self.count - self.shared_masks))

    @property
    def l2(self) -> float:
        """The relative error in the 2-norm: norm(c-r) / norm(r)."""
        return self._norm(self.reference_squares)

    @property
    def log_energy_ratio(self) -> float:
        """The change in the sum of squares: ln(sum c^2 / sum r^2)."""
        reference, candidate = self.reference_squares, self.candidate_squares
        if self.unlike:
            return math.inf
        if not reference:
            return math.inf if candidate else 0.0
        if not candidate:
            return -math.inf
        ratio = candidate / reference
        if 0.5 < ratio < 2:
            return math.log1p(ratio - 1)
        return math.log(ratio.numerator) - math.log(ratio.denominator)

    def _norm(self, divisor: Fraction) -> float:
        if self.unlike or (self.error_squares and not divisor):
            return math.inf
        return _root(self.error_squares / divisor) if self.error_squares else 0.0


def over_scale(error: float, scale: float) -> float:
    """Divide an error by a scale. Only an error of zero gives zero."""
    if not error:
        return 0.0
    return max(error / scale, TINY) if scale else math.inf


def _peak_rank(deviation: Deviation) -> tuple[bool, float, Index]:
    return deviation.max_abs_index is None, -deviation.max_abs, deviation.max_abs_index or ()


def _root(square: Fraction) -> float:
    """Return the square root of a positive number that may lie far outside float64's range."""
    halvings = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    try:
        return max(math.ldexp(math.sqrt(square / Fraction(4) ** halvings), halvings), TINY)
    except OverflowError:
        return math.inf
