"""The one walk: down two trees at once, on the union of their names."""

from __future__ import annotations

import math
from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from reprokit.core.align.keys import Join, Key, column_names, is_column, join
from reprokit.core.align.stitch import Stitcher
from reprokit.core.compare import scalar_batch
from reprokit.core.compare.digests import Digest
from reprokit.core.compare.fingerprint import Digester, Fingerprint
from reprokit.core.compare.leaves import Locate, compare_leaves
from reprokit.core.compare.scalar_batch import Members, Sieve
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import ReadError, explain
from reprokit.core.evidence.budget import Budget
from reprokit.core.objects import to_tree
from reprokit.core.parallel import members as dealing
from reprokit.core.parallel import workers
from reprokit.core.parallel.members import GivenBack
from reprokit.core.place import SIDES, Attribute, Name, Place, natural_order, spell
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.rules import Settings, Stitch, parse_rules
from reprokit.core.scope import Met, Rulebook, Scope
from reprokit.core.tree import Array, Aside, Group, Lines, Node, Tree, describe, later, opened

DEEPEST = 2000
MANY_GROUPS = 1000
"""A group that holds more is walked once, however many links lead to it."""
_BITWISE = parse_rules([{"bitwise": True}])


class _Pair(NamedTuple):
    place: Place
    reference: Tree | None
    candidate: Tree | None
    scope: Scope
    joins: Mapping[Key, Join]
    """The keys found beside or above this place."""


class _Share(NamedTuple):
    """What was made of a member that was dealt out."""

    tally: Tally
    found: set[Key | Stitch]
    met: Met
    groups: int


class _Visit(NamedTuple):
    """Where a group with many groups in it was walked, and with its rows in which order."""

    place: Place
    joins: Mapping[Key, Join]

    def serves(self, joins: Mapping[Key, Join]) -> bool:
        return joins.keys() == self.joins.keys() and all(
            rows.pairs_like(self.joins[key]) for key, rows in joins.items()
        )


