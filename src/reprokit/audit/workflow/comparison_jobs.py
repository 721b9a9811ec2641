"""The jobs that compare: in their own threads, or on MPI ranks that they start."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit import __version__, formats
from reprokit.audit.compare import comparing
from reprokit.audit.compare.summary import summarise
from reprokit.audit.model import (
    Agreement,
    Comparison,
    ComparisonResources,
    Diff,
    Inspection,
    Reduction,
)
from reprokit.audit.outputs import run_folder
from reprokit.audit.plan import resources
from reprokit.audit.plan.resources import Demand
from reprokit.audit.records import (
    AgreementRecord,
    ComparedFiles,
    InspectionRecord,
    ReductionRecord,
    RunRecords,
)
from reprokit.audit.tracking import file_stamps
from reprokit.audit.workflow import mpi_compare
from reprokit.audit.workflow.job import Circumstances, Context, Job, Storable
from reprokit.audit.workflow.run_jobs import last_job_of, records_of
from reprokit.core.compare.comparer import compare
from reprokit.core.diff_result import DiffResult
from reprokit.core.errors import UsageError
from reprokit.core.parallel import workers
from reprokit.core.result import Json, Result
from reprokit.report.results import ComparisonOutcome


@dataclass(frozen=True)
class _Compared:
    """A comparison's record with the stamps of the files that it read, as they are stored."""

    stored: Json

    def to_json(self) -> Json:
        return self.stored


class ComparingJob(Job):
    """A job that compares, in its own threads or on MPI ranks."""

    @property
    @abstractmethod
    def asked(self) -> ComparisonResources:
        """The ranks and threads that are to make it."""

    @abstractmethod
    def compare(self, context: Context) -> Storable: ...

    def files_to_stamp(self) -> Sequence[str]:
        """Return the files that it reads, other than those of runs."""
        return self.users_files()

    def size(self, context: Context) -> int:
        """Return about how many bytes it reads."""
        return sum(map(file_stamps.size, self.files_to_stamp()))

    def demand(self) -> Demand:
        return resources.of_comparison(self.asked)

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        """Say whether its files are unchanged, with no error: what it lacked may be there now."""
        record = ComparedFiles.from_json(stored)
        stamps = now.without_temporary(record.file_stamps, self.users_files(), self.output)
        return not record.errors and not file_stamps.changed(stamps)

    def run(self, context: Context) -> Storable:
        if self.asked.ranks > 1:
            return _Compared(
                mpi_compare.start_ranks(self.output, self.asked, context.site_launcher)
            )
        with workers.using(workers.Workers(context.threads)):
            return _Compared(self.compare_and_stamp(context))

    def compare_and_stamp(self, context: Context) -> Json:
        """Make the comparison here, or this rank's part of it."""
        with file_stamps.of_reading(self.files_to_stamp()) as own:
            stored = self.compare(context).to_json()
        communicator = workers.current().communicator
        of_ranks = communicator.exchange("the files that were read", own) if communicator else [own]
        stamps = {path: stamp for of_rank in of_ranks for path, stamp in of_rank.items()}
        return stored | replace(ComparedFiles.from_json(stored), file_stamps=stamps).to_json()


@dataclass(frozen=True)
class _RunsJob(ComparingJob):
    """A job that compares runs of an audit."""

    planned: Comparison | Agreement | Inspection | Reduction

    @property
    def output(self) -> Path:
        return self.planned.record

    @property
    def place(self) -> Path:
        return self.output.with_suffix("")

    @property
    def asked(self) -> ComparisonResources:
        return self.planned.resources

    def needs(self) -> Sequence[Job]:
        return [last_job_of(run) for run in self.planned.runs]

    def size(self, context: Context) -> int:
        runs = self.planned.runs
        records = records_of(runs, context)
        return super().size(context) + sum(run_folder.size(x, records[x.record]) for x in runs)


@dataclass(frozen=True)
class InspectJob(_RunsJob):
    """Decides, for `auto`, which rules the runs of a case need."""

    planned: Inspection
    rule = "inspect"

    def cache_key(self, now: Circumstances) -> object:
        planned = self.planned
        names = [one.side.names for one in planned.runs_inspected]
        selection = planned.checkpoints, planned.outputs, planned.may_propose_rounds
        return __version__, names, selection, planned.rules

    def compare(self, context: Context) -> InspectionRecord:
        from reprokit.audit.auto import inspection

        return inspection.inspect(self.planned, records_of(self.planned.runs, context))

    def failed(self, problem: str) -> InspectionRecord:
        return InspectionRecord(problem=problem, errors=1)


