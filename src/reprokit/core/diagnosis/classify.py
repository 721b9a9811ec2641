"""Tells from the findings whether a difference is rounding or a bug.

Calling a bug rounding is the worst mistake, and `unknown` is no mistake. A diagnosis only explains
the findings: the rules give the verdict.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from reprokit.core.diagnosis import growth
from reprokit.core.diagnosis.growth import LEAP, SATURATED, STEADY, Break, Scale
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind, RoundName, SuggestedRule
from reprokit.core.finding import Clues, Finding, Verdict
from reprokit.core.stored import to_json

MARGIN = 10
"""The suggested rules allow this many times the largest error."""
RESIDUAL = 1e-7
"""A number in a log that is smaller than this may be a residual."""

_MOST_RULES = 8
_BANDS_SHOWN = 6
_TIME = re.compile(
    r"(?i)(?:^|[/@])(?:t|time|(?:sim|simulation|model|current)_?time|(?:time_?)?step)$"
)
_SPELLING = re.compile(r"(?s)\A([^\0]*)\0(.*?)(?<![0-9])\1(?![0-9])")
"""In a round's spelling, a zero byte and a path: the path up to where the round stands in it."""
_PRECEDENCE = (
    DiagnosisKind.NONFINITE,
    DiagnosisKind.REORDERED,
    DiagnosisKind.SIGN,
    DiagnosisKind.STRUCTURE,
    DiagnosisKind.JUMP,
    DiagnosisKind.UNKNOWN,
)
_NO_CLUES = Clues()

_History = dict[int, Finding]
"""One variable's findings, by the position of their round."""


class RoundFindings(Protocol):
    """What a diagnosis needs of a round."""

    @property
    def round(self) -> RoundName: ...

    @property
    def findings(self) -> Sequence[Finding]: ...

    @property
    def spelling(self) -> str | None:
        """How the round is written in the findings' paths."""


class PlainRound(NamedTuple):
    """A round of nothing but findings, such as the only one of a diff."""

    round: RoundName
    findings: Sequence[Finding]
    spelling: str | None = None


class _Event(NamedTuple):
    """Something that rounding does not explain."""

    position: int
    kind: DiagnosisKind
    finding: Finding
    evidence: str
    advice: str


def diagnose(
    rounds: Sequence[RoundFindings], *, ranks: int = 1, replayed: bool = False
) -> Diagnosis:
    """Say what the differences in these rounds look like, and which round shows it first.

    `ranks` is the larger count of the two sides. If `replayed`, each round began from the
    reference's state.
    """
    differing = [
        [f for f in part.findings if f.verdict in (Verdict.CLOSE, Verdict.DIFFERENT)]
        for part in rounds
    ]
    if not any(differing):
        evidence = "Every compared value has the same bits."
        return Diagnosis(DiagnosisKind.IDENTICAL, None, evidence, "")
    measurable = [list(filter(_is_measurable, findings)) for findings in differing]
    variables: dict[str, _History] = defaultdict(dict)
    for position, findings in enumerate(measurable):
        for finding in findings:
            variables[variable(finding.path, rounds[position].spelling)][position] = finding
    levels = [max(map(_size, findings), default=0.0) for findings in measurable]
    horizon = len(rounds) if replayed else _horizon(measurable)
    events = [
        *_leaps(variables, len(rounds), horizon, replayed),
        *_other_differences(differing, levels, horizon, ranks),
        *_blind_spots(variables, horizon),
    ]
    if not events:
        return _rounding(rounds, variables, levels, horizon, replayed)
    # A doubt early on does not outweigh a certainty later.
    events = [event for event in events if event.kind is not DiagnosisKind.UNKNOWN] or events
    first = min(event.position for event in events)
    earliest = [event for event in events if event.position == first]
    event = _most_telling(earliest)
    evidence = f"{_subject(rounds, first, event.finding)} {event.evidence}"
    if event.kind in (DiagnosisKind.JUMP, DiagnosisKind.UNKNOWN):
        evidence += _where(event.finding, ranks)
    advice = _key_advice(earliest) if event.kind is DiagnosisKind.REORDERED else event.advice
    return Diagnosis(event.kind, rounds[first].round, f"{evidence}.", advice)


