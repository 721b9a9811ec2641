"""Is a difference rounding or a bug? Calling a bug rounding is the worst error; `unknown` is none.

It works from the findings as JSON, and only explains them. The rules give the verdict.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reprokit.core.diagnosis import growth
from reprokit.core.diagnosis.growth import LEAP, SATURATED, STEADY, Scale

Json = dict[str, Any]

MARGIN = 10
RESIDUAL = 1e-7
_TIME = re.compile(
    r"(?i)(?:^|[/@])(?:t|time|(?:sim|simulation|model|current)_?time|(?:time_?)?step)$"
)
_SPELLING = re.compile(r"(?s)\A([^\0]*)\0(.*?)(?<![0-9])\1(?![0-9])")
"""In a round's spelling, a zero byte and a path: the path up to where the round stands in it."""
_PRECEDENCE = ("nonfinite", "reordered", "sign", "structure", "jump", "unknown")


class _Event(NamedTuple):
    """Something that rounding does not explain."""

    position: int
    kind: str
    finding: Json
    evidence: str
    advice: str


def loses_step(finding: Json) -> bool:
    """Whether it says that the two runs are no longer at the same time."""
    lone = finding.get("count") == 1 and finding["verdict"] == "different"
    return bool(lone and _TIME.search(finding["path"]) and _size(finding) > _scale(finding).beyond)


def diagnose(rounds: Sequence[Json], *, ranks: int = 1, replayed: bool = False) -> Json:
    """`rounds` hold `round` and `findings`. `ranks` is the larger count of the two sides."""
    differing = [
        [f for f in r["findings"] if f["verdict"] in ("close", "different")] for r in rounds
    ]
    if not any(differing):
        return stated("identical", None, "Every compared value has the same bits.", "")
    variables: dict[str, dict[int, Json]] = defaultdict(dict)
    for position, findings in enumerate(differing):
        for finding in filter(_is_smooth, findings):
            variables[variable(finding["path"], rounds[position])][position] = finding
    levels = [max(map(_size, filter(_is_smooth, found)), default=0.0) for found in differing]
    drifts = [max(map(_drift, filter(_is_smooth, found)), default=0.0) for found in differing]
    parted = (i for i, drift in enumerate(drifts) if drift >= SATURATED and not replayed)
    horizon = next(parted, len(rounds))
    events = [
        *_leaps(variables, len(rounds), horizon, replayed),
        *_oddities(differing, levels, horizon, ranks),
        *_blind_spots(variables, horizon),
    ]
    if not events:
        return _rounding(rounds, variables, levels, horizon, replayed)
    # A doubt early on does not outweigh a certainty later.
    events = [event for event in events if event.kind != "unknown"] or events
    first = min(event.position for event in events)
    now = [event for event in events if event.position == first]
    event = _telling(now)
    where = _where(event.finding, ranks) if event.kind in ("jump", "unknown") else ""
    evidence = f"{_subject(rounds, first, event.finding)} {event.evidence}{where}."
    advice = _key_advice(now) if event.kind == "reordered" else event.advice
    return stated(event.kind, rounds[first]["round"], evidence, advice)


def stated(kind: str, round: object, evidence: str, advice: str, **more: object) -> Json:
    return {"kind": kind, "round": round, "evidence": evidence, "advice": advice, **more}


def _telling(events: list[_Event]) -> _Event:
    """Beside numbers that jump, another order, sign or word does not explain the round."""
    if any(event.kind == "jump" for event in events):
        events = [
            e for e in events if e.kind not in ("reordered", "sign") and not _is_word(e.finding)
        ]
    return min(
        events,
        key=lambda e: (not loses_step(e.finding), _PRECEDENCE.index(e.kind), -_size(e.finding)),
    )


def _size(finding: Json) -> float:
    return float(finding.get("scaled", math.inf))


def _drift(finding: Json) -> float:
    """A flip of the last printed digit shows no drift, however few digits there are."""
    flip = finding.get("printed") and _size(finding) <= _scale(finding).rounding
    return 0.0 if flip else _size(finding)


