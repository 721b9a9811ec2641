"""Compares running text: lines are paired by their words, and their numbers go to the kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from reprokit.core.align import lines
from reprokit.core.align.lines import PairingKeys
from reprokit.core.align.paired_lines import LinePair, PairedLines, PairedNumbers
from reprokit.core.blocks import Index
from reprokit.core.compare.judge import judge
from reprokit.core.finding import Clues
from reprokit.core.line_batch import Kind, LineBatch
from reprokit.core.numerics.decimals import as_floats
from reprokit.core.numerics.deviation import WORST_KEPT, Deviation, Sample
from reprokit.core.numerics.kernel import measure, unlike
from reprokit.core.result import Finding
from reprokit.core.rules import Settings
from reprokit.core.tree import Line, Lines

MOST_KINDS = 50
"""So many kinds of line that differ are listed."""
_LINE_SHOWN = 160


class _Farthest(NamedTuple):
    """The two numbers that differ the most for their size."""

    error: float
    clues: Clues | None


class _Differences(NamedTuple):
    """What one pass over two texts found."""

    numbers: Deviation
    changed: Deviation
    """The lines that have other words, or no partner."""
    lines: int
    kinds: list[str]
    """The first line of each kind that differs."""
    clues: Clues | None

    @property
    def faults(self) -> int:
        return self.numbers.mismatches + self.changed.count


def compare_lines(
    path: str, reference: Lines, candidate: Lines, settings: Settings
) -> tuple[Finding, Deviation, int]:
    """Compare two texts. Return the finding, the numbers' deviation and the count of lines."""
    settings = settings_for_single_numbers(settings)
    best = _sweep(reference, candidate, settings, lines.words)
    if best.changed.count and best.numbers.mismatches:
        # The verdict stands. But a line added among others with the same words has shifted those.
        second = _sweep(reference, candidate, settings, _words_and_sizes)
        if second.changed.count and second.faults < best.faults:
            best = second
    numbers, changed, count, kinds, clues = best
    if not changed.count:
        finding = _scaled_by_single_numbers(judge(path, numbers, settings))
        finding = replace(finding, lines=kinds or None)
        if numbers.differing > 1 and numbers.max_rel < math.inf:
            finding = replace(finding, clues=clues)
        return finding, numbers, count
    message = f"{changed.count:,} of {count:,} lines differ in their words or are on one side only"
    if numbers.mismatches:
        message += f", and {numbers.mismatches:,} numbers differ"
    finding = judge(path, changed + numbers, settings, numeric=False)
    return replace(finding, reason="text", message=message, lines=kinds), numbers, count


def _sweep(
    reference: Lines, candidate: Lines, settings: Settings, keys_of: PairingKeys
) -> _Differences:
    """Read both texts once, pairing their lines by `keys_of`."""
    found, changed, count, farthest = Deviation(), Deviation(), 0, _Farthest(0.0, None)
    kinds: dict[Kind, str] = {}
    for batch in lines.in_batches(reference, candidate, keys_of):
        numbers, others = batch.numbers(), batch.unlike()
        found += measure_numbers(numbers, settings)
        if len(others):
            first = map(batch.lines, others[:WORST_KEPT].tolist())
            changed += unlike(len(others), tuple(map(_changed_line, first)))
        count += len(batch)
        differing = numbers.at(numbers.differs())
        _add_kinds(kinds, batch, differing)
        farthest = max(farthest, _largest_relative_error(differing), key=attrgetter("error"))
    return _Differences(found, changed, count, list(kinds.values()), farthest.clues)


def _add_kinds(kinds: dict[Kind, str], batch: PairedLines, differing: PairedNumbers) -> None:
    """Add the first line of each new kind that differs, up to `MOST_KINDS`."""
    is_suspect = ~batch.is_alike
    is_suspect[differing.pairs] = True
    pairs = np.flatnonzero(is_suspect) if len(kinds) < MOST_KINDS else np.empty(0, int)
    for pair, kind in zip(pairs.tolist(), batch.kinds(pairs), strict=True):
        if kind in kinds or len(kinds) == MOST_KINDS:
            continue
        texts = batch.texts(pair)
        if not batch.is_alike[pair] or texts[0] != texts[1]:  # NaN differs from itself
            kinds[kind] = texts[0].strip()[:_LINE_SHOWN]


