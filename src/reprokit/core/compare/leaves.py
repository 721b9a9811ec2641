"""Compares two leaves."""

from __future__ import annotations

import math
import operator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from reprokit.core.align.base import Adjustment, Aligned
from reprokit.core.arrays import incompatibility
from reprokit.core.blocks import Block, Index, unravel
from reprokit.core.compare import digests, special_leaves, with_noise
from reprokit.core.compare.judge import judge, rejudged
from reprokit.core.compare.running_text import compare_lines
from reprokit.core.diagnosis.growth import Scale
from reprokit.core.evidence import clues, pictures
from reprokit.core.evidence.budget import Budget
from reprokit.core.finding import Clues
from reprokit.core.noise.model import RoundNoise
from reprokit.core.numerics.deviation import Deviation, over_scale
from reprokit.core.numerics.kernel import measure
from reprokit.core.parallel import blockwise
from reprokit.core.place import Place, in_attribute, path_of
from reprokit.core.result import Finding, Printed, Result, Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import NUMBER, Array, Digest, Lines, Node, Values

if TYPE_CHECKING:
    from reprokit.core.mesh.views import OnMesh


def compare_leaves(
    place: Place,
    aligned: Aligned,
    settings: Settings,
    budget: Budget,
    noise: RoundNoise | None = None,
) -> Result:
    """Compare two arrays, two texts or two digests."""
    reference, candidate = aligned.reference, aligned.candidate
    if doubt := special_leaves.doubtful_gap(reference, candidate):
        return Result([Finding(path_of(place), Verdict.ERROR, "unreadable", doubt)], [])
    reference, candidate = special_leaves.with_strings(reference, candidate)
    trimmed = None if settings.bitwise else special_leaves.without_junk(reference, candidate)
    result = _compare(place, *(trimmed or (reference, candidate)), aligned, settings, budget, noise)
    if trimmed:
        result.findings.append(
            Finding(path_of(place), Verdict.IGNORED, "ignored", special_leaves.JUNK)
        )
    return result


def _compare(
    place: Place,
    reference: Node,
    candidate: Node,
    aligned: Aligned,
    settings: Settings,
    budget: Budget,
    noise: RoundNoise | None,
) -> Result:
    is_attribute = in_attribute(place)
    finding: Finding | None
    if isinstance(reference, Digest) and isinstance(candidate, Digest):
        finding = digests.judge(path_of(place), reference, candidate, settings)
        findings = [finding] if settings.only or finding.verdict is not Verdict.IDENTICAL else []
        return Result(findings, [], compared=1, values=0 if is_attribute else reference.size)
    if isinstance(reference, Lines) and isinstance(candidate, Lines):
        finding, found, values = compare_lines(path_of(place), reference, candidate, settings)
        if noise and found.differing and finding.reason == "values":
            found, figures = with_noise.of_texts(
                found, (reference, candidate), settings, noise, place
            )
            finding = with_noise.restated(rejudged(finding, found, settings), figures, settings)
    else:
        assert isinstance(reference, Array)
        assert isinstance(candidate, Array)
        if problem := incompatibility(reference, candidate, settings):
            return Result([Finding(path_of(place), Verdict.DIFFERENT, *problem)], [], compared=1)
        found, finding = measure_arrays(reference, candidate, settings), None
        figures = None
        if noise and found.differing and reference.numeric:
            own = noise.at(place)
            found, figures = with_noise.of_arrays(found, reference, candidate, settings, own)
        worst = found.worst[0].index if found.worst else ()
        for locate in aligned.locators:
            found = found.located(locate)
        if label := reference.label:
            found = found.located(lambda index: (index, label(index)))
        values = 0 if reference.incidental else found.count - found.shared_masks
        retyped = reference.type != candidate.type
        if found.differing or aligned.adjustments or settings.only or retyped:
            finding = judge(path_of(place), found, settings, reference.numeric)
            finding = with_noise.restated(finding, figures, settings)
            finding = _qualified(finding, (reference.type, candidate.type), aligned.adjustments)
            finding = _with_picture(finding, reference, candidate, worst, budget)

    findings, warnings = [], []
    if finding and finding.scaled is not None and found.differing:
        finding = _with_clues(finding, found, reference, candidate, budget)
    if finding and (settings.only or finding.verdict is not Verdict.IDENTICAL):
        findings.append(finding)
    if nans := found.shared_nans:
        warnings.append(
            f"{path_of(place)}: NaN on both sides in {nans:,} of {found.count:,} values"
        )
    printed = (
        _printed_digits(reference, candidate, found)
        if reference.digits or candidate.digits
        else None
    )
    return Result(findings, warnings, 1, 0 if is_attribute else values, printed)


