"""Tells from the findings whether a difference is rounding or a bug.

Calling a bug rounding is the worst mistake, and `unknown` is no mistake. A diagnosis only explains
the findings: the rules give the verdict.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reprokit.core.diagnosis import assumed, measured, mismatches, phrases
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diagnosis.rounds import (
    Event,
    History,
    RoundFindings,
    histories,
    is_measurable,
    size_of,
    variable,
)
from reprokit.core.finding import Finding, Verdict

_PRECEDENCE = (
    DiagnosisKind.NONFINITE,
    DiagnosisKind.REORDERED,
    DiagnosisKind.SIGN,
    DiagnosisKind.STRUCTURE,
    DiagnosisKind.JUMP,
    DiagnosisKind.UNKNOWN,
)


def diagnose(
    rounds: Sequence[RoundFindings], *, ranks: int = 1, replayed: bool = False
) -> Diagnosis:
    """Say what the differences in these rounds look like, and which round shows it first.

    `ranks` is the larger count of the two sides. If `replayed`, each round began from the
    reference's state.
    """
    differing = _those_that_count(histories(rounds))
    if not differing:
        evidence = "Every compared value has the same bits."
        return Diagnosis(DiagnosisKind.IDENTICAL, None, evidence, "")
    count, levels = len(rounds), [0.0 for _ in rounds]
    variables: dict[str, History] = {}
    for name, findings in differing.items():
        for position, finding in findings:
            if is_measurable(finding):
                variables.setdefault(name, {})[position] = finding
                levels[position] = max(levels[position], size_of(finding))

    known = {name: found for name, found in variables.items() if measured.is_measured(found)}
    parted = measured.horizon(known, count)
    jumps = {
        name: list(measured.jumps(found, parted, has_rounds=count > 1))
        for name, found in known.items()
    }
    # What is neither within its noise nor clearly beyond it is judged as if there were no controls.
    doubtful = {
        name: found
        for name, found in variables.items()
        if not (name in known and (jumps[name] or measured.is_explained(found, parted)))
    }
    horizon = count if replayed else min(parted, assumed.horizon(doubtful, count))
    drifts = list(itertools.accumulate(levels, max))
    events = [
        *(event for found in jumps.values() for event in found),
        *measured.reconsidered(assumed.leaps(doubtful, count, horizon, replayed), doubtful),
        *filter(
            None,
            (
                mismatches.event(i, finding, drifts[i] if i <= horizon else None, ranks)
                for findings in differing.values()
                for i, finding in findings
            ),
        ),
        *assumed.blind_spots(doubtful, horizon),
    ]
    if events:
        return _of_events(rounds, events, differing, ranks)
    if known and len(known) == len(variables):
        return _harmless(rounds, known, parted, replayed)
    return assumed.rounding(rounds, variables, levels, horizon, replayed)


def _those_that_count(
    differing: Mapping[str, list[tuple[int, Finding]]],
) -> Mapping[str, list[tuple[int, Finding]]]:
    """Keep the variables that fail in some round, if any does. The others explain nothing."""
    failing = {
        name: findings
        for name, findings in differing.items()
        if any(finding.verdict.failed for _, finding in findings)
    }
    return failing or differing


def _harmless(
    rounds: Sequence[RoundFindings], variables: Mapping[str, History], parted: int, replayed: bool
) -> Diagnosis:
    """Describe what the noise explains. It takes no control of the user's to explain rounding."""
    found = measured.within_noise(rounds, variables, parted)
    if found.kind is not DiagnosisKind.HARMLESS:
        return found
    count = len(rounds)
    doubts = [
        *assumed.leaps(variables, count, count, replayed),
        *assumed.blind_spots(variables, count),
    ]
    if doubts:
        return found
    evidence = found.evidence.replace(measured.beyond_rounding(found.control), "")
    return replace(found, kind=DiagnosisKind.ROUNDING, evidence=evidence, control=None)


def _of_events(
    rounds: Sequence[RoundFindings],
    events: list[Event],
    differing: Mapping[str, list[tuple[int, Finding]]],
    ranks: int,
) -> Diagnosis:
    """Describe the first thing that rounding does not explain."""
    # A doubt early on does not outweigh a certainty later.
    events = [event for event in events if event.kind is not DiagnosisKind.UNKNOWN] or events
    failures = [item for found in differing.values() for item in found if _fails(item[1])]
    first_failure = min((position for position, _ in failures), default=None)
    events = [e for e in events if e.position == first_failure and _fails(e.finding)] or events
    first = min(event.position for event in events)
    earliest = [event for event in events if event.position == first]
    event = _most_telling([event for event in earliest if _fails(event.finding)] or earliest)
    finding, advice = event.finding, event.advice
    evidence = f"{phrases.subject(rounds, first, finding)} {event.evidence}"
    times = (measured.times_of(finding) or None) if is_measurable(finding) else None
    if times and "its own noise" not in evidence and event.kind is not DiagnosisKind.STRUCTURE:
        evidence += f"; that is {phrases.times(times)} its own noise"
    if event.kind in (DiagnosisKind.JUMP, DiagnosisKind.UNKNOWN):
        evidence += phrases.where(finding, ranks)
    if not _fails(finding):
        history = differing[variable(finding.path, rounds[first].spelling)]
        if later := [(i, x) for i, x in history if i > first and _fails(x)]:
            evidence += f". {phrases.subject(rounds, *later[0])} then fails the rules"
    is_certain = None
    if event.kind is DiagnosisKind.JUMP:
        is_certain = bool(times) or phrases.is_local(finding, ranks)
        advice = advice.removesuffix(f" {assumed.HOW_TO_MEASURE}") if is_certain else advice
        advice += phrases.other_stream(finding)
    elif event.kind is DiagnosisKind.REORDERED:
        advice = mismatches.key_advice(earliest)
    return Diagnosis(
        event.kind,
        rounds[first].round,
        f"{evidence}.",
        advice,
        path=finding.path,
        times=times,
        is_certain=is_certain,
    )


def _most_telling(events: list[Event]) -> Event:
    """Choose the event that best explains a round.

    Beside numbers that jump, another order, sign or word does not explain it.
    """
    if any(event.kind is DiagnosisKind.JUMP for event in events):
        rearranged = DiagnosisKind.REORDERED, DiagnosisKind.SIGN
        events = [e for e in events if e.kind not in rearranged and not _is_word(e.finding)]

    def rank(event: Event) -> tuple[bool, int, bool, float]:
        finding = event.finding
        kind = _PRECEDENCE.index(event.kind)
        return not mismatches.loses_step(finding), kind, finding.is_remainder, -size_of(finding)

    return min(events, key=rank)


def _fails(finding: Finding) -> bool:
    return finding.verdict is Verdict.DIFFERENT


def _is_word(finding: Finding) -> bool:
    return finding.reason == "values" and finding.max_abs is None
