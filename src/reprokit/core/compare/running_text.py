"""Compares running text: lines are paired by their words, and their numbers go to the kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reprokit.core.align import lines
from reprokit.core.align.lines import LinePair, PairedNumber, PairingKey
from reprokit.core.blocks import Index
from reprokit.core.compare.judge import judge
from reprokit.core.finding import Clues
from reprokit.core.numerics.deviation import WORST_KEPT, Deviation, Sample
from reprokit.core.numerics.kernel import measure, unlike
from reprokit.core.result import Finding
from reprokit.core.rules import Settings
from reprokit.core.tree import Line, Lines, Number

MOST_KINDS = 50
"""So many kinds of line that differ are listed."""
_LINE_SHOWN = 160


class _Differences(NamedTuple):
    """What one pass over two texts found."""

    numbers: Deviation
    changed: Deviation
    """The lines that have other words, or no partner."""
    lines: int
    kinds: list[str]
    """The first line of each kind that differs."""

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
    numbers, changed, count, kinds = best
    if not changed.count:
        finding = _scaled_by_single_numbers(judge(path, numbers, settings))
        finding = replace(finding, lines=kinds or None)
        if numbers.differing > 1 and numbers.max_rel < math.inf:
            finding = replace(finding, clues=_largest_relative_error(reference, candidate))
        return finding, numbers, count
    message = f"{changed.count:,} of {count:,} lines have other words or are on one side only"
    if numbers.mismatches:
        message += f", and {numbers.mismatches:,} numbers differ"
    finding = judge(path, changed + numbers, settings, numeric=False)
    return replace(finding, reason="text", message=message, lines=kinds), numbers, count


def _sweep(
    reference: Lines, candidate: Lines, settings: Settings, key_of: PairingKey
) -> _Differences:
    """Read both texts once, pairing their lines by `key_of`."""
    numbers, changed, count = Deviation(), Deviation(), 0
    kinds: dict[Hashable, str] = {}
    for batch in lines.in_batches(reference, candidate, key_of):
        alike, others = lines.sorted_out(batch)
        numbers += measure_numbers(lines.numbers_of(alike), settings)
        if others:
            changed += unlike(len(others), tuple(map(_changed_line, others[:WORST_KEPT])))
        count += len(batch)
        for r, c in batch:
            line = r or c
            if line and len(kinds) < MOST_KINDS and not (r and c and _are_equal(r, c)):
                kinds.setdefault(line.words, line.text.strip()[:_LINE_SHOWN])
    return _Differences(numbers, changed, count, list(kinds.values()))


def _are_equal(reference: Line, candidate: Line) -> bool:
    same_numbers = reference.text == candidate.text or reference.values == candidate.values
    return same_numbers and reference.words == candidate.words


def _largest_relative_error(reference: Lines, candidate: Lines) -> Clues | None:
    """Find the number with the largest relative error, of which the diagnosis speaks."""
    most, found = 0.0, None
    for r, c in zip(reference.read(), candidate.read(), strict=True):
        if r.text == c.text:
            continue
        for one, other in zip(r.values, c.values, strict=True):
            with suppress(ArithmeticError):
                a, b = float(one), float(other)
                error = abs(b - a) / max(abs(a), abs(b))
                if error > most:
                    most, found = error, Clues(line=r.number, values=(a, b))
    return found


def _words_and_sizes(line: Line) -> Hashable:
    return line.words, *(x if isinstance(x, int) else f"{x:.2e}" for x in line.values)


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


def measure_numbers(numbers: Iterable[PairedNumber], settings: Settings) -> Deviation:
    """Measure the numbers of paired lines. An index is (line, position), both from 1."""
    by_dtype: dict[type, list[PairedNumber]] = {}
    for number in numbers:
        by_dtype.setdefault(_common_dtype(number[0], number[1]), []).append(number)
    total = Deviation()
    for dtype, rows in by_dtype.items():
        reference, candidate, positions, pairs = zip(*rows, strict=True)

        def locate(index: Index) -> tuple[Index, str]:
            position, pair = positions[index[0]], pairs[index[0]]  # noqa: B023
            which = f", number {position}" if len(pair[0].values) > 1 else ""
            return (pair[0].number, position), _label(*pair) + which

        part = measure(
            np.array(reference, dtype), np.array(candidate, dtype), settings, printed=True
        )
        for sample in part.worst:
            sample.line = pairs[sample.index[0]][0].text.strip()[:_LINE_SHOWN]
        total += part.located(locate)
    return total


def _common_dtype(reference: Number, candidate: Number) -> type:
    """Return the NumPy type that holds both numbers exactly."""
    if not all(
        isinstance(number, float) or (isinstance(number, int) and abs(number) <= 2**53)
        for number in (reference, candidate)
    ):
        return object
    return np.int64 if isinstance(reference, int) and isinstance(candidate, int) else np.float64
