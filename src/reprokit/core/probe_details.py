"""What a kind of check adds to a result: a shadow, gradients, layers or a pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from reprokit.core.diagnosis.records import Diagnosis
from reprokit.core.probe_base import ProbeDetails
from reprokit.core.stored import Stored, nullable


@dataclass(frozen=True, kw_only=True)
class ShadowDetails(ProbeDetails):
    """Of a shadow's `calls`, `checks` were sampled, and `failures` of those did not pass."""

    kind = "shadow"
    is_diagnosable = True

    rate: int | float | None = None
    calls: int
    checks: int
    failures: int
    dropped: int | None = None
    """How many more were sampled, but never checked."""


@dataclass(frozen=True)
class TaylorTest(Stored):
    """A function's change over each step, and what the derivative leaves of it."""

    steps: list[float]
    change: list[float]
    remainder: list[float]


@dataclass(frozen=True, kw_only=True)
class GradientsDetails(ProbeDetails):
    """The seed of a check of gradients, and its Taylor tests by the path of their finding."""

    kind = "gradients"

    seed: object = None
    taylor: dict[str, TaylorTest]


@dataclass(frozen=True)
class Culprit(Stored):
    """A layer that is at fault, or several that fail only as a whole."""

    nodes: list[str]
    ops: list[str]
    message: str
    scaled: float | None = nullable()
    dump: str | None = None
    """The folder in which it was saved."""


class LayerStatus(StrEnum):
    """Whether a layer agrees, is at fault, or only passes on an earlier layer's error."""

    CLEAN = "clean"
    CULPRIT = "culprit"
    INHERITS = "inherits"
    NOT_COMPARED = "not compared"


@dataclass(frozen=True)
class LayerResult(Stored):
    """How one layer compares."""

    name: str
    op: str
    status: LayerStatus
    within: float | None
    """Its `scaled` error in the network."""
    alone: float | None
    """Its `scaled` error on the reference's inputs."""


@dataclass(frozen=True, kw_only=True)
class LayersDetails(ProbeDetails):
    """Every layer of a network, and those that are at fault."""

    kind = "layers"

    strategy: str
    summary: str
    culprits: list[Culprit]
    layers: list[LayerResult]


class JobStatus(StrEnum):
    """What a pipeline's job does on the reference's inputs, from best to worst."""

    CLEAN = "clean"
    INHERITS = "inherits"
    ERROR = "error"
    NONDETERMINISTIC = "nondeterministic"
    CULPRIT = "culprit"


@dataclass(frozen=True, kw_only=True)
class JobResult(Stored):
    """How one job of a pipeline compares, under the candidate with which it does worst."""

    rule: str
    wildcards: dict[str, str]
    status: JobStatus
    varies: dict[str, str | int | float]
    """That candidate's settings."""
    statuses: dict[str, JobStatus] | None = None
    """Under each candidate."""
    outputs: list[str]
    reads_from: list[str]
    """The rules that make its inputs."""
    piped_with: list[str] | None = None
    """The rules that pipes join it to. They run as one, and share their status."""
    message: str | None = None
    diagnosis: Diagnosis | None = None
    threads: int | None = None
    """How many it was given, if it ran alone."""
    ignored_threads: bool | None = None
    again: str | None = None
    """The command that runs it again, alone."""
    log: str | None = None
    """The end of what Snakemake said, if it failed."""


@dataclass(frozen=True, kw_only=True)
class PipelineDetails(ProbeDetails):
    """Every job of a pipeline."""

    kind = "pipeline"

    jobs: list[JobResult]
    log: str | None = None
    """The end of what Snakemake said, if a whole run failed."""


DETAILS_BY_KIND = {
    one.kind: one for one in (ShadowDetails, GradientsDetails, LayersDetails, PipelineDetails)
}
