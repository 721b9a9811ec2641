"""Compares two runs, round by round."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit.audit.compare import restarts
from reprokit.audit.compare.summary import Rounds, emptiness, point, summarise
from reprokit.audit.execute import resuming, verify
from reprokit.audit.execute.running import FINISHED, VOID
from reprokit.audit.model import Agreement, Comparison, Run, Side
from reprokit.audit.outputs import golden
from reprokit.audit.outputs.rounds import FINAL, STREAMS, Collection, Round, of_run
from reprokit.core.compare.comparer import Comparer
from reprokit.core.diagnosis.classify import loses_step
from reprokit.core.errors import ReadError
from reprokit.core.place import SIDES
from reprokit.core.result import Finding, Json, Result, Verdict, worst
from reprokit.launch import proof
from reprokit.report import wording

Records = Mapping[Path, Json]

_PICTURES = 4
"""For the first round that fails."""


@dataclass(frozen=True)
class _Side:
    name: str
    found: Collection
    crashed: bool = False

    @property
    def whole(self) -> bool:
        return not (self.crashed or self.found.problems)

    @property
    def last(self) -> Round | None:
        return max(self.found.rounds.keys() - {FINAL}, default=None)


def compare(comparison: Comparison, records: Records) -> Json:
    """`records` are those of its runs."""
    return _Comparer(comparison, records).record()


def agree(agreement: Agreement, records: Records) -> Json:
    """Each run joins the first group whose first member it passes against."""
    firsts: list[int] = []
    groups: list[int | None] = []
    for position, (run, pairs) in enumerate(zip(agreement.runs, agreement.pairs, strict=True)):
        group = None
        if not records[run.record]["problem"]:
            for number, first in enumerate(firsts):
                verdict = Verdict(compare(pairs[first], records)["verdict"])
                if verdict is not Verdict.DIFFERENT:
                    group = number if verdict.passed else None
                    break
            else:
                group = len(firsts)
                firsts.append(position)
        groups.append(group)
    return {"groups": groups, "errors": groups.count(None)}


class _Comparer:
    def __init__(self, comparison: Comparison, records: Records) -> None:
        self._comparison, self._records = comparison, records
        self._comparer = Comparer(comparison.rules)
        self._overall = Result([], [])
        self._pictures = _PICTURES

    def record(self) -> Json:
        comparison = self._comparison
        resumed_at = self._records[comparison.candidate.run.record].get("resumed_at")
        outputs = comparison.outputs or (["stdout"] if resumed_at else [])
        reference = self._golden() if comparison.golden else self._side(0, outputs)
        candidate = self._side(1, outputs)
        if not (reference and candidate):
            return summarise(self._overall, {}, {})
        sides = (reference, candidate)
        self._check_threads()
        if resumed_at and not self._keep_later(sides, Round.spelt(resumed_at)):
            return summarise(self._overall, {}, {})
        replayed = comparison.candidate.replay is not None
        rounds, more = self._walk(sides, in_step=not replayed), {}
        if replayed:
            more["free_rounds"] = [point(round, result) for round, result in rounds.items()]
            self._pictures = _PICTURES
            rounds = self._replayed(rounds, sides)
        if all(side.whole for side in sides):
            self._overall += self._comparer.loose_ends() + emptiness(rounds)
        strays = (self._records[side.run.record].get("strays", []) for side in self._planned)
        left_out = {
            name for names in (*strays, *(s.found.left_out() for s in sides)) for name in names
        }
        record = summarise(self._overall, rounds, candidate.found.spellings)
        streams = self._unread_streams(candidate.found)
        return record | more | {"not_compared": sorted(left_out), "streams_not_compared": streams}

    def _unread_streams(self, found: Collection) -> list[str]:
        folders = [side.run.folder for side in self._planned]
        read = {path.name for path in found.streams.values() if FINAL in found.rounds}
        return [
            name
            for name in STREAMS
            if name not in read and any((folder / name).stat().st_size for folder in folders)
        ]

    @property
    def _planned(self) -> tuple[Side, Side]:
        return self._comparison.reference, self._comparison.candidate

    def _error(self, reason: str, message: str) -> None:
        self._overall += Result.error(reason, message)

    def _aside(self, message: str) -> None:
        self._overall += Result([Finding(".", Verdict.IGNORED, "ignored", message)], [])

    def _check_threads(self) -> None:
        """Two runs that were given other threads and ran alike would agree whatever the program."""
        judged = verify.thread_axis(*((s.run, self._records[s.run.record]) for s in self._planned))
        if judged and judged[1].status == proof.CONTRADICTED:
            who = f"the run {wording.settings(judged[0].settings)}"
            self._error("run_failed", f"{who}: not run as asked: {judged[1].seen}")

    def _side(self, which: int, outputs: Sequence[str]) -> _Side | None:
        run = self._planned[which].run
        return self._gather(which, run, self._records[run.record], outputs)

    def _gather(self, which: int, run: Run, record: Json, outputs: Sequence[str]) -> _Side | None:
        who = f"the run {wording.settings(run.settings)}"
        if record["problem"]:
            self._error("run_failed", f"{who}: {record['problem']}")
        if record["state"] == VOID:
            return None
        names = self._planned[which].names
        found = of_run(run, record, names, self._comparison.checkpoints, outputs)
        if run.resume:  # an output that one side lacks is then a difference
            found.forgive_absent_outputs()
        for problem in found.problems if record["state"] == FINISHED else ():
            self._error("no_match", f"{who}: {problem}")
        if record["state"] == FINISHED and found.is_all_empty():
            fix = "see its log or, if what it prints is its result, say `outputs: stdout`"
            self._error("nothing_compared", f"{who} left all its files empty; {fix}")
        return _Side(SIDES[which], found, crashed=record["state"] != FINISHED)

    def _golden(self) -> _Side | None:
        try:
            found = golden.load(Path(str(self._comparison.golden)), self._comparison)
        except ReadError as error:
            self._error("no_golden", str(error))
            return None
        for problem in found.problems:
            self._error("no_match", f"the golden copy: {problem}; bless it again")
        return _Side(SIDES[0], found)

    def _keep_later(self, sides: Sequence[_Side], at: Round) -> bool:
        """Of a restart, only what comes after it counts. False if it did not resume there."""
        if problem := restarts.started_over(sides[0].found, sides[1].found, at):
            self._error("not_resumed", problem)
            return False
        unbroken, restart = (
            restarts.Written(planned.run, self._records[planned.run.record], side.found)
            for planned, side in zip(self._planned, sides, strict=True)
        )
        named = bool(self._comparison.outputs)
        self._overall += Result(restarts.keep_later(unbroken, restart, at, named=named), [])
        return True

    def _walk(self, sides: Sequence[_Side], *, in_step: bool) -> Rounds:
        """`in_step` stops at the round where the two runs' times part."""
        rounds, unreached = {}, []
        every = sorted({round for side in sides for round in side.found.rounds})
        for round in every:
            lacking = any(round not in side.found.rounds for side in sides)
            if (round == FINAL and any(side.crashed for side in sides)) or (
                lacking and not all(side.whole for side in sides)
            ):
                unreached.append(round)
                continue
            rounds[round] = result = self._compare(sides, round)
            lone = (finding.to_json() for finding in result.findings if finding.count == 1)
            parted = in_step and any(map(loses_step, lone))
            if parted and round != every[-1]:
                self._aside(f"all after round {round.to_json()}, where the times stop matching")
                break
        if unreached:
            first = (
                "the final outputs" if unreached[0] == FINAL else f"round {unreached[0].to_json()}"
            )
            more = f" and {len(unreached) - 1:,} more" * (len(unreached) > 1)
            self._error("not_reached", f"not compared: {first}{more}")
        return rounds

    def _compare(self, sides: Sequence[_Side], round: Round) -> Result:
        reference, candidate = (side.found.tree(round) for side in sides)
        result = self._comparer.compare(reference, candidate, pictures=self._pictures)
        if result.verdict is Verdict.DIFFERENT:
            self._pictures = 0
        for side in sides:
            if not side.whole:
                result = _doubted(result, side, last=side.crashed and round == side.last)
        return result

    def _replayed(self, free: Rounds, sides: Sequence[_Side]) -> Rounds:
        """The free runs count too while they start a round from the same bits, since a resume
        hides faults in what it resets. So do rounds on one side only."""
        shared = sides[0].found.rounds.keys() & sides[1].found.rounds.keys()
        parted = (r for r, result in free.items() if result.verdict is not Verdict.IDENTICAL)
        first = next(parted, FINAL)
        rounds = {r: result for r, result in free.items() if r <= first or r not in shared}
        runs = [side.replay for side in self._planned if side.replay]
        records = [self._records[run.record] for run in runs]
        for run, record in zip(runs, records, strict=True):
            if "replays" not in record:
                self._error(
                    "run_failed", f"the run {wording.settings(run.settings)}: {record['problem']}"
                )
        named = self._comparison.outputs
        outputs, last = named or ["stdout"], max(shared - {FINAL}, default=FINAL)
        for spelling in records[0].get("replays", {}) if "replays" in records[1] else ():
            round = Round.spelt(spelling)
            pair = [
                self._gather(i, resuming.part(run, spelling), record["replays"][spelling], outputs)
                for i, (run, record) in enumerate(zip(runs, records, strict=True))
            ]
            if (
                both := [side for side in pair if side and side.whole]
            ) != pair or round not in shared:
                continue
            earlier = max(r for r in sides[0].found.rounds if r < round)
            if any(round not in s.found.rounds or min(s.found.rounds) < earlier for s in both):
                message = f"a replay did not run from round {earlier.to_json()} to {spelling}"
                self._error("not_resumed", f"{message}; check resume's `command`")
                continue
            again = {round: self._compare(both, round)}
            if named and any(FINAL in side.found.rounds for side in both):
                # Those of the last replay take the place of the free runs' final outputs.
                place = FINAL if round == last else round
                again[place] = again.get(place, Result([], [])) + self._compare(both, FINAL)
                if round == last:
                    self._list_unwritten(sides, both)
            for place, result in again.items():
                if worst([result.verdict, rounds.get(place, result).verdict]) is result.verdict:
                    rounds[place] = result
        if unjudged := sorted(free.keys() - rounds.keys()):
            names = ["final" if round == FINAL else str(round.to_json()) for round in unjudged]
            self._aside(f"not replayed, and so not judged: {', '.join(names)}")
        return dict(sorted(rounds.items(), key=lambda item: item[0]))

    def _list_unwritten(self, free: Sequence[_Side], replayed: Sequence[_Side]) -> None:
        written = {place for side in replayed for place in side.found.rounds.get(FINAL, ())}
        if lacking := sorted(free[0].found.rounds.get(FINAL, {}).keys() - written):
            names = ", ".join("/".join(place) for place in lacking)
            self._aside(
                f"not written by the last replay, and so not judged after a parting: {names}"
            )


def _doubted(result: Result, side: _Side, *, last: bool) -> Result:
    """What a failed run lacks, or may have been writing when it ended, proves no difference."""
    cut_short = last and any(
        f.reason != "values" and f.verdict in (Verdict.DIFFERENT, Verdict.ERROR)
        for f in result.findings
    )

    def proven(finding: Finding) -> bool:
        if finding.reason.startswith("only_in") or cut_short:
            return False
        # Space that was set aside reads as zeros, and a number that was cut off as a shorter one.
        written = [s for s in finding.worst or () if getattr(s, side.name) not in (0, "")]
        return not last or (bool(written) and not (result.printed and finding.mismatches == 1))

    def doubt(finding: Finding) -> Finding:
        message = f"{finding.message}, but the {side.name} did not write all that it should"
        return replace(finding, verdict=Verdict.ERROR, reason="not_reached", message=message)

    findings = [
        doubt(f) if f.verdict is Verdict.DIFFERENT and not proven(f) else f for f in result.findings
    ]
    return replace(result, findings=findings)
