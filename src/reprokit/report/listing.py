"""The tables of a page that are drawn from all of a result: its index, and its environments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Verdict
from reprokit.report import maps, wording
from reprokit.report.results import AuditResult, RunResult, SavedResult
from reprokit.report.wording import SEVERITY, size_of


class _Entry(NamedTuple):
    verdict: Verdict
    place: str
    message: str
    where: str
    size: float


class SearchIndex(NamedTuple):
    """The places that a page can search. Each phrase is stored once."""

    phrases: list[str]
    rows: list[list[int | str]]
    """The numbers of four phrases (verdict, place, message and where), and the error's size."""
    total: int
    """How many places there are, with those that had no room."""


def index(result: SavedResult, most_characters: int) -> SearchIndex:
    """List every place that is not identical, the worst first, as far as there is room."""
    phrases: dict[str, int] = {}
    rows: list[list[int | str]] = []
    found = _of_audit(result) if isinstance(result, AuditResult) else _of_diff(result)
    entries = sorted(found, key=lambda entry: -SEVERITY[entry.verdict])
    for verdict, place, message, where, size in entries:
        texts = [wording.clipped(text, 300) for text in (verdict, place, message, where)]
        most_characters -= 30 + sum(len(ascii(text)) for text in texts if text not in phrases)
        if most_characters < 0:
            break
        numbers = [phrases.setdefault(text, len(phrases)) for text in texts]
        rows.append([*numbers, f"{size:.2g}" if 0 < size < math.inf else ""])
    return SearchIndex(list(phrases), rows, len(entries))


def _of_diff(result: DiffResult) -> Iterator[_Entry]:
    for finding in wording.ranked(result):
        where = wording.position(finding.worst[0]) if finding.worst else ""
        yield _Entry(finding.verdict, finding.path, finding.message, where, size_of(finding.scaled))


def _of_audit(result: AuditResult) -> Iterator[_Entry]:
    for comparison in wording.by_urgency(result.comparisons):
        title = wording.title(comparison)
        for name, history in maps.variables(comparison).items():
            part, finding = max(history, key=lambda pair: SEVERITY[pair[1].verdict])
            where = f"{title}, first {wording.when(part)}"
            yield _Entry(finding.verdict, name, finding.message, where, size_of(finding.scaled))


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
