"""Explains the differences that have no size: a time, a shape, a word, a NaN, an integer."""

from __future__ import annotations

import re
from collections.abc import Sequence

from reprokit.core.diagnosis import phrases
from reprokit.core.diagnosis.growth import SATURATED
from reprokit.core.diagnosis.records import DiagnosisKind
from reprokit.core.diagnosis.rounds import Event, clues_of, is_measurable, scale_of, size_of
from reprokit.core.finding import Finding, NoiseStatus, Verdict
from reprokit.core.rules import NOISE_FACTOR
from reprokit.core.stored import to_json

_TIME = re.compile(
    r"(?i)(?:^|[/@])(?:t|time|(?:sim|simulation|model|current)_?time|(?:time_?)?step)$"
)


def loses_step(finding: Finding) -> bool:
    """Whether a finding says that the two runs are no longer at the same time."""
    if finding.count != 1 or finding.verdict is not Verdict.DIFFERENT:
        return False
    if finding.noise and finding.noise.status is NoiseStatus.MEASURED:
        return bool(_TIME.search(finding.path)) and (finding.noise.times_widest or 0) > NOISE_FACTOR
    return bool(_TIME.search(finding.path)) and size_of(finding) > scale_of(finding).beyond


def rearranged(position: int, finding: Finding) -> Event | None:
    """Return an event if the two sides hold the same values, but for their order or signs."""
    clues = clues_of(finding)
    if clues.sign_axis is not None:
        evidence = "has whole vectors whose sign is flipped"
        advice = f"If their signs are arbitrary, add the rule `sign_axis: {clues.sign_axis}`."
        return Event(position, DiagnosisKind.SIGN, finding, evidence, advice)
    if clues.renumbered:
        evidence = "lies on a mesh that the two sides number or partition differently"
        return Event(position, DiagnosisKind.REORDERED, finding, evidence, "")
    if clues.reordered:
        evidence = "holds the same values in another order"
        return Event(position, DiagnosisKind.REORDERED, finding, evidence, "")
    return None


def event(position: int, finding: Finding, drift: float | None, ranks: int) -> Event | None:
    """Explain a finding, unless it is of real numbers whose error has a size.

    `drift` is how far such numbers have drifted by then, or None once the runs have parted.
    """
    if loses_step(finding):
        evidence = "stops matching, so the later rounds are at different simulated times"
        advice = (
            "Look at how the time step is chosen. If this is wall-clock time, set it aside with "
            "`ignore`."
        )
        return Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
    if is_measurable(finding) or _has_equal_values(finding):
        return None
    if found := rearranged(position, finding):
        return found
    if finding.reason != "values" or finding.max_abs is None:
        advice = "If that difference is intended, set it aside with a rule such as `ignore`."
        evidence = f"differs: {finding.message}"
        return Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
    if not finding.would_pass:
        advice = "Run that round with floating-point traps on."
        evidence = "has NaN or infinity on one side only"
        return Event(position, DiagnosisKind.NONFINITE, finding, evidence, advice)
    if line := _line_naming_ranks(finding, ranks):
        advice = "If it does, set it aside with `--auto`, `ignore_text` or `ignore_lines`."
        evidence = f'seems to name the number of ranks, in "{line}"'
        return Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
    return None if drift is None else _other_integers(position, finding, drift)


def _has_equal_values(finding: Finding) -> bool:
    if finding.differing is None:
        return finding.verdict is Verdict.CLOSE
    return finding.differing == 0


def _other_integers(position: int, finding: Finding, drift: float) -> Event:
    """Judge integers that differ. A count can flip on the last bit of what it is decided by."""
    advice = "Look at how they are computed. A count can change when rounding tips a comparison."
    if 0 < drift < SATURATED:
        evidence = (
            "has integers that differ, perhaps because floating-point values had drifted by then"
        )
        return Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
    return Event(position, DiagnosisKind.JUMP, finding, "has integers that differ", advice)


def _line_naming_ranks(finding: Finding, ranks: int) -> str | None:
    """Return the line of the worst element, if its numbers look like the two counts of ranks."""
    if ranks < 2 or not finding.worst:
        return None
    sample = finding.worst[0]
    pair = to_json(sample.reference), to_json(sample.candidate)
    if all(type(number) is int and number > 0 for number in pair) and max(pair) == ranks:
        return sample.line if phrases.is_prose(sample.line or "") else None
    return None


def key_advice(events: Sequence[Event]) -> str:
    """Say how to match the rows that these events find in another order."""
    if any(clues_of(event.finding).renumbered for event in events):
        return "Match the points by position with the rule `mesh: true`, and compare again."
    keys = (event.finding.path for event in events if clues_of(event.finding).could_be_key)
    if key := next(keys, None):
        return f"Match the rows with the rule `key: {key.rpartition('/')[2]}`, and compare again."
    return "Write an id beside each row, and match the rows on it with the rule `key`."