def _largest_relative_error(numbers: PairedNumbers) -> _Farthest:
    """Find the number with the largest relative error, of which the diagnosis speaks."""
    if not len(numbers):
        return _Farthest(0.0, None)
    r, c = as_floats(numbers.reference.values), as_floats(numbers.candidate.values)
    with np.errstate(all="ignore"):
        errors = np.fmax(np.abs(c - r) / np.maximum(np.abs(r), np.abs(c)), 0.0)
    worst = int(errors.argmax())
    line = numbers.lines.number(numbers.pairs[worst])
    return _Farthest(errors[worst], Clues(line=line, values=(r.item(worst), c.item(worst))))


def _words_and_sizes(batch: LineBatch) -> list[Hashable]:
    sizes = [x if isinstance(x, int) else f"{x:.2e}" for x in batch.numbers.to_list()]
    spans = pairwise(batch.starts.tolist())
    return [(kind, *sizes[a:b]) for kind, (a, b) in zip(batch.kinds, spans, strict=True)]


def _scaled_by_single_numbers(finding: Finding) -> Finding:
    """Restate `scaled` with each number as its own scale, and drop the norms."""
    if not finding.would_pass or finding.max_rel is None:
        return finding
    scaled = finding.max_rel / (1 - finding.max_rel) if finding.max_rel < 1 else math.inf
    kept = {
        k: v for k, v in finding.would_pass.items() if k not in ("scaled", "l2", "log_energy_ratio")
    }
    if scaled < math.inf:
        kept["scaled"] = scaled
    return replace(finding, scaled=scaled, would_pass=kept)


def settings_for_single_numbers(settings: Settings) -> Settings:
    """Turn `scaled` and the norms into the `rtol` that they come to for a single number.

    The numbers in a log have no common scale, so a large one must not excuse a small one.
    """

    def of_reference(limit: float) -> float:
        return limit / (1 + limit)

    if not settings.judges_elements:
        limits = [] if settings.l2 is None else [of_reference(settings.l2)]
        if settings.log_energy_ratio is not None:
            limits.append(-math.expm1(-settings.log_energy_ratio / 2))
        return replace(settings, rtol=min(limits), l2=None, log_energy_ratio=None)
    if settings.scaled:
        rtol = max(settings.rtol or 0.0, of_reference(settings.scaled))
        return replace(settings, rtol=rtol, scaled=None)
    return settings


def _label(reference: Line | None, candidate: Line | None) -> str:
    if reference and candidate:
        if candidate.number == reference.number:
            return f"line {reference.number}"
        return f"line {reference.number} against {candidate.number}"
    if reference:
        return f"line {reference.number} of the reference"
    assert candidate
    return f"line {candidate.number} of the candidate"


def _changed_line(pair: LinePair) -> Sample:
    reference, candidate = (line.text if line else "(no line)" for line in pair)
    number = next(line.number for line in pair if line)
    return Sample((number,), reference, candidate, math.inf, True, _label(*pair))


def measure_numbers(numbers: PairedNumbers, settings: Settings) -> Deviation:
    """Measure the numbers of paired lines. An index is (line, position), both from 1."""
    total = Deviation()
    if not len(numbers):
        return total
    is_wide = numbers.reference.are_wide() | numbers.candidate.are_wide()
    is_whole = numbers.are_integers()
    by_dtype = {np.float64: ~is_wide & ~is_whole, np.int64: ~is_wide & is_whole, object: is_wide}
    for dtype, chosen in by_dtype.items():
        if chosen.any():
            total += _measure_as(dtype, numbers.at(chosen), settings)
    return total


def _measure_as(dtype: type, numbers: PairedNumbers, settings: Settings) -> Deviation:
    """Measure numbers which one NumPy type holds exactly on both sides."""

    @cache
    def lines_at(index: Index) -> tuple[Line, Line]:
        reference, candidate = numbers.lines.lines(numbers.pairs[index])
        assert reference
        assert candidate
        return reference, candidate

    def locate(index: Index) -> tuple[Index, str]:
        position, pair = int(numbers.positions[index]), lines_at(index)
        which = f", number {position}" if len(pair[0].values) > 1 else ""
        return (pair[0].number, position), _label(*pair) + which

    sides = numbers.reference.as_type(dtype), numbers.candidate.as_type(dtype)
    found = measure(*sides, settings, printed=True)
    for sample in found.worst:
        sample.line = lines_at(sample.index)[0].text.strip()[:_LINE_SHOWN]
    return found.located(locate)
