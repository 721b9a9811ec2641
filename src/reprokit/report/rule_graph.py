"""Lays out the graph of a pipeline's rules, from top to bottom, with the status of each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from reprokit.core.probe_details import JobResult, JobStatus

MOST_RULES = 150
WIDTH, HEIGHT = 150, 44
"""Of a rule's box."""
_ACROSS, _DOWN = WIDTH + 24, HEIGHT + 34
_VERDICTS = {
    JobStatus.CLEAN: "identical",
    JobStatus.INHERITS: "close",
    JobStatus.ERROR: "error",
    JobStatus.NONDETERMINISTIC: "different",
    JobStatus.CULPRIT: "different",
}


class Box(NamedTuple):
    """One rule, placed in the picture."""

    rule: str
    status: JobStatus
    """The worst of its jobs'."""
    caption: str
    x: float
    y: float


class RuleGraph(NamedTuple):
    """The picture of a pipeline, with its size."""

    boxes: list[Box]
    arrows: list[str]
    """As the paths of an SVG picture."""
    width: float
    height: float


def colour(status: JobStatus) -> str:
    """Return the verdict in whose colour a status is shown."""
    return _VERDICTS[status]


def lay_out(jobs: Sequence[JobResult]) -> RuleGraph | None:
    """Place each rule below those that it reads from. None if there are too many to draw."""
    statuses: dict[str, Counter[JobStatus]] = defaultdict(Counter)
    sources: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        statuses[job.rule][job.status] += 1
        sources[job.rule].update(set(job.reads_from) - {job.rule})
    if not 0 < len(statuses) <= MOST_RULES:
        return None
    rows = _rows({rule: own & statuses.keys() for rule, own in sources.items()})
    width = _ACROSS * max(map(len, rows))
    boxes: dict[str, Box] = {}

    def wanted(rule: str) -> float:
        """Return the mean position of a rule's sources, below which it would best lie."""
        above = [boxes[source].x for source in sources[rule] if source in boxes]
        return sum(above) / len(above) if above else 0

    for depth, row in enumerate(rows):
        for position, rule in enumerate(sorted(row, key=wanted)):
            x = (width - _ACROSS * len(row)) / 2 + _ACROSS * position + (_ACROSS - WIDTH) / 2
            status = max(statuses[rule], key=list(JobStatus).index)
            count, total = statuses[rule][status], statuses[rule].total()
            caption = status.value if count == total else f"{status.value}: {count} of {total}"
            boxes[rule] = Box(rule, status, caption, x, 2 + _DOWN * depth)
    edges = ((x, rule) for rule in boxes for x in sorted(sources[rule]) if x in boxes)
    arrows = [_arrow(boxes[source], boxes[rule]) for source, rule in edges]
    return RuleGraph(list(boxes.values()), arrows, width, _DOWN * (len(rows) - 1) + HEIGHT + 4)


def _rows(sources: dict[str, set[str]]) -> list[list[str]]:
    """Sort rules into rows. Where rules read from each other in a cycle, one goes first."""
    rows = []
    placed: set[str] = set()
    while waiting := [rule for rule in sources if rule not in placed]:
        rows.append([rule for rule in waiting if sources[rule] <= placed] or waiting[:1])
        placed.update(rows[-1])
    return rows


def _arrow(source: Box, target: Box) -> str:
    """Return a curve between two boxes. One that skips a row bends aside, clear of the boxes."""
    x0, y0, x1, y1 = source.x + WIDTH / 2, source.y + HEIGHT, target.x + WIDTH / 2, target.y
    bend = 0.75 * _ACROSS if y1 - y0 > _DOWN else 0
    if x0 < x1:
        bend = -bend
    middle = (y0 + y1) / 2
    return f"M{x0:g} {y0:g}C{x0 + bend:g} {middle:g} {x1 + bend:g} {middle:g} {x1:g} {y1:g}"
