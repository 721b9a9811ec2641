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
    HARMLESS = auto()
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
    scaled: float | None = None
    atol: float | None = None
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
    path: str | None = None
    """The place in that round of which the evidence speaks."""
    times: float | None = None
    """If it rests on measured noise: the multiple of that by which the candidate is off."""
    control: str | None = None
    """Of `harmless`: the control that explains it."""
    sees: float | None = None
    """Of a pass by noise: the smallest fault that would have failed, over its variable's scale."""
    is_certain: bool | None = None
    """Of a jump: whether something other than its size speaks for a bug."""
    varying: list[str] | None = None
    """Of `nondeterministic`: each place, or kind of line, that differs between the repeats."""
    rest: Diagnosis | None = None
    """Of `nondeterministic`: the diagnosis of all else."""
