"""Makes a plan from a config that fits the schema. What the schema cannot check is checked here."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from reprokit.audit.config import axes, settings, unused_axes
from reprokit.audit.config.settings import AuditConfig, CheckConfig, DiffConfig, errors_under
from reprokit.audit.model import Audit, ComparisonResources, Diff, DiffSuite, Plan
from reprokit.audit.placeholders import as_text, everywhere, fill, used
from reprokit.audit.plan import ensembles, pipelines, resources
from reprokit.audit.plan.pairing import checked_rules, plan_case
from reprokit.audit.plan.resolving import ConfigSite, check_distinct, locate, resolve
from reprokit.core.errors import UsageError
from reprokit.core.noise.controls import require_controls
from reprokit.core.result import Json
from reprokit.formats import split_location

_OWN_FILES = (
    *("comparisons", "runs", "passed", "junit.xml", "report.html", "result.json"),
    *("overview.log", "report.log", "snakemake.log", "summary.md"),
)


def results_of(written: Json, module_prefix: str = "") -> Path:
    """Return the folder of a config's results. The config need not be valid."""
    path = locate(fill(str(written.get("results", "results")), everywhere()), module_prefix)
    # Snakemake takes braces for wildcards, and a relative path leaves out those above it.
    if "{" in path and not module_prefix:
        path = os.path.relpath(path)
    return Path(os.path.normpath(path))


def make_plan(written: Json, module_prefix: str = "") -> Plan:
    """Return the plan of a config that fits the schema."""
    results = results_of(written, module_prefix)
    if "{" in str(results) or "}" in str(results):
        raise UsageError(f"results is {results}, but Snakemake allows no braces there; rename it")
    config, site = settings.parse(written), ConfigSite(results, module_prefix)
    names = [*config.audits, *config.diffs, *config.checks, *config.pipelines]
    if not names:
        raise UsageError("the config has no `audits`, `diffs` or `pipelines`; add one")
    _check_folder_names(names, "audits, diffs, checks and pipelines")
    audits = [_audit(name, audit, site, written) for name, audit in config.audits.items()]
    diffs = [one for name, diff in config.diffs.items() for one in _diffs(name, diff, site)]
    suites = [
        DiffSuite(
            name, results / name, tuple(x for x in diffs if x.folder.parent == results / name)
        )
        for name, diff in config.diffs.items()
        if diff.cases
    ]
    checks = [_saved_check(name, check, site) for name, check in config.checks.items()]
    planned = []
    for name, pipeline in config.pipelines.items():
        with errors_under(f"pipelines.{name}"):
            planned.append(pipelines.plan(name, pipeline, site))
    return Plan(results, tuple(audits), (*diffs, *checks), tuple(suites), tuple(planned))


def check_files(plan: Plan, *, must_exist: bool) -> None:
    """Check the inputs and the sides of diffs. They `must_exist` where no rule could make them."""
    needed = {
        source.path: f"audits.{audit.name}: the input"
        for audit in plan.audits
        for case in audit.cases
        for run in case.runs
        for source in run.recipe.inputs
    }
    for path, owner in needed.items():
        if plan.results.resolve().is_relative_to(os.path.realpath(path)):
            raise UsageError(f"{owner} {path} holds the results; name the files in it instead")
    for diff in plan.diffs:
        section = "diffs" if diff.candidate else "checks"
        needed |= {split_location(side)[0]: f"{section}.{diff.name}:" for side in diff.sides}
    for path, owner in needed.items():
        if os.path.exists(path):
            continue
        if wildcards := used(path, {}):
            raise UsageError(
                f"{owner} {path} has the wildcard {{{min(wildcards)}}}, which nothing fills in; "
                f"list its values, as in `cases: {{{min(wildcards)}: [A, B]}}`"
            )
        if must_exist:
            raise UsageError(
                f"{owner} {path} does not exist; relative paths start from {os.getcwd()}"
            )
    for pipeline in plan.pipelines:
        with errors_under(f"pipelines.{pipeline.name}"):
            pipelines.check(pipeline)


