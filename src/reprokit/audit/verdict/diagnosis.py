"""Diagnoses each comparison, in the light of the case's repeats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from reprokit.core.diagnosis import measured
from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diagnosis.rounds import PlainRound, RoundFindings, histories, variable
from reprokit.core.ensemble.records import EnsembleFigures
from reprokit.core.finding import Finding
from reprokit.report import wording
from reprokit.report.results import AxisValues, ComparisonResult, FirstDifference, Role

_AUTO = "`--auto`, or `auto: true` in a config, sets dates, timings and their like aside."
_RACE = (
    "Look for a race, an unseeded random generator, uninitialised memory, or a time among the "
    "outputs."
)
_MEND = "Fix the errors first."
_NO_AXES = {role.value for role in Role if role is not Role.VARY}

_Varying = Mapping[str, Sequence[tuple[int, Finding]]]
"""The findings of each variable that does not repeat, with the positions of their rounds."""


def explain(
    comparison: ComparisonResult,
    ranks: int,
    case: Sequence[ComparisonResult],
    *,
    has_auto: bool = False,
) -> Diagnosis:
    """Diagnose one of a case's comparisons. `ranks` is the larger count of its two runs."""
    if comparison.ensemble:
        return _of_ensemble(comparison, comparison.ensemble)
    if not comparison.first_bit_difference:
        if comparison.errors:
            evidence = "No difference was found, but not everything could be compared."
            return Diagnosis(DiagnosisKind.UNKNOWN, None, evidence, _MEND)
        return diagnose([])
    layouts = [_layout(comparison.against), _layout(comparison.varies)]
    others = [comparison] if comparison.role is Role.REPEAT else case
    repeats = [
        (repeat, _varying(repeat))
        for layout in layouts
        for repeat in others
        if repeat.role is Role.REPEAT and repeat.against == layout
    ]
    for repeat, varying in repeats:
        if varying:
            found = _nondeterministic(repeat, varying)
            if not has_auto:
                found = replace(found, advice=f"{found.advice} {_AUTO}")
            if repeat is comparison:
                return found
            names = {name for _, of_one in repeats for name in of_one}
            return replace(found, rest=_diagnosed(comparison, _without(comparison, names), ranks))
    return _diagnosed(comparison, comparison.rounds, ranks)


def _of_ensemble(comparison: ComparisonResult, found: EnsembleFigures) -> Diagnosis:
    runs = f"{wording.counted(found.candidates, 'candidate')} against {found.members} members"
    chance = f"at a false-alarm rate of {found.alpha:.2g}"
    if first := comparison.first_failure:
        is_shift = any(one.fails and one.variable == first.path for one in found.variables)
        if not is_shift:
            evidence = f"{first.path} differs: {first.message}."
            return Diagnosis(DiagnosisKind.STRUCTURE, None, evidence, "", path=first.path)
        evidence = (
            f"With {runs}, a shift of more than {found.limit:.2g} times the members' spread is "
            f"more than chance explains, {chance}."
        )
        advice = "Look at how the two settings differ in computing that variable."
        return Diagnosis(
            DiagnosisKind.JUMP, None, evidence, advice, path=first.path, is_certain=True
        )
    if comparison.errors:
        return Diagnosis(
            DiagnosisKind.UNKNOWN, None, f"With {runs}, the test reached no verdict.", _MEND
        )
    worst = found.variables[0]
    evidence = (
        f"With {runs}, no statistic is further off than chance explains, {chance}. A shift of "
        f"{found.sees:.2g} times the members' spread would have been seen 9 times in 10. The "
        f"furthest off is the {worst.statistic} of {worst.variable}, for which such a shift is "
        f"{found.sees * worst.spread:.2g}."
    )
    return Diagnosis(DiagnosisKind.HARMLESS, None, evidence, "", path=worst.variable)


def _diagnosed(
    comparison: ComparisonResult, rounds: Sequence[RoundFindings], ranks: int
) -> Diagnosis:
    """Diagnose these rounds of a comparison, with rules that hold for such comparisons alone."""
    found = diagnose(rounds, ranks=ranks, replayed=comparison.free_rounds is not None)
    is_benign = found.kind in (DiagnosisKind.ROUNDING, DiagnosisKind.HARMLESS)
    if is_benign and comparison.errors > sum(f.is_swallowed for f in comparison.every_finding):
        evidence = f"{found.evidence} But not everything could be compared."
        return Diagnosis(DiagnosisKind.UNKNOWN, found.round, evidence, _MEND)
    if found.rules is None:
        return found
    varies, against = comparison.varies, comparison.against
    names = [name for name in {**varies, **against} if varies.get(name) != against.get(name)]
    when = names[0] if len(names) == 1 else names
    return replace(found, rules=[replace(rule, when=when) for rule in found.rules])


def _layout(settings: AxisValues) -> AxisValues:
    return {name: value for name, value in settings.items() if name not in _NO_AXES}


def _varying(repeat: ComparisonResult) -> _Varying:
    """Return what differs between two runs of the same settings, other than by its own noise."""
    beyond = {
        name: [item for item in findings if not measured.is_only_noise(item[1])]
        for name, findings in histories(repeat.rounds).items()
    }
    return {name: findings for name, findings in beyond.items() if findings}


def _without(comparison: ComparisonResult, names: set[str]) -> list[PlainRound]:
    return [
        PlainRound(
            part.round,
            [f for f in part.findings if variable(f.path, part.spelling) not in names],
            part.spelling,
        )
        for part in comparison.rounds
    ]


def _nondeterministic(repeat: ComparisonResult, varying: _Varying) -> Diagnosis:
    position, finding = min((findings[0] for findings in varying.values()), key=lambda x: x[0])
    first = FirstDifference.of(repeat.rounds[position].round, finding)
    evidence = f"Two runs of {wording.settings(repeat.against)} differ {wording.moment(first)}."
    if not repeat.against:
        evidence += " So the setting that was varied cannot be blamed for differences there."
    places = []
    for name, findings in varying.items():
        place = name.removeprefix("/") or "."
        lines = dict.fromkeys(line for _, one in findings for line in one.lines or ())
        places += [f'{place}, in "{line}"' for line in lines] or [place]
    return Diagnosis(
        DiagnosisKind.NONDETERMINISTIC,
        first.round,
        evidence,
        _RACE,
        path=first.path,
        varying=places,
    )
