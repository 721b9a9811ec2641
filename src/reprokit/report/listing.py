"""The tables of a page that are drawn from all of a result: its index, and its environments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from reprokit.core.result import Json, Verdict
from reprokit.report import maps, wording
from reprokit.report.charts import size_of

_Entry = tuple[str, str, str, str, float]
"""Verdict, place, what was found, where or when, and its size."""


def index(result: Json, most_characters: int) -> Json:
    """Every place that is not identical, for the page's search. Phrases are stored once."""
    phrases: dict[str, int] = {}
    rows: list[list[Any]] = []
    entries = sorted(_entries(result), key=lambda entry: -list(Verdict).index(Verdict(entry[0])))
    for verdict, place, *told, size in entries:
        texts = [wording.clipped(text, 300) for text in (verdict, place, *told)]
        most_characters -= 30 + sum(len(ascii(text)) for text in texts if text not in phrases)
        if most_characters < 0:
            break
        numbers = [phrases.setdefault(text, len(phrases)) for text in texts]
        rows.append([*numbers, f"{size:.2g}" * (0 < size < float("inf"))])
    return {"phrases": list(phrases), "rows": rows, "total": len(entries)}


def _entries(result: Json) -> Iterator[_Entry]:
    if result["kind"] != "audit":
        for f in wording.ranked(result):
            where = "".join(map(wording.position, f.get("worst", [])[:1]))
            yield f["verdict"], f["path"], f["message"], where, size_of(f.get("scaled"))
        return
    for comparison in wording.by_urgency(result["comparisons"]):
        title = wording.title(comparison)
        for name, history in maps.variables(comparison).items():
            part, f = max(history, key=lambda pair: list(Verdict).index(pair[1]["verdict"]))
            yield (
                f["verdict"],
                name,
                f["message"],
                f"{title}, first {wording.when(part)}",
                size_of(f.get("scaled")),
            )


def environments(runs: Sequence[Json]) -> dict[str, dict[str, list[str]]]:
    """Whatever is not the same in all runs that started: each value, with the runs that had it."""
    facts = [(wording.run_title(run), _facts(run)) for run in runs if run.get("seen")]
    found: dict[tuple[str, ...], dict[str, list[str]]] = {}
    names: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(name for _, known in facts for name in known):
        values = tuple(str(known.get(name) or "(none)") for _, known in facts)
        if len(set(values)) > 1:  # those that change together, as thread counts do, share a row
            names.setdefault(values, []).append(name)
            found[values] = {}
            for (title, _), value in zip(facts, values, strict=True):
                found[values].setdefault(value, []).append(title)
    return {_few(names[values]): groups for values, groups in found.items()}


def _few(names: list[str]) -> str:
    first = "OMP_NUM_THREADS" if "OMP_NUM_THREADS" in names else names[0]
    return f"{first} and {len(names) - 1} like it" if len(names) > 3 else ", ".join(names)


def _facts(run: Json) -> Json:
    seen = run.get("seen") or {}
    programs = {
        path.rpartition("/")[2]: x and f"sha256 {x[:12]}" for path, x in run["programs"].items()
    }
    machine = {"processor": ", ".join(seen.get("cpus", ())), "MPI library": seen.get("mpi")}
    variables = {key: x for key, x in run["environment"].items() if key != "SLURM_JOB_ID"}
    return {**run["software"], **programs, **machine, **variables}
