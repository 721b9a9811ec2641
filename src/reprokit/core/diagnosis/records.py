"""What a diagnosis says."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from reprokit.core.stored import Stored, nullable

RoundName = int | float | str | None
"""A number, a date, or None for the final outputs."""


class DiagnosisKind(StrEnum):
    """What a difference looks like."""

    IDENTICAL = auto()
    ROUNDING = auto()
    JUMP = auto()
    NONDETERMINISTIC = auto()
    REORDERED = auto()
    SIGN = auto()
    NONFINITE = auto()
    STRUCTURE = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, kw_only=True)
class SuggestedRule(Stored):
    """A rule that would pass a difference that is only rounding."""

    match: str | None = None
    scaled: float
    when: str | list[str] | None = None
    """In an audit, the axes in which the two runs differ."""


@dataclass(frozen=True)
class Diagnosis(Stored):
    """Whether a difference is rounding or a bug, the round that shows it, and what to do."""

    kind: DiagnosisKind
    round: RoundName
    evidence: str
    advice: str
    rate: float | None = None
    """Of rounding: the error's growth a round."""
    horizon: RoundName = nullable(beside="rate")
    """Of rounding: the round at which the runs have parted."""
    rules: list[SuggestedRule] | None = None
