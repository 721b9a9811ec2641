"""The jobs that audit a pipeline: its whole runs, and the search for the rules at fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit import __version__
from reprokit.audit.model import Pipeline, PipelineRun
from reprokit.audit.pipeline import alone, copies
from reprokit.audit.plan import pipelines, resources
from reprokit.audit.plan.resources import Demand
from reprokit.audit.records import RunRecord
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job import Circumstances, Context, Job
from reprokit.audit.workflow.run_jobs import RunJob
from reprokit.core.diff_result import DiffResult
from reprokit.core.probe_details import PipelineDetails
from reprokit.core.result import Json, Result


@dataclass(frozen=True)
class WholeRunJob(RunJob):
    """Runs the whole pipeline in a copy of its folder."""

    pipeline: Pipeline

    def prepared(self, now: Circumstances) -> Job:
        inputs = copies.of_folder(self.pipeline, now.excluded_paths)
        run = replace(self.planned, recipe=replace(self.planned.recipe, inputs=inputs))
        return replace(self, planned=pipelines.guarded(run, self.pipeline))

    def users_files(self) -> Sequence[str]:
        return []  # the copy makes all that it needs; changes are seen through the spec

    def run(self, context: Context) -> RunRecord:
        return alone.checked(self.planned, super().run(context))


@dataclass(frozen=True)
class BlameJob(Job):
    """Runs the jobs of a pipeline alone under one candidate's settings, and compares them."""

    pipeline: Pipeline
    candidate: PipelineRun
    rule = "blame"

    @property
    def output(self) -> Path:
        return self.pipeline.folder / "alone" / self.candidate.run.folder.name / "blame.json"

    def needs(self) -> Sequence[Job]:
        sides = self.pipeline.reference, self.candidate
        return [WholeRunJob(side.run, self.pipeline) for side in sides]

    def demand(self) -> Demand:
        """Return the demand of the wider of the two runs. How long it takes is not known."""
        runs = self.pipeline.reference.run, self.candidate.run
        widest = max(reversed(runs), key=lambda run: run.recipe.threads)
        return resources.of_run(replace(widest, timeout=None))

    def cache_key(self, now: Circumstances) -> object:
        return __version__, self.candidate.rules, self.candidate.run.settings

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        return not stored["errors"]

    def run(self, context: Context) -> DiffResult:
        from reprokit.audit.pipeline.blaming import Blamer

        sides = zip((self.pipeline.reference, self.candidate), self.needs(), strict=True)
        reference, candidate = (_as_it_ran(side, job, context) for side, job in sides)
        runner = alone.Runner(self.pipeline, reference, self.place, context.spec.excluded_paths)
        return Blamer(runner, candidate).result().diagnosed()

    def failed(self, problem: str) -> DiffResult:
        error = Result.error("not_compared", f"the jobs could not be compared: {problem}")
        return replace(error, details=PipelineDetails(jobs=[])).diagnosed()


def _as_it_ran(side: PipelineRun, job: Job, context: Context) -> alone.WholeRun:
    """Return a whole run with the files that it was given, which only its spec lists."""
    prepared = job_spec.load(job_spec.path_of(job.output)).job
    assert isinstance(prepared, WholeRunJob)
    inputs = [x for x in prepared.planned.recipe.inputs if not x.name.startswith(pipelines.OWN)]
    run = replace(side.run, recipe=replace(side.run.recipe, inputs=tuple(inputs)))
    return alone.WholeRun(replace(side, run=run), RunRecord.from_json(context.output_of(job)))
