"""The runs that are held against a baseline to measure its noise."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from reprokit.core.errors import UsageError
from reprokit.core.rules import Rule


class ControlKind(StrEnum):
    """How a control differs from the baseline."""

    ROUNDING = auto()
    """It rounds up, or down."""
    USER = auto()
    """It has a setting that the user calls harmless."""
    REPEAT = auto()
    """It does not. It gives no tolerance, and takes that of the others away where it differs."""


@dataclass(frozen=True)
class Control:
    """One more run of the baseline, under the name by which messages speak of it."""

    name: str
    kind: ControlKind


def gives_no_tolerance(control: Control, problem: str) -> str:
    """Return the warning for a control that is of no use. `problem` ends a sentence about it."""
    return f"the control {control.name} gives no tolerance: it {problem}"


def asks_for_noise(rules: Iterable[Rule]) -> bool:
    """Tell whether the rule `noise` is among these."""
    return any(rule.get("noise") for rule in rules)


def require_controls(rules: Iterable[Rule], fix: str) -> None:
    """Refuse the rule `noise`, for a comparison that has no controls."""
    if asks_for_noise(rules):
        raise UsageError(f"the rule `noise` needs control runs, and there are none; {fix}")
