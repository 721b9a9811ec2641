"""Judges errors against the noise that their type suggests, where no control has measured it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from reprokit.core.diagnosis import growth, phrases, suggestions
from reprokit.core.diagnosis.growth import LEAP, SATURATED, STEADY, Break, Scale
from reprokit.core.diagnosis.mismatches import rearranged
from reprokit.core.diagnosis.phrases import times
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diagnosis.rounds import (
    Event,
    History,
    RoundFindings,
    clues_of,
    drift_of,
    scale_of,
    size_of,
)
from reprokit.core.finding import Finding
from reprokit.core.stored import to_json

RESIDUAL = 1e-7
"""A number in a log that is smaller than this may be a residual."""
_MOSTLY_ROUNDING = "which is mostly rounding error and so has a large relative error"
HOW_TO_MEASURE = (
    "It could also be amplified rounding or a solver's tolerance. To test for rounding, add the "
    "rule `noise: true`; to test the tolerance, list a tighter one under `controls`."
)
PARTED = (
    "No tolerance can judge the later rounds. Replay each from the reference's checkpoint with "
    "`resume: {replay: true}`, or compare the runs' statistics with `ensemble`."
)


def horizon(variables: Mapping[str, History], count: int) -> int:
    """Return the position of the round at which the runs have parted, or the number of rounds."""
    findings = (item for history in variables.values() for item in history.items())
    return min((i for i, finding in findings if drift_of(finding) >= SATURATED), default=count)


def leaps(
    variables: Mapping[str, History], count: int, horizon: int, replayed: bool
) -> Iterator[Event]:
    """Yield an event wherever a variable's error grows faster than rounding explains."""
    count = min(count, horizon + 1)
    breaks: dict[str, list[Break]] = {}
    # What a variable may have caught from the others, while those were still steady.
    around = [0.0] * count
    for name, history in variables.items():
        errors = [size_of(history[i]) if i in history else 0.0 for i in range(count)]
        scale = max(map(scale_of, history.values()), key=lambda scale: scale.precision)
        breaks[name] = list(growth.breaks(errors, scale, inherited=not replayed))
        steady = breaks[name][0].position if breaks[name] else count
        for i in history.keys() & range(steady):
            around[i] = max(around[i], drift_of(history[i]))
    for name, history in variables.items():
        for broken in breaks[name]:
            others = max(around[: broken.position + 1])
            found = rearranged(broken.position, history[broken.position])
            yield found or _leap(broken, history, others, has_rounds=count > 1)


def _leap(broken: Break, history: History, others: float, *, has_rounds: bool) -> Event:
    """Judge one break. `others` is how far the other variables had drifted by then."""
    finding = history[broken.position]
    evidence, clues = _leap_evidence(broken, scale_of(finding)), clues_of(finding)
    if clues.values:
        reference, candidate = clues.values
        evidence += f", at line {clues.line}: {reference} against {candidate}"
        if abs(reference) < RESIDUAL and abs(candidate - reference) < RESIDUAL**2:
            evidence += f"; but so small a number may be a residual, {_MOSTLY_ROUNDING}"
            advice = (
                "If it is a residual, give it an `atol`, or measure its noise with `noise: true`."
            )
            return Event(broken.position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
    if broken.error <= STEADY * others:
        evidence += (
            f"; but other variables had drifted to {others:.2g} by then, and may be the cause"
        )
    elif others and broken.certain and _may_be_residual(history, broken.position):
        evidence += f"; but a single number may be a residual, {_MOSTLY_ROUNDING}"
    elif broken.certain:
        advice = f"{phrases.where_to_look(has_rounds)} {HOW_TO_MEASURE}"
        return Event(broken.position, DiagnosisKind.JUMP, finding, evidence, advice)
    if broken.before:
        advice = "Write checkpoints more often, or replay each round with `resume: {replay: true}`."
    else:
        advice = "Check whether the computation loses digits there, as when large terms cancel."
    advice += " The rule `noise: true` measures how far rounding alone moves it."
    return Event(broken.position, DiagnosisKind.UNKNOWN, finding, evidence, advice)


def _leap_evidence(broken: Break, scale: Scale) -> str:
    if broken.before:
        rate = (
            f"a growth of {broken.rate:.2g} times a round" if broken.rate >= 1.05 else "no growth"
        )
        return (
            f"has an error that leaps from {broken.before:.2g} to {broken.error:.2g} of its scale, "
            f"where earlier rounds showed {rate}"
        )
    if math.isinf(broken.error):
        return "has an infinite relative error, as when the reference is zero"
    unit = "last printed digit" if scale.printed else "type's precision"
    return (
        f"is off by {broken.error:.2g} of its scale as soon as it differs, which is "
        f"{times(broken.error / scale.precision)} its {unit}"
    )


def blind_spots(variables: Mapping[str, History], horizon: int) -> Iterator[Event]:
    """Yield the errors that look like rounding only since a scale or few digits hide the rest."""
    for history in variables.values():
        for position, finding in history.items():
            if position > horizon:
                continue
            scale, size, own = scale_of(finding), size_of(finding), _own_error(finding)
            wholesale = position == min(history) and _mostly_differs(finding)
            if not drift_of(finding) and (size >= SATURATED or (wholesale and scale.coarse)):
                evidence = (
                    f"is off by {size:.2g} of its scale, but too few digits are printed to tell "
                    "rounding from a fault"
                )
                advice = "Print more digits."
                yield Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
            elif own > scale.beyond and scale.dwarfs(size):
                evidence = (
                    f"has a value with a relative error of {own:.2g}, which the far larger values "
                    "in its array would hide"
                )
                advice = (
                    "Mask any fill values, or store quantities of very different sizes in separate "
                    "arrays."
                )
                yield Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)


