"""The interface of the jobs. There is one kind of job for each of the workflow's rules."""

from __future__ import annotations

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from reprokit.audit.plan.resources import Demand
from reprokit.audit.records import FileStamps
from reprokit.audit.tracking import command_files
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job_spec import JobSpec
from reprokit.core.errors import explain
from reprokit.core.result import Json
from reprokit.launch import environment
from reprokit.report import wording

_LOST = (
    "its job was refused by the scheduler, or killed before it could say why (at its time limit, "
    "for lack of memory, or when its node failed); see Snakemake's log, and check `resources`"
)


class Storable(Protocol):
    def to_json(self) -> Json: ...


@dataclass(frozen=True)
class Context:
    """What a job is given as it runs."""

    spec: JobSpec
    threads: int
    site_launcher: str

    def output_of(self, job: Job) -> Json:
        """Return what one of the jobs that it needs has stored."""
        return job_spec.content_of(job.output, self.spec.needs[job.output])

    @property
    def invocation(self) -> str:
        return os.environ.get(job_spec.INVOCATION, "")


@dataclass(frozen=True)
class Circumstances:
    """What a job is given as the workflow is read, to judge whether it is up to date."""

    excluded_paths: tuple[str, ...]
    site_launcher: str
    report_anew: bool
    was_temporary: Callable[[str, Path], bool]
    """Says whether Snakemake deleted a missing file as `temp()`, after that output was made."""
    is_followed_by: Callable[[Job, Job], bool]
    """Says whether the second job is up to date on the output that the first has stored."""

    def without_temporary(
        self, stamps: FileStamps, files: Sequence[str], output: Path
    ) -> FileStamps:
        """Drop the stamps of those files that were deleted as `temp()`.

        If Snakemake makes such a file anew, it also runs the jobs that read it.
        """
        missing = (path for path in files if not os.path.lexists(path))
        deleted = {os.path.abspath(path) for path in missing if self.was_temporary(path, output)}
        return {path: old for path, old in stamps.items() if os.path.abspath(path) not in deleted}


class Job(ABC):
    """One unit of work for Snakemake, which writes one record."""

    rule: ClassVar[str]
    is_optional: ClassVar[bool] = False
    """Whether the jobs that need it can do without its rule, which an importer may leave out."""

    @property
    @abstractmethod
    def output(self) -> Path:
        """The file that it writes last."""

    @property
    def place(self) -> Path:
        """The part of its output's path for which its rule has the wildcard."""
        return self.output.parent

    def prepared(self, now: Circumstances) -> Job:
        """Return it with whatever must be looked up as the workflow is read."""
        return self

    def needs(self) -> Sequence[Job]:
        """Return the jobs whose outputs it builds on."""
        return []

    def users_files(self) -> Sequence[str]:
        """Return the files that it reads, and that an importer's own rules may make."""
        return []

    def demand(self) -> Demand:
        """Return the cores and other resources that it needs."""
        return Demand()

    @abstractmethod
    def cache_key(self, now: Circumstances) -> object:
        """Return the settings on which its output depends."""

    @abstractmethod
    def is_up_to_date(self, stored: Json, now: Circumstances) -> bool:
        """Say whether an output that was made under the same cache key is still good."""

    @abstractmethod
    def run(self, context: Context) -> Storable: ...

    @abstractmethod
    def failed(self, problem: str) -> Storable:
        """Return the record that stands in for one that could not be made."""

    def progress(self, stored: Json) -> str | None:
        """Return a line for Snakemake's log."""
        return None


def carry_out(context: Context, attempt: int = 1) -> None:
    """Run a job and store its record. A second attempt only records that the first was lost."""
    job = context.spec.job
    try:
        record = job.run(context) if attempt == 1 else job.failed(_LOST)
    except Exception as error:
        record = job.failed(explain(error))
        traceback.print_exc()
    stored = record.to_json()
    job_spec.store(context.spec, stored)
    if line := job.progress(stored):
        print(wording.visible(line))


def inherited_variables(*commands: str | None) -> dict[str, str | None]:
    """Return the variables that are known to change results, and those that the commands name."""
    names = {name for text in commands for name in command_files.VARIABLE.findall(text or "")}
    named = {name: os.environ.get(name) for name in names - {"_", "OLDPWD"}}
    return environment.steering() | named
