"""The jobs that provide a run's software."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit.audit.execute import building
from reprokit.audit.model import Software
from reprokit.audit.records import BuildRecord
from reprokit.audit.tracking import git
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job import Circumstances, Context, Job, carry_out, inherited_variables
from reprokit.core.errors import UsageError
from reprokit.core.result import Json


@dataclass(frozen=True)
class _SoftwareJob(Job):
    software: Software

    def cache_key(self, now: Circumstances) -> object:
        return self.software, inherited_variables(self.software.build)

    def failed(self, problem: str) -> BuildRecord:
        return BuildRecord(problem=f"its software could not be built: {problem}")

    def progress(self, stored: Json) -> str:
        problem = BuildRecord.from_json(stored).problem
        return f"{self.rule} of {self.software.folder}: {problem or 'done'}"


class FetchJob(_SoftwareJob):
    """Does all that needs a network, where the workflow itself runs."""

    rule = "fetch"
    is_optional = True

    @property
    def output(self) -> Path:
        return self.software.fetch_record

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        # The build changes what was fetched, so the two are reused together or not at all.
        return now.is_followed_by(self, BuildJob(self.software))

    def run(self, context: Context) -> BuildRecord:
        return building.fetch(self.software, context.spec.excluded_paths)


class BuildJob(_SoftwareJob):
    """Builds what was fetched, and lists what is installed."""

    rule = "build"

    @property
    def output(self) -> Path:
        return self.software.record

    def prepared(self, now: Circumstances) -> Job:
        if self.software.git:
            with suppress(UsageError):  # the job will meet it again, and record it
                commit = git.resolve(self.software.git, self.software.ref)
                return BuildJob(replace(self.software, commit=commit))
        return self

    def needs(self) -> Sequence[Job]:
        return [FetchJob(self.software)] if self.software.built else []

    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        record = BuildRecord.from_json(stored)
        return building.is_up_to_date(self.software, record, now.excluded_paths)

    def run(self, context: Context) -> BuildRecord:
        return building.build(self.software, self._fetched(context), context.spec.excluded_paths)

    def _fetched(self, context: Context) -> BuildRecord:
        """Return what was fetched. It is fetched here if the importer left out that rule."""
        fetch = FetchJob(self.software)
        if not self.software.built:
            return fetch.run(context)
        spec, output = job_spec.load(job_spec.path_of(fetch.output)), job_spec.read(fetch.output)
        if not output or output.stamp != spec.stamp:
            carry_out(replace(context, spec=spec))
        return BuildRecord.from_json(context.output_of(fetch))
