"""Says of each job of a pipeline whether it is clean, a culprit, nondeterministic or inherits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from reprokit.audit.pipeline import comparing, jobs
from reprokit.audit.pipeline.alone import Outputs, Runner, WholeRun
from reprokit.audit.pipeline.jobs import Step
from reprokit.audit.plan.pipelines import OWN
from reprokit.core import blame
from reprokit.core.blame import Blame
from reprokit.core.compare.comparer import Comparer
from reprokit.core.compare.tally import Tally
from reprokit.core.diagnosis.records import Diagnosis
from reprokit.core.noise.controls import Control, ControlKind, asks_for_noise
from reprokit.core.noise.model import NoiseModel
from reprokit.core.probe_details import JobResult, JobStatus, PipelineDetails
from reprokit.core.result import Result, Verdict
from reprokit.formats.io import raw
from reprokit.launch import proof
from reprokit.report import wording

_STATUSES = {
    Blame.CLEAN: JobStatus.CLEAN,
    Blame.INHERITS: JobStatus.INHERITS,
    Blame.CULPRIT: JobStatus.CULPRIT,
    Blame.UNKNOWN: JobStatus.ERROR,
}
_UNKNOWN = f": {raw.UNKNOWN_FORMAT}"


@dataclass
class _Judged:
    """What has been found about one step."""

    step: Step
    status: JobStatus = JobStatus.ERROR
    alone: Result | None = None
    """The comparison that shows its own fault, or that it has none."""
    in_whole: Result | None = None
    problem: str | None = None
    log: str | None = None
    again: str | None = None
    threads: int | None = None
    ignored_threads: bool = False
    warnings: list[str] = field(default_factory=list)


class Blamer:
    """Holds one candidate against the reference, step by step."""

    def __init__(self, runner: Runner, candidate: WholeRun) -> None:
        self._runner, self._reference, self._candidate = runner, runner.reference, candidate
        self._rules = candidate.planned.rules
        self._comparer = Comparer(self._rules)
        self._twins = {step.identity: step for step in candidate.listing.steps()}

    def result(self) -> Result:
        """Return the findings of the jobs at fault, and then those of the whole run."""
        reference, candidate = self._reference, self._candidate
        total, judged = Tally(), []
        for whole in (reference, candidate):
            if whole.record.problem:
                total.note((), Verdict.ERROR, "run_failed", _failure(whole))
        if not (reference.record.problem or candidate.record.state.is_void):
            steps = reference.listing.steps()
            judged = [self._judge(step) for step in steps]
            known = {step.identity for step in steps}
            judged += [_only_in_candidate(x) for key, x in self._twins.items() if key not in known]
            self._gather(judged, total)
        entries = [entry for one in judged for entry in self._entries(one)]
        log = reference.record.log if reference.record.problem else None
        log = log or (candidate.record.log if candidate.record.problem else None)
        details = PipelineDetails(jobs=entries, log=log)
        return replace(total.result(), details=details)

    def _judge(self, step: Step) -> _Judged:
        found, twin = _Judged(step), self._twins.get(step.identity)
        reference = Outputs.of(step, self._reference.run, self._reference.record)
        whole = None
        if twin and twin.has_finished:
            record = replace(self._candidate.record, problem=None)
            whole = Outputs.of(twin, self._candidate.run, record)
        if whole and twin and self._had_the_references_inputs(step, twin):
            alone = whole
        else:
            alone = self._runner.run(step, self._candidate, "1")
            self._note_run(found, alone)
        if found.problem:
            return found
        comparer, noise = self._comparer, None
        found.alone = comparing.compare(comparer, reference, alone)
        if blame.differs(found.alone):
            comparer, noise = self._look_closer(found, reference, alone)
        if found.problem or found.status is JobStatus.NONDETERMINISTIC:
            return found
        if whole and comparing.are_same(whole, alone):
            found.in_whole = found.alone
        elif whole:
            found.in_whole = self._in_whole(comparer, noise, reference, whole)
        elif not (twin or self._candidate.record.problem):
            found.in_whole = _lone(step, "only_in_reference", "the candidate had no such job")
        verdict = blame.of_step(found.in_whole, differs_alone=blame.differs(found.alone))
        if found.alone.errors and verdict is not Blame.CULPRIT:
            verdict = Blame.UNKNOWN
        elif found.in_whole is None and verdict is Blame.UNKNOWN:
            found.problem = "it is clean alone, but did not finish in the candidate's whole run"
        found.status = _STATUSES[verdict]
        if verdict is Blame.CULPRIT and self._runs_alike(step, alone):
            found.status = JobStatus.NONDETERMINISTIC
        return found

    def _had_the_references_inputs(self, step: Step, twin: Step) -> bool:
        """Say whether a step's part of the whole run is as good as a run of it alone.

        One that got other threads runs alone all the same, so that those can be counted.
        """
        is_alike = (twin.inputs, twin.threads) == (step.inputs, step.threads)
        folders = self._reference.run.work, self._candidate.run.work
        return is_alike and comparing.have_same_bytes(step.inputs, *folders)

    def _runs_alike(self, step: Step, alone: Outputs) -> bool:
        """Say whether the candidate's settings are the reference's, as far as a step can tell."""
        only_threads = self._candidate.run.settings.keys() <= {"threads", "repeat"}
        return only_threads and alone.run.recipe.threads == step.threads

    def _note_run(self, found: _Judged, alone: Outputs) -> None:
        """Note how a step's run with the candidate's settings went."""
        record, threads = alone.record, alone.run.recipe.threads
        found.again, found.threads = record.again, threads
        if record.problem:
            found.problem, found.log = f"it could not be run alone: {record.problem}", record.log
        elif threads > max(found.step.threads, 1):
            census, has_shell = record.census, any(job.command for job in found.step.jobs)
            if census is None or not (has_shell or census.copies):  # `run` is Snakemake's process
                found.warnings.append(f"was given {threads} threads, which could not be counted")
            elif not (census.started or census.doubtful or census.copies_at_work > 1):
                found.ignored_threads = True
                found.warnings.append(f"ignored its thread count: given {threads}, it started none")

    def _look_closer(
        self, found: _Judged, reference: Outputs, alone: Outputs
    ) -> tuple[Comparer, NoiseModel | None]:
        """Repeat a step under both settings, set its bookkeeping aside, and compare it again."""
        step, run = found.step, self._runner.run
        assert found.alone is not None
        repeats = run(step, self._reference, "2"), run(step, self._candidate, "2")
        found.again = found.again or repeats[1].record.again
        for repeat in repeats:
            if repeat.record.problem:
                found.problem = f"it could not be run alone: {repeat.record.problem}"
                found.log = repeat.record.log
                return self._comparer, None
        comparer, noise = self._comparer, None
        pairs = (reference, repeats[0]), (alone, repeats[1])
        between = [comparing.compare_repeats(comparer, *pair) for pair in pairs]
        decisions = comparing.bookkeeping(pairs, self._rules, [found.alone, *between])
        if decisions:
            comparer = comparing.under(self._rules, decisions)
        if asks_for_noise(self._rules):
            controls = {Control("repeat=2", ControlKind.REPEAT): repeats[0]}
            for way in ("up", "down"):
                control = Control(f"rounding={way}", ControlKind.ROUNDING)
                controls[control] = run(step, self._reference, way, rounding=way)
            noise = comparing.noise_of(comparer, reference, controls)
        if decisions or noise:
            found.alone = comparing.compare(comparer, reference, alone, noise)
            between = [comparing.compare_repeats(comparer, *pair, noise) for pair in pairs]
        for (_, other), repeated in zip(pairs, between, strict=True):
            if blame.differs(repeated):
                found.status, found.alone = JobStatus.NONDETERMINISTIC, repeated
                found.again = other.record.again
                break
            if repeated.errors and not found.alone.errors:
                found.alone = repeated
        return comparer, noise

    def _in_whole(
        self, comparer: Comparer, noise: NoiseModel | None, reference: Outputs, whole: Outputs
    ) -> Result:
        """Compare a step's outputs in the whole runs. It may pass on earlier steps' bookkeeping."""
        found = comparing.compare(comparer, reference, whole, noise)
        if not blame.differs(found):
            return found
        passed_on = comparing.bookkeeping([(reference, whole)], comparer.rules, [found])
        if not passed_on:
            return found
        return comparing.compare(
            comparing.under(comparer.rules, passed_on), reference, whole, noise
        )

    def _gather(self, judged: Sequence[_Judged], total: Tally) -> None:
        for one in judged:
            if one.status is JobStatus.CULPRIT and one.alone is not None:
                total.findings += blame.own_findings(one.alone)
            elif one.status is JobStatus.NONDETERMINISTIC and one.alone is not None:
                total.findings += blame.prefixed("between two runs alike, ", one.alone)
        own = blame.places_of(total.findings)
        for one in judged:
            title = wording.job(one.step.jobs[-1].rule, one.step.jobs[-1].wildcards)
            total.warnings += [f"{title} {warning}" for warning in one.warnings]
            if one.problem:
                place = PurePath(one.step.outputs[0]).parts
                total.note(place, Verdict.ERROR, "run_failed", f"{title}: {one.problem}")
            elif one.status is JobStatus.ERROR and one.alone is not None and one.alone.errors:
                total.add(one.alone)
            elif (shown := _first(one.in_whole, one.alone)) is not None:
                kind = Blame.INHERITS if one.status is JobStatus.INHERITS else Blame.CLEAN
                total.add(blame.further_findings(shown, kind, own))
        total.add(self._comparer.unused_rules())
        # Where nothing differs, it is no news that an unknown format got no tolerance.
        failing = [f.path for f in total.findings if f.verdict.failed]
        total.warnings = [
            *self._warnings(),
            *(
                x
                for x in total.warnings
                if _UNKNOWN not in x or x.partition(_UNKNOWN)[0] in failing
            ),
        ]
        for name in self._undeclared():
            total.set_aside(PurePath(name).parts, "it is no job's declared output")
        if not total.compared and not total.result().errors:
            message = "nothing was compared: no job wrote an output, or the rules set all aside"
            total.note((), Verdict.ERROR, "nothing_compared", message)

    def _warnings(self) -> Iterator[str]:
        """Say where the candidate's settings may not have reached the jobs."""
        candidate, every = self._candidate, self._reference.listing.jobs
        threads = [
            {job.identity: job.threads for job in x} for x in (every, candidate.listing.jobs)
        ]
        asked = candidate.run.recipe.threads
        if "threads" in candidate.run.settings and threads[0] == threads[1]:
            yield f"no rule asks for more threads than it had, so threads={asked} changed nothing"
        elif "threads" in candidate.run.settings and max(threads[1].values(), default=0) < asked:
            yield f"no rule asks for {asked} threads, so none was given so many"
        for check in candidate.record.checks or ():
            if check.what == "software" and check.status == proof.UNCONFIRMED:
                yield "no job was seen to use the candidate's `software`"
        software = candidate.run.recipe.software
        in_python = sorted({job.rule for job in every if job.outputs and not job.command})
        if software and not software.pip and in_python:
            rules = ", ".join(in_python)
            yield f"Snakemake runs the Python of {rules} itself, and not with that of `software`"

    def _undeclared(self) -> list[str]:
        """Return the files that the reference wrote beside its outputs, such as logs."""
        work, steps = self._reference.run.work, self._reference.listing.steps()
        declared = set(jobs.files_at(work, [path for step in steps for path in step.outputs]))
        return [
            name
            for name in self._reference.record.written
            if name not in declared and not {OWN, "__pycache__"} & {*PurePath(name).parts}
            if ".snakemake" not in name and (work / name).is_file()
        ]

    def _entries(self, one: _Judged) -> Iterator[JobResult]:
        is_at_fault = one.status in (JobStatus.CULPRIT, JobStatus.NONDETERMINISTIC)
        shown = one.alone if is_at_fault else _first(one.in_whole, one.alone)
        failing = wording.failing(shown.findings) if shown is not None else []
        diagnosis: Diagnosis | None = None
        if one.status is JobStatus.CULPRIT and one.alone is not None:
            diagnosis = one.alone.diagnosed().diagnosis
        makers = {x.path: job.rule for job in self._reference.listing.jobs for x in job.outputs}
        for job in one.step.jobs:
            lineages = ([x.path, *map(str, PurePath(x.path).parents)] for x in job.inputs)
            yield JobResult(
                rule=job.rule,
                wildcards=job.wildcards,
                status=one.status,
                varies=dict(self._candidate.run.settings),
                outputs=one.step.outputs,
                reads_from=sorted({makers[x] for paths in lineages for x in paths if x in makers}),
                piped_with=[other.rule for other in one.step.jobs if other is not job] or None,
                message=one.problem or (wording.located(failing[0]) if failing else None),
                diagnosis=diagnosis,
                threads=one.threads if len(one.step.jobs) == 1 else None,
                ignored_threads=one.ignored_threads or None,
                again=one.again if one.status is not JobStatus.CLEAN else None,
                log=one.log,
            )


def _first(*results: Result | None) -> Result | None:
    return next((result for result in results if result is not None), None)


def _failure(whole: WholeRun) -> str:
    failed = (job for job in whole.listing.jobs if job.finished is None)
    title = next((wording.job(job.rule, job.wildcards) for job in failed), None)
    problem = whole.record.problem
    if not whole.record.state.is_void:
        problem = f"{title} failed" if title else f"Snakemake failed ({problem})"
        problem += f"; see {whole.run.folder / 'stderr'}"
    return f"the run {wording.settings(whole.run.settings)}: {problem}"


def _lone(step: Step, reason: str, message: str) -> Result:
    """Return the difference that a step on one side only is."""
    tally = Tally()
    tally.note(PurePath(step.outputs[0]).parts, Verdict.DIFFERENT, reason, message)
    return tally.result()


def _only_in_candidate(step: Step) -> _Judged:
    lone = _lone(step, "only_in_candidate", "the reference had no such job")
    return _Judged(step, JobStatus.INHERITS, in_whole=lone)
