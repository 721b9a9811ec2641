"""The result of one comparison as it is saved and reported, with its diagnosis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from reprokit.core.diagnosis.records import Diagnosis
from reprokit.core.finding import Finding, Verdict
from reprokit.core.probe_base import ProbeDetails
from reprokit.core.stored import Json, Stored, nullable

if TYPE_CHECKING:
    from reprokit.core.probe_details import (
        GradientsDetails,
        LayersDetails,
        PipelineDetails,
        ShadowDetails,
    )

FORMAT = 1
"""The version of a saved result's JSON."""


@dataclass(frozen=True, slots=True)
class Printed(Stored):
    """How far a comparison of printed numbers can see, in significant digits."""

    fewest_digits: int
    most_digits: int
    agreeing_digits: int | None
    """In the worst value; None where all agree in every printed digit."""

    @staticmethod
    def join(one: Printed | None, other: Printed | None) -> Printed | None:
        """Return the digits of two comparisons taken together."""
        if not (one and other):
            return one or other
        agreeing = [p.agreeing_digits for p in (one, other) if p.agreeing_digits is not None]
        return Printed(
            min(one.fewest_digits, other.fewest_digits),
            max(one.most_digits, other.most_digits),
            min(agreeing, default=None),
        )


@dataclass(frozen=True)
class Gate(Stored):
    """Whether a workflow's result lets CI pass. Unlike a verdict, it heeds `expect: different`."""

    exit: int
    note: str = ""

    @property
    def passed(self) -> bool:
        return self.exit == 0

    def to_json(self) -> Json:
        return {"passed": self.passed, **super().to_json()}


@dataclass(frozen=True)
class DiffCase(Stored):
    """One case of a diff, which has its own result in the folder of that name."""

    folder: str
    verdict: Verdict
    gate: Gate
    headline: str


@dataclass(frozen=True, kw_only=True)
class DiffResult(Stored):
    """The result of a diff or, with `details`, of a shadow, gradients, layers or a pipeline."""

    verdict: Verdict
    compared: int
    errors: int
    findings: list[Finding]
    warnings: list[str]
    printed: Printed | None = nullable()
    diagnosis: Diagnosis | None = nullable()
    reference: str | None = None
    candidate: str | None = None
    details: ProbeDetails | None = None
    unlisted: int | None = None
    """In an abridged result, how many `close` findings were left out."""

    # Only an entry of a workflow's `diffs` has these.
    name: str | None = None
    folder: str | None = None
    expect: Literal["different"] | None = nullable(beside="name")
    headline: str | None = None
    gate: Gate | None = None
    cases: list[DiffCase] | None = None

    @property
    def kind(self) -> str:
        return self.details.kind if self.details else "diff"

    @property
    def passed(self) -> bool:
        """The gate's decision, if there is one, or else the verdict's."""
        return self.gate.passed if self.gate else self.verdict.passed

    @property
    def exit_status(self) -> int:
        """The gate's, if there is one, or else the verdict's."""
        return self.gate.exit if self.gate else self.verdict.exit_status

    @property
    def of_shadow(self) -> ShadowDetails | None:
        """The details, if this is the result of a shadow."""
        return cast("ShadowDetails", self.details) if self.kind == "shadow" else None

    @property
    def of_gradients(self) -> GradientsDetails | None:
        """The details, if this is the result of a check of gradients."""
        return cast("GradientsDetails", self.details) if self.kind == "gradients" else None

    @property
    def of_layers(self) -> LayersDetails | None:
        """The details, if this is the result of a comparison of layers."""
        return cast("LayersDetails", self.details) if self.kind == "layers" else None

    @property
    def of_pipeline(self) -> PipelineDetails | None:
        """The details, if this is the result of a pipeline."""
        return cast("PipelineDetails", self.details) if self.kind == "pipeline" else None

    def to_json(self) -> Json:
        written: Json = {"format": FORMAT, "kind": self.kind}
        for name, value in super().to_json().items():
            written.update(value if name == "details" else {name: value})
        return written

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        from reprokit.core.probe_details import DETAILS_BY_KIND

        kind = stored["kind"]
        details = None if kind == "diff" else DETAILS_BY_KIND[kind].from_json(stored)
        return super().from_json({**stored, "details": details})
