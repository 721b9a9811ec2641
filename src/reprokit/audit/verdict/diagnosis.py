"""Diagnoses each comparison, in the light of the case's repeats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.report import wording
from reprokit.report.results import AxisValues, ComparisonResult, FirstDifference, Role

_TIME = "If that is a time, set its line aside with `ignore_lines`."
_RACE = "Look for a race, an unseeded stream, uninitialised memory, or a time among the outputs."
_MEND = "Mend the errors."
_NO_AXES = {role.value for role in Role if role is not Role.VARY}


def explain(
    comparison: ComparisonResult, ranks: int, case: Sequence[ComparisonResult]
) -> Diagnosis:
    """Diagnose one of a case's comparisons. `ranks` is the larger count of its two runs."""
    if not comparison.first_bit_difference:
        if comparison.errors:
            evidence = "Nothing that could be compared differs, but not all could."
            return Diagnosis(DiagnosisKind.UNKNOWN, None, evidence, _MEND)
        return diagnose([])
    layouts = [_layout(comparison.against), _layout(comparison.varies)]
    others = [comparison] if comparison.role is Role.REPEAT else case
    for layout in layouts:
        for repeat in (c for c in others if c.role is Role.REPEAT and c.against == layout):
            if repeat.first_bit_difference:
                blames_no_axis = not layout or (repeat is not comparison and layout == layouts[0])
                return _nondeterministic(layout, repeat.first_bit_difference, blames_no_axis)
    found = diagnose(comparison.rounds, ranks=ranks, replayed=comparison.free_rounds is not None)
    if found.kind is DiagnosisKind.ROUNDING and comparison.errors:
        evidence = f"{found.evidence} But not all could be compared."
        return Diagnosis(DiagnosisKind.UNKNOWN, found.round, evidence, _MEND)
    if found.rules is None:
        return found
    varies, against = comparison.varies, comparison.against
    names = [name for name in {**varies, **against} if varies.get(name) != against.get(name)]
    when = names[0] if len(names) == 1 else names
    return replace(found, rules=[replace(rule, when=when) for rule in found.rules])


def _layout(settings: AxisValues) -> AxisValues:
    return {name: value for name, value in settings.items() if name not in _NO_AXES}


def _nondeterministic(
    layout: AxisValues, first: FirstDifference, blames_no_axis: bool
) -> Diagnosis:
    evidence = f"Two runs of {wording.settings(layout)} differ {wording.moment(first)}."
    if blames_no_axis:
        evidence += " So nothing can be put down to an axis."
    advice = _RACE if first.line is None else f"{_TIME} {_RACE}"
    return Diagnosis(DiagnosisKind.NONDETERMINISTIC, first.round, evidence, advice)
