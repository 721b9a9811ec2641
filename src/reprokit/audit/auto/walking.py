"""Walks the outputs of all the runs at once, round by round."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

from reprokit.audit.auto.witnesses import Witness
from reprokit.audit.outputs.rounds import Collection
from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Site
from reprokit.core.align.pieces import whole_name
from reprokit.core.compare.walk import are_same
from reprokit.core.diagnosis.rounds import variable
from reprokit.core.pair import Pair
from reprokit.core.place import Family, Name, Place, path_of
from reprokit.core.rules import Rule, Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import LIST, Group, Node, Tree, opened

_DEEPEST = 32
_ANY_ITEM = "\x01"
"""Stands for the number of a list's item, until a glob is written."""

Globs = tuple[str, ...]
"""For one place in every round. A file that some runs write in pieces has two names."""


class Visit(NamedTuple):
    """What the runs have at one place."""

    place: Place
    globs: Globs
    nodes: Mapping[Witness, Node]
    """The baseline's comes first."""
    settings: Settings
    is_file: bool


def visits(
    collections: Mapping[Witness, Collection], rules: tuple[Rule, ...], *, only_logs: bool = False
) -> Iterator[Visit]:
    """Yield each place that the baseline has, unless the user's rules have the last word there.

    With `only_logs` it goes no deeper than the files, and a log's worded lines join no table.
    """
    baseline = next(iter(collections.values()))
    for round in sorted(baseline.rounds):
        trees = {w: found.tree(round) for w, found in collections.items() if round in found.rounds}
        walker = _Walker(rules, set(baseline.rounds[round]), baseline.labels.get(round), only_logs)
        yield from walker.visit((), trees, walker.aligner.rulebook.top())


def insists_on(scope: Scope, rules: tuple[Rule, ...]) -> bool:
    """Say whether a rule asks for all at a place to be compared, or sets all of it aside."""
    wanted = (rule for rule in rules if rule.get("ignore", "") is None)
    is_wanted = any(not rule.match or scope.applied.intersection(rule.match) for rule in wanted)
    return is_wanted or scope.settings.bitwise or scope.skipped


class _Walker:
    def __init__(
        self,
        rules: tuple[Rule, ...],
        files: set[tuple[str, ...]],
        spelling: str | None,
        only_logs: bool,
    ) -> None:
        self.aligner = Aligner(Rulebook(rules), are_same)
        self._files, self._spelling, self._only_logs = files, spelling, only_logs
        self._entered: Counter[Hashable] = Counter()

    def visit(self, place: Place, trees: Mapping[Witness, Tree], scope: Scope) -> Iterator[Visit]:
        if insists_on(scope, self.aligner.rulebook.rules) or len(place) > _DEEPEST:
            return
        settings = replace(scope.settings, keeps_lines=self._only_logs)
        with ExitStack() as resources:
            nodes = {}
            for witness, tree in trees.items():
                with suppress(Exception):  # the comparison will say what cannot be read
                    nodes[witness] = opened(tree, settings, resources)
            baseline = nodes.get(next(iter(trees)))
            if baseline is None:
                return
            is_file = tuple(map(str, place)) in self._files or any(
                isinstance(x, Family) for x in place[-1:]
            )
            if not scope.aside:
                yield Visit(place, self._globs(place), nodes, scope.settings, is_file)
            if is_file and self._only_logs:
                return
            identity = getattr(baseline, "identity", None)
            self._entered[identity] += 1
            if baseline.children and (identity is None or self._entered[identity] == 1):
                yield from self._below(nodes, Site(place, scope, {}, resources))

    def _below(self, nodes: Mapping[Witness, Node], site: Site) -> Iterator[Visit]:
        children: dict[Name, dict[Witness, Pair]] = defaultdict(dict)
        for witness, node in nodes.items():
            with suppress(Exception):
                members, attributes = self.aligner.pair_children(
                    node, Group(), site, lambda _: None
                )
                for pair in (*members, *attributes):
                    name = pair.place[-1]
                    children[whole_name(name) if isinstance(name, Family) else name][witness] = pair
        baseline, node = next(iter(nodes.items()))
        for pairs in children.values():
            if baseline not in pairs:
                continue
            names = [pair.place[-1] for pair in pairs.values()]
            name = next((one for one in names if isinstance(one, Family)), names[0])
            if getattr(node, "type", None) == LIST and isinstance(name, str):
                name = _ANY_ITEM
            trees = {witness: pair.reference for witness, pair in pairs.items() if pair.reference}
            yield from self.visit((*site.place, name), trees, pairs[baseline].scope)

    def _globs(self, place: Place) -> Globs:
        whole = tuple(whole_name(name) if isinstance(name, Family) else name for name in place)
        globs = (variable(path_of(one), self._spelling) for one in dict.fromkeys([place, whole]))
        return tuple(glob.replace(_ANY_ITEM, "*") for glob in globs)
