"""Sums up a comparison's findings, round by round."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from reprokit.audit.outputs.rounds import FINAL, Round
from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.rounds import differs
from reprokit.core.result import Finding, Result, Verdict
from reprokit.report.results import ComparisonOutcome, FirstDifference, RoundError, RoundResult

Rounds = dict[Round, Result]


def is_empty(result: Result) -> bool:
    """Say whether it compared no value, and found nothing wrong either."""
    return not result.values and not any(finding.verdict.failed for finding in result.findings)


def check_not_empty(rounds: Rounds) -> Result:
    """Return an error if no values were compared, or a warning if none were in some rounds."""
    empty = [round for round, result in rounds.items() if is_empty(result)]
    aside = any(f.verdict is Verdict.IGNORED for round in empty for f in rounds[round].findings)
    if len(empty) == len(rounds):
        cause = "the runs wrote only empty files or attributes"
        if aside:
            cause += ", apart from what the rules set aside"
        return Result.error("nothing_compared", f"nothing was compared: {cause}")
    names = [str(round.name) for round in empty if round != FINAL]
    if not names:
        return Result([], [])
    if len(names) == len(rounds.keys() - {FINAL}) and not aside:
        return Result.error("nothing_compared", "the checkpoints hold no values")
    shown = ", ".join(names if len(names) <= 5 else [*names[:5], "..."])
    return Result([], [f"no values were compared in round {shown}"])


def summarise(overall: Result, rounds: Rounds, labels: Mapping[Round, str]) -> ComparisonOutcome:
    """Put the rounds' results together. `overall` holds the findings that belong to no round."""
    total = Result([], [])
    for part in (overall, *rounds.values()):
        total.findings.extend(part.findings)
        total.warnings.extend(part.warnings)
        total += replace(part, findings=[], warnings=[])
    return ComparisonOutcome(
        verdict=total.verdict,
        errors=total.errors,
        compared=total.compared,
        first_bit_difference=first_bit_difference(rounds),
        first_failure=_first(rounds, lambda finding: finding.verdict is Verdict.DIFFERENT),
        findings=overall.findings,
        rounds=[_of_round(round, result, labels.get(round)) for round, result in rounds.items()],
        warnings=list(dict.fromkeys(total.warnings)),
        printed=total.printed,
    )


def with_picture(
    outcome: ComparisonOutcome,
    rounds: Sequence[Round],
    with_pictures: Callable[[Round], Result],
    *,
    replayed: bool,
) -> ComparisonOutcome:
    """Add a picture to the finding that the diagnosis speaks of."""
    first = outcome.first_failure
    if not first:
        return outcome
    diagnosis = diagnose(outcome.rounds, replayed=replayed)
    for round, part in zip(rounds, outcome.rounds, strict=True):
        for number, finding in enumerate(part.findings):
            if finding.path != diagnosis.path or finding.verdict is not Verdict.DIFFERENT:
                continue
            if part.round not in (first.round, diagnosis.round):
                continue
            is_array = finding.histogram and finding.worst and finding.worst[0].line is None
            if is_array and (finding.count or 0) > 3 and not finding.picture:
                again = (x.picture for x in with_pictures(round).findings if x.path == finding.path)
                part.findings[number] = replace(finding, picture=next(again, None))
    return outcome


def error_of(round: Round, result: Result) -> RoundError:
    """Return what the curve of errors shows of a round."""
    judged = [f for f in result.findings if f.verdict is not Verdict.IGNORED]
    sizes = [f.scaled for f in judged if f.scaled is not None and not _is_harmless_remainder(f)]
    has_no_size = any(f.scaled is None and not f.verdict.passed for f in judged)
    return RoundError(
        round=round.name,
        verdict=Verdict.IGNORED if is_empty(result) else result.verdict,
        scaled=None if has_no_size else max(sizes, default=0.0),
    )


def _is_harmless_remainder(finding: Finding) -> bool:
    """Say whether its error is of its own size only because it is nothing but noise."""
    return bool(finding.verdict.passed and finding.noise and finding.noise.remainder)


def _of_round(round: Round, result: Result, label: str | None) -> RoundResult:
    error = error_of(round, result)
    return RoundResult(
        round=error.round,
        verdict=error.verdict,
        scaled=error.scaled,
        spelling=label,
        compared=result.compared,
        findings=result.findings,
    )


def first_bit_difference(rounds: Rounds) -> FirstDifference | None:
    """Return the first finding in which any bit differs, even within the tolerance."""
    return _first(rounds, differs)


def _first(rounds: Rounds, is_wanted: Callable[[Finding], bool]) -> FirstDifference | None:
    for round, result in rounds.items():
        for finding in result.findings:
            if is_wanted(finding):
                return FirstDifference.of(round.name, finding)
    return None