def _scale(finding: Json) -> Scale:
    return Scale(finding.get("precision", 0.0), finding.get("printed", False))


def _is_smooth(finding: Json) -> bool:
    """Real numbers on both sides, so that the size of the error means something."""
    would_pass = finding.get("would_pass")
    return bool(finding["reason"] == "values" and would_pass and "integers" not in would_pass)


def _is_word(finding: Json) -> bool:
    return finding["reason"] == "values" and "max_abs" not in finding


def variable(path: str, part: Json) -> str:
    """As a glob that meets it in every round."""
    escaped = re.sub(r"[*?\[]", lambda found: f"[{found[0]}]", path)
    if spelling := part.get("spelling"):
        escaped = _SPELLING.sub(r"\2*", f"{spelling}\0{escaped}").removeprefix(f"{spelling}\0")
    return "/" if path == "." else f"/{escaped}"


def _when(rounds: Sequence[Json], position: int) -> str:
    """The opening of a sentence. Without rounds, there is nothing to say."""
    if (round := rounds[position]["round"]) is not None:
        return f"At round {round}, "
    return "In the final outputs, " * (len(rounds) > 1)


def _subject(rounds: Sequence[Json], position: int, finding: Json) -> str:
    when = _when(rounds, position)
    return when + (finding["path"] if finding["path"] != "." else "it" if when else "It")


def _leaps(
    variables: dict[str, dict[int, Json]], count: int, horizon: int, replayed: bool
) -> Iterator[_Event]:
    breaks, count = {}, min(count, horizon + 1)
    # What a variable may have caught from the others, while those were still steady.
    around = [0.0] * count
    for name, found in variables.items():
        errors = [_size(found[i]) if i in found else 0.0 for i in range(count)]
        scale = max(map(_scale, found.values()), key=lambda scale: scale.precision)
        breaks[name] = list(growth.breaks(errors, scale, inherited=not replayed))
        for i in found.keys() & range(breaks[name][0].position if breaks[name] else count):
            around[i] = max(around[i], _drift(found[i]))
    for name, broken in [(each, one) for each in breaks for one in breaks[each]]:
        finding, others = variables[name][broken.position], max(around[: broken.position + 1])
        if event := _rearranged(broken.position, finding):
            yield event
            continue
        scale = _scale(finding)
        if broken.before:
            rate = f"a growth of {broken.rate:.2g} times" if broken.rate >= 1.05 else "no growth"
            evidence = (
                f"leaps from {broken.before:.2g} to {broken.error:.2g} of its scale, where earlier "
                f"rounds explain {rate}"
            )
        elif math.isinf(broken.error):
            evidence = (
                "is off by more than any multiple of its scale, as when the reference is zero"
            )
        else:
            unit = "last printed digit" if scale.printed else "type's precision"
            evidence = (
                f"is off by {broken.error:.2g} of its scale from the moment it differs, "
                f"{_times(broken.error / scale.precision)} its {unit}"
            )
        values = finding.get("clues", {}).get("values")
        if values:
            evidence += f", at line {finding['clues']['line']}: {values[0]} against {values[1]}"
        if values and abs(values[0]) < RESIDUAL and abs(values[1] - values[0]) < RESIDUAL**2:
            evidence += "; but so small a number may be a residual, in which rounding looms large"
            advice = "If it is one, set its line aside with `ignore_lines`."
            yield _Event(broken.position, "unknown", finding, evidence, advice)
            continue
        if broken.error <= STEADY * others:
            evidence += f"; but other variables had drifted to {others:.2g} by then"
        elif others and broken.certain and _may_be_remainder(variables[name], broken.position):
            evidence += "; but a lone number may be a remainder, in which rounding looms large"
        elif broken.certain:
            when = " in that round," * (count > 1)
            advice = f"Look at what the program does{when} in the places named."
            yield _Event(broken.position, "jump", finding, evidence, advice)
            continue
        advice = "Write checkpoints more often, or replay each round with `resume: {replay: true}`."
        if not broken.before:
            advice = "See whether the computation loses digits there, as when terms cancel."
        yield _Event(broken.position, "unknown", finding, evidence, advice)


