"""The plan as pure data: the runs, and the comparisons between them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

from reprokit.audit.placeholders import used
from reprokit.core.noise.controls import Control, ControlKind
from reprokit.core.rules import Rule
from reprokit.report.results import Role

SUGGESTED = "suggested.yaml"

Label = str | int | float
"""A value of an axis, as results show it."""


@dataclass(frozen=True)
class Input:
    """A file or folder that is copied or linked into a run's folder, under `name`."""

    path: str
    name: str
    link: bool


@dataclass(frozen=True)
class Software:
    """What is loaded and built before a run, in this order."""

    folder: Path
    modules: tuple[str, ...] = ()
    conda: str | tuple[str, ...] = ()
    """An environment file, or packages."""
    pip: tuple[str, ...] = ()
    python: str | None = None
    git: str | None = None
    ref: str = "HEAD"
    build: str | None = None
    env: tuple[tuple[str, str], ...] = ()
    """Those of the audit's variables that steer a build."""
    commit: str | None = None
    """What `ref` names just now. The plan leaves that open."""

    @property
    def built(self) -> bool:
        """Whether anything is installed for it. Modules alone are only loaded."""
        return bool(self.git or self.conda or self.pip)

    @property
    def prefix(self) -> Path:
        return (self.folder / ("git" if self.git else "conda" if self.conda else "pip")).absolute()

    @property
    def record(self) -> Path:
        return self.folder / "build.json"

    @property
    def fetch_record(self) -> Path:
        return self.folder / "fetch.json"


@dataclass(frozen=True)
class Recipe:
    """All that decides what a run writes. Only `{launcher}` is still to be filled in."""

    command: str
    before: str | None
    env: Mapping[str, str]
    inputs: tuple[Input, ...]
    ranks: int
    threads: int
    device: str | None
    launcher: str | None
    """None leaves it to the site."""
    software: Software | None = None

    @property
    def launched(self) -> bool:
        """Whether its ranks are a launcher's tasks, and not the threads or children of one."""
        return "launcher" in used([self.command, self.env], {})


@dataclass(frozen=True)
class Checkpoint:
    """A pattern for files, or for places in them, with or without `{round}`."""

    pattern: str
    along: str | None = None
    starts: str | None = None
    """A regular expression for the lines that start a round."""


@dataclass(frozen=True)
class Resume:
    """How a run starts from the checkpoints of another."""

    source: Run
    checkpoints: tuple[Checkpoint, ...]
    """The source's."""
    at: str | None
    """None replays: it resumes at each round, and runs to the next."""
    only: tuple[str, ...] = ()
    """The rounds to be replayed, if not all."""


@dataclass(frozen=True)
class Run:
    """One execution of a recipe, in a folder of its own."""

    folder: Path
    settings: Mapping[str, Label]
    """Its axis values that are not the baseline's, and its repeat after the first."""
    recipe: Recipe
    after: str | None
    confirm: str | None
    timeout: float | None
    resources: Mapping[str, int | str]
    resume: Resume | None = None
    is_control: bool = False
    rounding: str | None = None
    """`up` or `down`, for a control that rounds that way."""
    waits_for: Run | None = None
    """Of such a control: the baseline. Its time sets the control's limit, and the caches of
    compiled code that it fills are then not filled under another rounding."""
    command_limit: float | None = None
    """That limit in seconds, once it is known."""
    driver: str | None = None
    """A Python module that only starts the programs. Its own threads are not counted."""

    @property
    def replays(self) -> bool:
        return bool(self.resume and self.resume.at is None)

    def of_round(self, label: str) -> Run:
        """Return a replay's run of one round."""
        return replace(self, folder=self.folder / f"round.{label}")

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def record(self) -> Path:
        """The file that holds what is known of it once it is ready to be compared."""
        if self.replays:
            return self.folder / "replay.json"
        return self.folder / ("after.json" if self.after else "run.json")


@dataclass(frozen=True)
class Side:
    """The reference or the candidate of a comparison."""

    run: Run
    names: Mapping[str, str]
    """The placeholders left in the patterns, since they differ between the two sides."""
    replay: Run | None = None


@dataclass(frozen=True)
class NoiseRuns:
    """The runs from which a comparison's noise is measured."""

    baseline: Side
    controls: tuple[tuple[Control, Side], ...]

    @property
    def sides(self) -> list[Side]:
        return [self.baseline, *(side for _, side in self.controls)]


@dataclass(frozen=True)
class ComparisonResources:
    """The ranks and threads that make a comparison. They never show in its result."""

    ranks: int = 1
    threads: int = 1
    launcher: str | None = None
    """None leaves it to the site."""
    resources: tuple[tuple[str, int | str], ...] = ()


