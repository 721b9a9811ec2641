"""The tables of a page that are drawn from all of a result: its index, and its environments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Verdict
from reprokit.report import maps, omissions, wording
from reprokit.report.results import AuditResult, RunResult, SavedResult
from reprokit.report.wording import SEVERITY, size_of


class _Entry(NamedTuple):
    verdict: Verdict
    place: str
    message: str
    where: str
    size: float
    round: str = ""
    case: str = ""
    is_repeat: bool = False
    """Whether the same variable has that verdict in an earlier round."""


class SearchIndex(NamedTuple):
    """The places that a page can search. Each phrase is stored once."""

    phrases: list[str]
    rows: list[list[int | str]]
    """Verdict, place, message, where, round and case by their phrases; then the error's size."""
    total: int
    """How many places there are, with those that had no room."""


def index(result: SavedResult, most_characters: int) -> SearchIndex:
    """List every place that is not identical, as far as there is room.

    The worst come first, and a variable's later rounds last.
    """
    phrases: dict[str, int] = {}
    rows: list[list[int | str]] = []
    found = _of_audit(result) if isinstance(result, AuditResult) else _of_diff(result)
    entries = sorted(found, key=lambda entry: (entry.is_repeat, -SEVERITY[entry.verdict]))
    for verdict, place, message, where, size, round, case, _ in entries:
        texts = [wording.clipped(x, 300) for x in (verdict, place, message, where, round, case)]
        most_characters -= 40 + sum(len(ascii(text)) for text in texts if text not in phrases)
        if most_characters < 0:
            break
        numbers = [phrases.setdefault(text, len(phrases)) for text in texts]
        rows.append([*numbers, f"{size:.2g}" if 0 < size < math.inf else ""])
    return SearchIndex(list(phrases), rows, len(entries))


def _of_diff(result: DiffResult) -> Iterator[_Entry]:
    for finding in wording.ranked(result):
        where = wording.position(finding.worst[0]) if finding.worst else ""
        case = finding.path.partition("/")[0] if result.cases else ""
        size = size_of(finding.scaled)
        yield _Entry(finding.verdict, finding.path, finding.message, where, size, case=case)


def _of_audit(result: AuditResult) -> Iterator[_Entry]:
    for comparison in wording.by_urgency(result.comparisons):
        title, case = wording.title(comparison), comparison.case or ""
        for finding in comparison.findings:
            if finding.verdict.failed:
                yield _Entry(finding.verdict, finding.path, finding.message, title, 0, case=case)
        for history in maps.variables(comparison).values():
            worst_so_far = -1
            for part, finding in history:
                is_repeat = SEVERITY[finding.verdict] <= worst_so_far
                worst_so_far = max(worst_so_far, SEVERITY[finding.verdict])
                yield _Entry(
                    finding.verdict,
                    finding.path,
                    finding.message,
                    title if comparison.ensemble else f"{title}, {wording.when(part)}",
                    size_of(finding.scaled),
                    "" if part.round is None else str(part.round),
                    case,
                    is_repeat,
                )
    for reason, places in omissions.by_reason(result):
        for place in places or ["."]:
            yield _Entry(Verdict.IGNORED, place, reason, "", 0)


def environments(runs: Sequence[RunResult]) -> dict[str, dict[str, list[str]]]:
    """List what is not the same in all runs that started: each value, with the runs that had it."""
    facts = [(wording.run_title(run), _facts(run)) for run in runs if run.seen]
    found: dict[tuple[str, ...], dict[str, list[str]]] = {}
    names: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(name for _, known in facts for name in known):
        values = tuple(known.get(name) or "(none)" for _, known in facts)
        if len(set(values)) > 1:  # those that change together, as thread counts do, share a row
            names.setdefault(values, []).append(name)
            found[values] = {}
            for (title, _), value in zip(facts, values, strict=True):
                found[values].setdefault(value, []).append(title)
    return {_few(names[values]): groups for values, groups in found.items()}


def _few(names: list[str]) -> str:
    first = "OMP_NUM_THREADS" if "OMP_NUM_THREADS" in names else names[0]
    return f"{first} and {len(names) - 1} like it" if len(names) > 3 else ", ".join(names)


def _facts(run: RunResult) -> dict[str, str | None]:
    """Return a run's software, programs, machine and variables, each by its name."""
    facts = dict(run.software)
    for path, digest in run.programs.items():
        facts[path.rpartition("/")[2]] = f"sha256 {digest[:12]}" if digest else None
    if run.seen:
        facts |= {"processor": ", ".join(run.seen.cpus), "MPI library": run.seen.mpi}
    variables = run.environment or {}
    return facts | {name: value for name, value in variables.items() if name != "SLURM_JOB_ID"}
