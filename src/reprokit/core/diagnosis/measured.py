"""Judges errors against the noise that controls have measured."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from reprokit.core.diagnosis import phrases, suggestions
from reprokit.core.diagnosis.assumed import PARTED
from reprokit.core.diagnosis.mismatches import rearranged
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diagnosis.rounds import Event, History, RoundFindings, size_of
from reprokit.core.finding import Finding, NoiseStatus, Verdict
from reprokit.core.rules import NOISE_FACTOR

FAR = 1e4
"""So many times its noise is a jump, even in one round alone."""


def is_measured(history: History) -> bool:
    """Whether a variable's noise is known in each round in which it differs."""
    known = (NoiseStatus.MEASURED, NoiseStatus.SWALLOWED)
    return all(
        finding.noise.status in known if finding.noise else _is_only_a_sign_of_zero(finding)
        for finding in history.values()
    )


def is_explained(history: History, horizon: int) -> bool:
    """Whether a variable stays within its noise until the runs have parted."""
    earlier = (finding for position, finding in history.items() if position < horizon)
    return all(times_of(finding) <= _factor(finding) for finding in earlier)


def is_only_noise(finding: Finding) -> bool:
    """Whether a finding passes within its measured noise, or that has swallowed it."""
    is_within = is_measured({0: finding}) and times_of(finding) <= _factor(finding)
    return is_within and finding.verdict is not Verdict.DIFFERENT


def horizon(variables: Mapping[str, History], count: int) -> int:
    """Return the position of the first round in which noise has swallowed a variable."""
    findings = (item for history in variables.values() for item in history.items())
    return min((position for position, x in findings if _is_swallowed(x)), default=count)


def times_of(finding: Finding) -> float:
    """Return the multiple of its noise by which a finding is off, or 0 if that is not known."""
    return (finding.noise and finding.noise.times) or 0.0


def jumps(history: History, horizon: int, *, has_rounds: bool) -> Iterator[Event]:
    """Yield the rounds in which a variable is beyond its noise by more than chance.

    Two controls are a small sample. So one round counts alone only if it is the variable's first
    that differs, or is far beyond.
    """
    beyond = {i for i, x in history.items() if i < horizon and _times_widest(x) > _factor(x)}
    for position, finding in history.items():
        is_no_chance = position == min(history) or position + 1 in beyond
        if _times_widest(finding) > FAR or (position in beyond and is_no_chance):
            yield rearranged(position, finding) or _jump(position, finding, has_rounds)


def reconsidered(leaps: Iterable[Event], variables: Mapping[str, History]) -> Iterator[Event]:
    """Pass on the leaps that were found without regard to noise, unless the noise explains them.

    One that it does explain leaves in doubt the round in which its variable is a little beyond.
    """
    history_of = {id(x): history for history in variables.values() for x in history.values()}
    for leap in leaps:
        history = history_of[id(leap.finding)]
        beyond = [(i, x) for i, x in history.items() if times_of(x) > _factor(x)]
        if not is_measured(history) or times_of(leap.finding) > _factor(leap.finding):
            yield leap
        elif beyond:
            position, finding = beyond[0]
            evidence = (
                f"{beyond_noise(finding)}; but two control runs are too few to rule out chance"
            )
            advice = (
                "Add more `controls`, such as another number of ranks, or allow a larger multiple "
                "of the noise, as in `noise: 30`."
            )
            yield Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)


def beyond_noise(finding: Finding) -> str:
    """Say how far a finding is off, as the end of a sentence about it."""
    multiple = f"{phrases.times(times_of(finding))} its own noise"
    if finding.worst and finding.worst[0].line is not None:  # a text's numbers have no one scale
        return f"is off by {multiple}"
    if finding.is_remainder or not size_of(finding) < math.inf:
        return f"is off by {finding.max_abs:.2g}, {multiple}"
    return f"is off by {size_of(finding):.2g} of its scale, {multiple}"


def beyond_rounding(control: str | None) -> str:
    return f". That is beyond rounding, but the control {control} changes it as much"


def _jump(position: int, finding: Finding, has_rounds: bool) -> Event:
    assert finding.noise
    advice = phrases.where_to_look(has_rounds)
    if finding.noise.control is None:
        advice += (
            " If an iterative solver runs there, list a tighter tolerance for it under `controls`, "
            "so that its convergence error counts as noise too."
        )
    return Event(position, DiagnosisKind.JUMP, finding, beyond_noise(finding), advice)


