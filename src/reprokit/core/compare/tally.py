"""What a walk has found so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from reprokit.core.place import Place, path_of
from reprokit.core.result import Finding, Printed, Result, Verdict


@dataclass(slots=True)
class Tally:
    """A result that is still being added to."""

    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    compared: int = 0
    values: int = 0
    printed: Printed | None = None

    def add(self, part: Result | Tally) -> None:
        self.findings += part.findings
        self.warnings += part.warnings
        self.compared += part.compared
        self.values += part.values
        self.printed = Printed.join(self.printed, part.printed)

    def note(self, place: Place, verdict: Verdict, reason: str, message: str) -> None:
        """Add a finding that has no figures."""
        self.findings.append(Finding(path_of(place), verdict, reason, message))

    def set_aside(self, place: Place, why: str) -> None:
        """List a place as not compared."""
        self.note(place, Verdict.IGNORED, "ignored", why)

    def result(self) -> Result:
        return Result(self.findings, self.warnings, self.compared, self.values, self.printed)