def _check_folder_names(names: Iterable[str], kind: str) -> None:
    taken = set(_OWN_FILES)
    for name in names:
        if name.lower() in taken:
            raise UsageError(
                f"{name!r} is taken by another folder or file in the results; {kind} need folder "
                "names of their own, so rename it"
            )
        taken.add(name.lower())


def _diffs(name: str, config: DiffConfig, site: ConfigSite) -> list[Diff]:
    """Return a diff for each case, or the one diff if there are no cases."""
    with errors_under(f"diffs.{name}"):
        points = axes.product(config.cases)
        _check_folder_names(map(_case_name, points), "cases")
        diffs = [_diff(name, config, point, site) for point in points]
        if len({(diff.reference, diff.candidate) for diff in diffs}) < len(diffs):
            raise UsageError(
                "two cases have the same sides; use each axis of `cases` as a {placeholder} in "
                "`reference` or `candidate`"
            )
    return diffs


def _diff(name: str, config: DiffConfig, point: axes.Point, site: ConfigSite) -> Diff:
    names, expect = everywhere(), config.expect
    for value in point:
        names, expect = names | dict(value.names), value.overrides.expect or expect
    reference = locate(fill(config.reference, names), site.module_prefix)
    candidate = locate(fill(config.candidate, names), site.module_prefix)
    if os.path.realpath(reference) == os.path.realpath(candidate):
        raise UsageError(f"both sides are {reference}, which would always pass; correct one")
    rules = checked_rules(fill(config.rules, names))
    require_controls(rules, "it is for audits, and for `reprokit diff --control PATH`")
    _check_comparing(config.comparing)
    case = _case_name(point) or None
    name = f"{name}/{case}" if case else name
    return Diff(
        name, site.results / name, reference, candidate, rules, expect, config.comparing, case
    )


def _saved_check(name: str, config: CheckConfig, site: ConfigSite) -> Diff:
    path = locate(fill(config.result, everywhere()), site.module_prefix)
    folder = site.results / name
    if Path(path).resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"checks.{name}: its report goes to {folder}; save the result elsewhere")
    return Diff(name, folder, path, None, (), config.expect, ComparisonResources())


def _audit(name: str, config: AuditConfig, site: ConfigSite, written: Json) -> Audit:
    folder = site.results / name
    with errors_under(f"audits.{name}"):
        _check_axes_are_apart(config)
        warnings = tuple(unused_axes.check_axes(config))
        _check_comparing(config.comparing)
        points, baseline = (
            axes.product(config.cases),
            axes.first(config.vary) + axes.first(config.controls),
        )
        names = [_case_name(point) for point in points]
        _check_folder_names(names, "cases")
        check_distinct([resolve(config, point + baseline, site) for point in points])
        plan_one = ensembles.plan_case if config.ensemble else plan_case
        cases = tuple(
            plan_one(case or None, folder / case, config, point, site)
            for case, point in zip(names, points, strict=True)
        )
        for run in (run for case in cases for run in case.runs):
            resources.check(run)
    shared = {key: written[key] for key in ("results", "launcher") if key in written}
    alone = shared | {"audits": {name: written["audits"][name]}}
    return Audit(name, folder, cases, warnings, alone if config.auto else None)


def _check_axes_are_apart(config: AuditConfig) -> None:
    sections = {"vary": config.vary, "cases": config.cases, "controls": config.controls}
    for one, other in itertools.combinations(sections, 2):
        if shared := sections[one].keys() & sections[other].keys():
            raise UsageError(f"{min(shared)} is in both `{one}` and `{other}`; keep one")
    for name, values in config.controls.items():
        if len(values) < 2:
            raise UsageError(
                f"controls gives {name} one value, which the ordinary runs get; add a second "
                "value for the control run"
            )


def _check_comparing(asked: ComparisonResources) -> None:
    with errors_under("comparing"):
        resources.of_comparison(asked).for_slurm()


def _case_name(point: axes.Point) -> str:
    """Return the name of a case's folder, which is empty for an audit without `cases`."""
    if not point:
        return ""
    label = "_".join(as_text(value.label) for value in point)
    return re.sub(r"[^\w.+-]+", "_", label).lstrip("._") or "_"
