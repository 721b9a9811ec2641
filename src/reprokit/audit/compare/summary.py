"""A comparison's findings, round by round, as its record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from reprokit.audit.outputs.rounds import FINAL, Round
from reprokit.core.place import SIDES
from reprokit.core.result import Json, Result, Verdict, to_json

Rounds = dict[Round, Result]


def is_empty(result: Result) -> bool:
    failing = (Verdict.DIFFERENT, Verdict.ERROR)
    return not result.values and not any(f.verdict in failing for f in result.findings)


def emptiness(rounds: Rounds) -> Result:
    empty = [round for round, result in rounds.items() if is_empty(result)]
    aside = any(f.verdict is Verdict.IGNORED for round in empty for f in rounds[round].findings)
    if len(empty) == len(rounds):
        cause = "the runs wrote only empty files or attributes"
        cause += ", apart from what the rules set aside" * aside
        return Result.error("nothing_compared", f"nothing was compared: {cause}")
    if not (hollow := [round for round in empty if round != FINAL]):
        return Result([], [])
    if len(hollow) == len(rounds.keys() - {FINAL}) and not aside:
        return Result.error("nothing_compared", "the checkpoints hold no values")
    shown = ", ".join(str(round.to_json()) for round in hollow[:5]) + ", ..." * (len(hollow) > 5)
    return Result([], [f"no values were compared in round {shown}"])


def summarise(overall: Result, rounds: Rounds, spellings: Mapping[Round, str]) -> Json:
    """`overall` holds the findings that belong to no round."""
    total = Result([], [])
    for part in (overall, *rounds.values()):
        total.findings.extend(part.findings)
        total.warnings.extend(part.warnings)
        total += replace(part, findings=[], warnings=[])
    return {
        "verdict": total.verdict.value,
        "errors": total.errors,
        "compared": total.compared,
        "first_bit_difference": _first(rounds, Verdict.CLOSE, Verdict.DIFFERENT),
        "first_failure": _first(rounds, Verdict.DIFFERENT),
        "findings": [finding.to_json() for finding in overall.findings],
        "rounds": [
            point(round, result)
            | {"spelling": spellings.get(round), "compared": result.compared}
            | {"findings": [finding.to_json() for finding in result.findings]}
            for round, result in rounds.items()
        ],
        "warnings": list(dict.fromkeys(total.warnings)),
        "printed": total.printed and total.printed._asdict(),
        "not_compared": [],
    }


def point(round: Round, result: Result) -> Json:
    """What the curve of errors shows of a round."""
    judged = [f for f in result.findings if f.verdict is not Verdict.IGNORED]
    sizes = [f.scaled for f in judged if f.scaled is not None]
    unsized = any(f.scaled is None and not f.verdict.passed for f in judged)
    return {
        "round": round.to_json(),
        "verdict": (Verdict.IGNORED if is_empty(result) else result.verdict).value,
        "scaled": None if unsized else to_json(max(sizes, default=0.0)),
    }


def _first(rounds: Rounds, *verdicts: Verdict) -> Json | None:
    for round, result in rounds.items():
        for finding in result.findings:
            if finding.verdict in verdicts:
                sample = to_json(finding.worst[0]) if finding.worst else {}
                where = {
                    key: sample[key] for key in ("index", "label", "line", *SIDES) if key in sample
                }
                return {
                    "round": round.to_json(),
                    "path": finding.path,
                    "message": finding.message,
                    **where,
                }
    return None
