"""The jobs that run the user's commands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit.audit.execute import resuming, running
from reprokit.audit.execute.setup import Setup
from reprokit.audit.model import Run
from reprokit.audit.outputs import run_folder
from reprokit.audit.plan import resources
from reprokit.audit.plan.resources import Demand
from reprokit.audit.records import BuildRecord, DependencySnapshot, RunRecord, RunRecords
from reprokit.audit.workflow.job import Circumstances, Context, Job, inherited_variables
from reprokit.audit.workflow.software_jobs import BuildJob
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.launch import rounding
from reprokit.report import wording

CONTROL_SLOWDOWN, CONTROL_GRACE = 10, 10
"""A control that rounds otherwise gets so many times the baseline's time, and seconds more."""


def last_job_of(run: Run) -> Job:
    """Return the job whose record makes a run ready to be compared."""
    if run.replays:
        return ReplayJob(run)
    return AfterJob(run) if run.after else RunJob(run)


def records_of(runs: Sequence[Run], context: Context) -> RunRecords:
    """Return the records of these runs, which the running job must need."""
    return {run.record: RunRecord.from_json(context.output_of(last_job_of(run))) for run in runs}


@dataclass(frozen=True)
class _JobOfRun(Job):
    planned: Run

    def failed(self, problem: str) -> RunRecord:
        return RunRecord.not_comparable(problem)

    def progress(self, stored: Json) -> str:
        title = f"{self.planned.folder.parents[1]}, {wording.settings(self.planned.settings)}"
        return f"{self.rule} of {title}: {RunRecord.from_json(stored).problem or 'done'}"

    def _command_is_current(self, record: RunRecord, now: Circumstances) -> bool:
        setup = Setup.as_recorded(self.planned, record, now.excluded_paths)
        snapshot = record.depends and self._without_temporary(record.depends, now)
        return snapshot is not None and setup.dependencies().are_unchanged(snapshot)

    def _after_is_current(self, record: RunRecord, now: Circumstances) -> bool:
        setup = Setup.as_recorded(self.planned, record, now.excluded_paths)
        snapshot = record.after_depends and self._without_temporary(record.after_depends, now)
        return snapshot is not None and setup.dependencies_of_after().are_unchanged(snapshot)

    def _without_temporary(
        self, snapshot: DependencySnapshot, now: Circumstances
    ) -> DependencySnapshot:
        inputs = [source.path for source in self.planned.recipe.inputs]
        stamps = now.without_temporary(snapshot.file_stamps, inputs, self.output)
        return replace(snapshot, file_stamps=stamps)

    def _key_of_after(self) -> object:
        return self.planned.after, inherited_variables(self.planned.after)


def _with_time_limit(run: Run, context: Context) -> Run:
    """Limit a control that rounds otherwise, since `while (1 + e > 1)` never ends rounding up."""
    if not run.waits_for:
        return run
    (baseline,) = records_of([run.waits_for], context).values()
    if problem := rounding.problem():
        raise UsageError(problem)
    if baseline.problem:
        raise UsageError("it was not run, since the baseline failed")
    limit = math.ceil(CONTROL_SLOWDOWN * (baseline.seconds or 0) + CONTROL_GRACE)
    return replace(run, command_limit=limit)


class RunJob(_JobOfRun):
    """Runs the command once: from the start, or as a restart."""

    rule = "run"

    @property
    def output(self) -> Path:
        return self.planned.folder / "run.json"

    def needs(self) -> Sequence[Job]:
        software, resume = self.planned.recipe.software, self.planned.resume
        jobs: list[Job] = [BuildJob(software)] if software else []
        earlier = resume.source if resume else self.planned.waits_for
        return [*jobs, last_job_of(earlier)] if earlier else jobs

    def users_files(self) -> Sequence[str]:
        return [source.path for source in self.planned.recipe.inputs]

    def demand(self) -> Demand:
        return resources.of_run(self.planned)

    def cache_key(self, now: Circumstances) -> object:
        run, recipe = self.planned, self.planned.recipe
        resume = run.resume and (run.resume.checkpoints, run.resume.at, run.resume.only)
        site = now.site_launcher if recipe.launched and recipe.launcher is None else None
        return recipe, run.confirm, resume, site, inherited_variables(recipe.before, recipe.command)

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        run, record = self.planned, RunRecord.from_json(stored)
        if record.problem or run_folder.is_busy(run) or not self._command_is_current(record, now):
            return False
        # If `after` changed the command's files, the two are reused together or not at all.
        if run.after and now.is_followed_by(self, AfterJob(run)):
            return True
        return run_folder.is_untouched(run, record.files)

    def run(self, context: Context) -> RunRecord:
        run, built = self.planned, BuildRecord(problem=None)
        if run.recipe.software:
            built = BuildRecord.from_json(context.output_of(BuildJob(run.recipe.software)))
        if built.problem:
            record = RunRecord.not_comparable(built.problem, built.log)
        else:
            excluded = context.spec.excluded_paths
            setup = Setup.at_site(
                _with_time_limit(run, context), context.site_launcher, built.activation, excluded
            )
            record = self._make(setup, context)
        return replace(record, invocation=context.invocation)

    def _make(self, setup: Setup, context: Context) -> RunRecord:
        resume = self.planned.resume
        with run_folder.claimed(self.planned):
            if not resume:
                return running.make(setup)
            (source,) = records_of([resume.source], context).values()
            return resuming.restart(setup, resume, source)


class ReplayJob(RunJob):
    """Runs each round from the reference's checkpoint before it, with its `after`."""

    rule = "replay"

    @property
    def output(self) -> Path:
        return self.planned.record

    def cache_key(self, now: Circumstances) -> object:
        return super().cache_key(now), self._key_of_after()

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        run, record = self.planned, RunRecord.from_json(stored)
        return not record.problem and all(
            self._command_is_current(one, now)
            and (not run.after or self._after_is_current(one, now))
            and run_folder.is_untouched(run.of_round(label), one.files)
            for label, one in record.replays.items()
        )

    def _make(self, setup: Setup, context: Context) -> RunRecord:
        resume = self.planned.resume
        assert resume
        (source,) = records_of([resume.source], context).values()
        return resuming.replay(setup, resume, source)


class AfterJob(_JobOfRun):
    """Runs `after` on the files that the command left."""

    rule = "after"

    @property
    def output(self) -> Path:
        return self.planned.record

    def needs(self) -> Sequence[Job]:
        return [RunJob(self.planned)]

    def demand(self) -> Demand:
        return resources.of_after(self.planned)

    def cache_key(self, now: Circumstances) -> object:
        return self._key_of_after()

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        record = RunRecord.from_json(stored)
        is_current = not record.problem and self._after_is_current(record, now)
        return is_current and run_folder.is_untouched(self.planned, record.files)

    def run(self, context: Context) -> RunRecord:
        made = RunRecord.from_json(context.output_of(RunJob(self.planned)))
        with run_folder.claimed(self.planned):
            return running.run_after(self.planned, made, context.spec.excluded_paths)

    def failed(self, problem: str) -> RunRecord:
        return RunRecord.not_comparable(f"`after`: {problem}")
