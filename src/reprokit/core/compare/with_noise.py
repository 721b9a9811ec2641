"""Judges a leaf that differs a second time, against its own noise."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from reprokit.core.align import lines
from reprokit.core.align.paired_lines import PairedNumbers, Series
from reprokit.core.blocks import Block, unravel
from reprokit.core.compare.running_text import measure_numbers, settings_for_single_numbers
from reprokit.core.diagnosis.phrases import times
from reprokit.core.finding import SWALLOWED, Finding, NoiseFigures, NoiseStatus, Verdict
from reprokit.core.noise import errors
from reprokit.core.noise.model import RoundNoise
from reprokit.core.noise.noise import Noise, Reading, of_text
from reprokit.core.numerics.deviation import WORST_KEPT, Deviation
from reprokit.core.numerics.kernel import measure
from reprokit.core.parallel import blockwise
from reprokit.core.place import Place
from reprokit.core.rules import NOISE_FACTOR, Settings
from reprokit.core.tree import NUMBER, Array, Lines, Values

_SWALLOWED = (
    "its own noise swamps it, as in a chaotic run, so no tolerance can judge it; replay each round "
    "with `resume: {replay: true}`, stop earlier, or compare statistics with `ensemble`. If it is "
    "only a residual, give it an `atol`"
)
_RELATIVE = 1e-3
"""A series in a text whose noise is more than this share of its smallest number has no digits."""


@dataclass(frozen=True)
class Judged:
    """What is left of some values' differences once their noise is allowed for."""

    rest: Deviation = field(default_factory=Deviation)
    """That of the values which the noise does not excuse."""
    proven: int = 0
    """How many of its mismatches the noise has not swallowed."""
    reading: Reading = field(default_factory=Reading)

    def __add__(self, other: Judged) -> Judged:
        reading = self.reading.joined(other.reading)
        return Judged(self.rest + other.rest, self.proven + other.proven, reading)


def of_arrays(
    found: Deviation, reference: Array, candidate: Array, settings: Settings, noise: Noise
) -> tuple[Deviation, NoiseFigures | None]:
    """Return the deviation of two arrays with their noise allowed for, and its figures."""
    if found.unlike or (found.integers and not settings.integers):
        return found, None
    printed = reference.type == candidate.type == NUMBER
    factor = settings.noise or NOISE_FACTOR

    def part(block: Block, r: Values, c: Values) -> Judged:
        def remeasure(chosen: Values) -> Deviation:
            rest = measure(r[chosen], c[chosen], settings, printed=printed, scale=found.scale)
            flat = (block.start + chosen).tolist
            return rest.located(lambda at: (unravel(flat()[at[0]], reference.shape), None))

        return _judge(errors.as_floats(r), errors.as_floats(c), noise, factor, remeasure)

    if not noise.sources:
        return found, noise.figures(Reading(), found.scale, factor)
    judged = blockwise.over(reference, candidate, part, operator.add) or Judged()
    figures = noise.figures(judged.reading, found.scale, factor)
    return _allowing_for(found, judged, figures, settings)


def of_texts(
    found: Deviation,
    sides: tuple[Lines, Lines],
    settings: Settings,
    noise: RoundNoise,
    place: Place,
) -> tuple[Deviation, NoiseFigures | None]:
    """Do as `of_arrays` does for two texts with the same words, in which each series is its own."""
    settings, factor = settings_for_single_numbers(settings), settings.noise or NOISE_FACTOR
    noises: dict[Series, Noise] = {}
    parts: dict[Series, Judged] = defaultdict(Judged)
    smallest: dict[Series, float] = {}
    integers = Deviation()
    for batch in lines.in_batches(*sides):
        for series, numbers in batch.numbers().in_lines_that_differ().by_series():
            counts, fractions = _sorted_by_kind(numbers, settings)
            integers += measure_numbers(counts, settings)
            if not fractions:
                continue
            if series not in noises:
                noises[series] = noise.at(place, series)
            r, c = fractions.as_floats()
            parts[series] += _judge(r, c, noises[series], factor, _of_some(fractions, settings))
            smallest[series] = min(float(abs(r).min()), smallest.get(series, np.inf))
    failing = [series for series, part in parts.items() if part.rest.mismatches]
    figures = [
        _as_relative(
            noises[series].figures(parts[series].reading, smallest[series], factor),
            smallest[series],
        )
        for series in failing or parts
    ]
    judged = sum(parts.values(), Judged(integers, integers.mismatches))
    if not figures:
        return found, None
    allowed, joined = _allowing_for(found, judged, of_text(figures), settings)
    return allowed, None if integers.mismatches and not failing else joined


