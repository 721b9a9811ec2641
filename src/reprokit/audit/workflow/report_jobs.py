"""The jobs that write a result and its reports."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from reprokit import __version__, own_files
from reprokit.audit.model import Audit, Diff, DiffSuite, Pipeline, Plan, Reported
from reprokit.audit.pipeline.results import joined
from reprokit.audit.records import AgreementRecord, BuildRecord, InspectionRecord
from reprokit.audit.verdict import reports, results
from reprokit.audit.verdict.gate import PASSED
from reprokit.audit.workflow.comparison_jobs import (
    AgreeJob,
    CompareJob,
    DiffJob,
    InspectJob,
    preparations,
)
from reprokit.audit.workflow.job import Circumstances, Context, Job
from reprokit.audit.workflow.pipeline_jobs import BlameJob
from reprokit.audit.workflow.run_jobs import last_job_of, records_of
from reprokit.audit.workflow.software_jobs import BuildJob
from reprokit.core.diff_result import DiffResult
from reprokit.core.result import Json
from reprokit.report.results import ComparisonOutcome, SavedResult


def last_jobs_of(plan: Plan) -> list[ReportJob]:
    """Return the jobs that write reports. Through their needs they lead to all the others."""
    return [
        *map(AuditReportJob, plan.audits),
        *map(DiffReportJob, plan.diffs),
        *map(SuiteReportJob, plan.suites),
        *map(PipelineReportJob, plan.pipelines),
    ]


@dataclass(frozen=True)
class ReportJob(Job):
    """Writes the result and the reports of one entry of the config."""

    planned: Reported
    rule = "report"

    @property
    def name(self) -> str:
        return self.planned.name

    @property
    def output(self) -> Path:
        return self.planned.folder / "result.json"

    def cache_key(self, now: Circumstances) -> object:
        return __version__, self.planned

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        return not now.report_anew

    def run(self, context: Context) -> SavedResult:
        folder = self.planned.folder
        for place in (folder, *folder.parents[: self.name.count("/") + 1]):
            (place / PASSED).unlink(missing_ok=True)
        result = self.result(context)
        reports.write_pages(folder, result)
        return result

    @abstractmethod
    def result(self, context: Context) -> SavedResult: ...

    def failed(self, problem: str) -> NoReturn:
        """Raise, since there is no later report in which the failure could be shown."""
        raise RuntimeError(f"the report of {self.name} could not be written: {problem}")


@dataclass(frozen=True)
class DiffReportJob(ReportJob):
    planned: Diff

    def needs(self) -> Sequence[Job]:
        return [DiffJob(self.planned)]

    def result(self, context: Context) -> SavedResult:
        found = DiffResult.from_json(context.output_of(DiffJob(self.planned)))
        return results.of_diff(self.planned, found)


@dataclass(frozen=True)
class SuiteReportJob(ReportJob):
    planned: DiffSuite

    def needs(self) -> Sequence[Job]:
        return list(map(DiffReportJob, self.planned.cases))

    def result(self, context: Context) -> SavedResult:
        cases = [DiffResult.from_json(context.output_of(job)) for job in self.needs()]
        return results.of_suite(self.planned, cases)


@dataclass(frozen=True)
class PipelineReportJob(ReportJob):
    planned: Pipeline

    def needs(self) -> Sequence[Job]:
        return [BlameJob(self.planned, candidate) for candidate in self.planned.candidates]

    def result(self, context: Context) -> SavedResult:
        parts = [DiffResult.from_json(context.output_of(job)) for job in self.needs()]
        return results.of_diff(self.planned, joined(self.planned, parts))


@dataclass(frozen=True)
class AuditReportJob(ReportJob):
    planned: Audit

    def needs(self) -> Sequence[Job]:
        runs = [last_job_of(run) for case in self.planned.cases for run in case.runs]
        comparisons = self._comparisons()
        prepared = {job.output: job for one in comparisons for job in preparations(one.planned)}
        return [*self._builds(), *runs, *prepared.values(), *comparisons, *self._agreements()]

    def result(self, context: Context) -> SavedResult:
        audit, read = self.planned, context.output_of
        records = results.AuditRecords(
            builds={job.output: BuildRecord.from_json(read(job)) for job in self._builds()},
            runs=records_of([run for case in audit.cases for run in case.runs], context),
            comparisons={
                j.output: ComparisonOutcome.from_json(read(j)) for j in self._comparisons()
            },
            agreements={j.output: AgreementRecord.from_json(read(j)) for j in self._agreements()},
            inspections={
                j.output: InspectionRecord.from_json(read(j)) for j in self._inspections()
            },
            invocation=context.invocation,
        )
        cases = {case.folder: results.of_case(audit, case, records) for case in audit.cases}
        if audit.as_written:
            from reprokit.audit.auto import suggested

            decisions = {folder.name: case.decisions or [] for folder, case in cases.items()}
            own_files.write(audit.suggested, suggested.text(dict(audit.as_written), decisions))
        if audit.cases[0].name is None:
            return cases[audit.folder]
        for folder, case in cases.items():
            (folder / PASSED).unlink(missing_ok=True)
            reports.write_all(folder, case)
        return results.of_cases(audit.name, list(cases.values()))

    def _builds(self) -> list[BuildJob]:
        every = (run.recipe.software for case in self.planned.cases for run in case.runs)
        return [BuildJob(software) for software in dict.fromkeys(every) if software]

    def _inspections(self) -> list[InspectJob]:
        return [InspectJob(case.auto) for case in self.planned.cases if case.auto]

    def _comparisons(self) -> list[CompareJob]:
        return [CompareJob(one) for case in self.planned.cases for one in case.comparisons]

    def _agreements(self) -> list[AgreeJob]:
        return [AgreeJob(one) for case in self.planned.cases for one in case.agreements]
