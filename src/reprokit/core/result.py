"""The one result type: findings with verdicts."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from operator import attrgetter
from typing import NoReturn

from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diff_result import FORMAT, Printed
from reprokit.core.finding import Finding, Postponed, Verdict, worst
from reprokit.core.probe_details import ProbeDetails
from reprokit.core.stored import Json, to_json

__all__ = [
    "FORMAT",
    "Finding",
    "Json",
    "Postponed",
    "Printed",
    "Result",
    "Verdict",
    "to_json",
    "worst",
]


@dataclass(frozen=True, repr=False)
class Result:
    findings: list[Finding]
    """Every leaf that is not identical, and everything that was set aside."""
    warnings: list[str]
    compared: int = 0
    """Leaves compared."""
    values: int = 0
    """Elements compared, without those of attributes and links."""
    printed: Printed | None = None
    sides: tuple[str, str] | None = None
    """The names of the reference and the candidate, if a check inside a process knows them."""
    details: ProbeDetails | None = None

    @classmethod
    def error(cls, reason: str, message: str, path: str = ".") -> Result:
        return cls([Finding(path, Verdict.ERROR, reason, message)], [])

    @property
    def verdict(self) -> Verdict:
        leaves = [Verdict.IDENTICAL] if self.compared else []
        return worst([*leaves, *map(attrgetter("verdict"), self.findings)])

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @property
    def errors(self) -> int:
        return list(map(attrgetter("verdict"), self.findings)).count(Verdict.ERROR)

    def __repr__(self) -> str:
        return f"<reprokit result: {self.verdict}, {len(self.findings):,} findings>"

    def __bool__(self) -> NoReturn:
        # `assert diff(a, b)` and `if diff(a, b)` read as opposites; either guess passes a fault.
        raise TypeError("a result is neither true nor false; use .passed or .verdict")

    def __add__(self, other: Result) -> Result:
        return Result(
            self.findings + other.findings,
            self.warnings + other.warnings,
            self.compared + other.compared,
            self.values + other.values,
            Printed.join(self.printed, other.printed),
        )

    def to_json(self) -> Json:
        return self._as_json(self.findings)

    def abridged(self, most: int) -> Json:
        """For a screen: with only the `most` largest of the postponed findings, and the number of
        the others. The diagnosis is the same, for `most` above 8."""
        postponed = [finding for finding in self.findings if type(finding) is Postponed]
        kept = set(map(id, heapq.nlargest(most, postponed, key=attrgetter("scaled"))))
        shown = [f for f in self.findings if type(f) is not Postponed or id(f) in kept]
        return self._as_json(shown) | {"unlisted": len(self.findings) - len(shown)}

    def _as_json(self, listed: list[Finding]) -> Json:
        findings = [finding.to_json() for finding in listed]
        kind = self.details.kind if self.details else "diff"
        diagnosed = not self.errors and kind in ("diff", "shadow")
        return {
            "format": FORMAT,
            "kind": kind,
            "verdict": self.verdict.value,
            "compared": self.compared,
            "errors": self.errors,
            "findings": findings,
            "warnings": list(self.warnings),
            "printed": to_json(self.printed),
            "diagnosis": diagnose([{"round": None, "findings": findings}]) if diagnosed else None,
            **dict(zip(("reference", "candidate"), self.sides or (), strict=False)),
            **(self.details.to_json() if self.details else {}),
        }