def loses_step(finding: Finding) -> bool:
    """Whether a finding says that the two runs are no longer at the same time."""
    if finding.count != 1 or finding.verdict is not Verdict.DIFFERENT:
        return False
    return bool(_TIME.search(finding.path)) and _size(finding) > _scale(finding).beyond


def variable(path: str, spelling: str | None) -> str:
    """Return a glob that matches this path in every round. `spelling` is that of its own round."""
    escaped = re.sub(r"[*?\[]", lambda found: f"[{found[0]}]", path)
    if spelling:
        escaped = _SPELLING.sub(r"\2*", f"{spelling}\0{escaped}").removeprefix(f"{spelling}\0")
    return "/" if path == "." else f"/{escaped}"


def _horizon(measurable: list[list[Finding]]) -> int:
    """Return the position of the round at which the runs have parted, or the number of rounds."""
    for position, findings in enumerate(measurable):
        if max(map(_drift, findings), default=0.0) >= SATURATED:
            return position
    return len(measurable)


def _most_telling(events: list[_Event]) -> _Event:
    """Choose the event that best explains a round.

    Beside numbers that jump, another order, sign or word does not explain it.
    """
    if any(event.kind is DiagnosisKind.JUMP for event in events):
        rearranged = DiagnosisKind.REORDERED, DiagnosisKind.SIGN
        events = [e for e in events if e.kind not in rearranged and not _is_word(e.finding)]
    return min(
        events,
        key=lambda e: (not loses_step(e.finding), _PRECEDENCE.index(e.kind), -_size(e.finding)),
    )


def _size(finding: Finding) -> float:
    return math.inf if finding.scaled is None else float(finding.scaled)


def _drift(finding: Finding) -> float:
    """Return a finding's size, or 0 for a flip of the last printed digit, however few there are."""
    is_flip = finding.printed and _size(finding) <= _scale(finding).rounding
    return 0.0 if is_flip else _size(finding)


def _scale(finding: Finding) -> Scale:
    return Scale(finding.precision or 0.0, bool(finding.printed))


def _clues(finding: Finding) -> Clues:
    return _NO_CLUES if finding.clues is None else finding.clues


def _is_measurable(finding: Finding) -> bool:
    """Whether both sides are real numbers, so that the size of the error means something."""
    would_pass = finding.would_pass
    return bool(finding.reason == "values" and would_pass and "integers" not in would_pass)


def _is_word(finding: Finding) -> bool:
    return finding.reason == "values" and finding.max_abs is None


def _when(rounds: Sequence[RoundFindings], position: int) -> str:
    """Return the opening of a sentence about a round. It is empty where there are no rounds."""
    round = rounds[position].round
    if round is not None:
        return f"At round {round}, "
    return "In the final outputs, " if len(rounds) > 1 else ""


def _subject(rounds: Sequence[RoundFindings], position: int, finding: Finding) -> str:
    when = _when(rounds, position)
    if finding.path != ".":
        return when + finding.path
    return f"{when}it" if when else "It"


def _leaps(
    variables: dict[str, _History], count: int, horizon: int, replayed: bool
) -> Iterator[_Event]:
    """Yield an event wherever a variable's error grows faster than rounding explains."""
    count = min(count, horizon + 1)
    breaks: dict[str, list[Break]] = {}
    # What a variable may have caught from the others, while those were still steady.
    around = [0.0] * count
    for name, history in variables.items():
        errors = [_size(history[i]) if i in history else 0.0 for i in range(count)]
        scale = max(map(_scale, history.values()), key=lambda scale: scale.precision)
        breaks[name] = list(growth.breaks(errors, scale, inherited=not replayed))
        steady = breaks[name][0].position if breaks[name] else count
        for i in history.keys() & range(steady):
            around[i] = max(around[i], _drift(history[i]))
    for name, history in variables.items():
        for broken in breaks[name]:
            others = max(around[: broken.position + 1])
            rearranged = _rearranged(broken.position, history[broken.position])
            yield rearranged or _leap(broken, history, others, has_rounds=count > 1)


