"""Limits which leaves are read a second time: the same ones, however the walk was shared out."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, field, replace

from reprokit.core.finding import Finding, Postponed

MOST_EXAMINED = 30
"""The first so many leaves that differ by more than rounding get clues."""


@dataclass
class Budget:
    """Counts the leaves that have been given clues and pictures."""

    pictures: int = 0
    """The worst so many that fail get pictures."""
    examined: int = 0
    sizes: list[float] = field(default_factory=list)
    """A heap of those that have got pictures so far."""

    def copy(self) -> Budget:
        return replace(self, sizes=list(self.sizes))

    def allows_clues(self) -> bool:
        """Count one more leaf to examine, and say whether it is within the limit."""
        self.examined += 1
        return self.examined <= MOST_EXAMINED

    def allows_picture(self, size: float) -> bool:
        """Say whether an error of this size is among the worst so far, and if so, note it."""
        if len(self.sizes) < self.pictures:
            heapq.heappush(self.sizes, size)
            return True
        return bool(self.sizes) and heapq.heappushpop(self.sizes, size) < size

    def trim(self, findings: list[Finding]) -> None:
        """Drop the clues and pictures beyond the limits, as when several workers took some."""
        whole = [i for i, finding in enumerate(findings) if type(finding) is not Postponed]
        for i in [i for i in whole if _was_examined(findings[i])][MOST_EXAMINED:]:
            findings[i] = replace(findings[i], clues=None)
        pictured = [i for i in whole if findings[i].picture]
        for i in sorted(pictured, key=lambda i: -(findings[i].scaled or 0))[self.pictures :]:
            findings[i] = replace(findings[i], picture=None)


def _was_examined(finding: Finding) -> bool:
    """Whether it has clues that count. Those of running text cost little, and do not."""
    return finding.clues is not None and finding.clues.line is None
