"""All that reprokit asks of Snakemake beyond what a Snakefile may rely on.

Any release of Snakemake may change these names. A test tries each, and says which release broke it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snakemake.io import IOFile, contains_wildcard, is_flagged, local
from snakemake.resources import Resource


class Workflow:
    """The workflow that Snakemake is reading. It must be made while our Snakefile is read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_imported: bool = workflow.modifier.base_snakefile is not None
        self.is_main_process: bool = workflow.is_main_process
        """False in a job that an executor has submitted, where the Snakefile is read again."""
        self.is_dry_run: bool = workflow.output_settings.dryrun
        self.module_prefix: str = workflow.modifier.path_modifier.replace_prefix("x")[:-1]
        """What Snakemake puts before each path that a rule names."""
        self.results_variable: str = workflow.modifier.pathvars.apply("<results>")
        self.config_files = [Path(path) for path in workflow.configfiles]
        self.config_overrides: Mapping[str, Any] = workflow.config_settings.config
        self._defaults = dict(workflow.resource_settings._parsed_default_resources.items())

    @property
    def site_launcher(self) -> str:
        """The profile's default resource `launcher` as it is written, or nothing."""
        return str(self._defaults["launcher"].raw) if "launcher" in self._defaults else ""

    def importer_has_rules(self) -> bool:
        """Say whether the importing Snakefile has, or may yet define, rules beside this module's.

        One that `snakedeploy` wrote has none.
        """
        text = Path(self._workflow.main_snakefile).read_text(errors="replace")
        has_own = re.search(r"(?m)^\s*((rule|checkpoint)\b[\w\s]*|include\s*):", text)
        return bool(has_own) or len(re.findall(r"(?m)^\s*use rule\b", text)) > 1

    def has_default(self, resource: str) -> bool:
        return resource in self._defaults

    def default(self, resource: str, wildcards: Any, **arguments: Any) -> Any:
        """Evaluate a default resource, with the arguments that a rule's own function would get."""
        return self._defaults[resource].evaluate(wildcards, **arguments).value

    def forces_all(self) -> bool:
        """Say whether --forceall was given. This is known only once the graph is being built."""
        return bool(self._workflow.dag_settings.forceall)

    def submits_jobs(self) -> bool:
        """Say whether jobs run elsewhere. This too is known only once the graph is being built."""
        return bool(self._workflow.non_local_exec)

    def group_for(self, path: str) -> str | None:
        """Return the group of the rule that makes a file, as `--groups` gives it."""
        return next((output.rule.group for output in self._outputs_for(path)), None)

    def has_rule_for(self, path: str) -> bool:
        return bool(self._outputs_for(path))

    def made_as_temporary(self, path: str) -> float | None:
        """Return when a rule last made this file, if it makes it as `temp()`."""
        all_temp = self._workflow.storage_settings.all_temp
        if not any(all_temp or is_flagged(output, "temp") for output in self._outputs_for(path)):
            return None
        made = self._workflow.persistence.metadata(IOFile(path))
        return made.endtime if made else None

    def _outputs_for(self, path: str) -> list[Any]:
        return [out for rule in self._workflow.rules for out in rule.output if out.match(path)]


def has_wildcard(path: str) -> bool:
    return bool(contains_wildcard(path))


def without_prefix(path: str) -> Any:
    """Mark a relative path so that a module's prefix is not put before it."""
    return local(path)


def standardized(name: str, value: int | str, *, is_size: bool) -> tuple[str, Any]:
    """Return a resource as Snakemake would store it: `mem: 2GB` becomes `mem_mb`."""
    resource = Resource(name, value)
    if is_size:
        resource = resource.standardize_size()
    return resource.name, resource.value