def _leap(broken: Break, history: _History, others: float, *, has_rounds: bool) -> _Event:
    """Judge one break. `others` is how far the other variables had drifted by then."""
    finding = history[broken.position]
    evidence, clues = _leap_evidence(broken, _scale(finding)), _clues(finding)
    if clues.values:
        reference, candidate = clues.values
        evidence += f", at line {clues.line}: {reference} against {candidate}"
        if abs(reference) < RESIDUAL and abs(candidate - reference) < RESIDUAL**2:
            evidence += "; but so small a number may be a residual, in which rounding looms large"
            advice = "If it is one, set its line aside with `ignore_lines`."
            return _Event(broken.position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
    if broken.error <= STEADY * others:
        evidence += f"; but other variables had drifted to {others:.2g} by then"
    elif others and broken.certain and _may_be_residual(history, broken.position):
        evidence += "; but a lone number may be a remainder, in which rounding looms large"
    elif broken.certain:
        when = " in that round," if has_rounds else ""
        advice = f"Look at what the program does{when} in the places named."
        return _Event(broken.position, DiagnosisKind.JUMP, finding, evidence, advice)
    if broken.before:
        advice = "Write checkpoints more often, or replay each round with `resume: {replay: true}`."
    else:
        advice = "See whether the computation loses digits there, as when terms cancel."
    return _Event(broken.position, DiagnosisKind.UNKNOWN, finding, evidence, advice)


def _leap_evidence(broken: Break, scale: Scale) -> str:
    if broken.before:
        rate = f"a growth of {broken.rate:.2g} times" if broken.rate >= 1.05 else "no growth"
        return (
            f"leaps from {broken.before:.2g} to {broken.error:.2g} of its scale, where earlier "
            f"rounds explain {rate}"
        )
    if math.isinf(broken.error):
        return "is off by more than any multiple of its scale, as when the reference is zero"
    unit = "last printed digit" if scale.printed else "type's precision"
    return (
        f"is off by {broken.error:.2g} of its scale from the moment it differs, "
        f"{_times(broken.error / scale.precision)} its {unit}"
    )


def _blind_spots(variables: dict[str, _History], horizon: int) -> Iterator[_Event]:
    """Yield the errors that look like rounding only since a scale or few digits hide the rest."""
    for history in variables.values():
        for position, finding in history.items():
            if position > horizon:
                continue
            scale, size, own = _scale(finding), _size(finding), _own_error(finding)
            wholesale = position == min(history) and _mostly_differs(finding)
            if not _drift(finding) and (size >= SATURATED or (wholesale and scale.coarse)):
                evidence = f"is off by {size:.2g} of its scale, in too few printed digits to tell"
                advice = "Print more digits."
                yield _Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
            elif own > scale.beyond and scale.dwarfs(size):
                evidence = f"has a value that is off by {own:.2g} of itself, among far larger ones"
                advice = "Mask the fill values, or write quantities of other sizes apart."
                yield _Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)


def _mostly_differs(finding: Finding) -> bool:
    """Whether more than half of its values differ, and there are enough for that to mean much."""
    count = finding.count or 0
    return count > 3 and 2 * (finding.differing or 0) > count


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,g} times"


def _own_error(finding: Finding) -> float:
    """Return the error of the worst element, over the element itself."""
    if not finding.worst:
        return 0.0
    reference = to_json(finding.worst[0].reference)
    if isinstance(reference, float) and reference:
        return float(finding.worst[0].error) / abs(reference)
    return 0.0


