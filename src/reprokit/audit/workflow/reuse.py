"""Turns a plan into orders, and decides which of their products still hold."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reprokit import __version__
from reprokit.audit.execute import building, resuming
from reprokit.audit.execute.running import Setup
from reprokit.audit.model import Audit, Comparison, Diff, Plan, Run, Software, Work, digest
from reprokit.audit.outputs import run_folder
from reprokit.audit.tracking import command_files, file_stamps, git
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job_spec import Order
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.formats import split_location
from reprokit.launch import environment

_JUDGING = ("compare", "agree", "diff", "report")

WasTemporary = Callable[[str, Path], bool]
"""Says of a missing file whether Snakemake deleted it as `temp()`, after that product read it."""


class Orders:
    """All of a plan's, by their products. Without `judge`, none is looked into and none holds."""

    def __init__(
        self,
        plan: Plan,
        own: Iterable[str],
        site_launcher: str,
        *,
        judge: bool,
        report_anew: bool,
        was_temporary: WasTemporary,
    ) -> None:
        self._was_temporary = was_temporary
        self.all: dict[Path, Order] = {}
        self.holding: dict[Path, Json] = {}
        self._own = (*own, str(plan.results))
        self._site_launcher, self._judge, self._report_anew = site_launcher, judge, report_anew
        for audit in plan.audits:
            self._add_audit(audit)
        for diff in plan.diffs:
            self._add_diff(diff)

    def _add_diff(self, diff: Diff) -> None:
        def holds(record: Json) -> bool:
            return _read_unchanged(self._without_temporary(record, "diff", diff, diff.record))

        essence = diff.reference, diff.candidate, diff.rules
        self._add("diff", diff.record, diff, essence, [], holds)
        self._add_report(diff, [diff.record])

    def _without_temporary(self, noted: Json, rule: str, work: Work, product: Path) -> Json:
        """Drop the prints of deleted `temp()` files. If Snakemake makes them anew, it also runs
        the jobs that read them."""
        deleted = {
            os.path.abspath(path)
            for path in users_files(rule, work)
            if not os.path.lexists(path) and self._was_temporary(path, product)
        }
        if not deleted:
            return noted
        prints = noted.get("prints", {}).items()
        return noted | {
            "prints": {p: old for p, old in prints if os.path.abspath(p) not in deleted}
        }

    def _add_audit(self, audit: Audit) -> None:
        records = []
        for case in audit.cases:
            for run in case.runs:
                self._add_run(run)
                records += [*run.needs, run.record]
            for part in case.comparisons:
                needs = [run.record for run in part.runs]
                self._add("compare", part.record, part, _essence(part), needs, _read_unchanged)
                records.append(part.record)
            for group in case.agreements:
                essence = [_essence(pairs[0]) for pairs in group.pairs[1:]]
                needs = [run.record for run in group.runs]
                self._add("agree", group.record, group, essence, needs, _read_unchanged)
                records.append(group.record)
        self._add_report(audit, records)

    def _add_report(self, work: Audit | Diff, needs: list[Path]) -> None:
        product = work.folder / "result.json"
        self._add("report", product, work, work, needs, lambda _: not self._report_anew)

    def _add_software(self, software: Software) -> None:
        if self._judge and software.git:
            with suppress(UsageError):  # the build will meet it again, and record it
                software = replace(software, commit=git.resolve(software.git, software.ref))
        essence, fetched = [software, _ambient(software.build)], software.fetch_record

        def built(record: Json) -> bool:
            return building.holds(software, record, self._own)

        def built_on(record: Json) -> bool:
            expected = self._digest(essence, {fetched: record["order"]["token"]})
            return self._standing(software.record, expected, built) is not None

        if not software.built:
            self._add("build", software.record, software, essence, [], built)
            return
        # The build changes what was fetched, so the two hold or fall together.
        self._add("fetch", fetched, software, essence, [], built_on)
        self._add("build", software.record, software, essence, [fetched], lambda _: True)

    def _add_run(self, run: Run) -> None:
        recipe, made = run.recipe, run.folder / "run.json"
        if run.record in self.all:
            return
        if recipe.software and recipe.software.record not in self.all:
            self._add_software(recipe.software)
        if run.resume:
            self._add_run(run.resume.source)
        resume = run.resume and (run.resume.checkpoints, run.resume.at, run.resume.only)
        site = self._site_launcher if recipe.launched and recipe.launcher is None else None
        essence = (recipe, run.confirm, resume, site, _ambient(recipe.before, recipe.command))
        of_after = (run.after, _ambient(run.after))

        def rests(record: Json, *keys: str) -> bool:
            setup = Setup.recorded(run, record, self._own)
            product = run.record if run.replays else made
            return all(
                setup.dependencies(after=key != "depends").still_hold(
                    self._without_temporary(record[key], "run", run, product)
                )
                for key in keys
            )

        def converted(record: Json) -> bool:
            sound = not record["problem"] and rests(record, "after_depends")
            return sound and run_folder.untouched(run, record)

        def finished(record: Json) -> bool:
            if record["problem"] or run_folder.is_busy(run) or not rests(record, "depends"):
                return False
            # If `after` changed the command's files, the two hold or fall together.
            expected = self._digest(of_after, {made: record["order"]["token"]})
            later = self._standing(run.record, expected, converted) if run.after else None
            return later is not None or run_folder.untouched(run, record)

        def replayed(record: Json) -> bool:
            return not record["problem"] and all(
                rests(one, "depends", *["after_depends"] * bool(run.after))
                and run_folder.untouched(resuming.part(run, spelling), one)
                for spelling, one in record["replays"].items()
            )

        if run.replays:
            self._add("replay", run.record, run, [essence, of_after], run.needs, replayed)
            return
        self._add("run", made, run, essence, run.needs, finished)
        if run.after:
            self._add("after", run.record, run, of_after, [made], converted)

    def _add(
        self,
        rule: str,
        product: Path,
        work: Work,
        essence: object,
        needs: Iterable[Path],
        holds: Callable[[Json], bool],
    ) -> None:
        tokens = {path: self.all[path].token for path in needs}
        expected = self._digest((essence, __version__) if rule in _JUDGING else essence, tokens)
        if standing := self._standing(product, expected, holds):
            self.holding[product] = {"gate": standing.get("gate")}
        token = standing["order"]["token"] if standing else uuid.uuid4().hex
        self.all[product] = Order(rule, product, work, tokens, self._own, expected, token)

    def _digest(self, essence: object, tokens: dict[Path, str]) -> str:
        return digest([essence, list(tokens.values())]) if self._judge else ""

    def _standing(self, product: Path, expected: str, holds: Callable[[Json], bool]) -> Json | None:
        record = job_spec.read(product) if self._judge else None
        with suppress(UsageError):  # as when its software no longer loads
            if record and record["order"]["digest"] == expected and holds(record):
                return record
        return None


def users_files(rule: str, work: Work) -> list[str]:
    """Return the files that a job reads, and that an importer's own rules may make."""
    if rule in ("run", "replay") and isinstance(work, Run):
        return [source.path for source in work.recipe.inputs]
    if rule == "diff" and isinstance(work, Diff):
        return [split_location(side)[0] for side in work.sides]
    return []


def _essence(comparison: Comparison) -> object:
    sides = [
        (side.names, side.run.settings) for side in (comparison.reference, comparison.candidate)
    ]
    return sides, comparison.checkpoints, comparison.outputs, comparison.rules, comparison.golden


def _ambient(*texts: str | None) -> Json:
    """The inherited variables that are known to matter, or that a command reads."""
    read = {name for text in texts for name in command_files.VARIABLE.findall(text or "")}
    return environment.steering() | {name: os.environ.get(name) for name in read - {"_", "OLDPWD"}}


def _read_unchanged(record: Json) -> bool:
    """Errors are tried again, since what they lacked may be there by now."""
    return not record["errors"] and not file_stamps.changed(record.get("prints", {}))