def _blind_spots(variables: dict[str, dict[int, Json]], horizon: int) -> Iterator[_Event]:
    """Errors that look like rounding only since the array's scale or digits cannot show more."""
    for found in variables.values():
        for position in (i for i in found if i <= horizon):
            finding, scale = found[position], _scale(found[position])
            size, own = _size(finding), _own_error(finding)
            wholesale = position == min(found) and 2 * finding["differing"] > finding["count"] > 3
            if not _drift(finding) and (size >= SATURATED or (wholesale and scale.coarse)):
                evidence = f"is off by {size:.2g} of its scale, in too few printed digits to tell"
                yield _Event(position, "unknown", finding, evidence, "Print more digits.")
            elif own > scale.beyond and scale.dwarfs(size):
                evidence = f"has a value that is off by {own:.2g} of itself, among far larger ones"
                advice = "Mask the fill values, or write quantities of other sizes apart."
                yield _Event(position, "unknown", finding, evidence, advice)


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,g} times"


def _own_error(finding: Json) -> float:
    """That of the worst element, over the element itself."""
    for sample in finding["worst"][:1]:
        if isinstance(sample["reference"], float) and sample["reference"]:
            return float(sample["error"]) / abs(sample["reference"])
    return 0.0


def _may_be_remainder(found: dict[int, Json], position: int) -> bool:
    """A lone number is its own scale. It is above doubt only if its absolute error leaps too."""
    earlier = max((float(found[i]["max_abs"]) for i in found if i < position), default=math.inf)
    leaps = 0 < LEAP * earlier < float(found[position]["max_abs"])
    return found[position]["count"] == 1 and not leaps


def _rearranged(position: int, finding: Json) -> _Event | None:
    clues = finding.get("clues", {})
    if "sign_axis" in clues:
        advice = f"If their signs are arbitrary, add the rule `sign_axis: {clues['sign_axis']}`."
        return _Event(position, "sign", finding, "has whole vectors with the other sign", advice)
    if "reordered" in clues:
        return _Event(position, "reordered", finding, "holds the same values in another order", "")
    return None


def _oddities(
    differing: list[list[Json]], levels: list[float], horizon: int, ranks: int
) -> Iterator[_Event]:
    for position, findings in enumerate(differing):
        for finding in findings:
            if loses_step(finding):
                evidence = "stops matching, so the later rounds are not of the same moment"
                advice = "Look at how the time step is chosen; if this is wall time, ignore it."
                yield _Event(position, "structure", finding, evidence, advice)
            elif _is_smooth(finding) or not finding.get("differing", finding["verdict"] != "close"):
                continue
            elif event := _rearranged(position, finding):
                yield event
            elif finding["reason"] != "values" or "max_abs" not in finding:
                advice = "See whether that is meant; if so, set it aside with a rule."
                evidence = f"differs: {finding['message']}"
                yield _Event(position, "structure", finding, evidence, advice)
            elif not finding["would_pass"]:
                advice = "Run that round with floating-point traps on."
                evidence = "has NaN or infinity on one side only"
                yield _Event(position, "nonfinite", finding, evidence, advice)
            elif line := _names_ranks(finding, ranks):
                advice = "If so, set that line aside with `ignore_lines`."
                evidence = f'seems to name the number of ranks, in "{line}"'
                yield _Event(position, "structure", finding, evidence, advice)
            elif position <= horizon:
                # A count can flip on the last bit of what it is decided by.
                noisy = 0 < max(levels[: position + 1]) < SATURATED
                evidence = "has other integers" + ", which drifting numbers may explain" * noisy
                advice = "Look at what decides them."
                yield _Event(position, "unknown" if noisy else "jump", finding, evidence, advice)


