"""What the checks inside a process add to a result: shadows, gradients and layers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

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


DETAILS_BY_KIND = {one.kind: one for one in (ShadowDetails, GradientsDetails, LayersDetails)}
