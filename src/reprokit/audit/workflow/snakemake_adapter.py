"""All that the Snakefile needs. No other module knows of Snakemake's objects."""

from __future__ import annotations

import os
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import IOFile, contains_wildcard, is_flagged, local
from snakemake.resources import Resource

from reprokit.audit.config import loading as configs
from reprokit.audit.model import Plan, Software, digest
from reprokit.audit.outputs import locks
from reprokit.audit.plan.planning import make_plan, results_of
from reprokit.audit.workflow import job_spec, resources, results_folder
from reprokit.audit.workflow.job_spec import Order
from reprokit.audit.workflow.reuse import Orders, WasTemporary, users_files
from reprokit.core.errors import UsageError
from reprokit.report.wording import visible


class Jobs:
    """A job is known by the wildcard `job`: its product's path in the results, less the ending."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.imported = workflow.modifier.base_snakefile is not None
        self._defaults = dict(workflow.resource_settings._parsed_default_resources.items())
        # Snakemake puts a module's `prefix:` before each path that a rule names.
        self._prefix = workflow.modifier.path_modifier.replace_prefix("x")[:-1]
        self._acting = workflow.is_main_process and not workflow.output_settings.dryrun
        self._workflow = workflow
        self._presumed: list[tuple[str, Path]] = []
        try:
            self._plan, self._files = self._make_plan(workflow, config)
            self._orders = self._give_orders(self._presume_temporary)
        except UsageError as error:
            raise WorkflowError(visible(error)) from None

    @staticmethod
    def python(wildcards: Any) -> str:
        """Return reprokit's interpreter. As a plain string, its braces would be wildcards."""
        return sys.executable

    def _make_plan(self, workflow: Any, config: Mapping[str, Any]) -> tuple[Plan, list[str]]:
        files = [Path(path) for path in workflow.configfiles]
        default = {"results": workflow.modifier.pathvars.apply("<results>")}
        try:
            if self.imported:
                config = configs.as_written(config, files)
            else:
                files = [*map(Path, filter(None, [os.environ.get(job_spec.CONFIG)])), *files]
                config = configs.read(dict.fromkeys(files), workflow.config_settings.config)
            plan = make_plan(default | configs.validated(config), self._prefix)
            configs.check_files(plan, must_exist=workflow.is_main_process and not self.imported)
            if workflow.is_main_process:
                results_folder.check(plan)
        except UsageError:
            if self._acting:
                results = results_of(default | dict(config), self._prefix)
                results_folder.withdraw_refused(results, config, files)
            raise
        return plan, list(map(str, files))

    def _give_orders(self, was_temporary: WasTemporary) -> dict[Path, Order]:
        plan = self._plan
        results = plan.results.resolve()
        in_charge = self._workflow.is_main_process and _take_charge(results, self._acting)
        if self._acting and not in_charge:
            raise results_folder.busy(plan.results)
        found = Orders(
            plan,
            self._files,
            str(getattr(self._defaults.get("launcher"), "raw", "")),
            judge=in_charge,
            report_anew=job_spec.OUTCOME in os.environ,
            was_temporary=was_temporary,
        )
        for product, order in found.all.items() if in_charge else ():
            job_spec.place(order, holds=product in found.holding)
        if self._acting:
            results_folder.claim(plan, self._files)
            self._withdraw_stale(found.all)
        return found.all

    def _withdraw_stale(self, all_orders: Mapping[Path, Order]) -> None:
        """Leave no pass standing that the jobs which are about to run may overturn."""
        results, stale = self._plan.results, []
        for name in self._plan.names:
            result = job_spec.read(product := results / name / "result.json")
            is_current = result and result["order"]["digest"] == all_orders[product].digest
            if not (result and is_current):
                stale.append(name)
            elif not result["gate"]["passed"]:
                (results / job_spec.PASSED).unlink(missing_ok=True)
        if stale:
            results_folder.withdraw(results, stale)

    def _presume_temporary(self, path: str, product: Path) -> bool:
        """Take a missing file for a `temp()` one, until all of the importer's rules are known."""
        if self.imported:
            self._presumed.append((path, product))
        return bool(self.imported)

    def _check_presumed(self) -> None:
        """Give the orders again if a missing file turns out not to be a `temp()` one."""
        presumed, self._presumed = self._presumed, []
        if not all(self._was_temporary(path, product) for path, product in presumed):
            self._orders = self._give_orders(self._was_temporary)

    def _was_temporary(self, path: str, product: Path) -> bool:
        """Whether a rule makes this file as `temp()`, and last did so before the product."""
        all_temp = self._workflow.storage_settings.all_temp
        if not any(all_temp or is_flagged(output, "temp") for output in self._outputs_for(path)):
            return False
        made = self._workflow.persistence.metadata(IOFile(path))
        return bool(made and made.endtime and made.endtime <= product.stat().st_mtime)

    def _outputs_for(self, path: str) -> list[Any]:
        """Return the outputs of all the workflow's rules that match this path."""
        return [out for rule in self._workflow.rules for out in rule.output if out.match(path)]

    def _shown(self, path: Path | str) -> str:
        return str(path).removeprefix(self._prefix)

    def _wildcard(self, order: Order) -> str:
        place = (
            order.product.with_suffix("")
            if order.rule in ("compare", "agree")
            else order.product.parent
        )
        return str(place.relative_to(self._plan.results))

    def _of(self, rule: str) -> dict[str, Order]:
        return {self._wildcard(o): o for o in self._orders.values() if o.rule == rule}

    def among(self, rule: str) -> str:
        """The wildcard's constraint, so that two imports never claim each other's files."""
        return "|".join(map(re.escape, self._of(rule))) or "(?!)"

    def order(self, rule: str) -> Callable[[Any], str]:
        jobs = self._of(rule)

        def path(wildcards: Any) -> Any:
            self._check_presumed()
            # Snakemake tells of --forceall only now, as it builds its graph.
            if rule == "report" and self._acting and self._workflow.dag_settings.forceall:
                results_folder.withdraw(self._plan.results, [wildcards.job])
            absolute = str(job_spec.path_of(jobs[wildcards.job].product))
            # Snakemake cannot escape braces. `local` keeps a module's prefix off a relative path.
            return local(os.path.relpath(absolute)) if contains_wildcard(absolute) else absolute

        return path

    def needs(self, rule: str) -> Callable[[Any], list[str]]:
        jobs = self._of(rule)

        def paths(wildcards: Any) -> list[str]:
            order = jobs[wildcards.job]
            products = [str(path) for path in order.needs]
            if isinstance(order.work, Software):  # an importer may have left out the rule `fetch`
                products = [path for path in products if self._outputs_for(path)]
            # No rule can name a file with braces. Its changes are seen through the order.
            files = [
                path for path in users_files(order.rule, order.work) if not contains_wildcard(path)
            ]
            return [self._shown(path) for path in (*products, *files)]

        return paths

    def cores(self, rule: str) -> Callable[..., int]:
        jobs = self._of(rule)
        return lambda wildcards, attempt: resources.cores(jobs[wildcards.job], attempt)

    def resources(self, rule: str) -> dict[str, Callable[..., Any]]:
        """A rule's resource hides the profile's default, also for a job that does not set it."""
        jobs = self._of(rule)

        def asked(order: Order, attempt: int = 1) -> dict[str, Any]:
            given = (Resource(*item) for item in resources.needed(order, attempt).items())
            sized = (r.standardize_size() if _SIZED.fullmatch(r.name) else r for r in given)
            return {"attempt": attempt} | {r.name: r.value for r in sized}

        def function(key: str) -> Callable[..., Any]:
            def value(
                wildcards: Any,
                input: Any,
                attempt: int,
                threads: int,
                rulename: str,
                async_run: Any,
            ) -> Any:
                if key in (own := asked(jobs[wildcards.job], attempt)):
                    return own[key]
                if key not in self._defaults:
                    return 0 if _SIZED.fullmatch(key) else None
                context = {"threads": threads, "rulename": rulename, "async_run": async_run}
                default = self._defaults[key]
                return default.evaluate(wildcards, input=input, attempt=attempt, **context).value

            return value

        keys = sorted({"attempt", *(key for order in jobs.values() for key in asked(order))})
        return {key: function(key) for key in keys}

    def path(self, name: str) -> str:
        """In the results."""
        return self._shown(self._plan.results / name)

    def each(self, name: str) -> list[str]:
        """That file of every audit and diff."""
        return [self.path(f"{folder}/{name}") for folder in self._plan.names]


_SIZED = re.compile(r"(mem|disk)(_mb|_mib)?")


@cache
def _take_charge(results: Path, acting: bool) -> bool:
    """Lock the orders of these results and, unless it is a dry run, the results themselves."""
    os.environ[job_spec.INVOCATION] = _invocation()
    if not locks.hold(job_spec.FOLDER / f"{digest(str(results))[:24]}.lock", wait=False):
        return False
    return not acting or results_folder.lock_for_workflow(results)


@cache
def _invocation() -> str:
    return uuid.uuid4().hex
