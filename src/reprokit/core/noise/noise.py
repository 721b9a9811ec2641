"""Holds a candidate's errors against one variable's noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reprokit.core.finding import NoiseFigures, NoiseStatus
from reprokit.core.noise import errors
from reprokit.core.noise.levels import Levels
from reprokit.core.tree import Values


class Source(NamedTuple):
    """The noise that rounding, or one control of the user's, shows in a variable."""

    control: str | None
    """None for rounding."""
    levels: Levels
    is_swallowed: bool = False
    """The noise has left the variable no digits, so it excuses only plain rounding."""
    is_remainder: bool = False


class Reading(NamedTuple):
    """The largest errors of some elements, as multiples of their noise."""

    over_rounding: float = 0.0
    over_noise: float = 0.0
    """Over the largest noise of any source."""
    over_widest: float = 0.0
    flip: float = 0.0
    """The largest error that is a flip of a last printed digit."""

    def joined(self, other: Reading) -> Reading:
        return Reading(*map(max, self, other))


class Excuses(NamedTuple):
    """What the noise says of each element of a block."""

    within: Values
    """It passes."""
    unjudged: Values
    """It passes, or the noise has swallowed it, so that it proves no difference."""
    reading: Reading


@dataclass(frozen=True)
class Noise:
    """The noise of one variable in one round."""

    sources: tuple[Source, ...]
    flipped: frozenset[int] | None = None
    """For printed numbers: the powers of ten of the last digits that the controls flip."""
    status: NoiseStatus = NoiseStatus.MEASURED
    problem: str | None = None

    @classmethod
    def none(cls, problem: str, status: NoiseStatus = NoiseStatus.UNMEASURED) -> Noise:
        """Return the noise of a variable that gets no tolerance."""
        return cls((), None, status, problem or "the controls hold no finite number there")

    def excuses(self, reference: Values, candidate: Values, factor: float) -> Excuses:
        """Hold two blocks of floats against the noise."""
        sizes, found = abs(reference), abs(errors.differences(reference, candidate))
        flips = self._flips(sizes, found)
        rounding, noise, widest, reach = (np.zeros(len(sizes)) for _ in range(4))
        for source in self.sources:
            own, own_widest = source.levels.at(sizes)
            if source.is_swallowed:
                reach = np.maximum(reach, max(source.levels.size, source.levels.largest))
            noise, widest = np.maximum(noise, own), np.maximum(widest, own_widest)
            rounding = own if source.control is None else rounding
        with np.errstate(all="ignore"):
            ratios = [np.where(found == 0, 0, found / one) for one in (rounding, noise, widest)]
            for ratio in ratios:
                ratio[flips] = np.minimum(ratio[flips], 1)
            within = ratios[1] <= factor
            largest = [np.nan_to_num(x, nan=np.inf, posinf=np.inf).max() for x in ratios]
            reading = Reading(*map(float, [*largest, found[flips].max(initial=0)]))
            return Excuses(within, within | (found <= factor * reach), reading)

    def figures(self, reading: Reading, scale: float, factor: float) -> NoiseFigures:
        """Sum up a variable's reading. `scale` is the size that its errors are stated against."""
        if not self.sources:
            return NoiseFigures(self.status, problem=self.problem)
        if reading.over_noise > factor and any(source.is_swallowed for source in self.sources):
            largest = max(source.levels.largest for source in self.sources)
            return NoiseFigures(NoiseStatus.SWALLOWED, scaled=largest / scale if scale else None)
        is_rounding = reading.over_rounding <= factor
        source = max(
            self.sources,
            key=lambda one: (is_rounding and one.control is None, one.levels.noise[-1]),
        )
        noise = max(source.levels.noise[-1], reading.flip)
        is_absolute = source.is_remainder or not scale
        return NoiseFigures(
            NoiseStatus.MEASURED,
            times=reading.over_rounding if is_rounding else reading.over_noise,
            times_widest=reading.over_widest,
            scaled=None if is_absolute else float(noise / scale),
            remainder=float(noise) if is_absolute else None,
            control=source.control,
        )

    def _flips(self, sizes: Values, found: Values) -> Values:
        """Return the positions of the flips of a last printed digit that need no more excuse."""
        if self.flipped is None:
            return np.zeros(0, int)
        flips = errors.flips(sizes, found)
        positions: Values = flips.positions[flips.fine | np.isin(flips.powers, list(self.flipped))]
        return positions


def of_text(parts: list[NoiseFigures]) -> NoiseFigures:
    """Join the figures of a text's series: the worst of each."""

    def largest(numbers: list[float | None]) -> float | None:
        return max((number for number in numbers if number is not None), default=None)

    worst = max(parts, key=lambda x: (list(NoiseStatus).index(x.status), x.times or -math.inf))
    if worst.status is not NoiseStatus.MEASURED:
        return worst
    return NoiseFigures(
        worst.status,
        times=worst.times,
        times_widest=largest([part.times_widest for part in parts]),
        scaled=largest([part.scaled for part in parts]),
        remainder=largest([part.remainder for part in parts]),
        control=worst.control or next((part.control for part in parts if part.control), None),
    )
