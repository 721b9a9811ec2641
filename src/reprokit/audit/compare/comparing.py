"""Compares two runs, round by round."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit.audit.compare import restarts
from reprokit.audit.compare.noise import BaselineNoise, Step
from reprokit.audit.compare.summary import (
    Rounds,
    check_not_empty,
    error_of,
    first_bit_difference,
    summarise,
    with_picture,
)
from reprokit.audit.execute import verify
from reprokit.audit.model import Agreement, Comparison, Run, Side
from reprokit.audit.outputs import golden
from reprokit.audit.outputs.rounds import FINAL, Collection, Round, of_run
from reprokit.audit.records import AgreementRecord, RunRecord, RunRecords
from reprokit.core.compare.comparer import Comparer
from reprokit.core.diagnosis.mismatches import loses_step
from reprokit.core.errors import ReadError
from reprokit.core.place import SIDES
from reprokit.core.result import Finding, Result, Verdict, worst
from reprokit.launch import proof
from reprokit.report import wording
from reprokit.report.results import ComparisonOutcome, RunState

_PICTURES = 4
"""For the first round that fails."""
_REFERENCE, _CANDIDATE = 0, 1


@dataclass(frozen=True)
class _Outputs:
    """What one side of the comparison wrote."""

    side: str
    found: Collection
    crashed: bool = False

    @property
    def is_whole(self) -> bool:
        return not (self.crashed or self.found.problems)

    @property
    def last_round(self) -> Round | None:
        return max(self.found.rounds.keys() - {FINAL}, default=None)


def compare(comparison: Comparison, records: RunRecords) -> ComparisonOutcome:
    """Compare two runs, given their records."""
    return _RunComparer(comparison, records).outcome()


def agree(
    agreement: Agreement,
    records: RunRecords,
    compare_pair: Callable[[Comparison], ComparisonOutcome],
) -> AgreementRecord:
    """Sort runs into groups: each joins the first group whose first member it passes against."""
    firsts: list[int] = []
    groups: list[int | None] = []
    for position, (run, pairs) in enumerate(zip(agreement.members, agreement.pairs, strict=True)):
        group = None
        if not records[run.record].problem:
            for number, first in enumerate(firsts):
                verdict = compare_pair(pairs[first]).verdict
                if verdict is not Verdict.DIFFERENT:
                    group = number if verdict.passed else None
                    break
            else:
                group = len(firsts)
                firsts.append(position)
        groups.append(group)
    return AgreementRecord(groups=groups, errors=groups.count(None))


class _RunComparer:
    """Makes one comparison, and collects the findings that belong to no round."""

    def __init__(self, comparison: Comparison, records: RunRecords) -> None:
        self._comparison, self._records = comparison, records
        self._planned: tuple[Side, Side] = comparison.reference, comparison.candidate
        self._comparer = Comparer(comparison.rules)
        self._overall = Result([], [])
        self._pictures = _PICTURES
        self._resumed_at = records[comparison.candidate.run.record].resumed_at
        self._outputs = comparison.outputs or (["stdout"] if self._resumed_at else [])
        self._noise = comparison.noise and BaselineNoise(
            comparison, comparison.noise, records, self._outputs
        )
        self._compared: dict[Round, tuple[Sequence[_Outputs], Step]] = {}

    def outcome(self) -> ComparisonOutcome:
        comparison, resumed_at, outputs = self._comparison, self._resumed_at, self._outputs
        reference = self._golden() if comparison.golden else self._side(_REFERENCE, outputs)
        candidate = self._side(_CANDIDATE, outputs)
        if not (reference and candidate):
            return summarise(self._overall, {}, {})
        sides = (reference, candidate)
        if resumed_at and not self._keep_later(sides, Round.parse(resumed_at)):
            return summarise(self._overall, {}, {})
        is_replayed = comparison.candidate.replay is not None
        rounds, free_rounds = self._walk(sides, in_step=not is_replayed), None
        if is_replayed:
            free_rounds = [error_of(round, result) for round, result in rounds.items()]
            self._pictures = _PICTURES
            rounds = self._with_replays(rounds, sides)
        self._check_threads(rounds)
        if all(side.is_whole for side in sides):
            self._overall += self._comparer.unused_rules() + check_not_empty(rounds)
        if self._noise:
            self._overall += Result([], self._noise.warnings())
        outcome = summarise(self._overall, rounds, candidate.found.labels)
        left_out = {name for side in sides for name in side.found.left_out()}
        for planned in self._planned:
            left_out.update(self._records[planned.run.record].stray_links)
        return replace(
            with_picture(outcome, list(rounds), self._with_pictures, replayed=is_replayed),
            free_rounds=free_rounds,
            not_compared=sorted(left_out),
            streams_not_compared=candidate.found.unread_streams(
                [side.run.folder for side in self._planned]
            ),
        )

    def _error(self, reason: str, message: str) -> None:
        self._overall += Result.error(reason, message)

    def _set_aside(self, message: str) -> None:
        self._overall += Result([Finding(".", Verdict.IGNORED, "ignored", message)], [])

    def _check_threads(self, rounds: Rounds) -> None:
        """Refuse two runs that were given other threads and ran alike: they would always agree."""
        differ = first_bit_difference(rounds) is not None
        judged = verify.thread_axis(self._comparison, self._records, bits_differ=differ)
        if judged:
            run, check = judged
            if check.status == proof.CONTRADICTED:
                self._error("run_failed", f"{_run_title(run)}: not run as asked: {check.seen}")

    def _side(self, which: int, outputs: Sequence[str]) -> _Outputs | None:
        run = self._planned[which].run
        return self._collect(which, run, self._records[run.record], outputs)

    def _collect(
        self, which: int, run: Run, record: RunRecord, outputs: Sequence[str]
    ) -> _Outputs | None:
        """Sort a run's files into rounds, and note what is wrong. None if it cannot be compared."""
        if record.problem:
            self._error("run_failed", f"{_run_title(run)}: {record.problem}")
        if record.state is RunState.NOT_COMPARABLE:
            return None
        names = self._planned[which].names
        found = of_run(run, record, names, self._comparison.checkpoints, outputs)
        if run.resume:  # an output that one side lacks is then a difference
            found.forgive_absent_outputs()
        if record.state is RunState.FINISHED:
            for problem in found.problems:
                self._error("no_match", f"{_run_title(run)}: {problem}")
            if found.is_all_empty():
                fix = "see its log or, if what it prints is its result, say `outputs: stdout`"
                self._error(
                    "nothing_compared", f"{_run_title(run)} left all its files empty; {fix}"
                )
        return _Outputs(SIDES[which], found, crashed=record.state is RunState.CRASHED)

    def _golden(self) -> _Outputs | None:
        try:
            found = golden.load(Path(str(self._comparison.golden)), self._comparison)
        except ReadError as error:
            self._error("no_golden", str(error))
            return None
        for problem in found.problems:
            self._error("no_match", f"the golden copy: {problem}; bless it again")
        return _Outputs(SIDES[_REFERENCE], found)

    def _keep_later(self, sides: Sequence[_Outputs], at: Round) -> bool:
        """Keep only what comes after a restart. False if it did not resume there."""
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

    def _walk(self, sides: Sequence[_Outputs], *, in_step: bool) -> Rounds:
        """Compare each round. `in_step` stops at the round where the two runs' times part."""
        rounds, unreached = {}, []
        every = sorted({round for side in sides for round in side.found.rounds})
        both_whole = all(side.is_whole for side in sides)
        for round in every:
            is_lacking = any(round not in side.found.rounds for side in sides)
            is_unfinished = round == FINAL and any(side.crashed for side in sides)
            if is_unfinished or (is_lacking and not both_whole):
                unreached.append(round)
                continue
            rounds[round] = result = self._compare(sides, Step(round))
            times_part = any(loses_step(f) for f in result.findings if f.count == 1)
            if in_step and times_part and round != every[-1]:
                self._set_aside(f"all after round {round.name}, where the times stop matching")
                break
        if unreached:
            first = "the final outputs" if unreached[0] == FINAL else f"round {unreached[0].name}"
            more = f" and {len(unreached) - 1:,} more" if len(unreached) > 1 else ""
            self._error("not_reached", f"not compared: {first}{more}")
        return rounds

    def _compare(self, sides: Sequence[_Outputs], step: Step) -> Result:
        """Compare one round."""
        round = step.round
        self._compared[round] = sides, step
        result = self._compare_trees(sides, step, self._pictures)
        if result.verdict is Verdict.DIFFERENT:
            self._pictures = 0
        for side in sides:
            if not side.is_whole:
                result = _doubted(result, side, is_last=side.crashed and round == side.last_round)
        return result

    def _compare_trees(self, sides: Sequence[_Outputs], step: Step, pictures: int) -> Result:
        """Compare a round with its noise. Until some round differs, that need not be measured."""
        reference, candidate = (side.found.tree(step.round) for side in sides)
        if not (self._noise and self._noise.is_measured):
            result = self._comparer.compare(reference, candidate, pictures=pictures)
            if not (self._noise and any(finding.differing for finding in result.findings)):
                return result
        noise = self._noise.at(step)
        return self._comparer.compare(reference, candidate, pictures=pictures, noise=noise)

    def _with_pictures(self, round: Round) -> Result:
        """Compare a round again, and draw much of what fails in it."""
        return self._compare_trees(*self._compared[round], pictures=8 * _PICTURES)

    def _with_replays(self, free: Rounds, sides: Sequence[_Outputs]) -> Rounds:
        """Judge each round by its replays.

        The free runs count too while they start a round from the same bits, since a resume hides
        faults in what it resets. So do rounds on one side only.
        """
        shared = sides[0].found.rounds.keys() & sides[1].found.rounds.keys()
        parted = (r for r, result in free.items() if result.verdict is not Verdict.IDENTICAL)
        first = next(parted, FINAL)
        rounds = {r: result for r, result in free.items() if r <= first or r not in shared}
        last = max(shared - {FINAL}, default=FINAL)
        for label, pair in self._replays().items():
            round = Round.parse(label)
            if round not in shared:
                continue
            earlier = max(r for r in sides[0].found.rounds if r < round)
            if any(round not in s.found.rounds or min(s.found.rounds) < earlier for s in pair):
                message = f"a replay did not run from round {earlier.name} to {label}"
                self._error("not_resumed", f"{message}; check resume's `command`")
                continue
            replayed = {round: self._compare(pair, Step(round, label))}
            if self._comparison.outputs and any(FINAL in side.found.rounds for side in pair):
                outputs = self._compare(pair, Step(FINAL, label))
                if round == last:  # these take the place of the free runs' final outputs
                    replayed[FINAL] = outputs
                    self._list_unwritten(sides[0], pair)
                else:
                    replayed[round] += outputs
            for place, result in replayed.items():
                if worst([result.verdict, rounds.get(place, result).verdict]) is result.verdict:
                    rounds[place] = result
        unjudged = sorted(free.keys() - rounds.keys())
        if unjudged:
            names = ["final" if round == FINAL else str(round.name) for round in unjudged]
            self._set_aside(f"not replayed, and so not judged: {', '.join(names)}")
        return dict(sorted(rounds.items(), key=lambda item: item[0]))

    def _replays(self) -> Mapping[str, Sequence[_Outputs]]:
        """Return what the two sides wrote in each round that both replayed to its end."""
        runs = [side.replay for side in self._planned if side.replay]
        records = [self._records[run.record] for run in runs]
        for run, record in zip(runs, records, strict=True):
            if not record.replays:
                self._error("run_failed", f"{_run_title(run)}: {record.problem}")
        pairs, outputs = {}, self._comparison.outputs or ["stdout"]
        if not records[_CANDIDATE].replays:
            return {}
        for label in records[_REFERENCE].replays:
            whole = []
            for which, (run, record) in enumerate(zip(runs, records, strict=True)):
                side = self._collect(which, run.of_round(label), record.replays[label], outputs)
                if side and side.is_whole:
                    side.found.drop_outputs(record.replays[label].copied)
                    whole.append(side)
            if len(whole) == len(runs):
                pairs[label] = whole
        return pairs

    def _list_unwritten(self, free: _Outputs, replayed: Sequence[_Outputs]) -> None:
        """List the final outputs that the last replay did not write as set aside."""
        written = {place for side in replayed for place in side.found.rounds.get(FINAL, ())}
        lacking = sorted(free.found.rounds.get(FINAL, {}).keys() - written)
        if lacking:
            names = ", ".join("/".join(place) for place in lacking)
            self._set_aside(f"not written by the last replay, and so not judged by it: {names}")


def _run_title(run: Run) -> str:
    return f"the run {wording.settings(run.settings)}"


def _doubted(result: Result, failed: _Outputs, *, is_last: bool) -> Result:
    """Turn differences into errors where a failed run lacks something, or was still writing it."""
    is_cut_short = is_last and any(
        f.reason != "values" and f.verdict.failed for f in result.findings
    )

    def is_proven(finding: Finding) -> bool:
        if finding.reason.startswith("only_in") or is_cut_short:
            return False
        # Space that was set aside reads as zeros, and a number that was cut off as a shorter one.
        written = [s for s in finding.worst or () if getattr(s, failed.side) not in (0, "")]
        return not is_last or (bool(written) and not (result.printed and finding.mismatches == 1))

    def doubt(finding: Finding) -> Finding:
        message = f"{finding.message}, but the {failed.side} did not write all that it should"
        return replace(finding, verdict=Verdict.ERROR, reason="not_reached", message=message)

    findings = [
        doubt(f) if f.verdict is Verdict.DIFFERENT and not is_proven(f) else f
        for f in result.findings
    ]
    return replace(result, findings=findings)
