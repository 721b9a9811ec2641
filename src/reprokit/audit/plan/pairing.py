"""Plans the runs of one case, and which of them are compared with which."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from reprokit.audit.config import axes
from reprokit.audit.config.axes import Point
from reprokit.audit.config.settings import AuditConfig, ResumeConfig, RuleEntry
from reprokit.audit.model import (
    SUGGESTED,
    Agreement,
    Case,
    Checkpoint,
    Comparison,
    Inspected,
    Inspection,
    Label,
    NoiseRuns,
    Recipe,
    Resume,
    Side,
    digest,
    distinct,
)
from reprokit.audit.placeholders import as_list, fill, used
from reprokit.audit.plan import patterns
from reprokit.audit.plan.resolving import ConfigSite, Resolved, check_distinct, locate, resolve
from reprokit.core.errors import UsageError, suggest
from reprokit.core.noise.controls import Control, ControlKind, asks_for_noise
from reprokit.core.rules import Rule, parse_rules
from reprokit.formats.registry import check_readers
from reprokit.report import wording
from reprokit.report.results import Role


def checked_rules(entries: Sequence[RuleEntry]) -> tuple[Rule, ...]:
    """Parse rules, and check that the readers which they name exist."""
    rules = parse_rules(entries)
    check_readers(rules)
    return rules


def plan_case(
    name: str | None, folder: Path, audit: AuditConfig, case_point: Point, site: ConfigSite
) -> Case:
    """Return the runs and comparisons of one case."""
    span = axes.product if audit.combines_all else axes.one_at_a_time
    plain, *changed = axes.one_at_a_time(audit.controls)
    resolved = {x: resolve(audit, case_point + x + plain, site) for x in span(audit.vary)}
    baseline = case_point + axes.first(audit.vary)
    controls = {x: resolve(audit, baseline + x, site) for x in changed}
    check_distinct([*resolved.values(), *controls.values()])
    if audit.resume:
        _check_resume(audit, audit.resume)
        _check_resumed_layouts(audit, audit.resume, list(resolved.values()))
    planner = _Planner(name, folder, audit, site, resolved, controls)
    comparisons = tuple(planner.comparisons())
    if not comparisons:
        raise UsageError("one run has nothing to be compared with; add `vary`, or set repeats: 2")
    return Case(
        name=name,
        folder=folder,
        baseline={value.axis: value.label for value in planner.baseline},
        runs=tuple(distinct(run for comparison in comparisons for run in comparison.runs)),
        comparisons=comparisons,
        agreements=tuple(planner.agreements()),
        auto=planner.inspection,
    )


def _check_resume(audit: AuditConfig, resume: ResumeConfig) -> None:
    """Refuse a `resume` that is incomplete, or can have no effect."""
    if not (resume.at or resume.replay):
        raise UsageError("resume does nothing; add `at: [ROUND]` or `replay: true`")
    if resume.command is None and audit.checkpoints:
        raise UsageError(
            "resume needs a `command`, unless this is a reprokit.job with no `checkpoints`"
        )
    needed = {"from", "until"} if resume.replay else {"from"}
    lacking = needed - used(resume.command, {})
    if resume.command is not None and lacking:
        raise UsageError(
            f"resume's command has no {{{min(lacking)}}}, so it can have no effect; {{from}} is "
            f"the folder of the checkpoint, and {{until}} the round at which a replay stops"
        )
    if any(checkpoint.along for checkpoint in audit.checkpoints):
        raise UsageError(
            "resume cannot number rounds that lie `along` a dimension; use checkpoints with "
            "{round} in their names"
        )
    if any(checkpoint.starts for checkpoint in audit.checkpoints):
        raise UsageError(
            "resume cannot number the rounds inside a log; move that log to `outputs`, "
            "or give `resume` an audit of its own"
        )


def _check_resumed_layouts(audit: AuditConfig, resume: ResumeConfig, runs: list[Resolved]) -> None:
    """Refuse a resume under which runs that should differ would run alike."""
    if resume.replay and len(runs) == 1:
        raise UsageError("replay has no two sides to compare; add `vary`, or use `at` instead")
    if resume.command is None:
        return
    originals: dict[str, Recipe] = {}
    for one in runs:
        started, resumed = used(audit.command, one.names), used(resume.command, one.names)
        recipe, spreading = one.run.recipe, {"launcher", "ranks"}
        becomes_serial = recipe.ranks > 1 and started & spreading and not resumed & spreading
        again = replace(recipe, command=fill(resume.command, one.names))
        if becomes_serial or originals.setdefault(repr(again), recipe) != recipe:
            lacking = ", ".join(f"{{{name}}}" for name in sorted(started - resumed))
            raise UsageError(
                f"resume's command lacks {lacking or 'an axis of `vary`'}, so runs that "
                "should differ would resume alike; use it there as in `command`"
            )


@dataclass(frozen=True)
class _Selection:
    """The patterns for several runs, and the placeholders that are left in them."""

    checkpoints: tuple[Checkpoint, ...]
    outputs: tuple[str, ...]
    left: set[str]

    def side(self, one: Resolved) -> Side:
        names = _filled_names(one)
        return Side(one.run, {name: names[name] for name in sorted(self.left & names.keys())})


@dataclass(frozen=True)
class _Planner:
    """Pairs up the runs of one case."""

    name: str | None
    folder: Path
    audit: AuditConfig
    site: ConfigSite
    resolved: dict[Point, Resolved]
    users_controls: dict[Point, Resolved]

    @property
    def baseline(self) -> Point:
        return next(iter(self.resolved))

    def comparisons(self) -> Iterator[Comparison]:
        """Yield the comparisons of each role in turn."""
        planned = [
            *self._along_axes(),
            *self._repeats(),
            *self._restarts(),
            *self._with_golden_copy(),
        ]
        yield from planned
        if self.audit.repeats == 1 and any(comparison.noise for comparison in planned):
            # A race in the baseline is in its controls too, and must not become its own excuse.
            yield self._compare(Role.REPEAT, self._at(self.baseline), self._at(self.baseline, 2))

    @cached_property
    def inspection(self) -> Inspection | None:
        """With `auto`, the look at all the runs that start from the beginning."""
        if not self.audit.auto:
            return None
        baseline, runs = self._at(self.baseline), self._every_run()
        selection = self._selection(baseline, [one for one, _ in runs])
        entries = _filled_rules(self.audit.rules, baseline.names, selection.left)
        has_patterns = self.audit.checkpoints or self.audit.outputs
        return Inspection(
            record=self.folder / "comparisons" / "auto.json",
            suggested=(self.folder.parent if self.name else self.folder) / SUGGESTED,
            runs_inspected=tuple(
                Inspected(selection.side(one), one.identity, control) for one, control in runs
            ),
            checkpoints=selection.checkpoints,
            outputs=selection.outputs,
            may_propose_rounds=not (has_patterns or self.audit.resume or self.audit.golden),
            rules=self._rules_in_force(entries, set(), Role.VARY),
            resources=replace(self.audit.comparing, ranks=1),
        )

    def _every_run(self) -> list[tuple[Resolved, ControlKind | None]]:
        """Return the runs that start from the beginning, each with its kind if it is a control."""
        runs: list[tuple[Resolved, ControlKind | None]] = []
        for point in self.resolved:
            count = max(self.audit.repeats, 2) if point == self.baseline else self.audit.repeats
            runs += [(self._at(point, repeat), None) for repeat in range(1, count + 1)]
        controls = self._controls(with_rounding=True).items()
        return runs + [(one, x.kind) for x, one in controls if x.kind is not ControlKind.REPEAT]

    def _selection(self, one: Resolved, others: Sequence[Resolved]) -> _Selection:
        """Fill in the patterns. A placeholder that differs between the runs is left to each."""
        of_others = [_filled_names(other) for other in others]
        shared = {
            name: text
            for name, text in _filled_names(one).items()
            if all(names.get(name) == text for names in of_others)
        }
        checkpoints, outputs = (
            fill(self.audit.checkpoints, shared),
            fill(self.audit.outputs, shared),
        )
        patterns.check(checkpoints, outputs)
        left = used([outputs, [checkpoint.pattern for checkpoint in checkpoints]], {})
        return _Selection(checkpoints, outputs, left)

    def agreements(self) -> Iterator[Agreement]:
        """Yield an agreement for each axis of versions, which can go good, bad and good again."""
        built = {one.run.recipe.software for one in self.resolved.values()}
        for axis, values in self.audit.vary.items():
            if len(values) > 2 and (self.audit.compares_to_previous or len(built) > 2):
                along = [self._at(axes.moved(self.baseline, value)) for value in values]
                pairs = tuple(
                    tuple(self._compare(Role.VARY, earlier, one) for earlier in along[:position])
                    for position, one in enumerate(along)
                )
                record = self.folder / "comparisons" / f"among-{axis}.json"
                runs = tuple(one.run for one in along)
                yield Agreement(record, axis, runs, pairs, self.audit.comparing)

    def _along_axes(self) -> Iterator[Comparison]:
        resume = self.audit.resume
        for point in self.resolved:
            if self.audit.compares_to_previous:
                references = list(axes.previous(point, self.audit.vary))
            else:
                references = [] if point == self.baseline else [self.baseline]
            for other in references:
                reference, candidate = self._at(other), self._at(point)
                comparison = self._compare(Role.VARY, reference, candidate)
                if resume and resume.replay:
                    comparison = self._with_replays(comparison, resume, reference, candidate)
                yield comparison

    def _repeats(self) -> Iterator[Comparison]:
        for point in self.resolved:
            for repeat in range(2, self.audit.repeats + 1):
                yield self._compare(Role.REPEAT, self._at(point), self._at(point, repeat))

    def _restarts(self) -> Iterator[Comparison]:
        resume, baseline = self.audit.resume, self._at(self.baseline)
        if not resume:
            return
        for round in resume.at:
            for point in self.resolved:
                restart = self._resumed(resume, baseline, self._at(point), round)
                yield self._compare(Role.RESTART, baseline, restart)

    def _with_golden_copy(self) -> Iterator[Comparison]:
        if self.audit.golden:
            baseline = self._at(self.baseline)
            path = locate(fill(self.audit.golden, baseline.names), self.site.module_prefix)
            folder = os.path.normpath(os.path.join(path, self.name or ""))
            yield replace(self._compare(Role.GOLDEN, baseline, baseline), golden=folder)

    def _at(self, point: Point, repeat: int = 1) -> Resolved:
        """Return the run at a point, with its folder."""
        one, settings = self.resolved[point], axes.departures(point, self.audit.vary)
        if repeat > 1:
            settings[Role.REPEAT.value] = repeat
        folder = self._folder(one, one.identity, str(repeat))
        return replace(one, run=replace(one.run, folder=folder, settings=settings))

    def _controls(self, *, with_rounding: bool) -> dict[Control, Resolved]:
        """Return the runs that measure the baseline's noise."""
        baseline = self._at(self.baseline)
        repeat = replace(self._at(self.baseline, 2), identity=digest([baseline.identity, "repeat"]))
        controls = {Control("repeat=2", ControlKind.REPEAT): repeat}
        for direction in ("up", "down") if with_rounding else ():
            run = replace(
                baseline.run,
                folder=self._folder(baseline, baseline.identity, direction),
                settings={"rounding": direction},
                is_control=True,
                rounding=direction,
                waits_for=baseline.run,
            )
            one = replace(baseline, run=run, identity=digest([baseline.identity, direction]))
            controls[Control(wording.settings(run.settings), ControlKind.ROUNDING)] = one
        for point, one in self.users_controls.items():
            folder = self._folder(one, one.identity, "control")
            settings = axes.departures(point, self.audit.controls)
            run = replace(one.run, folder=folder, settings=settings, is_control=True)
            controls[Control(wording.settings(settings), ControlKind.USER)] = replace(one, run=run)
        return controls

    def _folder(self, one: Resolved, identity: str, ending: str) -> Path:
        recipe = one.run.recipe
        return self.folder / "runs" / f"r{recipe.ranks}t{recipe.threads}-{identity[:12]}-{ending}"

    def _resumed(
        self, config: ResumeConfig, source: Resolved, one: Resolved, round: str | None
    ) -> Resolved:
        """Return `one` as it resumes from the source: at that round, or else at each."""
        run = one.run
        recipe = replace(run.recipe, command=fill(config.command, one.names) or run.recipe.command)
        checkpoints = fill(self.audit.checkpoints, source.names)
        identity = digest([source.identity, one.identity, recipe.command, round])
        label: Label
        if round is None:
            kind, label, only = "replay", source.run.folder.name, config.replayed_rounds
        else:
            kind, label, only = Role.RESTART.value, axes.round_label(round), ()
        run = replace(
            run,
            folder=self._folder(one, identity, kind),
            settings={**run.settings, kind: label},
            recipe=recipe,
            resume=Resume(source.run, checkpoints, round, only),
        )
        return replace(one, run=run)

    def _with_replays(
        self, comparison: Comparison, config: ResumeConfig, reference: Resolved, candidate: Resolved
    ) -> Comparison:
        def replaying(side: Side, one: Resolved, source: Resolved) -> Side:
            return replace(side, replay=self._resumed(config, source, one, None).run)

        noise, baseline = comparison.noise, self._at(self.baseline)
        if noise:
            runs = self._controls(with_rounding=True)
            controls = tuple(
                (control, replaying(side, runs[control], baseline))
                for control, side in noise.controls
            )
            noise = NoiseRuns(replaying(noise.baseline, baseline, baseline), controls)
        return replace(
            comparison,
            reference=replaying(comparison.reference, reference, reference),
            candidate=replaying(comparison.candidate, candidate, reference),
            noise=noise,
        )

    def _compare(self, role: Role, reference: Resolved, candidate: Resolved) -> Comparison:
        """Plan the comparison of two runs."""
        differing = {
            name
            for name in self._axis_names
            if reference.names.get(name) != candidate.names.get(name)
        }

        def rules(left: set[str]) -> tuple[Rule, ...]:
            entries = _filled_rules(self.audit.rules, candidate.names, left)
            return self._rules_in_force(entries, differing, role)

        with_rounding, baseline = asks_for_noise(rules(set())), self._at(self.baseline)
        is_measured = with_rounding or self.users_controls
        controls = self._controls(with_rounding=with_rounding) if is_measured else {}
        others = [reference, *controls.values()]
        if self.audit.auto:  # its rules must name the same places in every comparison
            others += [one for one, _ in self._every_run()]
        selection = self._selection(candidate, others)
        side = selection.side
        control_sides = tuple((control, side(one)) for control, one in controls.items())
        first = role.value if role is Role.GOLDEN else reference.run.folder.name
        return Comparison(
            record=self.folder / "comparisons" / f"{first}--{candidate.run.folder.name}.json",
            role=role,
            reference=side(reference),
            candidate=side(candidate),
            checkpoints=selection.checkpoints,
            outputs=selection.outputs,
            rules=rules(selection.left),
            expected_by=self._expected_by(reference.point + candidate.point),
            resources=self.audit.comparing,
            noise=NoiseRuns(side(baseline), control_sides) if controls else None,
            auto=self.inspection,
        )

    @property
    def _axis_names(self) -> set[str]:
        values = (value for values in self.audit.vary.values() for value in values)
        return {name for value in values for name in value.names}

    def _rules_in_force(
        self, entries: list[RuleEntry], differing: set[str], role: Role
    ) -> tuple[Rule, ...]:
        """Return the rules whose `when`, if any, names the role or a placeholder that differs."""
        rules = checked_rules([{k: v for k, v in x.items() if k != "when"} for x in entries])
        conditions = [as_list(entry.get("when", [])) for entry in entries]
        choices = self._axis_names | {one.value for one in Role if one is not Role.VARY}
        for name in (name for names in conditions for name in names):
            if name not in choices:
                raise UsageError(
                    f"when: {name!r} is not an axis of `vary`; {suggest(name, choices)}"
                )
        met = differing if role is Role.VARY else differing | {role.value}
        pairs = zip(rules, conditions, strict=True)
        return tuple(rule for rule, names in pairs if not names or met.intersection(names))

    def _expected_by(self, values: Point) -> str | None:
        """Return the part of the config that says `expect: different` of these values, if any."""
        source, expect = "it", self.audit.setup.expect
        for value in values:
            if value.overrides.expect:
                source, expect = str(value), value.overrides.expect
        return source if expect == "different" else None


def _filled_names(one: Resolved) -> dict[str, str]:
    return {name: fill(f"{{{name}}}", one.names) for name in one.names}


def _filled_rules(
    entries: Sequence[RuleEntry], names: Mapping[str, str], left: set[str]
) -> list[RuleEntry]:
    """Fill in the rules. Places keep the placeholders that are `left`, and so must their globs."""
    for_globs = {name: value for name, value in names.items() if name not in left}
    return [
        {key: fill(x, for_globs if key in ("match", "only") else names) for key, x in entry.items()}
        for entry in entries
    ]
