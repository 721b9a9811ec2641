"""The one result type: findings with verdicts."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NoReturn

from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.rounds import PlainRound
from reprokit.core.diff_result import FORMAT, DiffResult, Printed
from reprokit.core.finding import Finding, Postponed, Verdict, worst
from reprokit.core.probe_base import ProbeDetails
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
    """What a comparison found. `+` joins the results of two parts."""

    findings: list[Finding]
    """Every leaf that is not identical, and everything that was set aside."""
    warnings: list[str]
    compared: int = 0
    """Leaves compared."""
    values: int = 0
    """Elements compared, without those of attributes and links."""
    printed: Printed | None = None
    sides: tuple[str, str] | None = None
    """The names of the reference and the candidate, where the reports are to show them."""
    details: ProbeDetails | None = None

    @classmethod
    def error(cls, reason: str, message: str, path: str = ".") -> Result:
        """Return a result that is nothing but one error."""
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
        """Return the result as the strict JSON that `reprokit.save` writes."""
        return self.diagnosed().to_json()

    def diagnosed(self) -> DiffResult:
        """Return the result with its diagnosis, as it is saved and reported."""
        return self._diagnosed(self.findings)

    def abridged(self, most: int) -> DiffResult:
        """Return it diagnosed for a screen, with only the `most` largest postponed findings.

        The others are counted, and never worked out. For `most` above 8 the diagnosis is the same.
        """
        postponed = [finding for finding in self.findings if type(finding) is Postponed]
        kept = set(map(id, heapq.nlargest(most, postponed, key=attrgetter("scaled"))))
        shown = [f for f in self.findings if type(f) is not Postponed or id(f) in kept]
        return replace(self._diagnosed(shown), unlisted=len(self.findings) - len(shown))

    def _diagnosed(self, listed: list[Finding]) -> DiffResult:
        errors = self.errors
        is_whole = not errors or errors == sum(finding.is_swallowed for finding in listed)
        is_diagnosable = is_whole and (self.details is None or self.details.is_diagnosable)
        reference, candidate = self.sides or (None, None)
        return DiffResult(
            verdict=self.verdict,
            compared=self.compared,
            errors=errors,
            findings=listed,
            warnings=self.warnings,
            printed=self.printed,
            diagnosis=diagnose([PlainRound(None, listed)]) if is_diagnosable else None,
            reference=reference,
            candidate=candidate,
            details=self.details,
        )
