"""Gives the Snakefile its jobs: their wildcards, inputs and resources."""

from __future__ import annotations

import os
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from reprokit.audit.config import loading
from reprokit.audit.model import Plan, digest
from reprokit.audit.outputs import locks
from reprokit.audit.plan import planning
from reprokit.audit.plan.resources import Demand
from reprokit.audit.workflow import job_spec, results_folder, small_comparisons, snakemake_internals
from reprokit.audit.workflow.job import Job
from reprokit.audit.workflow.report_jobs import ReportJob
from reprokit.audit.workflow.reuse import JobGraph
from reprokit.audit.workflow.snakemake_internals import has_wildcard
from reprokit.core.errors import UsageError
from reprokit.report.wording import visible

_SIZE = re.compile(r"(mem|disk)(_mb|_mib)?")
_CONFIGURE = (
    ". If this is still the demo's config, put your own audit in its place: `reprokit init` writes "
    "one to start from"
)
_NO_GROUPS = (
    "reprokit's rule {rule} cannot be in a group: Snakemake would add up the tasks and CPUs of its "
    "jobs, and may ask for more than the cluster has. Leave it out of --groups; small comparisons "
    "are not submitted anyway"
)


class Jobs:
    """The jobs of a config, as the Snakefile's rules ask for them.

    A rule knows each of its jobs by the wildcard `job`: that job's place in the results.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = snakemake_internals.Workflow(workflow)
        self.imported = self._workflow.is_imported
        self.is_all_there_is = not self.imported or not self._workflow.importer_has_rules()
        """Whether no rule but ours could be the default, or could make an input."""
        self._is_acting = self._workflow.is_main_process and not self._workflow.is_dry_run
        self._presumed_temporary: list[tuple[str, Path]] = []
        self._has_no_groups = False
        try:
            self._plan, self._config_files = self._make_plan(config)
            self._graph = self._make_graph(self._presume_temporary)
        except UsageError as error:
            is_deployed = self.imported and self.is_all_there_is
            raise WorkflowError(visible(error) + (_CONFIGURE if is_deployed else "")) from None

    @staticmethod
    def python(wildcards: Any) -> str:
        """Return reprokit's interpreter. As a plain string, its braces would be wildcards."""
        return sys.executable

    def among(self, rule: str) -> str:
        """Return the wildcard's constraint, so that two imports never claim each other's files."""
        return "|".join(map(re.escape, self._of(rule))) or "(?!)"

    def among_gates(self) -> str:
        """Return the constraint of the gates: every report, and each case of an audit."""
        return "|".join(map(re.escape, self._gates))

    def gated(self) -> Callable[[Any], str]:
        """Return the input function that names the result on which a gate decides."""
        return lambda wildcards: self.path(f"{self._gates[wildcards.job]}/result.json")

    @cached_property
    def _gates(self) -> dict[str, str]:
        audits = ((audit.name, case.name) for audit in self._plan.audits for case in audit.cases)
        cases = {f"{audit}/{case}": audit for audit, case in audits if case}
        return {name: name for name in self._of(ReportJob.rule)} | cases

    def spec(self, rule: str) -> Callable[[Any], str]:
        """Return the input function that names a job's spec."""
        jobs = self._of(rule)

        def path(wildcards: Any) -> Any:
            job = jobs[wildcards.job]
            self._check_presumed()
            self._check_groups()
            if isinstance(job, ReportJob) and self._is_acting and self._workflow.forces_all():
                results_folder.withdraw(self._plan.results, [job.name])
            return _spec_of(job)

        return path

    def needs(self, rule: str) -> Callable[[Any], list[str]]:
        """Return the input function that names what a job builds on."""
        jobs = self._of(rule)
        return lambda wildcards: self._inputs(jobs[wildcards.job])

    def compared(self) -> Callable[[Any], list[str]]:
        """Return the input function that names the specs and inputs of a report's comparisons."""
        reports = self._of(ReportJob.rule)

        def paths(wildcards: Any) -> list[str]:
            jobs = small_comparisons.comparisons_of(reports[wildcards.job])
            own = {self._as_named(job.output) for job in jobs}
            every = (path for job in jobs for path in [_spec_of(job), *self._inputs(job)])
            return [path for path in dict.fromkeys(every) if path not in own]

        return paths

    def reported(self, checkpoints: Any) -> Callable[[Any], list[str]]:
        """Return the input function of the reports. On a cluster, it leaves out what is small."""
        reports = self._of(ReportJob.rule)

        def paths(wildcards: Any) -> list[str]:
            report = reports[wildcards.job]
            listing = report.place / small_comparisons.NAME
            if not (self._workflow.submits_jobs() and self._workflow.has_rule_for(str(listing))):
                return self._inputs(report)
            self._check_groups()
            checkpoints.compare_small.get(job=wildcards.job)
            every = {job.output for job in small_comparisons.comparisons_of(report)}
            made = set(map(self._as_named, every - small_comparisons.left_by(listing)))
            return [self._as_named(listing), *(x for x in self._inputs(report) if x not in made)]

        return paths

    def spec_of_report(self) -> Callable[[Any], str]:
        """Return the function that names a report's spec, for a job that does not depend on it."""
        reports = self._of(ReportJob.rule)
        return lambda wildcards: str(job_spec.path_of(reports[wildcards.job].output))

    def cores(self, rule: str) -> Callable[..., int]:
        """Return the function that gives a job's `threads`."""
        jobs = self._of(rule)
        return lambda wildcards, attempt: _demand(jobs[wildcards.job], attempt).cores

    def resources(self, rule: str) -> dict[str, Callable[..., Any]]:
        """Return a function for each resource that some job of the rule asks for.

        A rule's resource hides the profile's default, so these pass that on for the other jobs.
        """
        jobs = self._of(rule)

        def function(key: str) -> Callable[..., Any]:
            def value(
                wildcards: Any,
                input: Any,
                attempt: int,
                threads: int,
                rulename: str,
                async_run: Any,
            ) -> Any:
                asked = _resources(jobs[wildcards.job], attempt)
                if key in asked:
                    return asked[key]
                if not self._workflow.has_default(key):
                    return 0 if _SIZE.fullmatch(key) else None
                job = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
                return self._workflow.default(key, wildcards, async_run=async_run, **job)

            return value

        keys = {"attempt", *(key for job in jobs.values() for key in _resources(job, 1))}
        return {key: function(key) for key in sorted(keys)}

    def path(self, name: str) -> str:
        """Return the path of a file in the results."""
        return self._as_named(self._plan.results / name)

    def each(self, name: str) -> list[str]:
        """Return the path of that file for every audit and diff."""
        return [self.path(f"{folder}/{name}") for folder in self._plan.names]

    def _inputs(self, job: Job) -> list[str]:
        outputs = [
            str(other.output)
            for other in job.needs()
            if not other.is_optional or self._workflow.has_rule_for(str(other.output))
        ]
        # No rule can name a file with braces. Its changes are seen through the spec.
        files = [path for path in job.users_files() if not has_wildcard(path)]
        return [self._as_named(path) for path in dict.fromkeys([*outputs, *files])]

    def _check_groups(self) -> None:
        """Refuse a group that holds a rule of ours. Off a cluster, Snakemake ignores groups."""
        if self._has_no_groups or not self._workflow.submits_jobs():
            return
        for rule, output in {spec.job.rule: x for x, spec in self._graph.specs.items()}.items():
            if self._workflow.group_for(str(output)):
                raise WorkflowError(_NO_GROUPS.format(rule=rule))
        self._has_no_groups = True

    def _make_plan(self, config: Mapping[str, Any]) -> tuple[Plan, list[str]]:
        workflow, files = self._workflow, self._workflow.config_files
        default = {"results": workflow.results_variable}
        try:
            if self.imported:
                config = loading.as_written(config, files)
            else:
                if job_spec.CONFIG in os.environ:
                    files = [Path(os.environ[job_spec.CONFIG]), *files]
                config = loading.read(dict.fromkeys(files), workflow.config_overrides)
            plan = planning.make_plan(default | loading.validated(config), workflow.module_prefix)
            planning.check_files(plan, must_exist=workflow.is_main_process and self.is_all_there_is)
            if workflow.is_main_process:
                results_folder.check(plan)
        except UsageError:
            if self._is_acting:
                results = planning.results_of(default | dict(config), workflow.module_prefix)
                results_folder.withdraw_refused(results, config, files)
            raise
        return plan, list(map(str, files))

    def _make_graph(self, was_temporary: Callable[[str, Path], bool]) -> JobGraph:
        plan, workflow = self._plan, self._workflow
        in_charge = workflow.is_main_process and _take_charge(
            plan.results.resolve(), self._is_acting
        )
        if self._is_acting and not in_charge:
            raise results_folder.busy(plan.results)
        graph = JobGraph(
            plan,
            self._config_files,
            site_launcher=workflow.site_launcher,
            look_at_outputs=in_charge,
            report_anew=job_spec.OUTCOME in os.environ,
            was_temporary=was_temporary,
        )
        if in_charge:
            graph.place()
        if self._is_acting:
            results_folder.claim(plan, self._config_files)
            results_folder.withdraw_stale(plan, graph.specs)
        return graph

    def _presume_temporary(self, path: str, output: Path) -> bool:
        """Take a missing file for a `temp()` one, until all of the importer's rules are known."""
        if self.imported:
            self._presumed_temporary.append((path, output))
        return self.imported

    def _check_presumed(self) -> None:
        """Make the graph again if a missing file turns out not to be a `temp()` one."""
        presumed, self._presumed_temporary = self._presumed_temporary, []
        if not all(self._was_temporary(path, output) for path, output in presumed):
            self._graph = self._make_graph(self._was_temporary)

    def _was_temporary(self, path: str, output: Path) -> bool:
        made = self._workflow.made_as_temporary(path)
        return made is not None and made <= output.stat().st_mtime

    def _as_named(self, path: Path | str) -> str:
        """Return a path as a rule names it, before Snakemake adds a module's prefix."""
        return str(path).removeprefix(self._workflow.module_prefix)

    def _of(self, rule: str) -> dict[str, Job]:
        jobs = (spec.job for spec in self._graph.specs.values() if spec.job.rule == rule)
        return {str(job.place.relative_to(self._plan.results)): job for job in jobs}


def _spec_of(job: Job) -> Any:
    """Return the path of a job's spec, as a rule's input."""
    absolute = str(job_spec.path_of(job.output))
    if has_wildcard(absolute):  # Snakemake cannot escape braces
        return snakemake_internals.without_prefix(os.path.relpath(absolute))
    return absolute


def _demand(job: Job, attempt: int) -> Demand:
    """Return what a job needs. A second attempt only records that the first was lost."""
    return job.demand() if attempt == 1 else Demand()


def _resources(job: Job, attempt: int) -> dict[str, Any]:
    asked = _demand(job, attempt).for_slurm().items()
    return {"attempt": attempt} | dict(
        snakemake_internals.standardized(name, value, is_size=bool(_SIZE.fullmatch(name)))
        for name, value in asked
    )


@cache
def _take_charge(results: Path, is_acting: bool) -> bool:
    """Lock the specs of these results and, unless it is a dry run, the results themselves."""
    os.environ[job_spec.INVOCATION] = _invocation()
    if not locks.hold_until_exit(job_spec.FOLDER / f"{digest(str(results))[:24]}.lock"):
        return False
    return not is_acting or results_folder.lock_for_workflow(results)


@cache
def _invocation() -> str:
    return uuid.uuid4().hex
