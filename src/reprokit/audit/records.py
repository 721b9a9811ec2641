"""What each job writes down for the jobs after it. JSON is only how these records are stored.

They are a cache: one that no longer fits its type is made again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from reprokit.core.ensemble.summary import Summary
from reprokit.core.result import Json
from reprokit.launch.proof import Check
from reprokit.launch.threads import Census
from reprokit.report.results import Decision, RunState, SeenLayout

Survey = dict[str, tuple[int, int] | None]
"""The size and time of each file in a folder by its name, and None for each folder below."""


class JobRecord:
    """A dataclass that can be stored. The standard `json` writes it, as it takes any file name."""

    def to_json(self) -> Json:
        stored: Json = msgspec.to_builtins(self)
        return stored

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return msgspec.convert(stored, cls)


@dataclass(frozen=True)
class FileStamp:
    """The state of a file or folder."""

    stamp: str
    """A hash of inodes, sizes and times."""
    size: int | None = None
    sha256: str | None = None
    """None for one that is tracked by its stamp alone."""


FileStamps = dict[str, FileStamp]


@dataclass(frozen=True)
class Listing:
    """The names in a folder, as a hash."""

    digest: str
    only_modules: bool


@dataclass(frozen=True, kw_only=True)
class DependencySnapshot:
    """All that a command depends on outside its config, as it stood when the command ran."""

    file_stamps: FileStamps
    programs: list[str]
    """Those that the command names."""
    untracked: list[str]
    """Named folders with too many files to be watched."""
    node: str | None
    """The node of a cluster on which it ran."""
    installed: dict[str, str | None] = field(default_factory=dict)
    """A short stamp for each file of the system or of a package that it read."""
    looked_for: dict[str, str | None] = field(default_factory=dict)
    """Where each path led that it only looked for; None if nowhere."""
    listed: dict[str, Listing] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    """The files outside its folder that it wrote itself."""
    unseen: str | None = None
    """Why it may have read more than this."""


@dataclass(frozen=True, kw_only=True)
class BuildRecord(JobRecord):
    """The record of software that was fetched, or fetched and built."""

    problem: str | None
    log: str | None = None
    activation: str = ""
    """Shell code that puts the software first."""
    effect: str | None = None
    """A hash of the variables that this code sets."""
    installed: dict[str, str] = field(default_factory=dict)
    depends: DependencySnapshot | None = None
    origins: dict[str, str] = field(default_factory=dict)
    """The state of each place that a Python package was installed from."""


@dataclass(frozen=True, kw_only=True)
class RunRecord(JobRecord):
    """How a run went, what it depends on, and which files it left."""

    state: RunState
    """A crashed run's rounds are compared as far as they go."""
    problem: str | None
    log: str | None = None
    """The end of it."""
    warnings: list[str] = field(default_factory=list)

    invocation: str | None = None
    """The start of the workflow for which it was made."""
    launcher: str = ""
    activation: str = ""
    command: str | None = None
    after: str | None = None
    """As it was run, once it has been."""
    environment: dict[str, str] | None = None
    again: str | None = None
    """The command that makes it again."""
    started: float | None = None
    ended: float | None = None
    """With its `after`, once that has run."""
    seconds: float | None = None
    process_ids: list[int] = field(default_factory=list)
    resumed_at: str | None = None

    seen: SeenLayout | None = None
    checks: list[Check] | None = None
    census: Census | None = None
    """None where its threads could not be counted, or need not be."""
    depends: DependencySnapshot | None = None
    after_depends: DependencySnapshot | None = None

    files: Survey = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    """Those of its files that are new or changed."""
    stray_links: list[str] = field(default_factory=list)
    """The links that it made to anything else."""
    opened: dict[str, float] = field(default_factory=dict)
    """When each file was first opened to be written."""
    copied: list[str] = field(default_factory=list)
    """The files that are only copies from the run that it resumed."""

    replays: dict[str, RunRecord] = field(default_factory=dict)
    """Of a replay: the run of each round, by the round as the files name it."""

    @classmethod
    def not_comparable(cls, problem: str, log: str | None = None) -> RunRecord:
        return cls(state=RunState.NOT_COMPARABLE, problem=problem, log=log)

    @property
    def snapshots(self) -> list[DependencySnapshot]:
        return [snapshot for snapshot in (self.depends, self.after_depends) if snapshot]


RunRecords = Mapping[Path, RunRecord]
"""By the files that they are stored in."""


@dataclass(frozen=True, kw_only=True)
class AgreementRecord(JobRecord):
    """Which values of an axis agree with each other."""

    groups: list[int | None]
    """For each run, the number of the group that it agrees with; None if that cannot be told."""
    errors: int


@dataclass(frozen=True, kw_only=True)
class InspectionRecord(JobRecord):
    """What `auto` has decided for one case."""

    decisions: list[Decision] = field(default_factory=list)
    leaves_no_value: bool = False
    """Whether all the values that the runs wrote are bookkeeping, or in doubt."""
    problem: str | None = None
    errors: int = 0


@dataclass(frozen=True, kw_only=True)
class ComparedFiles(JobRecord):
    """The part of any comparison's stored record that says whether it is still good."""

    errors: int
    file_stamps: FileStamps = field(default_factory=dict)
    """Of the files that it read, other than the runs' own."""


@dataclass(frozen=True, kw_only=True)
class ReductionRecord(JobRecord):
    """The statistics of one run of an ensemble."""

    problem: str | None = None
    variables: dict[str, Summary] = field(default_factory=dict)
    findings: list[Json] = field(default_factory=list)
    """What was set aside, or could not be read."""
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    unread_streams: list[str] = field(default_factory=list)
    errors: int = 0