def _qualified(
    finding: Finding, types: tuple[str, str], adjustments: tuple[Adjustment, ...]
) -> Finding:
    """Say in a finding that the types differ or the values were adjusted: `close` at best."""
    if not finding.differing and types[0] != types[1] and NUMBER not in types:
        message = f"equal values, stored as {types[0]} and {types[1]}"
        finding = replace(finding, verdict=Verdict.CLOSE, reason="dtype", message=message)
    for adjustment in adjustments:
        finding = replace(finding, message=f"{adjustment.description}, {finding.message}")
        if finding.verdict is Verdict.IDENTICAL:
            finding = replace(finding, verdict=Verdict.CLOSE, reason=adjustment.reason)
    return finding


def _with_picture(
    finding: Finding, reference: Array, candidate: Array, worst: Index, budget: Budget
) -> Finding:
    """Add a picture to a finding that fails, if the budget allows."""
    fails = finding.verdict is Verdict.DIFFERENT and finding.scaled is not None
    if not (fails and reference.size > 3 and budget.allows_picture(finding.scaled or 0)):
        return finding
    try:
        if on_mesh := _on_mesh(reference):
            from reprokit.core.evidence import mesh_pictures

            return replace(finding, picture=mesh_pictures.of(on_mesh, candidate, worst))
        return replace(finding, picture=pictures.of(reference, candidate, worst))
    except OverflowError:
        return finding


def _with_clues(
    finding: Finding, found: Deviation, reference: Node, candidate: Node, budget: Budget
) -> Finding:
    """Add the values' precision, and clues if they differ by more than rounding."""
    scale = Scale(*clues.precision(reference, candidate, found.worst))
    finding = replace(finding, precision=scale.precision, printed=scale.printed or None)
    noise = 0.0 if found.integers else scale.beyond * found.scale
    if not (isinstance(reference, Array) and isinstance(candidate, Array) and reference.size > 1):
        return finding
    if not found.unlike and noise < found.max_abs < math.inf and budget.allows_clues():
        if on_mesh := _on_mesh(reference):
            from reprokit.core.evidence import mesh_pictures

            return replace(finding, clues=mesh_pictures.clues(on_mesh, candidate))
        seen = Clues()
        with suppress(OverflowError):  # numbers in text may be beyond float64
            seen = clues.examine(reference, candidate, found.max_abs, noise)
        return replace(finding, clues=seen)
    return finding


def _on_mesh(array: Array) -> OnMesh | None:
    """Return an array if it lies on a mesh. Any other diff starts sooner without that code."""
    return cast("OnMesh", array) if hasattr(array, "rows") else None


def _printed_digits(reference: Node, candidate: Node, found: Deviation) -> Printed:
    """Say how many significant digits were printed, and how many of them agree."""
    digits = min(node.digits for node in (reference, candidate) if node.digits)
    if not found.max_rel:
        return Printed(digits, digits, None)
    return Printed(digits, digits, min(digits, int(-math.log10(min(found.max_rel, 1)))))


def measure_arrays(reference: Array, candidate: Array, settings: Settings) -> Deviation:
    """Stream two arrays of one shape through the kernel."""

    def sweep(scale: float | None) -> Deviation:
        def part(block: Block, r: Values, c: Values) -> Deviation:
            return measure(
                r, c, settings, numeric=numeric, printed=printed, scale=scale, start=block.start
            )

        total = blockwise.over(reference, candidate, part, operator.add) or Deviation()
        return total.located(lambda index: (unravel(index[0], reference.shape), None))

    numeric = reference.numeric
    printed = reference.type == candidate.type == NUMBER
    first = sweep(None)
    if not (settings.scaled and first.mismatches):
        return first
    if over_scale(first.max_unexcused, first.scale) > settings.scaled:
        return sweep(first.scale)  # only a failure pays for the exact count of mismatches
    excused = tuple(replace(sample, fails=False) for sample in first.worst)
    return replace(first, mismatches=0, max_unexcused=0.0, worst=excused)