@dataclass(frozen=True)
class ReduceJob(_RunsJob):
    """Reduces one run of an ensemble to a few statistics for each variable."""

    planned: Reduction
    rule = "reduce"

    def cache_key(self, now: Circumstances) -> object:
        planned = self.planned
        return __version__, planned.side.names, planned.checkpoints, planned.outputs, planned.rules

    def compare(self, context: Context) -> ReductionRecord:
        from reprokit.audit.compare import ensembles

        (record,) = records_of(self.planned.runs, context).values()
        return ensembles.reduce(self.planned, record)

    def failed(self, problem: str) -> ReductionRecord:
        return ReductionRecord(problem=f"its statistics could not be computed: {problem}", errors=1)


def _compare(planned: Comparison, records: RunRecords, context: Context) -> ComparisonOutcome:
    """Compare two runs, under the decisions of `auto` if there are any; or an ensemble."""
    if planned.ensemble:
        from reprokit.audit.compare import ensembles

        jobs = map(ReduceJob, planned.ensemble.reductions)
        reduced = {job.output: ReductionRecord.from_json(context.output_of(job)) for job in jobs}
        return ensembles.compare(planned, records, reduced)
    if not planned.auto:
        return comparing.compare(planned, records)
    from reprokit.audit.auto import judging

    found = InspectionRecord.from_json(context.output_of(InspectJob(planned.auto)))
    if found.problem:
        raise UsageError(f"`auto` could not look at the runs: {found.problem}")
    return judging.compare(planned, records, found)


def preparations(planned: Comparison) -> list[Job]:
    """Return the jobs that read a comparison's runs before it does."""
    if planned.ensemble:
        return list(map(ReduceJob, planned.ensemble.reductions))
    return [InspectJob(planned.auto)] if planned.auto else []


@dataclass(frozen=True)
class CompareJob(_RunsJob):
    """Compares two runs."""

    planned: Comparison
    rule = "compare"

    def needs(self) -> Sequence[Job]:
        return [*super().needs(), *preparations(self.planned)]

    def size(self, context: Context) -> int:
        return 0 if self.planned.ensemble else super().size(context)

    def files_to_stamp(self) -> Sequence[str]:
        return [self.planned.golden] if self.planned.golden else []

    def cache_key(self, now: Circumstances) -> object:
        planned = self.planned
        sides = [(side.names, side.run.settings) for side in (planned.reference, planned.candidate)]
        controls = planned.noise and [control for control, _ in planned.noise.controls]
        selection = planned.checkpoints, planned.outputs
        alpha = planned.ensemble and planned.ensemble.alpha
        return __version__, sides, selection, planned.rules, planned.golden, controls, alpha

    def compare(self, context: Context) -> ComparisonOutcome:
        return _compare(self.planned, records_of(self.planned.runs, context), context)

    def failed(self, problem: str) -> ComparisonOutcome:
        return summarise(_failure(problem), {}, {})


@dataclass(frozen=True)
class AgreeJob(_RunsJob):
    """Sorts the values of an axis into groups that agree."""

    planned: Agreement
    rule = "agree"

    def needs(self) -> Sequence[Job]:
        return [*super().needs(), *preparations(self.planned.pairs[1][0])]

    def cache_key(self, now: Circumstances) -> object:
        return [CompareJob(pairs[0]).cache_key(now) for pairs in self.planned.pairs[1:]]

    def compare(self, context: Context) -> AgreementRecord:
        records = records_of(self.planned.runs, context)
        return comparing.agree(self.planned, records, lambda pair: _compare(pair, records, context))

    def failed(self, problem: str) -> AgreementRecord:
        return AgreementRecord(
            groups=[None for _ in self.planned.members], errors=len(self.planned.members)
        )


@dataclass(frozen=True)
class DiffJob(ComparingJob):
    """Compares two things that exist, or takes the saved result of a check."""

    planned: Diff
    rule = "diff"

    @property
    def output(self) -> Path:
        return self.planned.record

    @property
    def asked(self) -> ComparisonResources:
        return self.planned.resources

    def users_files(self) -> Sequence[str]:
        return [formats.split_location(side)[0] for side in self.planned.sides]

    def cache_key(self, now: Circumstances) -> object:
        return __version__, self.planned.sides, self.planned.rules

    def compare(self, context: Context) -> DiffResult:
        reference, candidate = self.planned.reference, self.planned.candidate
        if candidate is None:
            return _saved_check(reference)
        result = compare(formats.locate(reference), formats.locate(candidate), self.planned.rules)
        return replace(result.diagnosed(), reference=reference, candidate=candidate)

    def failed(self, problem: str) -> DiffResult:
        return _failure(problem).diagnosed()


def _saved_check(path: str) -> DiffResult:
    from reprokit.report import saved

    result = saved.load(Path(path))
    if not isinstance(result, DiffResult):
        raise UsageError(
            f"{path} is an audit's result, which passes or fails by itself; `checks` takes a "
            "result that reprokit.save or --json wrote"
        )
    return result


def _failure(problem: str) -> Result:
    return Result.error("not_compared", f"the comparison failed: {problem}")
