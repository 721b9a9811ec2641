"""Tells a step that is at fault from one that only passes on an earlier step's error.

A step is a network's layer or a pipeline's job. What differs when it runs alone, on the reference's
inputs, is its own fault.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from reprokit.core.result import Finding, Result, Verdict


class Blame(Enum):
    """What can be said of one step."""

    CLEAN = auto()
    INHERITS = auto()
    CULPRIT = auto()
    UNKNOWN = auto()


def differs(result: Result) -> bool:
    return result.verdict is Verdict.DIFFERENT


def of_step(in_whole: Result | None, *, differs_alone: bool) -> Blame:
    """Judge a step, given how its outputs compare in the whole run, if they were compared."""
    if differs_alone:
        return Blame.CULPRIT
    if in_whole is None or in_whole.errors:
        return Blame.UNKNOWN
    return Blame.INHERITS if differs(in_whole) else Blame.CLEAN


def largest_error(result: Result | None) -> float | None:
    """Return the largest `scaled` error, or None if nothing was compared."""
    if result is None or not result.compared:
        return None
    judged = (f for f in result.findings if f.verdict is not Verdict.IGNORED)
    return max((float("inf") if f.scaled is None else f.scaled for f in judged), default=0.0)


def own_findings(alone: Result) -> list[Finding]:
    """Return the findings of a culprit that ran alone, marked as such."""
    return prefixed("on the reference's inputs, ", alone)


def places_of(findings: Iterable[Finding]) -> set[tuple[str, Verdict]]:
    """Return the place and the verdict of each finding."""
    return {(finding.path, finding.verdict) for finding in findings}


def further_findings(in_whole: Result, blame: Blame, known: set[tuple[str, Verdict]]) -> Result:
    """Return what the whole run adds to the places that are known, marked if it is inherited."""
    findings = prefixed("inherited: ", in_whole) if blame is Blame.INHERITS else in_whole.findings
    return replace(in_whole, findings=[f for f in findings if (f.path, f.verdict) not in known])


def prefixed(prefix: str, result: Result) -> list[Finding]:
    """Return the findings, with the prefix before the message of each that is different."""
    return [
        replace(f, message=prefix + f.message) if f.verdict is Verdict.DIFFERENT else f
        for f in result.findings
    ]
