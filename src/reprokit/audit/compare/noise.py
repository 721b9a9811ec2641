"""Measures the baseline's noise in every round, from what its controls wrote."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from reprokit.audit.model import Comparison, NoiseRuns, Run, Side
from reprokit.audit.outputs.rounds import FINAL, Collection, Round, of_run
from reprokit.audit.records import RunRecord, RunRecords
from reprokit.core.compare.comparer import Comparer
from reprokit.core.noise.controls import Control, ControlKind, gives_no_tolerance
from reprokit.core.noise.model import NoiseModel, RoundNoise
from reprokit.core.noise.survey import Survey
from reprokit.core.tree import Tree


class Step(NamedTuple):
    """A round of the free runs, or of the replays of one round."""

    round: Round
    replay: str | None = None
    """The round that was replayed, as its files name it."""


class BaselineNoise:
    """The noise for one comparison. Nothing is read until some round asks for it."""

    def __init__(
        self, comparison: Comparison, runs: NoiseRuns, records: RunRecords, outputs: Sequence[str]
    ) -> None:
        self._comparison, self._runs, self._records = comparison, runs, records
        self._outputs = outputs
        self._comparer = Comparer(comparison.rules)
        self._used: list[NoiseModel] = []

    @property
    def is_measured(self) -> bool:
        return bool(self._used)

    def at(self, step: Step) -> RoundNoise:
        """Return the noise of one round."""
        model, steps = self._replayed if step.replay else self._free
        if model not in self._used:
            self._used.append(model)
        return model.in_round(steps.index(step) if step in steps else len(steps))

    def warnings(self) -> list[str]:
        """Say which controls give no tolerance, and why."""
        problems = {
            control: self._records[side.run.record].problem for control, side in self._runs.controls
        }
        failed = [
            gives_no_tolerance(control, _failed(problem))
            for control, problem in problems.items()
            if problem and control.kind is not ControlKind.REPEAT
        ]
        return [*failed, *(said for model in self._used for said in model.idle_controls())]

    @cached_property
    def _free(self) -> tuple[NoiseModel, list[Step]]:
        found = [self._written(side, None) for side in self._runs.sides]
        rounds = [] if isinstance(found[0], str) else sorted(found[0].rounds)
        return self._model({Step(round): self._survey(found, round) for round in rounds})

    @cached_property
    def _replayed(self) -> tuple[NoiseModel, list[Step]]:
        assert self._runs.baseline.replay
        rounds, outputs = {}, {}
        for label in self._records[self._runs.baseline.replay.record].replays:
            found = [self._written(side, label) for side in self._runs.sides]
            round = Round.parse(label)
            rounds[Step(round, label)] = self._survey(found, round)
            if self._comparison.outputs:
                outputs[Step(FINAL, label)] = self._survey(found, FINAL)
        return self._model(rounds | outputs)

    def _model(self, surveys: dict[Step, Survey]) -> tuple[NoiseModel, list[Step]]:
        """Return the model of these rounds. One more, which is empty, stands for any other."""
        controls = [control for control, _ in self._runs.controls]
        return NoiseModel(controls, [*surveys.values(), Survey(None)]), list(surveys)

    def _survey(self, found: Sequence[Collection | str], round: Round) -> Survey:
        baseline, *others = found
        if isinstance(baseline, str) or round not in baseline.rounds:
            return Survey(None)
        trees: dict[Control, Tree | str] = {}
        for (control, _), other in zip(self._runs.controls, others, strict=True):
            if isinstance(other, str):
                trees[control] = other
            else:
                trees[control] = other.tree(round) if round in other.rounds else "lacks that round"
        return self._comparer.survey(baseline.tree(round), trees, baseline.labels.get(round))

    def _written(self, side: Side, replayed: str | None) -> Collection | str:
        """Sort a run's files into rounds, or say why they cannot be used."""
        run, record = self._run(side, replayed)
        if record.problem:
            return _failed(record.problem)
        outputs = self._outputs or (["stdout"] if replayed else [])
        return of_run(run, record, side.names, self._comparison.checkpoints, outputs)

    def _run(self, side: Side, replayed: str | None) -> tuple[Run, RunRecord]:
        if replayed is None or side.replay is None:
            return side.run, self._records[side.run.record]
        whole = self._records[side.replay.record]
        lacking = RunRecord.not_comparable(whole.problem or f"it did not replay round {replayed}")
        return side.replay.of_round(replayed), whole.replays.get(replayed, lacking)


def _failed(problem: str) -> str:
    return f"failed ({problem})"
