"""Gives each job of a plan its spec, and decides which of them are up to date."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec

from reprokit.audit.model import Plan, digest
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job import Circumstances, Job
from reprokit.audit.workflow.job_spec import JobSpec, Stamp
from reprokit.audit.workflow.report_jobs import last_jobs_of
from reprokit.core.errors import UsageError


class JobGraph:
    """All the jobs of a plan, each after those that it needs."""

    def __init__(
        self,
        plan: Plan,
        config_files: Iterable[str],
        *,
        site_launcher: str = "",
        look_at_outputs: bool = True,
        report_anew: bool = False,
        was_temporary: Callable[[str, Path], bool] = lambda path, output: False,
    ) -> None:
        """Build the graph. A process that only runs one job need not `look_at_outputs`."""
        self.specs: dict[Path, JobSpec] = {}
        """By the jobs' outputs."""
        self.up_to_date: set[Path] = set()
        self._look_at_outputs = look_at_outputs
        self._now = Circumstances(
            excluded_paths=(*config_files, str(plan.results)),
            site_launcher=site_launcher,
            report_anew=report_anew,
            was_temporary=was_temporary,
            is_followed_by=self._is_followed_by,
        )
        self._judged: dict[tuple[Path, str], Stamp | None] = {}
        for job in last_jobs_of(plan):
            self._add(job)

    def place(self) -> None:
        """Write the specs, from which Snakemake learns what to run."""
        job_spec.FOLDER.mkdir(parents=True, exist_ok=True)
        for output, spec in self.specs.items():
            job_spec.place(spec, is_up_to_date=output in self.up_to_date)

    def _add(self, job: Job) -> JobSpec:
        if job.output in self.specs:
            return self.specs[job.output]
        if self._look_at_outputs:
            job = job.prepared(self._now)
        tokens = {other.output: self._add(other).stamp.token for other in job.needs()}
        stamp = Stamp("", "")
        if self._look_at_outputs:
            stored = self._stamp_if_up_to_date(job, tokens)
            stamp = stored or Stamp(self._digest(job, tokens), uuid.uuid4().hex)
            if stored:
                self.up_to_date.add(job.output)
        self.specs[job.output] = JobSpec(job, tokens, self._now.excluded_paths, stamp)
        return self.specs[job.output]

    def _digest(self, job: Job, tokens: Mapping[Path, str]) -> str:
        return digest([job.cache_key(self._now), list(tokens.values())])

    def _stamp_if_up_to_date(self, job: Job, tokens: Mapping[Path, str]) -> Stamp | None:
        key = job.output, self._digest(job, tokens)
        if key not in self._judged:
            self._judged[key] = self._judge(job, key[1])
        return self._judged[key]

    def _judge(self, job: Job, expected: str) -> Stamp | None:
        output = job_spec.read(job.output)
        if not output or output.stamp.digest != expected:
            return None
        try:
            return output.stamp if job.is_up_to_date(output.content, self._now) else None
        except (UsageError, msgspec.ValidationError):
            return None  # its software no longer loads, or it is the record of another release

    def _is_followed_by(self, first: Job, second: Job) -> bool:
        output = job_spec.read(first.output)
        return bool(
            output and self._stamp_if_up_to_date(second, {first.output: output.stamp.token})
        )
