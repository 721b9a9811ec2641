"""Judges a claimed derivative against the finite difference along one line, and along all."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from reprokit.core.probe_details import TaylorTest
from reprokit.core.result import Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.probes.gradients.differences import SAFETY, Slope, largest, norm

_SMALL_ELEMENT = 1 / 16
"""Beside larger elements, a fault must still be seen as well as in a derivative of this size."""
_PART_SLACK = 100
"""A part's default tolerance is so many times the whole's."""
_LARGE_ELEMENT = 16
"""By default, larger derivatives elsewhere in its leaf excuse no more in a part than this one."""


class Direction(Enum):
    """How far each element of an input moves along a random line."""

    RELATIVE = auto()
    """Each moves in proportion to its own size."""
    UNIFORM = auto()
    """All move about as far as the largest."""
    BAND = auto()
    """Only those of about one size move."""
    PART = auto()
    """Only a part moves, or only a part of the output is looked at."""


class Part(NamedTuple):
    """What a trial of a part is told about it, and about the whole."""

    words: str
    seen: Values | None
    """Which elements of the output are looked at, if not all."""
    noise: Values
    """That of each real number in the output. A part may move too little to show it."""
    element: float
    """A typical element of the whole derivative."""


def relative_tolerance(settings: Settings, epsilon: float) -> float:
    """Return the tolerance for a claim's own rounding and any solver's residual."""
    return max(1e-7, 1000 * epsilon) if settings.rtol is None else settings.rtol


@dataclass
class Trial:
    """A claimed derivative along one line, beside the finite difference along it."""

    claimed: Values
    slope: Slope | None
    epsilon: float
    settings: Settings
    taylor: TaylorTest
    line: Direction
    typical: float
    """The claim's size along most such lines: on this one its terms may happen to cancel."""
    reach: float
    """How far a typical element moves along the line."""
    elements: int
    """How many the input or the output has, whichever is larger."""
    part: Part | None = None
    only_rounding: bool = False
    """Whether the function is a derivative that cancels to rounding errors, as the claim does."""
    size: float = field(init=False)
    allowed: float = field(init=False)

    def __post_init__(self) -> None:
        self.size = largest(self.slope.value) if self.slope else 0.0
        error = self.slope.error if self.slope else np.inf
        self.allowed = self._allowance(max(self.size, self.typical), error)

    @property
    def rtol(self) -> float:
        """The relative tolerance, for the claim's own rounding and any solver's residual."""
        return relative_tolerance(self.settings, self.epsilon)

    @property
    def is_zero(self) -> bool:
        """Whether the derivative is zero, as far as can be told."""
        return self.only_rounding or max(self.size, self.typical) <= self.allowed

    @property
    def element(self) -> float:
        """The size of a typical element of the derivative."""
        whole = max(self.typical, norm(self.slope.value) if self.slope else 0.0)
        return whole / math.sqrt(self.elements) / self.reach

    @property
    def missed(self) -> float:
        """About the largest fault in one element that passes, as a share of a typical element."""
        return self.allowed / self.reach / self.element if self.element else math.inf

    @property
    def may_hide_an_element(self) -> bool:
        """Whether what is left unexplained could be a fault in one element that matters."""
        if not self.slope or self.elements == 1:
            return False
        doubt = largest(self.claimed - self.slope.value) + SAFETY * self.slope.error
        element = _SMALL_ELEMENT if self.is_zero else min(self.element, _SMALL_ELEMENT)
        return doubt > self._resolution * element * self.reach

    @property
    def is_conclusive(self) -> bool:
        """Whether the claim agrees so closely that larger steps could show no more."""
        close = self.slope is not None and SAFETY * self.slope.error < 10 * self.rtol * self.size
        return close and self.verdict(0) is Verdict.CLOSE

    def verdict(self, overall: float) -> Verdict:
        """Judge the claim. `overall` is the largest derivative of this output along any line."""
        verdict = self._by_differences(overall)
        return Verdict.CLOSE if verdict is Verdict.ERROR and self.only_rounding else verdict

    def _by_differences(self, overall: float) -> Verdict:
        slope = self.slope
        if not slope:
            return Verdict.ERROR
        if not largest(self.claimed - slope.value) <= self.allowed:
            return Verdict.ERROR if self.contradicted or slope.rough else Verdict.DIFFERENT
        scale = max(self.size, self.typical)
        if self.is_zero:  # and so with no scale of its own
            if not (slope.variation or self.claimed.any()):
                return Verdict.CLOSE
            scale = slope.variation
            if largest(self.claimed) <= 100 * self.epsilon * overall:
                scale = max(scale, overall)
        enough = max(self._resolution * scale, self.settings.atol or 0)
        return Verdict.CLOSE if SAFETY * slope.error <= enough else Verdict.ERROR

    @property
    def contradicted(self) -> bool:
        """Whether larger steps clearly confirm the claim, though smaller ones do not."""
        return any(
            largest(self.claimed - value) <= self._allowance(largest(value), error)
            and SAFETY * error <= 0.1 * largest(value)
            for value, error in (self.slope.others if self.slope else ())
        )

    @property
    def _resolution(self) -> float:
        """The largest relative fault that a check may miss and still pass."""
        return float(max(self.epsilon**0.25, self.rtol))

    def _allowance(self, size: float, error: float) -> float:
        relative = self.rtol * size
        if self.part:
            whole = self.part.element * self.reach
            excused = self.rtol * whole
            if self.settings.rtol is None:
                relative *= _PART_SLACK
                excused = min(excused, self.rtol * _LARGE_ELEMENT * self.reach)
            relative = max(relative, excused, 100 * self.epsilon * whole)
        return SAFETY * error + max(relative, self.settings.atol or 0)


def overall_verdict(trials: list[Trial], overall: float) -> tuple[Verdict, Trial]:
    """Return the verdict of all trials of one derivative, and the trial that shows it.

    One line that disagrees is a fault. Small elements hardly move along a relative line, so a pass
    needs another kind of line too.
    """
    relative, uniform, bands, parts = (
        [(trial.verdict(overall), trial) for trial in trials if trial.line is line]
        for line in Direction
    )

    def passes(judged: list[tuple[Verdict, Trial]]) -> list[bool]:
        return [verdict is Verdict.CLOSE for verdict, _ in judged]

    # With no bands all elements are of about one size, and the relative lines move them all.
    covers_small = any(passes(uniform)) or all(passes(bands or relative))
    if any(passes(relative)) and covers_small:
        precedence = [Verdict.DIFFERENT, Verdict.CLOSE, Verdict.ERROR]
    else:
        precedence = [Verdict.DIFFERENT, Verdict.ERROR]
    for wanted in precedence:
        for verdict, trial in (*relative, *bands, *uniform, *parts):
            if verdict is wanted:
                return verdict, trial
    return Verdict.ERROR, trials[0]