def _mostly_differs(finding: Finding) -> bool:
    """Whether more than half of its values differ, and there are enough for that to mean much."""
    count = finding.count or 0
    return count > 3 and 2 * (finding.differing or 0) > count


def _own_error(finding: Finding) -> float:
    """Return the error of the worst element, over the element itself."""
    if not finding.worst:
        return 0.0
    reference = to_json(finding.worst[0].reference)
    if isinstance(reference, float) and reference:
        return float(finding.worst[0].error) / abs(reference)
    return 0.0


def _may_be_residual(history: History, position: int) -> bool:
    """Whether it is a lone number, and so its own scale, whose absolute error does not leap too."""
    errors = {i: float(finding.max_abs or 0.0) for i, finding in history.items()}
    earlier = max((error for i, error in errors.items() if i < position), default=math.inf)
    leaps = earlier > 0 and errors[position] > LEAP * earlier
    return history[position].count == 1 and not leaps


def rounding(
    rounds: Sequence[RoundFindings],
    variables: Mapping[str, History],
    levels: Sequence[float],
    horizon: int,
    replayed: bool,
) -> Diagnosis:
    """Describe differences that rounding explains, with the rules that would pass them."""
    if not any(levels):
        evidence = "The values are equal, and only their bits differ, as with 0.0 and -0.0."
        return Diagnosis(DiagnosisKind.ROUNDING, None, evidence, "")
    start = next(i for i, level in enumerate(levels) if level)
    peak = max(range(start, min(horizon + 1, len(levels))), key=levels.__getitem__)
    rate = (levels[peak] / levels[start]) ** (1 / max(peak - start, 1))
    first = max((history[start] for history in variables.values() if start in history), key=size_of)
    unit = "the last printed digit" if first.printed else "the type's precision"
    evidence = (
        f"{phrases.subject(rounds, start, first)} begins to differ by {levels[start]:.2g} of its "
        f"scale, {times(levels[start] / scale_of(first).precision)} {unit}"
    )
    if replayed:
        evidence += f", and no replayed round is off by more than {levels[peak]:.2g}"
    elif levels[peak] <= scale_of(first).floor:
        if start < len(rounds) - 1:
            evidence += ", and stays as small"
    elif peak > start:
        evidence += f", and grows steadily, {rate:.3g} times a round, to {levels[peak]:.2g}"
        if levels[-1] > 0 and levels[peak] > STEADY * levels[-1]:
            evidence += f", before it shrinks to {levels[-1]:.2g}"
    if horizon < len(rounds):
        parted, rules = rounds[horizon].round, None
        evidence += phrases.parted(rounds, horizon)
        advice = PARTED
    else:
        parted, rules = None, suggestions.passing_rules(variables)
        advice = f"These rules would pass it with a margin of {suggestions.MARGIN} times."
    return Diagnosis(
        DiagnosisKind.ROUNDING,
        rounds[start].round,
        f"{evidence}.",
        advice,
        rate,
        parted,
        rules,
        path=first.path,
    )