@dataclass(frozen=True)
class Inspected:
    """One of the runs that `auto` looks at."""

    side: Side
    layout: str
    """Equal for the repeats of one setting."""
    control: ControlKind | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The look that `auto` takes at all the runs of a case, before any two are compared."""

    record: Path
    suggested: Path
    runs_inspected: tuple[Inspected, ...]
    """The baseline comes first."""
    checkpoints: tuple[Checkpoint, ...]
    outputs: tuple[str, ...]
    may_propose_rounds: bool
    rules: tuple[Rule, ...]
    """Those that hold in every comparison."""
    resources: ComparisonResources

    @property
    def runs(self) -> list[Run]:
        return [one.side.run for one in self.runs_inspected]


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """The summing up of one run of an ensemble."""

    record: Path
    side: Side
    checkpoints: tuple[Checkpoint, ...]
    outputs: tuple[str, ...]
    rules: tuple[Rule, ...]
    resources: ComparisonResources

    @property
    def runs(self) -> list[Run]:
        return [self.side.run]


@dataclass(frozen=True)
class Ensemble:
    """The runs of the baseline and of one other setting, whose statistics are compared."""

    members: tuple[Reduction, ...]
    candidates: tuple[Reduction, ...]
    alpha: float
    """This comparison's share of the audit's rate of false alarms."""
    confirms_setting: bool
    """Whether `confirm` differs between the two settings, and not only between the members."""

    @property
    def reductions(self) -> tuple[Reduction, ...]:
        return (*self.members, *self.candidates)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two runs, what of them is compared, and under which rules."""

    record: Path
    role: Role
    reference: Side
    candidate: Side
    checkpoints: tuple[Checkpoint, ...]
    outputs: tuple[str, ...]
    rules: tuple[Rule, ...]
    expected_by: str | None
    """The part of the config that says `expect: different` of it."""
    resources: ComparisonResources
    golden: str | None = None
    """If given, this copy takes the place of the reference's files."""
    noise: NoiseRuns | None = None
    auto: Inspection | None = None
    ensemble: Ensemble | None = None
    """If given, the two sides only stand for the first member and the first candidate."""

    @property
    def runs(self) -> list[Run]:
        if self.ensemble:
            return [one.side.run for one in self.ensemble.reductions]
        sides = [self.reference, self.candidate, *(self.noise.sides if self.noise else [])]
        return distinct(run for side in sides for run in (side.run, side.replay) if run)


@dataclass(frozen=True)
class Agreement:
    """Sorts the values of an axis into groups that agree with each other. It is not judged."""

    record: Path
    axis: str
    members: tuple[Run, ...]
    pairs: tuple[tuple[Comparison, ...], ...]
    """For each member, its comparisons with all those before it. Few of them are made."""
    resources: ComparisonResources

    @property
    def runs(self) -> list[Run]:
        """The members, and the runs that measure their noise."""
        compared = (run for pairs in self.pairs for pair in pairs for run in pair.runs)
        return distinct([*self.members, *compared])


@dataclass(frozen=True)
class Case:
    """One problem of an audit, with its runs and comparisons."""

    name: str | None
    folder: Path
    baseline: Mapping[str, Label]
    runs: tuple[Run, ...]
    comparisons: tuple[Comparison, ...]
    agreements: tuple[Agreement, ...]
    auto: Inspection | None = None


@dataclass(frozen=True)
class Audit:
    """One command with all its cases."""

    name: str
    folder: Path
    cases: tuple[Case, ...]
    warnings: tuple[str, ...]
    as_written: Mapping[str, Any] | None = None
    """With `auto`: a config that holds this audit alone."""

    @property
    def suggested(self) -> Path:
        return self.folder / SUGGESTED


@dataclass(frozen=True)
class Diff:
    """A comparison of two things that exist already, or the saved result of a check."""

    name: str
    folder: Path
    reference: str
    candidate: str | None
    """None where `reference` is the saved result of a check that was made elsewhere."""
    rules: tuple[Rule, ...]
    expect: str | None
    resources: ComparisonResources
    case: str | None = None

    @property
    def sides(self) -> list[str]:
        return [self.reference, *filter(None, [self.candidate])]

    @property
    def record(self) -> Path:
        return self.folder / "diff.json"


@dataclass(frozen=True)
class DiffSuite:
    """A diff with `cases`, each of which is a diff in a folder below its own."""

    name: str
    folder: Path
    cases: tuple[Diff, ...]


@dataclass(frozen=True)
class PipelineRun:
    """A run of a whole pipeline under one setting."""

    run: Run
    snakemake: str
    """The command that starts Snakemake with that setting, without any target."""
    rules: tuple[Rule, ...]


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """A user's Snakemake pipeline, with the runs that are held against each other."""

    name: str
    folder: Path
    source: str
    """The user's folder, which is copied."""
    snakefile: str | None
    directory: str
    """Snakemake's working directory. Like the Snakefile, it counts from that folder."""
    baseline: Mapping[str, Label]
    reference: PipelineRun
    candidates: tuple[PipelineRun, ...]
    expect: str | None


@dataclass(frozen=True)
class Plan:
    """All that a config asks for."""

    results: Path
    audits: tuple[Audit, ...]
    diffs: tuple[Diff, ...]
    """Those that are a case of a suite too."""
    suites: tuple[DiffSuite, ...] = ()
    pipelines: tuple[Pipeline, ...] = ()

    @property
    def names(self) -> list[str]:
        """The config's entries, each of which has a folder in the results."""
        lone = (diff for diff in self.diffs if diff.case is None)
        parts: list[Reported] = [*self.audits, *lone, *self.suites, *self.pipelines]
        return [part.name for part in parts]


Reported = Audit | Diff | DiffSuite | Pipeline


def distinct(runs: Iterable[Run]) -> list[Run]:
    """Return each of these runs once."""
    return list({run.folder: run for run in runs}.values())


def digest(value: object) -> str:
    """Return a hash of plain data and dataclasses."""

    def plain(item: object) -> object:
        return asdict(item) if is_dataclass(item) and not isinstance(item, type) else str(item)

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=plain).encode()).hexdigest()
