"""From a config that fits the schema to a plan. What the schema cannot check is checked here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reprokit.audit.config import axes, unused_axes
from reprokit.audit.config.placeholders import fill, text
from reprokit.audit.model import Audit, Crew, Diff, Plan
from reprokit.audit.plan.pairing import checked_rules, plan_case
from reprokit.audit.plan.resolving import (
    Settings,
    check_distinct,
    everywhere,
    laid_over,
    located,
    resolve,
)
from reprokit.audit.workflow import resources
from reprokit.core.errors import UsageError
from reprokit.core.place import SIDES

_OWN_FILES = (
    *("comparisons", "runs", "passed", "junit.xml", "report.html", "result.json"),
    *("overview.log", "report.log", "snakemake.log", "summary.md"),
)


def results_of(config: Settings, prefix: str = "") -> Path:
    path = located(fill(str(config.get("results", "results")), everywhere()), prefix)
    # Snakemake takes braces for wildcards, and a relative path leaves out those above it.
    if "{" in path and not prefix:
        path = os.path.relpath(path)
    return Path(os.path.normpath(path))


def make_plan(config: Settings, prefix: str = "") -> Plan:
    results = results_of(config, prefix)
    if "{" in str(results) or "}" in str(results):
        raise UsageError(f"results is {results}, but Snakemake allows no braces there; rename it")
    site = {"launcher": config.get("launcher"), "module_prefix": prefix, "results": results}
    site["site_launcher"] = site["launcher"]  # an audit's own is for its program's MPI
    audits, diffs, checks = (config.get(key) or {} for key in ("audits", "diffs", "checks"))
    if not (audits or diffs or checks):
        raise UsageError("the config has no `audits` and no `diffs`; add one")
    _check_folder_names([*audits, *diffs, *checks], "audits, diffs and checks")
    return Plan(
        results,
        tuple(
            _audit(name, laid_over(site, audit), results / name) for name, audit in audits.items()
        ),
        (
            *(_diff(name, site | diff, results / name) for name, diff in diffs.items()),
            *(_saved(name, check, results / name, prefix) for name, check in checks.items()),
        ),
    )


@contextmanager
def _under(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _check_folder_names(names: Iterable[str], kind: str) -> None:
    taken = set(_OWN_FILES)
    for name in names:
        if name.lower() in taken:
            raise UsageError(f"{name!r} is taken; {kind} need folder names of their own")
        taken.add(name.lower())


def _diff(name: str, written: Settings, folder: Path) -> Diff:
    with _under(f"diffs.{name}"):
        diff = fill(written, everywhere())
        reference, candidate = (located(diff[side], written["module_prefix"]) for side in SIDES)
        if os.path.realpath(reference) == os.path.realpath(candidate):
            raise UsageError(f"both sides are {reference}, which would always pass; correct one")
        rules = checked_rules(diff.get("rules", []))
        crew = _crew(written)
    return Diff(name, folder, reference, candidate, rules, diff.get("expect"), crew)


def _crew(written: Settings) -> Crew:
    crew = Crew.of(written)
    with _under("comparing"):
        resources.placement(crew.ranks, dict(crew.resources))
    return crew


def _saved(name: str, written: Settings, folder: Path, prefix: str) -> Diff:
    path = located(fill(written["result"], everywhere()), prefix)
    if Path(path).resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"checks.{name}: its report goes to {folder}; save the result elsewhere")
    return Diff(name, folder, path, None, (), written.get("expect"), Crew())


def _audit(name: str, written: Settings, folder: Path) -> Audit:
    with _under(f"audits.{name}"):
        vary, decks = (axes.parse(written.get(key, {})) for key in ("vary", "cases"))
        if shared := vary.keys() & decks.keys():
            raise UsageError(f"{min(shared)} is in both `vary` and `cases`; keep one")
        warnings = tuple(unused_axes.check_axes(written, [*decks.values(), *vary.values()]))
        _crew(written)
        points = axes.product(decks)
        names = [
            _slug("_".join(text(value.label) for value in point)) if point else ""
            for point in points
        ]
        _check_folder_names(names, "cases")
        check_distinct([resolve(written, point + axes.product(vary)[0]) for point in points])
        cases = tuple(
            plan_case(case or None, folder / case, written, point, vary)
            for case, point in zip(names, points, strict=True)
        )
        for run in (run for case in cases for run in case.runs):
            resources.check(run)
    return Audit(name, folder, cases, warnings)


def _slug(label: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", label).lstrip("._") or "_"