def _may_be_residual(history: _History, position: int) -> bool:
    """Whether it is a lone number, and so its own scale, whose absolute error does not leap too."""
    errors = {i: float(finding.max_abs or 0.0) for i, finding in history.items()}
    earlier = max((error for i, error in errors.items() if i < position), default=math.inf)
    leaps = earlier > 0 and errors[position] > LEAP * earlier
    return history[position].count == 1 and not leaps


def _rearranged(position: int, finding: Finding) -> _Event | None:
    clues = _clues(finding)
    if clues.sign_axis is not None:
        evidence = "has whole vectors with the other sign"
        advice = f"If their signs are arbitrary, add the rule `sign_axis: {clues.sign_axis}`."
        return _Event(position, DiagnosisKind.SIGN, finding, evidence, advice)
    if clues.reordered:
        evidence = "holds the same values in another order"
        return _Event(position, DiagnosisKind.REORDERED, finding, evidence, "")
    return None


def _other_differences(
    differing: list[list[Finding]], levels: list[float], horizon: int, ranks: int
) -> Iterator[_Event]:
    """Yield an event for each difference that has no size: a time, shape, word, NaN or integer."""
    for position, findings in enumerate(differing):
        for finding in findings:
            if loses_step(finding):
                evidence = "stops matching, so the later rounds are not of the same moment"
                advice = "Look at how the time step is chosen; if this is wall time, ignore it."
                yield _Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
            elif _is_measurable(finding) or _has_equal_values(finding):
                continue
            elif event := _rearranged(position, finding):
                yield event
            elif finding.reason != "values" or finding.max_abs is None:
                advice = "See whether that is meant; if so, set it aside with a rule."
                evidence = f"differs: {finding.message}"
                yield _Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
            elif not finding.would_pass:
                advice = "Run that round with floating-point traps on."
                evidence = "has NaN or infinity on one side only"
                yield _Event(position, DiagnosisKind.NONFINITE, finding, evidence, advice)
            elif line := _line_naming_ranks(finding, ranks):
                advice = "If so, set that line aside with `ignore_lines`."
                evidence = f'seems to name the number of ranks, in "{line}"'
                yield _Event(position, DiagnosisKind.STRUCTURE, finding, evidence, advice)
            elif position <= horizon:
                yield _other_integers(position, finding, drift=max(levels[: position + 1]))


def _has_equal_values(finding: Finding) -> bool:
    if finding.differing is None:
        return finding.verdict is Verdict.CLOSE
    return finding.differing == 0


def _other_integers(position: int, finding: Finding, drift: float) -> _Event:
    """Judge integers that differ. A count can flip on the last bit of what it is decided by."""
    advice = "Look at what decides them."
    if 0 < drift < SATURATED:
        evidence = "has other integers, which drifting numbers may explain"
        return _Event(position, DiagnosisKind.UNKNOWN, finding, evidence, advice)
    return _Event(position, DiagnosisKind.JUMP, finding, "has other integers", advice)


def _line_naming_ranks(finding: Finding, ranks: int) -> str | None:
    """Return the line of the worst element, if its numbers look like the two counts of ranks."""
    if ranks < 2 or not finding.worst:
        return None
    sample = finding.worst[0]
    pair = to_json(sample.reference), to_json(sample.candidate)
    if all(type(number) is int and number > 0 for number in pair) and max(pair) == ranks:
        return sample.line
    return None


def _key_advice(events: list[_Event]) -> str:
    keys = (event.finding.path for event in events if _clues(event.finding).could_be_key)
    if key := next(keys, None):
        return f"Match the rows with the rule `key: {key.rpartition('/')[2]}`, and compare again."
    return "Write an id beside each row, and match the rows on it with the rule `key`."


