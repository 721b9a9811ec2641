"""A run together with what only its job knows: the launcher, the software and the variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reprokit.audit.model import Run
from reprokit.audit.placeholders import fill
from reprokit.audit.records import RunRecord
from reprokit.audit.tracking.dependencies import Dependencies
from reprokit.launch import environment, guard


@dataclass(frozen=True)
class Setup:
    """A run with its launcher, its software and its variables."""

    run: Run
    launcher: str
    activation: str
    """Shell code that puts its software first."""
    excluded_paths: Sequence[str]
    """The config files and the results, on which no run depends."""

    @classmethod
    def at_site(
        cls, run: Run, site_launcher: str, activation: str, excluded_paths: Sequence[str]
    ) -> Setup:
        """Set up a run with the site's launcher, unless the config names one."""
        launcher = run.recipe.launcher
        if launcher is None:
            layout = {"ranks": str(run.recipe.ranks), "threads": str(run.recipe.threads)}
            launcher = fill(site_launcher or environment.DEFAULT_LAUNCHER, layout)
        return cls(run, launcher, activation, excluded_paths)

    @classmethod
    def as_recorded(cls, run: Run, record: RunRecord, excluded_paths: Sequence[str]) -> Setup:
        """Set up a run with the launcher and software that its record names."""
        return cls(run, record.launcher, record.activation, excluded_paths)

    def filled(self, text: str) -> str:
        """Fill in `{launcher}`."""
        return fill(text, {"launcher": self.launcher})

    @cached_property
    def variables(self) -> dict[str, str]:
        recipe = self.run.recipe
        base = environment.for_layout(recipe.ranks, recipe.threads, recipe.device, self.activation)
        return base | {key: self.filled(value) for key, value in recipe.env.items()}

    def dependencies(self) -> Dependencies:
        """Return the dependencies of `before` and the command."""
        recipe = self.run.recipe
        values = (x for key, x in recipe.env.items() if not key.startswith(guard.PREFIX))
        texts = [self.filled(x) for x in (recipe.before, recipe.command, *values) if x]
        return Dependencies(texts, self.variables, recipe.inputs, self.excluded_paths)

    def dependencies_of_after(self) -> Dependencies:
        """Return the dependencies of `after`. Of the inputs, only the linked ones count."""
        linked = [source for source in self.run.recipe.inputs if source.link]
        texts = [self.filled(self.run.after or "")]
        return Dependencies(texts, self.variables, linked, self.excluded_paths)