@dataclass
class Walk:
    rulebook: Rulebook
    found: set[Key | Stitch] = field(default_factory=set)
    budget: Budget = field(default_factory=Budget)
    entered: set[Hashable] = field(default_factory=set)
    widest: float = 0
    """Above 0 if it walks a member that was dealt out. It gives back one with a wider group."""
    tally: Tally = field(default_factory=Tally)
    cycles_met: int = 0
    groups: int = 0
    """How many it has entered, along any path."""
    visits: dict[Hashable, _Visit] = field(default_factory=dict)
    shunned: set[Hashable] = field(default_factory=set)
    """The groups for which members were given back, so that the next one is at once."""

    def of(self, reference: Tree, candidate: Tree) -> Result:
        self._run(_Pair((), reference, candidate, self.rulebook.top(), {}))
        self.budget.trim(self.tally.findings)
        return self.tally.result()

    def _run(self, top: _Pair) -> None:
        # A stack of generators in place of recursion, which Python limits to a few hundred levels.
        stack = [(pair for pair in [top])]
        try:
            while stack:
                if (pair := next(stack[-1], None)) is None:
                    stack.pop()
                elif pair := self._unless_settled(pair):
                    stack.append(self._visit(pair))
        finally:
            for visit in reversed(stack):
                visit.close()

    def _unless_settled(self, pair: _Pair) -> _Pair | None:
        """Two small arrays with the same bytes need only be counted."""
        one, other = getattr(pair.reference, "small", None), getattr(pair.candidate, "small", None)
        if pair.scope.aside or not (one and other and (r := one()) and (c := other())):
            return pair
        values = np.frombuffer(r.data, r.type)
        if r != c or pair.joins or pair.scope.settings.only or math.isnan(values[values.argmax()]):
            return pair._replace(reference=r.array(), candidate=c.array())
        self.tally.compared += 1
        self.tally.values += 0 if Attribute in map(type, pair.place) else len(values)
        return None

    @property
    def digester(self) -> Digester:
        return Digester(
            self.rulebook,
            lambda scope, node: self._stitched(scope, node, Group())[0],
            self.found.add,
        )

    def _visit(self, pair: _Pair) -> Generator[_Pair, None, None]:
        scope = pair.scope
        workers.current().tell(pair.place, None)
        if scope.skipped:
            self.tally.note(pair.place, Verdict.IGNORED, "ignored", str(scope.aside))
        elif not scope.aside and (pair.reference is None or pair.candidate is None):
            side = SIDES[pair.reference is None]
            if getattr(pair.reference or pair.candidate, "optional", False):
                message = f"only in the {side}, so it is not compared"
                self.tally.note(pair.place, Verdict.IGNORED, "ignored", message)
            else:
                self.rulebook.judged(scope)
                self.tally.note(
                    pair.place, Verdict.DIFFERENT, f"only_in_{side}", f"only in the {side}"
                )
        else:
            try:
                with ExitStack() as resources:
                    yield from self._enter(pair, resources)
            except Exception as error:
                self.rulebook.judged(scope)
                self.tally.note(pair.place, Verdict.ERROR, "unreadable", explain(error))

    def _enter(self, pair: _Pair, resources: ExitStack) -> Iterator[_Pair]:
        if len(pair.place) > DEEPEST:
            raise ReadError(f"nested more than {DEEPEST} levels deep")
        settings = pair.scope.settings
        reference, candidate = _open(pair.reference, pair.candidate, settings, resources)
        if isinstance(reference, Fingerprint) and not isinstance(candidate, Fingerprint):
            candidate = self.digester.view(candidate, pair.scope, resources, {})
        elif isinstance(candidate, Fingerprint) and not isinstance(reference, Fingerprint):
            reference = self.digester.view(reference, pair.scope, resources, {})
        locate = None
        rows = pair.joins.get(settings.key)
        needless = pair.scope.aside and not isinstance(reference, Group)
        if rows and not needless and (axis := rows.axis(reference, candidate)) is not None:
            reference, candidate = rows.aligned(reference, candidate, axis, resources)
            locate = partial(rows.locate, axis)
        if pair.scope.aside:
            yield from self._search(pair, reference, candidate, resources)
            return
        start = len(self.tally.findings)
        self._relay_notes(pair.place, reference, candidate)
        if self._compare(pair, reference, candidate, locate):
            yield from self._descend(pair, reference, candidate, resources)
        undecoded = reference.undecoded or candidate.undecoded
        if undecoded and any(f.verdict is Verdict.DIFFERENT for f in self.tally.findings[start:]):
            del self.tally.findings[start:]
            raise ReadError(undecoded)

    def _search(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        """Look below a place that is set aside. If nothing there counts, list it just once."""
        start, compared = len(self.tally.findings), self.tally.compared
        yield from self._descend(pair, reference, candidate, resources)
        below = self.tally.findings[start:]
        if self.tally.compared == compared and all(f.verdict is Verdict.IGNORED for f in below):
            del self.tally.findings[start:]
            self.tally.note(pair.place, Verdict.IGNORED, "ignored", str(pair.scope.aside))
        else:
            self._relay_notes(pair.place, reference, candidate)

    def _compare(
        self, pair: _Pair, reference: Node, candidate: Node, locate: Locate | None
    ) -> bool:
        """Judge the two nodes themselves. False if their children cannot be paired."""
        place, settings = pair.place, pair.scope.settings
        match reference, candidate:
            case Group(type=one), Group(type=other) if one == other:
                pass
            case Aside(reason=reason), Aside(reason=other_reason) if reason == other_reason:
                self.tally.note(place, Verdict.IGNORED, "ignored", reason)
            case (Array(), Array()) | (Lines(), Lines()) | (Digest(), Digest()):
                if self.widest and getattr(reference, "size", 0) > dealing.LARGE_LEAF:
                    raise GivenBack
                leaf = compare_leaves(place, reference, candidate, settings, locate, self.budget)
                self.tally.add(leaf)
                self.rulebook.judged(pair.scope)
            case _:
                self.rulebook.judged(pair.scope)
                message = f"{describe(reference)} against {describe(candidate)}"
                self.tally.note(place, Verdict.DIFFERENT, "kind", message)
                return False
        return True

    def _descend(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        if not (reference.children or candidate.children):
            return
        mark = _mark(reference, candidate, pair.scope)
        if self.widest and (mark in self.entered or mark in self.shunned):
            self._give_back()  # where it is reported depends on the members before
        if mark in self.entered:
            self.cycles_met += 1  # whatever differs in there is found where it was first entered
            return
        if mark in self.visits and self.visits[mark].serves(pair.joins):
            message = f"the same group as {spell(self.visits[mark].place)}, and compared there"
            self.tally.note(pair.place, Verdict.IGNORED, "ignored", message)
            self._count(MANY_GROUPS)
            return
        if mark:
            self.entered.add(mark)
        cycles_before, groups_before = self.cycles_met, self.groups
        try:
            if sieve := _sieve(pair, reference, candidate):
                self._count(sieve.repeats)
                settings = pair.scope.settings
                for place, r, c in sieve.sift(settings, self.tally, partial(_finding, settings)):
                    yield _Pair(place, later(to_tree, r), later(to_tree, c), pair.scope, {})
            else:
                self._count(1 if mark else 0)
                yield from self._children(pair, reference, candidate, resources)
        finally:
            if self.cycles_met == cycles_before:
                # Marks on a cycle stay, or a densely linked graph would be walked along every path.
                self.entered.discard(mark)
        if mark and self.groups - groups_before > MANY_GROUPS:
            self.visits[mark] = _Visit(pair.place, pair.joins)

    def _count(self, groups: int) -> None:
        self.groups += groups
        if self.widest and self.groups > MANY_GROUPS:
            self._give_back()  # only the main walk knows whether it has been here before

    def _give_back(self) -> None:
        self.shunned |= self.entered
        raise GivenBack

    def _children(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        reference, candidate = self._stitched(pair.scope, reference, candidate)
        names = sorted(reference.children.keys() | candidate.children.keys(), key=natural_order)
        tables = [getattr(node, "own_rows", False) for node in (reference, candidate)]
        scopes = {n: self.rulebook.below(pair.scope, n, is_path=not any(tables)) for n in names}
        joins = {} if tables[0] else dict(pair.joins)
        for key in dict.fromkeys(scope.settings.key for scope in scopes.values()):
            if key and (rows := self._join(pair, key, reference, candidate, scopes, resources)):
                joins[key] = rows
        members, attributes = [], []
        for name, scope in scopes.items():
            sides = reference.children.get(name), candidate.children.get(name)
            if isinstance(name, Attribute):
                attributes.append(_Pair((*pair.place, name), *sides, scope, {}))
            else:
                members.append(_Pair((*pair.place, name), *sides, scope, joins))
        if 0 < self.widest < len(members):
            raise GivenBack
        topic = f"{spell(pair.place)}, with {len(members):,} members"
        forkable = all(getattr(node, "forkable", False) for node in (reference, candidate))
        alone = partial(self._alone, self.budget.copy())
        for member, share in dealing.dealt(topic, members, alone, forkable=forkable):
            if share:
                self._take(share)
            else:
                yield member
        yield from attributes

    def _alone(self, budget: Budget, member: _Pair, widest: float) -> _Share:
        walk = Walk(self.rulebook, set(), budget.copy(), set(self.entered), widest)
        walk.shunned = self.shunned
        walk._run(member)
        vars(budget).update(vars(walk.budget))  # only now, since it may have been given back
        return _Share(walk.tally, walk.found, self.rulebook.met, walk.groups)

    def _take(self, share: _Share) -> None:
        self.tally.add(share.tally)
        self.found |= share.found
        self.rulebook.met.add(share.met)
        self.groups += share.groups

    def _stitched(self, scope: Scope, reference: Node, candidate: Node) -> tuple[Node, Node]:
        if not self.rulebook.stitches:
            return reference, candidate
        names = reference.children.keys() | candidate.children.keys()
        rules = {rule for name in names for rule in self.rulebook.peek(scope, name).settings.stitch}
        for rule in sorted(rules, key=repr):
            stitcher = Stitcher(rule, self.rulebook, scope, _same)
            if sides := stitcher.gather(reference.children, candidate.children):
                self.found.add(rule)
                reference = replace(reference, children=sides[0])
                candidate = replace(candidate, children=sides[1])
        return reference, candidate

    def _join(
        self,
        pair: _Pair,
        key: Key,
        reference: Node,
        candidate: Node,
        scopes: Mapping[Name, Scope],
        resources: ExitStack,
    ) -> Join | None:
        names = column_names(key, scopes)
        present = [all(name in side.children for name in names) for side in (reference, candidate)]
        if not all(present):
            if any(present):
                self.found.add(key)  # its absence on one side is a finding of its own
            return None
        r_columns, c_columns = {}, {}
        for name in names:
            sides = reference.children[name], candidate.children[name]
            r, c = _open(*sides, scopes[name].settings, resources)
            if isinstance(r, Digest):
                self.found.add(key)  # a fingerprint's rows are in the key's order already
            if not (
                isinstance(r, Array) and isinstance(c, Array) and is_column(r) and is_column(c)
            ):
                return None
            if r.numeric != c.numeric:
                return None
            r_columns[name], c_columns[name] = r, c
        self.found.add(key)
        rows = join(r_columns, c_columns)
        place = (*pair.place, names[0])
        for name, side in zip(SIDES, (rows.reference, rows.candidate), strict=True):
            if unmatched := side.unmatched():
                self.tally.note(place, Verdict.DIFFERENT, "key", f"only in the {name}: {unmatched}")
        if rows.repeats:
            self.tally.warnings.append(
                f"{spell(place)}: rows that share a key are paired in their order"
            )
        return rows

    def _relay_notes(self, place: Place, *nodes: Node) -> None:
        for warning in dict.fromkeys(node.warning for node in nodes if node.warning):
            self.tally.warnings.append(f"{spell(place)}: {warning}")
        for skipped in dict.fromkeys(node.skipped for node in nodes if node.skipped):
            self.tally.note(place, Verdict.IGNORED, "ignored", skipped)


def _mark(reference: Node, candidate: Node, scope: Scope) -> Hashable | None:
    """What is equal wherever the same two groups meet under the same rules, if that can be told."""
    identities = [
        getattr(node, "identity", None) if node.children else "empty"
        for node in (reference, candidate)
    ]
    return None if None in identities else (*identities, scope.progress)


def _sieve(pair: _Pair, reference: Node, candidate: Node) -> Sieve | None:
    """For plain Python values, to all of which the same rules apply."""
    if not (isinstance(reference.children, Members) and isinstance(candidate.children, Members)):
        return None
    r, c = reference.children.source, candidate.children.source
    if type(r) is not type(c) or pair.scope.aside or not pair.scope.progress.finished:
        return None
    sieve = Sieve()
    return (
        sieve
        if scalar_batch.applies(pair.scope.settings) and sieve.takes(pair.place, r, c)
        else None
    )


def _finding(settings: Settings, leaf: scalar_batch.Leaf) -> Finding:
    place, reference, candidate = leaf
    r, c = _open(to_tree(reference), to_tree(candidate), settings, ExitStack())
    return compare_leaves(place, r, c, settings, None, Budget()).findings[0]


def _same(one: Node, other: Node, settings: Settings) -> bool:
    rules = _BITWISE if settings.bitwise else ()
    findings = Walk(Rulebook(rules)).of(one, other).findings
    return all(finding.verdict is Verdict.IGNORED or finding.verdict.passed for finding in findings)


def _open(
    reference: Tree | None, candidate: Tree | None, settings: Settings, resources: ExitStack
) -> tuple[Node, Node]:
    nodes, problems = [], []
    for side, tree in zip(SIDES, (reference, candidate), strict=True):
        try:
            nodes.append(Group() if tree is None else opened(tree, settings, resources))
        except Exception as error:
            problems.append(f"cannot read the {side}: {explain(error)}")
    if problems:
        raise ReadError("; ".join(problems))
    return nodes[0], nodes[1]