def _where(finding: Finding, ranks: int) -> str:
    """Return a clause that says where in its array the large errors lie, if that tells anything."""
    clues = _clues(finding)
    if clues.elements == 1:
        return f"; it lies in one element, {to_json(finding.max_abs_index)}"
    if not (clues.bands and clues.length):
        return ""
    spans = [f"{low}" if high == low + 1 else f"{low} to {high - 1}" for low, high in clues.bands]
    if len(spans) > _BANDS_SHOWN:
        spans = [*spans[:_BANDS_SHOWN], "..."]
    place = f"{', '.join(spans)} along axis {clues.axis}"
    if _are_seams(clues.bands, clues.length, ranks):
        return f"; it lies at the seams between the ranks' blocks, {place}"
    if len(clues.bands) > _BANDS_SHOWN:  # many bands that are no seams tell nothing
        return ""
    return f"; it lies in {'a slab' if len(clues.bands) == 1 else 'slabs'}, {place}"


def _are_seams(bands: list[list[int]], length: int, ranks: int) -> bool:
    """Whether the bands lie where the ranks would cut an axis into equal parts, and only there."""
    for parts in range(2, ranks + 1):
        if ranks % parts or len(bands) >= 2 * parts:
            continue
        seams = [length * k / parts for k in range(1, parts)]
        near = [[low - parts < seam < high + parts for seam in seams] for low, high in bands]
        if all(map(any, near)) and all(map(any, zip(*near, strict=True))):
            return True
    return False


def _rounding(
    rounds: Sequence[RoundFindings],
    variables: dict[str, _History],
    levels: list[float],
    horizon: int,
    replayed: bool,
) -> Diagnosis:
    """Describe differences that rounding explains, with the rules that would pass them."""
    if not any(levels):
        evidence = "The values are equal, and only their bits differ."
        return Diagnosis(DiagnosisKind.ROUNDING, None, evidence, "")
    start = next(i for i, level in enumerate(levels) if level)
    peak = max(range(start, min(horizon + 1, len(levels))), key=levels.__getitem__)
    rate = (levels[peak] / levels[start]) ** (1 / max(peak - start, 1))
    first = max((history[start] for history in variables.values() if start in history), key=_size)
    unit = "the last printed digit" if first.printed else "the type's precision"
    evidence = (
        f"{_subject(rounds, start, first)} begins to differ by {levels[start]:.2g} of its "
        f"scale, {_times(levels[start] / _scale(first).precision)} {unit}"
    )
    if replayed:
        evidence += f", and no replayed round is off by more than {levels[peak]:.2g}"
    elif levels[peak] <= _scale(first).floor:
        if start < len(rounds) - 1:
            evidence += ", and stays as small"
    elif peak > start:
        evidence += f", and grows steadily, {rate:.3g} times a round, to {levels[peak]:.2g}"
        if levels[-1] > 0 and levels[peak] > STEADY * levels[-1]:
            evidence += f", before it shrinks to {levels[-1]:.2g}"
    if horizon < len(rounds):
        parted, rules = rounds[horizon].round, None
        evidence += (
            f". {_when(rounds, horizon)}the runs have parted, and a fault after that is unseen"
        )
        advice = (
            "No tolerance can judge the later rounds; replay each with `resume: {replay: true}`."
        )
    else:
        parted, rules = None, _passing_rules(variables)
        advice = f"These rules would pass it with a margin of {MARGIN} times."
    return Diagnosis(
        DiagnosisKind.ROUNDING, rounds[start].round, f"{evidence}.", advice, rate, parted, rules
    )


def _passing_rules(variables: dict[str, _History]) -> list[SuggestedRule]:
    """Return a rule for each variable or, if they are many, one for all."""
    limits = {name: MARGIN * max(map(_size, found.values())) for name, found in variables.items()}
    needed = {name: limit for name, limit in limits.items() if limit}
    if len(needed) > _MOST_RULES:
        return [SuggestedRule(scaled=_rounded_up(max(needed.values())))]
    return [SuggestedRule(match=name, scaled=_rounded_up(limit)) for name, limit in needed.items()]


def _rounded_up(limit: float) -> float:
    return float(f"{limit * 1.05:.1e}")
