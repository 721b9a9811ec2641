"""Runs one step of a pipeline alone, on the reference's inputs."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from reprokit import own_files
from reprokit.audit.execute import running
from reprokit.audit.execute.setup import Setup
from reprokit.audit.model import Pipeline, PipelineRun, Run, digest
from reprokit.audit.outputs import run_folder
from reprokit.audit.pipeline import copies, jobs
from reprokit.audit.pipeline.jobs import Listing, Step
from reprokit.audit.plan import pipelines
from reprokit.audit.records import RunRecord
from reprokit.launch import guard
from reprokit.report.results import RunState

_CONTROL_SLOWDOWN, _CONTROL_GRACE = 10, 30


@dataclass(frozen=True)
class WholeRun:
    """A run of the whole pipeline, as it ended."""

    planned: PipelineRun
    """With the files of the user's folder as its inputs."""
    record: RunRecord

    @property
    def run(self) -> Run:
        return self.planned.run

    @cached_property
    def listing(self) -> Listing:
        return jobs.read(self.run.work)


@dataclass(frozen=True)
class Outputs:
    """What one step wrote in some run. The record lists nothing else as written."""

    run: Run
    record: RunRecord

    @classmethod
    def of(cls, step: Step, run: Run, record: RunRecord) -> Outputs:
        return cls(
            replace(run, recipe=replace(run.recipe, threads=step.threads, inputs=())),
            replace(record, written=jobs.files_at(run.work, step.outputs)),
        )


def checked(run: Run, record: RunRecord) -> RunRecord:
    """Return a record that is void if the run tried to write outside its copy."""
    problem = jobs.read(run.work).refusal
    if not problem and (refused := guard.refused(run.folder)):
        problem = (
            f"the pipeline would change {refused[0]}, and was kept from it. A job may write only "
            "to relative paths, and not to a large input, which is linked; if that is an old "
            "output, delete it or declare it"
        )
    return replace(record, state=RunState.NOT_COMPARABLE, problem=problem) if problem else record


@dataclass(frozen=True)
class Runner:
    """Runs steps alone, in folders below `folder`. A run that is up to date is not made again."""

    pipeline: Pipeline
    reference: WholeRun
    folder: Path
    excluded_paths: Sequence[str]

    def run(self, step: Step, like: WholeRun, ending: str, rounding: str | None = None) -> Outputs:
        """Run a step with the settings of a whole run. `ending` tells its repeats apart."""
        run = self._planned(step, like, ending)
        if rounding:
            limit = _CONTROL_SLOWDOWN * (self.reference.record.seconds or 0) + _CONTROL_GRACE
            run = replace(run, rounding=rounding, command_limit=limit)
        setup = Setup.as_recorded(run, like.record, self.excluded_paths)
        key = digest([run.recipe, self.reference.record.started, like.record.started])
        with run_folder.claimed(run):
            record = _stored(setup, key) or _make(setup, step, key)
        ran = jobs.read(run.work).steps()
        return Outputs.of(step if record.problem else ran[0], run, record)

    def _planned(self, step: Step, like: WholeRun, ending: str) -> Run:
        reference, recipe = self.reference, like.run.recipe
        name = digest([like.run.folder.name, sorted(job.identity for job in step.jobs)])
        folder = self.folder / f"r1t{recipe.threads}-{name[:12]}-{ending}"
        inputs = copies.for_step(
            step,
            reference.listing.jobs,
            recipe.inputs,
            reference.run.work,
            reference.record.written,
        )
        rules = shlex.join(dict.fromkeys(job.rule for job in step.jobs))
        target = pipelines.as_target(step.outputs[0], self.pipeline)
        command = f"{like.planned.snakemake} --force --allowed-rules {rules} -- {target}"
        recipe = replace(recipe, command=f"{guard.START}; {command}", inputs=inputs)
        twins = (one for one in like.listing.steps() if one.identity == step.identity)
        run = replace(like.run, folder=folder, recipe=recipe)
        return pipelines.guarded(run, self.pipeline, next(twins, step).threads)


def _stored(setup: Setup, key: str) -> RunRecord | None:
    """Return the record of an earlier run with this key, if that is still good."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        stored_key, stored = json.loads(setup.run.record.read_bytes())
        record = RunRecord.from_json(stored)
        if stored_key != key or record.problem or not record.depends:
            return None
        is_current = setup.dependencies().are_unchanged(record.depends)
        return record if is_current and run_folder.is_untouched(setup.run, record.files) else None
    return None


def _make(setup: Setup, step: Step, key: str) -> RunRecord:
    run = setup.run
    run.record.unlink(missing_ok=True)
    record = checked(run, running.make(setup))
    ran = [one.identity for one in jobs.read(run.work).steps() if one.has_finished]
    if not record.problem and ran != [step.identity]:
        problem = "Snakemake ran other jobs than this one; does the Snakefile look at its outputs?"
        record = replace(record, state=RunState.NOT_COMPARABLE, problem=problem)
    if not (record.problem or record.stray_links):  # no output is a link to an input
        for name in {source.name for source in run.recipe.inputs} - {*record.written}:
            run_folder.remove(run.work / name)
        record = replace(record, files=run_folder.survey(run.work))
    own_files.write(run.record, json.dumps([key, record.to_json()]))
    return record
