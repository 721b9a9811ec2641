"""Turns a plan into orders, and decides which of their products still hold."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from reprokit import __version__
from reprokit.audit import fingerprints, folders, named, orders, running
from reprokit.audit.orders import Order
from reprokit.audit.plan import Audit, Comparison, Diff, Plan, Run, digest
from reprokit.core.result import Json
from reprokit.launch import environment

Work = Run | Comparison | Diff | Audit


class Orders:
    """All of a plan's, by their products. Without `judge`, none is looked into and none holds."""

    def __init__(self, plan: Plan, own: Iterable[str], *, judge: bool, report_anew: bool) -> None:
        self.all: dict[Path, Order] = {}
        self.holding: set[Path] = set()
        self._own = (*own, str(plan.results))
        self._judge = judge
        for audit in plan.audits:
            runs = [run for case in audit.cases for run in case.runs]
            comparisons = [comparison for case in audit.cases for comparison in case.comparisons]
            for run in runs:
                self._add_run(run)
            for comparison in comparisons:
                sides = (comparison.reference.run, comparison.candidate.run)
                essence = replace(comparison, expected_by=None)
                needs = [run.record for run in sides]
                self._add("compare", comparison.record, comparison, essence, needs, _without_errors)
            records = [run.record for run in runs] + [part.record for part in comparisons]
            self._add_report(audit, records, report_anew)
        for diff in plan.diffs:
            self._add("diff", diff.record, diff, replace(diff, expect=None), [], _sides_unchanged)
            self._add_report(diff, [diff.record], report_anew)

    def _add_report(self, work: Audit | Diff, needs: list[Path], anew: bool) -> None:
        self._add("report", work.folder / "result.json", work, work, needs, lambda _: not anew)

    def _add_run(self, run: Run) -> None:
        recipe, made = run.recipe, run.folder / "run.json"
        before_after = (run.after, _ambient(run.after))

        def rests(record: Json, key: str) -> bool:
            rests_on = running.dependencies(
                run, record["launcher"], self._own, after=key != "depends"
            )
            return rests_on.still_hold(record[key])

        def converted(record: Json) -> bool:
            sound = not record["problem"] and rests(record, "after_depends")
            return sound and folders.untouched(run, record)

        def finished(record: Json) -> bool:
            if record["problem"] or folders.is_busy(run) or not rests(record, "depends"):
                return False
            # If `after` changed the command's files, the two hold or fall together.
            expected = self._digest(before_after, {made: record["order"]["token"]})
            later = self._standing(run.record, expected, converted) if run.after else None
            return later is not None or folders.untouched(run, record)

        essence = (recipe, run.confirm, _ambient(recipe.before, recipe.command))
        self._add("run", made, run, essence, [], finished)
        if run.after:
            self._add("after", run.record, run, before_after, [made], converted)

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
            self.holding.add(product)
        token = standing["order"]["token"] if standing else uuid.uuid4().hex
        self.all[product] = Order(rule, product, work, tokens, self._own, expected, token)

    def _digest(self, essence: object, tokens: dict[Path, str]) -> str:
        return digest([essence, list(tokens.values())]) if self._judge else ""

    def _standing(self, product: Path, expected: str, holds: Callable[[Json], bool]) -> Json | None:
        record = orders.read(product) if self._judge else None
        return (
            record if record and record["order"]["digest"] == expected and holds(record) else None
        )


_JUDGING = ("compare", "diff", "report")


def _ambient(*texts: str | None) -> Json:
    """The inherited variables that are known to matter, or that a command reads."""
    read = {name for text in texts for name in named.VARIABLE.findall(text or "")}
    return environment.steering() | {name: os.environ.get(name) for name in read - {"_", "OLDPWD"}}


def _without_errors(record: Json) -> bool:
    return not record["errors"]


def _sides_unchanged(record: Json) -> bool:
    return not record["errors"] and not fingerprints.changed(record["prints"])