def restated(finding: Finding, figures: NoiseFigures | None, settings: Settings) -> Finding:
    """Return a finding with the figures of its noise, and with what those mean in its message."""
    if figures is None:
        return finding
    finding = replace(finding, noise=figures)
    if figures.status is NoiseStatus.MEASURED:
        message = f"{finding.message}; {times(figures.times or 0)} its own noise"
        return replace(finding, message=message)
    if finding.verdict is not Verdict.DIFFERENT or not settings.noise or settings.bitwise:
        return finding
    if figures.status is NoiseStatus.SWALLOWED:
        return replace(finding, verdict=Verdict.ERROR, reason=SWALLOWED, message=_SWALLOWED)
    message = f"{finding.message}; `noise` gives it no tolerance, since {figures.problem}"
    return replace(finding, message=message)


def _judge(
    r: Values, c: Values, noise: Noise, factor: float, remeasure: Callable[[Values], Deviation]
) -> Judged:
    """Judge two blocks of floats. `remeasure` gives the kernel the elements at some positions."""
    within, unjudged, reading = noise.excuses(r, c, factor)
    rest = remeasure(np.flatnonzero(~within))
    if rest.mismatches and (unjudged != within).any():
        return Judged(rest, remeasure(np.flatnonzero(~unjudged)).mismatches, reading)
    return Judged(rest, rest.mismatches, reading)


def _allowing_for(
    found: Deviation, judged: Judged, figures: NoiseFigures, settings: Settings
) -> tuple[Deviation, NoiseFigures]:
    """Return a deviation whose mismatches are only those that the noise does not excuse."""
    if figures.status is NoiseStatus.SWALLOWED and judged.proven:
        problem = "its noise swamps it, and the error is far beyond even that noise"
        figures = NoiseFigures(NoiseStatus.UNMEASURED, problem=problem)
    if not settings.noise or settings.bitwise:
        return found, figures
    failing = [sample for sample in judged.rest.worst if sample.fails]
    places = {sample.index for sample in failing}
    passing = [replace(x, fails=False) for x in found.worst if x.index not in places]
    worst = tuple([*failing, *passing][:WORST_KEPT])
    return replace(found, mismatches=judged.rest.mismatches, worst=worst), figures


def _sorted_by_kind(
    numbers: PairedNumbers, settings: Settings
) -> tuple[PairedNumbers, PairedNumbers]:
    """Return the numbers that differ: those that no tolerance applies to, and the others."""
    differs = numbers.differs()
    is_count = numbers.are_integers() & (not settings.integers)
    return numbers.at(differs & is_count), numbers.at(differs & ~is_count)


def _of_some(numbers: PairedNumbers, settings: Settings) -> Callable[[Values], Deviation]:
    return lambda chosen: measure_numbers(numbers.at(chosen), settings)


def _as_relative(figures: NoiseFigures, smallest: float) -> NoiseFigures:
    """State the noise of a series that passes near zero as that of a remainder."""
    if figures.status is NoiseStatus.MEASURED and figures.scaled and figures.scaled > _RELATIVE:
        return replace(figures, scaled=None, remainder=figures.scaled * smallest)
    return figures
