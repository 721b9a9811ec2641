"""Compares two runs, round by round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reprokit.audit.plan import Checkpoint, Comparison, Side
from reprokit.audit.rounds import FINAL, Collection, Round, collect
from reprokit.audit.running import FINISHED, VOID
from reprokit.core.leaves import SIDES
from reprokit.core.result import Finding, Json, Result, Verdict, to_json
from reprokit.core.walk import Comparison as Walker
from reprokit.report import wording

Rounds = dict[Round, Result]


@dataclass(frozen=True)
class _Side:
    name: str
    found: Collection
    crashed: bool

    @property
    def whole(self) -> bool:
        return not (self.crashed or self.found.problems)

    @property
    def last(self) -> Round | None:
        return max(self.found.rounds.keys() - {FINAL}, default=None)


def gather(
    side: Side, record: Json, checkpoints: Sequence[Checkpoint], outputs: Sequence[str]
) -> Collection:
    files = {name: side.run.work / name for name in record["written"]}
    streams = {name: side.run.folder / name for name in ("stdout", "stderr")}
    return collect(files, streams, side.names, checkpoints, outputs)


def compare(comparison: Comparison, reference: Json, candidate: Json) -> Json:
    """The two records are those of the runs."""
    pairs = [(comparison.reference, reference), (comparison.candidate, candidate)]
    overall, sides = Result([], []), []
    for name, (side, record) in zip(SIDES, pairs, strict=True):
        who = f"the run {wording.settings(side.run.settings)}"
        if record["problem"]:
            overall += Result.error("run_failed", f"{who}: {record['problem']}")
        if record["state"] != VOID:
            found = gather(side, record, comparison.checkpoints, comparison.outputs)
            sides.append(_Side(name, found, record["state"] != FINISHED))
            for problem in found.problems if record["state"] == FINISHED else ():
                overall += Result.error("no_match", f"{who}: {problem}")
    if len(sides) < 2:
        return summarise(overall, {})

    walker = Walker(comparison.rules)
    rounds = _walk(walker, sides)
    if unreached := sorted({r for side in sides for r in side.found.rounds} - rounds.keys()):
        first = "the final outputs" if unreached[0] == FINAL else f"round {unreached[0].to_json()}"
        more = f" and {len(unreached) - 1:,} more" * (len(unreached) > 1)
        overall += Result.error("not_reached", f"not compared: {first}{more}")
    if all(side.whole for side in sides):
        overall += walker.loose_ends() + _emptiness(rounds)
    left_out = sorted({name for side in sides for name in side.found.left_out()})
    return summarise(overall, rounds) | {"not_compared": left_out}


def _walk(walker: Walker, sides: Sequence[_Side]) -> Rounds:
    rounds = {}
    for round in sorted({round for side in sides for round in side.found.rounds}):
        lacking = any(round not in side.found.rounds for side in sides)
        if round == FINAL and any(side.crashed for side in sides):
            continue
        if lacking and not all(side.whole for side in sides):
            continue
        result = walker.compare(*(side.found.tree(round) for side in sides))
        for side in sides:
            if not side.whole:
                result = _doubted(result, side, last=side.crashed and round == side.last)
        rounds[round] = result
    return rounds


def _doubted(result: Result, side: _Side, *, last: bool) -> Result:
    """What a failed run lacks, or may have been writing when it ended, proves no difference."""
    cut_short = last and any(
        f.reason != "values" and f.verdict in (Verdict.DIFFERENT, Verdict.ERROR)
        for f in result.findings
    )

    def proven(finding: Finding) -> bool:
        if finding.reason.startswith("only_in") or cut_short:
            return False
        if not last:
            return finding.reason in ("values", "mask", "dtype", "kind") or not side.crashed
        # Space that was set aside reads as zeros, and a number that was cut off as a shorter one.
        written = [s for s in finding.worst or () if getattr(s, side.name) not in (0, "")]
        return bool(written) and not (result.printed and finding.mismatches == 1)

    def doubt(finding: Finding) -> Finding:
        message = f"{finding.message}, but the {side.name} did not write all that it should"
        return replace(finding, verdict=Verdict.ERROR, reason="not_reached", message=message)

    findings = [
        doubt(f) if f.verdict is Verdict.DIFFERENT and not proven(f) else f for f in result.findings
    ]
    return replace(result, findings=findings)


def _is_empty(result: Result) -> bool:
    failing = (Verdict.DIFFERENT, Verdict.ERROR)
    return not result.values and not any(f.verdict in failing for f in result.findings)


def _emptiness(rounds: Rounds) -> Result:
    empty = [round for round, result in rounds.items() if _is_empty(result)]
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


def summarise(overall: Result, rounds: Rounds) -> Json:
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
        "rounds": [_round(round, result) for round, result in rounds.items()],
        "warnings": list(dict.fromkeys(total.warnings)),
        "printed": total.printed and total.printed._asdict(),
        "not_compared": [],
    }


def _first(rounds: Rounds, *verdicts: Verdict) -> Json | None:
    for round, result in rounds.items():
        for finding in result.findings:
            if finding.verdict in verdicts:
                sample = to_json(finding.worst[0]) if finding.worst else {}
                where = {key: sample[key] for key in ("index", "label", *SIDES) if key in sample}
                return {
                    "round": round.to_json(),
                    "path": finding.path,
                    "message": finding.message,
                    **where,
                }
    return None


def _round(round: Round, result: Result) -> Json:
    judged = [f for f in result.findings if f.verdict is not Verdict.IGNORED]
    sizes = [f.scaled for f in judged if f.scaled is not None]
    unsized = any(f.scaled is None and not f.verdict.passed for f in judged)
    verdict = Verdict.IGNORED if _is_empty(result) else result.verdict
    return {
        "round": round.to_json(),
        "verdict": verdict.value,
        "compared": result.compared,
        "scaled": None if unsized else to_json(max(sizes, default=0.0)),
        "findings": [finding.to_json() for finding in result.findings],
    }