def within_noise(
    rounds: Sequence[RoundFindings], variables: Mapping[str, History], horizon: int
) -> Diagnosis:
    """Describe differences that the noise explains, with the fixed rules that would pass them."""
    every = sorted(
        (item for history in variables.values() for item in history.items()),
        key=lambda item: (item[0], -size_of(item[1])),
    )
    judged = [(position, finding) for position, finding in every if position < horizon]
    if not judged:
        position, finding = next(item for item in every if _is_swallowed(item[1]))
        subject = phrases.subject(rounds, position, finding)
        evidence = (
            f"{subject} is swamped by its own noise as soon as the runs differ, so a fault could "
            "not be seen."
        )
        advice = "Write checkpoints earlier, and replay each with `resume: {replay: true}`."
        return Diagnosis(
            DiagnosisKind.UNKNOWN, rounds[position].round, evidence, advice, path=finding.path
        )
    by_control = [item for item in judged if item[1].noise and item[1].noise.control]
    position, first = _first(by_control or judged)
    control = first.noise.control if first.noise else None
    most = max(times_of(finding) for _, finding in judged)
    evidence = f"{phrases.subject(rounds, position, first)} {beyond_noise(first)}"
    if control:
        evidence += beyond_rounding(control)
    if phrases.times(most) != phrases.times(times_of(first)):
        evidence += f". No value is off by more than {phrases.times(most)} its noise"
    parted, rules, sees = None, None, None
    if horizon < len(rounds):
        parted, advice = rounds[horizon].round, PARTED
        evidence += phrases.parted(rounds, horizon)
    else:
        rules = suggestions.passing_rules(variables)
        advice = "These fixed rules would pass it, with no need for control runs."
        sees = _smallest_fault_seen([finding for _, finding in judged])
    if sees:
        evidence += f". {phrases.would_have_failed(sees)}"
    return Diagnosis(
        DiagnosisKind.HARMLESS if control else DiagnosisKind.ROUNDING,
        rounds[position].round,
        f"{evidence}.",
        advice,
        rate=_rate(judged),
        horizon=parted,
        rules=rules,
        path=first.path,
        times=most,
        control=control,
        sees=sees,
    )


def _first(findings: Sequence[tuple[int, Finding]]) -> tuple[int, Finding]:
    """Choose the first that fails, or else the first; a remainder last."""
    return min(
        findings,
        key=lambda item: (
            item[1].verdict is not Verdict.DIFFERENT,
            not item[1].max_abs,
            item[0],
            item[1].is_remainder,
        ),
    )


def _rate(findings: Sequence[tuple[int, Finding]]) -> float:
    """Return the growth of the error in a round, up to its peak."""
    levels: dict[int, float] = {}
    for position, finding in findings:
        if not finding.is_remainder and size_of(finding):
            levels[position] = max(size_of(finding), levels.get(position, 0))
    if not levels:
        return 1.0
    start, peak = min(levels), max(levels, key=levels.__getitem__)
    return float((levels[peak] / levels[start]) ** (1 / max(peak - start, 1)))


def _smallest_fault_seen(findings: Sequence[Finding]) -> float | None:
    """Return the widest tolerance among findings that all pass, some of them by their noise."""
    if any(finding.verdict.failed for finding in findings):
        return None
    if not any("noise" in (finding.allowed or ()) for finding in findings):
        return None
    with_digits = [finding for finding in findings if not finding.is_remainder]
    return max((finding.tolerance for finding in with_digits), default=None)


def _is_only_a_sign_of_zero(finding: Finding) -> bool:
    return finding.max_abs == 0 and "noise" in (finding.allowed or ())


def _is_swallowed(finding: Finding) -> bool:
    return bool(finding.noise and finding.noise.status is NoiseStatus.SWALLOWED)


def _times_widest(finding: Finding) -> float:
    return (finding.noise and finding.noise.times_widest) or 0.0


def _factor(finding: Finding) -> float:
    """Return the multiple of the noise that is harmless. A stricter rule does not make it a bug."""
    return max((finding.allowed or {}).get("noise", 0), NOISE_FACTOR)