def _names_ranks(finding: Json, ranks: int) -> str | None:
    for sample in finding["worst"][:1]:
        pair = sample["reference"], sample["candidate"]
        if ranks > 1 and all(type(x) is int and x > 0 for x in pair) and max(pair) == ranks:
            return sample.get("line")  # type: ignore[no-any-return]
    return None


def _key_advice(events: list[_Event]) -> str:
    keys = (e.finding["path"] for e in events if e.finding.get("clues", {}).get("could_be_key"))
    if key := next(keys, None):
        return f"Match the rows with the rule `key: {key.rpartition('/')[2]}`, and compare again."
    return "Write an id beside each row, and match the rows on it with the rule `key`."


def _where(finding: Json, ranks: int) -> str:
    clues = finding.get("clues", {})
    if clues.get("elements") == 1:
        return f"; it lies in one element, {finding['max_abs_index']}"
    if not (bands := clues.get("bands")):
        return ""
    spans = ", ".join(
        f"{low}" if high == low + 1 else f"{low} to {high - 1}" for low, high in bands[:6]
    )
    place = f"{spans}{', ...' * (len(bands) > 6)} along axis {clues['axis']}"
    for parts in (n for n in range(2, ranks + 1) if not ranks % n and len(bands) < 2 * n):
        seams = [clues["length"] * k / parts for k in range(1, parts)]
        near = [[low - parts < seam < high + parts for seam in seams] for low, high in bands]
        if all(map(any, near)) and all(map(any, zip(*near, strict=True))):
            return f"; it lies at the seams between the ranks' blocks, {place}"
    # Many bands that are no seams tell nothing.
    return f"; it lies in {'a slab' if len(bands) == 1 else 'slabs'}, {place}" * (len(bands) <= 6)


def _rounding(
    rounds: Sequence[Json],
    variables: dict[str, dict[int, Json]],
    levels: list[float],
    horizon: int,
    replayed: bool,
) -> Json:
    if not any(levels):
        return stated("rounding", None, "The values are equal, and only their bits differ.", "")
    start = next(i for i, level in enumerate(levels) if level)
    peak = max(range(start, min(horizon + 1, len(levels))), key=levels.__getitem__)
    rate = (levels[peak] / levels[start]) ** (1 / max(peak - start, 1))
    first = max((found[start] for found in variables.values() if start in found), key=_size)
    unit = "the last printed digit" if first.get("printed") else "the type's precision"
    evidence = (
        f"{_subject(rounds, start, first)} begins to differ by {levels[start]:.2g} of its "
        f"scale, {_times(levels[start] / first['precision'])} {unit}"
    )
    if replayed:
        evidence += f", and no replayed round is off by more than {levels[peak]:.2g}"
    elif levels[peak] <= _scale(first).floor:
        evidence += ", and stays as small" * (start < len(rounds) - 1)
    elif peak > start:
        evidence += f", and grows steadily, {rate:.3g} times a round, to {levels[peak]:.2g}"
        if 0 < STEADY * levels[-1] < levels[peak]:
            evidence += f", before it shrinks to {levels[-1]:.2g}"
    more: Json = {"rate": rate, "horizon": None}
    if horizon < len(rounds):
        more["horizon"] = rounds[horizon]["round"]
        evidence += (
            f". {_when(rounds, horizon)}the runs have parted, and a fault after that is unseen"
        )
        advice = (
            "No tolerance can judge the later rounds; replay each with `resume: {replay: true}`."
        )
    else:
        limits = {
            name: max(map(_size, found.values())) * MARGIN for name, found in variables.items()
        }
        rules = [
            {"match": name, "scaled": _rounded_up(limit)} for name, limit in limits.items() if limit
        ]
        more["rules"] = (
            rules if len(rules) <= 8 else [{"scaled": _rounded_up(max(limits.values()))}]
        )
        advice = f"These rules would pass it with a margin of {MARGIN} times."
    return stated("rounding", rounds[start]["round"], f"{evidence}.", advice, **more)


def _rounded_up(limit: float) -> float:
    return float(f"{limit * 1.05:.1e}")
