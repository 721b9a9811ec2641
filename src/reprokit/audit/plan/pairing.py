"""The runs of one case, and which of them are compared with which."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from reprokit.audit.config import axes
from reprokit.audit.config.axes import Point
from reprokit.audit.config.placeholders import fill, text, used
from reprokit.audit.model import (
    Agreement,
    Case,
    Checkpoint,
    Comparison,
    Crew,
    Recipe,
    Resume,
    Side,
    digest,
)
from reprokit.audit.plan import patterns
from reprokit.audit.plan.resolving import (
    Resolved,
    Settings,
    check_distinct,
    listed,
    located,
    resolve,
)
from reprokit.core.errors import UsageError, suggest
from reprokit.core.rules import Rule, parse_rules
from reprokit.formats.registry import check_readers

_TESTS = ("repeat", "restart", "golden")


def checked_rules(entries: object) -> tuple[Rule, ...]:
    rules = parse_rules(entries)
    check_readers(rules)
    return rules


def plan_case(
    name: str | None, folder: Path, audit: Settings, deck: Point, vary: axes.Axes
) -> Case:
    span = axes.product if audit.get("combine") == "all" else axes.one_at_a_time
    resolved = {point: resolve(audit, deck + point) for point in span(vary)}
    check_distinct(resolved.values())
    _check_resume(audit)
    _check_resumed_layouts(audit, list(resolved.values()))
    planner = _Planner(name, folder, audit, vary, resolved)
    if not (comparisons := tuple(planner.comparisons())):
        raise UsageError("one run has nothing to be compared with; add `vary`, or set repeats: 2")
    return Case(
        name,
        folder,
        {value.axis: value.label for value in planner.baseline},
        tuple({run.folder: run for comparison in comparisons for run in comparison.runs}.values()),
        comparisons,
        tuple(planner.agreements()),
    )


def _filled_rules(entries: list[Settings], names: Settings, left: set[str]) -> list[Settings]:
    """Places keep the placeholders that are `left` in the patterns, and so must their globs."""
    for_globs = {name: value for name, value in names.items() if name not in left}
    return [
        {
            key: fill(item, for_globs if key in ("match", "only") else names)
            for key, item in entry.items()
        }
        for entry in entries
    ]


def _check_resume(audit: Settings) -> None:
    if not (resume := audit.get("resume")):
        return
    if "at" not in resume and not resume.get("replay"):
        raise UsageError("resume does nothing; add `at: [ROUND]` or `replay: true`")
    if "command" not in resume and "checkpoints" in audit:
        raise UsageError(
            "resume needs a `command`, unless this is a reprokit.job with no `checkpoints`"
        )
    needed = {"from", *["until"] * bool(resume.get("replay"))}
    if "command" in resume and (lacking := needed - used(resume["command"], {})):
        raise UsageError(f"resume's command has no {{{min(lacking)}}}, so it can have no effect")
    if any(isinstance(entry, dict) for entry in listed(audit.get("checkpoints", []))):
        raise UsageError("resume cannot number rounds that lie `along` a dimension; use {round}")


def _check_resumed_layouts(audit: Settings, runs: list[Resolved]) -> None:
    """What sets two runs apart must do so after a resume too."""
    resume = audit.get("resume", {})
    if resume.get("replay") and len(runs) == 1:
        raise UsageError("replay has no two sides to compare; add `vary`, or use `at` instead")
    if "command" not in resume:
        return
    originals: dict[str, Recipe] = {}
    for one in runs:
        started, resumed = (used(c["command"], one.names) for c in (audit, resume))
        recipe, spreading = one.run.recipe, {"launcher", "ranks"}
        serial = recipe.ranks > 1 and started & spreading and not resumed & spreading
        again = replace(recipe, command=fill(resume["command"], one.names))
        if serial or originals.setdefault(repr(again), recipe) != recipe:
            lacking = ", ".join(f"{{{name}}}" for name in sorted(started - resumed))
            raise UsageError(
                f"resume's command lacks {lacking or 'an axis of `vary`'}, so runs that "
                "should differ would resume alike; use it there as in `command`"
            )


@dataclass(frozen=True)
class _Planner:
    name: str | None
    folder: Path
    audit: Settings
    vary: axes.Axes
    resolved: dict[Point, Resolved]

    @property
    def baseline(self) -> Point:
        return next(iter(self.resolved))

    def comparisons(self) -> Iterator[Comparison]:
        resume = self.audit.get("resume", {})
        for point in self.resolved:
            if self.audit.get("compare_to") == "previous":
                references = list(axes.previous(point, self.vary))
            else:
                references = [self.baseline] * (point != self.baseline)
            for reference in references:
                pair = self._at(reference), self._at(point)
                comparison = self._compare(*pair)
                yield self._replayed(comparison, *pair) if resume.get("replay") else comparison
        for point in self.resolved:
            for repeat in range(2, self.audit.get("repeats", 2) + 1):
                yield self._compare(self._at(point), self._at(point, repeat))
        baseline = self._at(self.baseline)
        for round in dict.fromkeys(map(text, listed(resume.get("at", [])))):
            for point in self.resolved:
                yield self._compare(baseline, self._resumed(baseline, self._at(point), round))
        if golden := self.audit.get("golden"):
            path = located(fill(golden, baseline.names), self.audit["module_prefix"])
            comparison = self._compare(baseline, baseline, "golden")
            yield replace(comparison, golden=os.path.normpath(os.path.join(path, self.name or "")))

    def agreements(self) -> Iterator[Agreement]:
        """For versions, which can go good, bad and good again."""
        built = {one.run.recipe.software for one in self.resolved.values()}
        for axis, values in self.vary.items():
            if len(values) > 2 and (self.audit.get("compare_to") == "previous" or len(built) > 2):
                line = [self._at(axes.moved(self.baseline, value)) for value in values]
                yield Agreement(
                    self.folder / "comparisons" / f"among-{axis}.json",
                    axis,
                    tuple(one.run for one in line),
                    tuple(
                        tuple(self._compare(earlier, one) for earlier in line[:position])
                        for position, one in enumerate(line)
                    ),
                    Crew.of(self.audit),
                )

    def _at(self, point: Point, repeat: int = 1) -> Resolved:
        one = self.resolved[point]
        settings = axes.departures(point, self.vary) | ({"repeat": repeat} if repeat > 1 else {})
        folder = self._folder(one, one.identity, str(repeat))
        return replace(one, run=replace(one.run, folder=folder, settings=settings))

    def _folder(self, one: Resolved, identity: str, ending: str) -> Path:
        recipe = one.run.recipe
        return self.folder / "runs" / f"r{recipe.ranks}t{recipe.threads}-{identity[:12]}-{ending}"

    def _resumed(self, source: Resolved, one: Resolved, round: str | None) -> Resolved:
        written, run = self.audit["resume"], one.run
        recipe = replace(
            run.recipe, command=fill(written.get("command"), one.names) or run.recipe.command
        )
        chosen = written.get("replay") if round is None else None
        only = tuple(map(text, chosen)) if isinstance(chosen, list) else ()
        resume = Resume(source.run, self._checkpoints(source.names), round, only)
        identity = digest([source.identity, one.identity, recipe.command, round])
        folder = self._folder(one, identity, "replay" if round is None else "restart")
        tested = (
            {"replay": source.run.folder.name} if round is None else {"restart": axes.number(round)}
        )
        run = replace(
            run, folder=folder, settings=run.settings | tested, recipe=recipe, resume=resume
        )
        return replace(one, run=run)

    def _replayed(
        self, comparison: Comparison, reference: Resolved, candidate: Resolved
    ) -> Comparison:
        r, c = (self._resumed(reference, side, None).run for side in (reference, candidate))
        return replace(
            comparison,
            reference=replace(comparison.reference, replay=r),
            candidate=replace(comparison.candidate, replay=c),
        )

    def _checkpoints(self, names: Settings) -> tuple[Checkpoint, ...]:
        return tuple(
            Checkpoint(entry)
            if isinstance(entry, str)
            else Checkpoint(entry["file"], entry["along"])
            for entry in fill(listed(self.audit.get("checkpoints", [])), names)
        )

    def _compare(self, reference: Resolved, candidate: Resolved, test: str = "") -> Comparison:
        both = (reference, candidate)
        own = [{name: fill(f"{{{name}}}", side.names) for name in side.names} for side in both]
        shared = {name: value for name, value in own[1].items() if own[0].get(name) == value}
        checkpoints = self._checkpoints(shared)
        outputs = tuple(fill(listed(self.audit.get("outputs", [])), shared))
        patterns.check(checkpoints, outputs)
        left = used([outputs, [checkpoint.pattern for checkpoint in checkpoints]], {})
        r, c = (
            Side(side.run, {name: names[name] for name in sorted(left & names.keys())})
            for side, names in zip(both, own, strict=True)
        )
        apart = {
            name for name in self._known if reference.names.get(name) != candidate.names.get(name)
        }
        apart |= {test, *candidate.run.settings} & {*_TESTS}
        title = f"{test or r.run.folder.name}--{c.run.folder.name}"
        return Comparison(
            self.folder / "comparisons" / f"{title}.json",
            r,
            c,
            checkpoints,
            outputs,
            self._rules(_filled_rules(self.audit.get("rules", []), candidate.names, left), apart),
            self._expected_by(reference.point + candidate.point),
            Crew.of(self.audit),
        )

    @property
    def _known(self) -> set[str]:
        return {name for values in self.vary.values() for value in values for name in value.names}

    def _rules(self, entries: list[Settings], apart: set[str]) -> tuple[Rule, ...]:
        rules = checked_rules(
            [{k: v for k, v in entry.items() if k != "when"} for entry in entries]
        )
        conditions = [listed(entry.get("when", [])) for entry in entries]
        choices = {*self._known, *_TESTS}
        if odd := next(
            (name for names in conditions for name in names if name not in choices), None
        ):
            raise UsageError(f"when: {odd!r} is not an axis of `vary`; {suggest(odd, choices)}")
        pairs = zip(rules, conditions, strict=True)
        return tuple(rule for rule, names in pairs if not names or apart.intersection(names))

    def _expected_by(self, values: Point) -> str | None:
        source, expect = "it", self.audit.get("expect")
        for value in values:
            if "expect" in value.settings:
                source, expect = str(value), value.settings["expect"]
        return source if expect == "different" else None
