"""The results that are saved and reported. An audit's is defined here, and a diff's in the core."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import StrEnum, auto
from typing import Any, ClassVar, Literal

from reprokit.core.blocks import Index
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind, RoundName
from reprokit.core.diff_result import FORMAT, DiffResult, Gate, Printed
from reprokit.core.ensemble.records import EnsembleFigures
from reprokit.core.finding import Finding, Verdict
from reprokit.core.stored import Json, Stored, nullable, to_json

AxisValue = bool | int | float | str
AxisValues = Mapping[str, AxisValue]
"""Values by their axis, with `repeat`, `restart` or `golden` where that is what is tested."""

MEMBER = "member"
"""The placeholder, and the setting, that numbers the runs of an ensemble."""


class Role(StrEnum):
    """Why two runs are compared."""

    VARY = auto()
    REPEAT = auto()
    RESTART = auto()
    GOLDEN = auto()


class DecisionKind(StrEnum):
    """What `auto` has found."""

    BOOKKEEPING = auto()
    ALIGNMENT = auto()
    ROUNDS = auto()
    DOUBT = auto()
    """It cannot be judged. Only the user can decide to leave it out."""
    LEFTOVER = auto()
    """It differs, and so fails. But it lies in a log whose results agree, and may not be one."""

    @property
    def is_for_the_user(self) -> bool:
        return self in (DecisionKind.DOUBT, DecisionKind.LEFTOVER)


@dataclass(frozen=True)
class Decision(Stored):
    """One decision of `auto`, with the rule or the key of the config that says the same."""

    kind: DecisionKind
    key: str
    _: KW_ONLY
    match: list[str] = field(default_factory=list)
    value: str | list[str] | None = None
    axis: int | None = None
    """Of `stitch`."""
    reason: str
    example: str | None = None
    beside: list[str] | None = None
    """The user's own values of that key at that place."""


@dataclass(frozen=True, kw_only=True)
class RoundError(Stored):
    """A round's verdict and its largest error: one point on the curve of errors."""

    round: RoundName
    verdict: Verdict
    scaled: float | None
    """None if something failed that has no size."""


@dataclass(frozen=True, kw_only=True)
class RoundResult(RoundError):
    """All that was found in one round."""

    spelling: str | None = nullable()
    """How the round is written in the names of its files."""
    compared: int = 0
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class FirstDifference(Stored):
    """Where two runs first differ, with that finding's worst element if it has one."""

    round: RoundName
    path: str
    message: str
    index: Index | None = None
    label: str | None = None
    line: str | None = None
    reference: object = None
    candidate: object = None

    @classmethod
    def of(cls, round: RoundName, finding: Finding) -> FirstDifference:
        """Describe a finding of that round."""
        if not finding.worst:
            return cls(round=round, path=finding.path, message=finding.message)
        sample = finding.worst[0]
        return cls(
            round=round,
            path=finding.path,
            message=finding.message,
            index=sample.index,
            label=sample.label,
            line=sample.line,
            reference=to_json(sample.reference),
            candidate=to_json(sample.candidate),
        )


@dataclass(frozen=True, kw_only=True)
class ComparisonOutcome(Stored):
    """What comparing two runs, round by round, has found."""

    verdict: Verdict
    errors: int
    compared: int = 0
    first_bit_difference: FirstDifference | None
    first_failure: FirstDifference | None
    findings: list[Finding]
    """Those that belong to no round."""
    rounds: list[RoundResult]
    warnings: list[str] = field(default_factory=list)
    printed: Printed | None = nullable()
    not_compared: list[str] = field(default_factory=list)
    free_rounds: list[RoundError] | None = None
    """If `rounds` were replayed: those of the free runs."""
    streams_not_compared: list[str] | None = None
    in_doubt: list[str] | None = None
    """The places at which it differs in what `auto` cannot judge."""
    ensemble: EnsembleFigures | None = None
    leftovers: list[str] | None = None
    """The logs in which it fails only in lines that may be no results."""

    @property
    def every_finding(self) -> list[Finding]:
        """Those of the comparison as a whole, then those of each round."""
        return [*self.findings, *(finding for part in self.rounds for finding in part.findings)]


@dataclass(frozen=True, kw_only=True)
class ComparisonSides(Stored):
    """Which two runs a comparison is of."""

    case: str | None = None
    varies: AxisValues
    """The candidate's settings."""
    against: AxisValues
    """The reference's settings."""
    expect: Literal["different"] | None = nullable()
    reference: str | None = None
    """A run's id, or the golden copy's folder."""
    candidate: str | None = None
    again: str | None = nullable()
    """A command that makes the first failing replayed round again."""
    software: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """Both sides' versions of each installed thing that differs."""

    @property
    def role(self) -> Role:
        if self.varies.get("golden"):
            return Role.GOLDEN
        if "repeat" in self.varies:
            return Role.REPEAT
        return Role.RESTART if "restart" in self.varies else Role.VARY


