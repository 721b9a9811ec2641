"""The way into the core: compares trees under a set of rules, and reports the unused rules."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import reduce

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Site
from reprokit.core.compare import fingerprint
from reprokit.core.compare.parallel_walk import ParallelWalk
from reprokit.core.compare.walk import are_same
from reprokit.core.evidence.budget import Budget
from reprokit.core.noise.controls import Control
from reprokit.core.noise.model import NoiseModel, RoundNoise
from reprokit.core.noise.survey import Survey, survey
from reprokit.core.place import Place
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import Rule, Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Deferred, Tree, opened

PICTURES = 8
_PARTLY = (
    "only part of a name, or some of the stitched pieces, so the rule was not applied; write the "
    "whole name, with * for what varies"
)
_UNCOMPARED = "nothing that was compared; what it names is empty, or another rule sets it aside"


class Comparer:
    """Compares any number of pairs under one set of rules, then says which rules met nothing."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self._rulebook = Rulebook(rules)
        self._aligner = Aligner(self._rulebook, are_same)

    def compare(
        self,
        reference: Tree,
        candidate: Tree,
        *,
        pictures: int = 0,
        noise: RoundNoise | None = None,
    ) -> Result:
        """Compare two trees. At most `pictures` of the worst leaves that fail get a picture."""
        return ParallelWalk(self._aligner, Budget(pictures), noise).compare(reference, candidate)

    def survey(
        self, baseline: Tree, controls: Mapping[Control, Tree | str], spelling: str | None = None
    ) -> Survey:
        """Measure how far the controls land from the baseline. That counts no rule as used."""
        return survey(
            Aligner(Rulebook(self._rulebook.rules), are_same), baseline, controls, spelling
        )

    def scope(self, place: Place = ()) -> Scope:
        """Return the rules at a place that the caller judges itself, and count them as used."""
        scope = reduce(self._rulebook.below, place, self._rulebook.top())
        if not scope.aside:
            self._rulebook.judged(scope)
        return scope

    def fingerprint(self, tree: Tree) -> tuple[Tree, Scope, Rulebook]:
        """Return the tree's fingerprint, the rules at its top, and the rulebook for those below."""
        top = self._rulebook.top()

        def open_view(settings: Settings, resources: ExitStack) -> Tree:
            node = opened(tree, settings, resources)
            return fingerprint.view(node, Site((), top, {}, resources), self._aligner)

        return Deferred(open_view), top, self._rulebook

    def unused_rules(self) -> Result:
        """Report the rules that have met nothing so far, as warnings or errors."""
        touched = self._rulebook.usage.touched
        result = Result([], [])
        for glob in self._rulebook.unmet_matches():
            met = _PARTLY if glob in touched else "nothing"
            result += Result([], [f"{glob!r} in a rule met {met}"])
        for glob in self._rulebook.unmet_selections():
            met = _UNCOMPARED if glob in touched else "nothing; check its spelling"
            result += Result.error("unmet_rule", f"only: {glob!r} met {met}")
        return result + self._aligner.unused_rules()


def compare(
    reference: Tree,
    candidate: Tree,
    rules: tuple[Rule, ...],
    controls: Mapping[Control, Tree] | None = None,
) -> Result:
    """Compare one pair of trees in full. To compare nothing at all is an error.

    `controls` are other runs of the reference, from which its noise is measured.
    """
    comparer, noise = Comparer(rules), None
    if controls:
        noise = NoiseModel(list(controls), [comparer.survey(reference, controls)])
    result = comparer.compare(
        reference, candidate, pictures=PICTURES, noise=noise.in_round(0) if noise else None
    )
    if noise:
        result += Result([], noise.idle_controls())
    if not result.compared and all(f.verdict is Verdict.IGNORED for f in result.findings):
        cause = "the rules set everything aside" if result.findings else "both sides are empty"
        result += Result.error("nothing_compared", f"nothing was compared: {cause}")
    return result + comparer.unused_rules()
