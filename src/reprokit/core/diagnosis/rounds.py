"""The rounds that a diagnosis is made from, and the variables that run through them."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from reprokit.core.diagnosis.growth import Scale
from reprokit.core.diagnosis.records import DiagnosisKind, RoundName
from reprokit.core.finding import Clues, Finding, Verdict

_SPELLING = re.compile(r"(?s)\A([^\0]*)\0(.*?)(?<![0-9])\1(?![0-9])")
"""In a round's spelling, a zero byte and a path: the path up to where the round stands in it."""
_NO_CLUES = Clues()

History = dict[int, Finding]
"""One variable's findings, by the position of their round."""


class RoundFindings(Protocol):
    """What a diagnosis needs of a round."""

    @property
    def round(self) -> RoundName: ...

    @property
    def findings(self) -> Sequence[Finding]: ...

    @property
    def spelling(self) -> str | None:
        """How the round is written in the findings' paths."""


class PlainRound(NamedTuple):
    """A round of nothing but findings, such as the only one of a diff."""

    round: RoundName
    findings: Sequence[Finding]
    spelling: str | None = None


class Event(NamedTuple):
    """Something that rounding does not explain."""

    position: int
    kind: DiagnosisKind
    finding: Finding
    evidence: str
    advice: str


def variable(path: str, spelling: str | None) -> str:
    """Return a glob that matches this path in every round. `spelling` is that of its own round."""
    escaped = re.sub(r"[*?\[]", lambda found: f"[{found[0]}]", path)
    if spelling:
        escaped = _SPELLING.sub(r"\2*", f"{spelling}\0{escaped}").removeprefix(f"{spelling}\0")
    return "/" if path == "." else f"/{escaped}"


def differs(finding: Finding) -> bool:
    """Whether a finding is of two sides that were compared, and are not the same."""
    return finding.verdict in (Verdict.CLOSE, Verdict.DIFFERENT) or finding.is_swallowed


def histories(rounds: Sequence[RoundFindings]) -> dict[str, list[tuple[int, Finding]]]:
    """Return the findings of each variable that differs, with the positions of their rounds."""
    found = defaultdict(list)
    for position, part in enumerate(rounds):
        for finding in filter(differs, part.findings):
            found[variable(finding.path, part.spelling)].append((position, finding))
    return found


def is_measurable(finding: Finding) -> bool:
    """Whether both sides are real numbers, so that the size of the error means something."""
    would_pass = finding.would_pass
    is_of_values = finding.reason == "values" or finding.is_swallowed
    has_counts = "integers" in (would_pass or ()) and finding.verdict is Verdict.DIFFERENT
    if finding.noise and not has_counts:
        return is_of_values
    return bool(is_of_values and would_pass and "integers" not in would_pass)


def size_of(finding: Finding) -> float:
    """Return a finding's largest error over its scale. One that has no size is infinite."""
    return math.inf if finding.scaled is None else float(finding.scaled)


def drift_of(finding: Finding) -> float:
    """Return a finding's size, or 0 for a flip of the last printed digit, however few there are."""
    is_flip = finding.printed and size_of(finding) <= scale_of(finding).rounding
    return 0.0 if is_flip else size_of(finding)


def scale_of(finding: Finding) -> Scale:
    return Scale(finding.precision or 0.0, bool(finding.printed))


def clues_of(finding: Finding) -> Clues:
    return _NO_CLUES if finding.clues is None else finding.clues