_NOT_DIAGNOSED = Diagnosis(DiagnosisKind.UNKNOWN, None, "It has not been diagnosed.", "")


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(ComparisonOutcome, ComparisonSides):
    """One comparison of an audit: its sides, its outcome and its diagnosis."""

    diagnosis: Diagnosis = _NOT_DIAGNOSED

    @property
    def fault(self) -> FirstDifference | None:
        """The failure that the diagnosis speaks of, or else the first."""
        if self.diagnosis.kind is DiagnosisKind.NONDETERMINISTIC:
            return self.first_failure
        for part in self.rounds:
            for finding in part.findings if part.round == self.diagnosis.round else ():
                if finding.path == self.diagnosis.path and finding.verdict is Verdict.DIFFERENT:
                    return FirstDifference.of(part.round, finding)
        return self.first_failure

    @classmethod
    def of(cls, sides: ComparisonSides, outcome: ComparisonOutcome) -> ComparisonResult:
        """Join the two. The diagnosis comes later, since it needs the case's other comparisons."""
        return cls(
            **{one.name: getattr(sides, one.name) for one in fields(ComparisonSides)},
            **{one.name: getattr(outcome, one.name) for one in fields(ComparisonOutcome)},
        )


class RunState(StrEnum):
    """How a run ended. What a crashed one wrote may still be compared."""

    FINISHED = "finished"
    CRASHED = "crashed"
    NOT_COMPARABLE = "void"

    @property
    def is_void(self) -> bool:
        return self is RunState.NOT_COMPARABLE


class ProofStatus(StrEnum):
    """Whether a run was seen to do what was asked of it, from best to worst."""

    CONFIRMED = auto()
    UNCONFIRMED = auto()
    CONTRADICTED = auto()


@dataclass(frozen=True)
class ProofCheck(Stored):
    """One thing that was asked of a run, such as its ranks, and what was seen of it."""

    what: str
    asked: str
    status: ProofStatus
    seen: str


@dataclass(frozen=True)
class Proof(Stored):
    """A run's checks, and the worst status among them."""

    status: ProofStatus
    checks: list[ProofCheck]


@dataclass(frozen=True)
class AskedLayout(Stored):
    """The ranks, threads and device that a run was asked to use."""

    ranks: int
    threads: int
    device: str | None


@dataclass(frozen=True, kw_only=True)
class SeenLayout(Stored):
    """What a run was seen to use."""

    hosts: list[str]
    cpus: list[str]
    processes: int
    world_size: int | None = nullable()
    mpi: str | None = nullable()
    threads: int
    gpu: bool
    peak_memory: int
    """In bytes."""


@dataclass(frozen=True, kw_only=True)
class CheckedFiles(Stored):
    """The files that a run depends on, by how a change in them is noticed."""

    by_content: list[str]
    by_times: list[str]
    installed: int | None = None
    """How many files of the system and of installed packages are checked by size and time."""
    unseen: str | None = nullable(beside="installed")
    """Why the run may have read more."""
    written_outside: list[str]


@dataclass(frozen=True, kw_only=True)
class RunResult(Stored):
    """One run of an audit: what was asked, what was seen, and how to make it again."""

    case: str | None = None
    id: str
    folder: str
    settings: AxisValues
    is_control: bool | None = None
    asked: AskedLayout
    software: Mapping[str, str | None] = field(default_factory=dict)
    """The version of each installed thing."""
    before: str | None = nullable()
    command: str
    state: RunState
    problem: str | None
    log: str | None = nullable()
    after: str | None = nullable()
    again: str | None = nullable()
    environment: Mapping[str, str] | None = nullable()
    started: float | None = nullable()
    seconds: float | None = nullable()
    seen: SeenLayout | None = nullable()
    proof: Proof
    programs: Mapping[str, str | None] = field(default_factory=dict)
    """The SHA-256 of each, by its path."""
    reused: bool
    checked: CheckedFiles
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class GroupedValue(Stored):
    """One value of an axis. Those of one `group` agree; it is None if that could not be told."""

    value: AxisValue
    group: int | None
    folder: str


@dataclass(frozen=True, kw_only=True)
class AgreementResult(Stored):
    """Which values of an axis agree with each other."""

    case: str | None = None
    axis: str
    values: list[GroupedValue]


@dataclass(frozen=True, kw_only=True)
class CaseSummary(Stored):
    """One case, as the result of its whole audit lists it."""

    case: str
    folder: str
    verdict: Verdict
    gate: Gate
    headline: str
    baseline: AxisValues


@dataclass(frozen=True, kw_only=True)
class AuditResult(Stored):
    """The result of an audit, or of one of its cases."""

    kind: ClassVar[str] = "audit"

    reprokit: str | None = None
    """The version that made it."""
    name: str
    folder: str
    verdict: Verdict
    errors: int
    gate: Gate
    headline: str
    warnings: list[str]
    comparisons: list[ComparisonResult]
    agreements: list[AgreementResult] = field(default_factory=list)
    runs: list[RunResult]
    case: str | None = None
    baseline: AxisValues | None = None
    cases: list[CaseSummary] | None = None
    decisions: list[Decision] | None = None
    suggested: str | None = None
    """With `auto`: the path of the config that holds the decisions as rules."""

    @property
    def passed(self) -> bool:
        return self.gate.passed

    @property
    def exit_status(self) -> int:
        return self.gate.exit

    def to_json(self) -> Json:
        return {"format": FORMAT, "kind": self.kind, **super().to_json()}


SavedResult = DiffResult | AuditResult


def from_json(stored: Mapping[str, Any]) -> SavedResult:
    """Read a result of any kind. `saved.load` also checks that a user's file is a sound one."""
    if stored["kind"] == AuditResult.kind:
        return AuditResult.from_json(stored)
    return DiffResult.from_json(stored)
