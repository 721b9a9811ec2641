"""From a config that fits the schema to a plan. What the schema cannot check is checked here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reprokit.audit import axes, effects, patterns
from reprokit.audit.axes import Point
from reprokit.audit.placeholders import fill, text, used
from reprokit.audit.plan import Audit, Case, Checkpoint, Comparison, Diff, Plan, Side
from reprokit.audit.resolving import (
    Resolved,
    Settings,
    check_distinct,
    everywhere,
    listed,
    located,
    resolve,
)
from reprokit.core.errors import UsageError, suggest
from reprokit.core.leaves import SIDES
from reprokit.core.result import Json
from reprokit.core.rules import Rule, parse_rules
from reprokit.formats.registry import check_readers

_OWN_FILES = ("comparisons", "junit.xml", "passed", "report.html", "result.json", "runs")


def results_folder(config: Settings, prefix: str = "") -> Path:
    return Path(os.path.normpath(located(str(config.get("results", "results")), prefix)))


def make_plan(config: Settings, prefix: str = "") -> Plan:
    results = results_folder(config, prefix)
    site = {"launcher": config.get("launcher"), "prefix": prefix}
    audits, diffs = (config.get(key) or {} for key in ("audits", "diffs"))
    if not audits and not diffs:
        raise UsageError("the config has no `audits` and no `diffs`; add one")
    _check_folder_names([*audits, *diffs], "audits and diffs")
    return Plan(
        results,
        tuple(_audit(name, site | audit, results / name) for name, audit in audits.items()),
        tuple(_diff(name, site | diff, results / name) for name, diff in diffs.items()),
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
        reference, candidate = (located(diff[side], written["prefix"]) for side in SIDES)
        if os.path.realpath(reference) == os.path.realpath(candidate):
            raise UsageError(f"both sides are {reference}, which would always pass; correct one")
        rules = _rules(diff.get("rules", []))
    return Diff(name, folder, reference, candidate, rules, diff.get("expect"))


def _rules(entries: object) -> tuple[Rule, ...]:
    rules = parse_rules(entries)
    check_readers(rules)
    return rules


def _audit(name: str, written: Settings, folder: Path) -> Audit:
    with _under(f"audits.{name}"):
        vary, decks = (axes.parse(written.get(key, {})) for key in ("vary", "cases"))
        if shared := vary.keys() & decks.keys():
            raise UsageError(f"{min(shared)} is in both `vary` and `cases`; keep one")
        warnings = tuple(effects.check_axes(written, [*decks.values(), *vary.values()]))
        points = axes.product(decks)
        names = [_slug("_".join(text(value.label) for value in point)) for point in points]
        _check_folder_names(names, "cases")
        check_distinct([resolve(written, point + axes.product(vary)[0]) for point in points])
        cases = tuple(
            _case(case or None, folder / case, written, point, vary)
            for case, point in zip(names, points, strict=True)
        )
    return Audit(name, folder, cases, warnings)


def _slug(label: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", label).lstrip("._") or "_" * bool(label)


def _case(name: str | None, folder: Path, audit: Settings, deck: Point, vary: axes.Axes) -> Case:
    span = axes.product if audit.get("combine") == "all" else axes.one_at_a_time
    resolved = {point: resolve(audit, deck + point) for point in span(vary)}
    check_distinct(resolved.values())
    baseline = next(iter(resolved))

    def at(point: Point, repeat: int = 1) -> Resolved:
        one = resolved[point]
        recipe = one.run.recipe
        title = f"r{recipe.ranks}t{recipe.threads}-{one.identity[:12]}-{repeat}"
        settings = axes.departures(point, vary) | ({"repeat": repeat} if repeat > 1 else {})
        return replace(one, run=replace(one.run, folder=folder / "runs" / title, settings=settings))

    pairs = []
    for point in resolved:
        if audit.get("compare_to") == "previous":
            pairs += [(at(before), at(point)) for before in axes.previous(point, vary)]
        elif point != baseline:
            pairs.append((at(baseline), at(point)))
    repeats = range(2, audit.get("repeats", 2) + 1)
    pairs += [(at(point), at(point, repeat)) for point in resolved for repeat in repeats]
    if not pairs:
        raise UsageError("one run has nothing to be compared with; add `vary`, or set repeats: 2")
    known = {*vary, *(name for values in vary.values() for value in values for name in value.names)}
    return Case(
        name,
        folder,
        {value.axis: value.label for value in baseline},
        tuple({side.run.folder: side.run for pair in pairs for side in pair}.values()),
        tuple(_comparison(folder, audit, known, *pair) for pair in pairs),
    )


def _comparison(
    folder: Path, audit: Settings, known: set[str], reference: Resolved, candidate: Resolved
) -> Comparison:
    both = (reference, candidate)
    apart = {name for name in known if len({side.names.get(name) for side in both}) > 1}
    apart |= {"repeat"} & candidate.run.settings.keys()
    own = [{name: fill(f"{{{name}}}", side.names) for name in side.names} for side in both]
    shared = {name: value for name, value in own[1].items() if own[0].get(name) == value}
    checkpoints = tuple(
        Checkpoint(entry) if isinstance(entry, str) else Checkpoint(entry["file"], entry["along"])
        for entry in fill(listed(audit.get("checkpoints", [])), shared)
    )
    outputs = tuple(fill(listed(audit.get("outputs", [])), shared))
    patterns.check(checkpoints, outputs)
    left = used([outputs, [checkpoint.pattern for checkpoint in checkpoints]], {})
    sides = [
        Side(side.run, {name: names[name] for name in sorted(left & names.keys())})
        for side, names in zip(both, own, strict=True)
    ]
    entries = fill(audit.get("rules", []), candidate.names)
    rules = _rules([_without_when(entry) for entry in entries])
    title = "--".join(side.run.folder.name for side in both)
    return Comparison(
        folder / "comparisons" / f"{title}.json",
        sides[0],
        sides[1],
        checkpoints,
        outputs,
        tuple(r for r, entry in zip(rules, entries, strict=True) if _applies(entry, known, apart)),
        _expected_by(audit, reference.point + candidate.point),
    )


def _without_when(entry: Settings) -> Json:
    return {key: value for key, value in entry.items() if key != "when"}


def _applies(rule: Settings, known: set[str], apart: set[str]) -> bool:
    if "when" not in rule:
        return True
    choices = {*known, "repeat"}
    for name in (conditions := listed(rule["when"])):
        if name not in choices:
            raise UsageError(f"when: {name!r} is not an axis of `vary`; {suggest(name, choices)}")
    return not apart.isdisjoint(conditions)


def _expected_by(audit: Settings, values: Point) -> str | None:
    source, expect = "it", audit.get("expect")
    for value in values:
        if "expect" in value.settings:
            source, expect = str(value), value.settings["expect"]
    return source if expect == "different" else None
