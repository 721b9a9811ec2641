"""Lists the alignments, and applies those that the rules ask for. No other module names one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from reprokit.core.align import records
from reprokit.core.align.base import Aligned, Alignment, AreSame, Scopes, Site
from reprokit.core.align.brought import Brought
from reprokit.core.align.keys import Keys
from reprokit.core.align.masks import Masks
from reprokit.core.align.meshes import Meshes
from reprokit.core.align.periods import Periods
from reprokit.core.align.renamed import all_names, with_shared_names
from reprokit.core.align.signs import Signs
from reprokit.core.align.stitch import Pieces
from reprokit.core.align.uniform import on_same_cells
from reprokit.core.align.unordered import Unordered
from reprokit.core.pair import Matchings, Pair
from reprokit.core.place import Attribute, Name, natural_order
from reprokit.core.result import Result
from reprokit.core.rules import Settings
from reprokit.core.scope import Rulebook
from reprokit.core.tree import Group, Node

ALIGNMENTS: tuple[type[Alignment], ...] = (
    Brought,
    Pieces,
    Meshes,
    Keys,
    Unordered,
    Masks,
    Periods,
    Signs,
)
"""In the order in which they are applied."""


def needs_both_sides(settings: Settings) -> bool:
    """Tell whether these settings ask for an alignment that a fingerprint cannot follow."""
    return any(
        alignment.is_asked_for(settings) and not alignment.has_canonical_form
        for alignment in ALIGNMENTS
    )


class Canonical(NamedTuple):
    """One side's node in its canonical form, with what its children need to get theirs."""

    node: Node
    scopes: Scopes
    matchings: Matchings


class Aligner:
    """Applies the alignments of one set of rules, for the walk and for fingerprints."""

    def __init__(self, rulebook: Rulebook, are_same: AreSame) -> None:
        self.rulebook = rulebook
        given = {key for rule in rulebook.rules for key, _ in rule.settings}
        self._alignments = [
            alignment(rulebook, are_same) for alignment in ALIGNMENTS if alignment.rule_key in given
        ]

    @property
    def is_idle(self) -> bool:
        """Whether no rule asks for an alignment anywhere."""
        return not self._alignments

    def may_apply(self, settings: Settings) -> bool:
        """Tell whether an alignment may change anything that is compared under these settings."""
        return any(alignment.is_asked_for(settings) for alignment in self._alignments)

    def may_separate_equal_arrays(self, pair: Pair) -> bool:
        """Tell whether two arrays with the same bytes may differ once they are aligned."""
        return bool(pair.matchings)

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned:
        """Return the views to compare in place of two nodes."""
        total = Aligned(*on_same_cells(reference, candidate))
        if site.matchings:
            total = records.paired(total.reference, total.candidate, site) or total
        for alignment in self._alignments:
            if step := alignment.apply(total.reference, total.candidate, site):
                total = Aligned(
                    step.reference,
                    step.candidate,
                    step.locators + total.locators,
                    total.adjustments + step.adjustments,
                )
        return total

    def pair_children(
        self, reference: Node, candidate: Node, site: Site, report: Callable[[Result], None]
    ) -> tuple[list[Pair], list[Pair]]:
        """Pair the children of two nodes by name. Return the members and the attributes."""
        reference, candidate = with_shared_names(reference, candidate)
        for alignment in self._alignments:
            reference, candidate = alignment.regroup(reference, candidate, site)
        names = sorted(all_names(reference, candidate), key=natural_order)
        scopes = self._scopes(names, site, in_table=_is_table(reference) or _is_table(candidate))
        matchings = {} if _is_table(reference) else dict(site.matchings)
        for alignment in self._alignments:
            for found in alignment.match(reference, candidate, scopes, site):
                matchings[found.setting] = found.matching
                report(found.result)
        if by_name := records.match(reference, candidate, scopes, site):
            matchings[by_name.setting] = by_name.matching
            report(by_name.result)
        members, attributes = [], []
        for name, scope in scopes.items():
            sides = reference.children.get(name), candidate.children.get(name)
            if isinstance(name, Attribute):
                attributes.append(Pair((*site.place, name), *sides, scope, {}))
            else:
                members.append(Pair((*site.place, name), *sides, scope, matchings))
        return members, attributes

    def canonical(self, node: Node, site: Site) -> Canonical:
        """Do for one side alone what `apply` and `pair_children` do for two."""
        for alignment in self._alignments:
            node = alignment.canonical(node, site)
        for alignment in self._alignments:
            node, _ = alignment.regroup(node, Group(), site)
        scopes = self._scopes(node.children, site, in_table=_is_table(node))
        matchings = {} if _is_table(node) else dict(site.matchings)
        for alignment in self._alignments:
            matchings.update(alignment.canonical_order(node, scopes, site))
        return Canonical(node, scopes, matchings)

    def unused_rules(self) -> Result:
        """Report the rules that ask for an alignment and found nothing to work on."""
        return sum((alignment.unused_rules() for alignment in self._alignments), Result([], []))

    def _scopes(self, names: Iterable[Name], site: Site, *, in_table: bool) -> Scopes:
        return {name: self.rulebook.below(site.scope, name, is_path=not in_table) for name in names}


def _is_table(node: Node) -> bool:
    return isinstance(node, Group) and node.own_rows
