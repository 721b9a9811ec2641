"""The one walk: down two trees at once, on the union of their names."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from reprokit.core import stitch
from reprokit.core.digests import Digest
from reprokit.core.errors import ReadError, explain
from reprokit.core.fingerprint import Digester, Fingerprint
from reprokit.core.join import Join, Key, is_column, join
from reprokit.core.leaves import SIDES, Locate, compare_leaves
from reprokit.core.place import Attribute, Name, Place, natural_order, spell
from reprokit.core.result import Finding, Printed, Result, Verdict
from reprokit.core.rules import Rule, Settings, Stitch
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Array, Aside, Deferred, Group, Lines, Node, Tree, describe, opened

DEEPEST = 2000
MOST_EXAMINED = 30
"""So many leaves that differ by more than rounding are read a second time, for clues."""


class Comparison:
    """Compares any number of pairs under one set of rules, then says which rules met nothing."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self._rulebook = Rulebook(rules)
        self._found: set[Key | Stitch] = set()

    def compare(self, reference: Tree, candidate: Tree) -> Result:
        walk = _Walk(self._rulebook, self._found)
        walk.run(_Pair((), reference, candidate, self._rulebook.top(), {}))
        return Result(walk.findings, walk.warnings, walk.compared, walk.values, walk.printed)

    def digested(self, tree: Tree) -> tuple[Tree, Scope, Rulebook]:
        """The tree with digests for leaves, and the rules as they stand at its top."""
        digester, top = _Walk(self._rulebook, self._found).digester, self._rulebook.top()
        view = Deferred(lambda rules, held: digester.view(opened(tree, rules, held), top, held, {}))
        return view, top, self._rulebook

    def loose_ends(self) -> Result:
        book = self._rulebook
        result = Result([], [f"{glob!r} in a rule met nothing" for glob in book.unmet_matches()])
        unmet = (rule.pattern for rule in book.stitches if rule not in self._found)
        result += Result([], [f"stitch: {pattern!r} met no piece" for pattern in unmet])
        for glob in book.unmet_selections():
            result += Result.error("unmet_rule", f"only: {glob!r} met nothing; check its spelling")
        for key in dict.fromkeys(rule.get("key") for rule in book.rules):
            if key and key not in self._found:
                message = f"key: no column or array {', '.join(key)!r} lies where the rule applies"
                result += Result.error("unmet_rule", f"{message}; check its spelling")
        return result


def compare(reference: Tree, candidate: Tree, rules: tuple[Rule, ...]) -> Result:
    comparison = Comparison(rules)
    result = comparison.compare(reference, candidate)
    if not result.compared and all(f.verdict is Verdict.IGNORED for f in result.findings):
        cause = "the rules set everything aside" if result.findings else "both sides are empty"
        result += Result.error("nothing_compared", f"nothing was compared: {cause}")
    return result + comparison.loose_ends()


@dataclass(frozen=True)
class _Pair:
    place: Place
    reference: Tree | None
    candidate: Tree | None
    scope: Scope
    joins: Mapping[Key, Join]
    """The keys found beside or above this place."""


@dataclass
class _Walk:
    rulebook: Rulebook
    found: set[Key | Stitch]
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    compared: int = 0
    values: int = 0
    printed: Printed | None = None
    entered: set[Hashable] = field(default_factory=set)
    cycles_met: int = 0
    examined: int = 0

    def run(self, top: _Pair) -> None:
        # A stack of generators in place of recursion, which Python limits to a few hundred levels.
        stack = [self._visit(top)]
        try:
            while stack:
                if (pair := next(stack[-1], None)) is None:
                    stack.pop()
                else:
                    stack.append(self._visit(pair))
        finally:
            for visit in reversed(stack):
                visit.close()

    @property
    def digester(self) -> Digester:
        return Digester(
            self.rulebook,
            lambda scope, node: self._stitched(scope, node, Group())[0],
            self.found.add,
        )

    def _visit(self, pair: _Pair) -> Generator[_Pair, None, None]:
        scope = pair.scope
        if scope.aside and not scope.may_resume:
            self._note(pair.place, Verdict.IGNORED, "ignored", scope.aside)
        elif not scope.aside and (pair.reference is None or pair.candidate is None):
            side = SIDES[pair.reference is None]
            if getattr(pair.reference or pair.candidate, "optional", False):
                self._note(pair.place, Verdict.IGNORED, "ignored", f"only in the {side}")
            else:
                self._note(pair.place, Verdict.DIFFERENT, f"only_in_{side}", f"only in the {side}")
        else:
            try:
                with ExitStack() as resources:
                    yield from self._enter(pair, resources)
            except Exception as error:
                self._note(pair.place, Verdict.ERROR, "unreadable", explain(error))

    def _enter(self, pair: _Pair, resources: ExitStack) -> Iterator[_Pair]:
        if len(pair.place) > DEEPEST:
            raise ReadError(f"nested more than {DEEPEST} levels deep")
        settings = pair.scope.settings
        reference, candidate = _open(pair.reference, pair.candidate, settings, resources)
        if isinstance(reference, Fingerprint) and not isinstance(candidate, Fingerprint):
            candidate = self.digester.view(candidate, pair.scope, resources, {})
        elif isinstance(candidate, Fingerprint) and not isinstance(reference, Fingerprint):
            reference = self.digester.view(reference, pair.scope, resources, {})
        if pair.scope.aside:
            yield from self._search(pair, reference, candidate, resources)
            return
        start = len(self.findings)
        self._relay_notes(pair.place, reference, candidate)
        locate = None
        rows = pair.joins.get(settings.key)
        if rows and (axis := rows.axis(reference, candidate)) is not None:
            reference, candidate = rows.aligned(reference, candidate, axis, resources)
            locate = partial(rows.locate, axis)
        if self._compare(pair, reference, candidate, locate):
            yield from self._descend(pair, reference, candidate, resources)
        undecoded = reference.undecoded or candidate.undecoded
        if undecoded and any(f.verdict is Verdict.DIFFERENT for f in self.findings[start:]):
            del self.findings[start:]
            raise ReadError(undecoded)

    def _search(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        """Look below a place that is set aside. If nothing there counts, list it just once."""
        start, compared = len(self.findings), self.compared
        yield from self._descend(pair, reference, candidate, resources)
        below = self.findings[start:]
        if self.compared == compared and all(f.verdict is Verdict.IGNORED for f in below):
            del self.findings[start:]
            self._note(pair.place, Verdict.IGNORED, "ignored", str(pair.scope.aside))

    def _compare(
        self, pair: _Pair, reference: Node, candidate: Node, locate: Locate | None
    ) -> bool:
        """Judge the two nodes themselves. False if their children cannot be paired."""
        place, settings = pair.place, pair.scope.settings
        match reference, candidate:
            case Group(type=one), Group(type=other) if one == other:
                pass
            case Aside(reason=reason), Aside(reason=other_reason) if reason == other_reason:
                self._note(place, Verdict.IGNORED, "ignored", reason)
            case (Array(), Array()) | (Lines(), Lines()) | (Digest(), Digest()):
                closely = self.examined < MOST_EXAMINED
                self._add(
                    compare_leaves(place, reference, candidate, settings, locate, closely=closely)
                )
            case _:
                message = f"{describe(reference)} against {describe(candidate)}"
                self._note(place, Verdict.DIFFERENT, "kind", message)
                return False
        return True

    def _add(self, leaf: Result) -> None:
        self.findings += leaf.findings
        self.examined += any(finding.clues is not None for finding in leaf.findings)
        self.warnings += leaf.warnings
        self.compared += leaf.compared
        self.values += leaf.values
        self.printed = Printed.join(self.printed, leaf.printed)

    def _descend(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        identities = tuple(getattr(node, "identity", None) for node in (reference, candidate))
        mark = (identities, pair.scope.progress) if any(identities) else None
        if mark in self.entered:
            self.cycles_met += 1  # whatever differs in there is found where it was first entered
            return
        if mark:
            self.entered.add(mark)
        cycles_before = self.cycles_met
        yield from self._children(pair, reference, candidate, resources)
        if self.cycles_met == cycles_before:
            # Marks on a cycle stay, or a densely linked graph would be walked along every path.
            self.entered.discard(mark)

    def _children(
        self, pair: _Pair, reference: Node, candidate: Node, resources: ExitStack
    ) -> Iterator[_Pair]:
        reference, candidate = self._stitched(pair.scope, reference, candidate)
        names = sorted(reference.children.keys() | candidate.children.keys(), key=natural_order)
        scopes = {name: self.rulebook.below(pair.scope, name) for name in names}
        joins = {} if getattr(reference, "own_rows", False) else dict(pair.joins)
        for key in dict.fromkeys(scope.settings.key for scope in scopes.values()):
            if key and (rows := self._join(pair, key, reference, candidate, scopes, resources)):
                joins[key] = rows
        for name, scope in scopes.items():
            sides = reference.children.get(name), candidate.children.get(name)
            inherited = {} if isinstance(name, Attribute) else joins
            yield _Pair((*pair.place, name), *sides, scope, inherited)

    def _stitched(self, scope: Scope, reference: Node, candidate: Node) -> tuple[Node, Node]:
        if not self.rulebook.stitches:
            return reference, candidate
        names = reference.children.keys() | candidate.children.keys()
        rules = {
            rule for name in names for rule in self.rulebook.below(scope, name).settings.stitch
        }
        for rule in sorted(rules, key=repr):
            if sides := stitch.gather(reference.children, candidate.children, rule, _same):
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
        present = [all(name in side.children for name in key) for side in (reference, candidate)]
        if not all(present):
            if any(present):
                self.found.add(key)  # its absence on one side is a finding of its own
            return None
        r_columns, c_columns = {}, {}
        for name in key:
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
        place = (*pair.place, key[0])
        for name, side in zip(SIDES, (rows.reference, rows.candidate), strict=True):
            if unmatched := side.unmatched():
                self._note(place, Verdict.DIFFERENT, "key", f"only in the {name}: {unmatched}")
        if rows.repeats:
            self.warnings.append(f"{spell(place)}: rows that share a key are paired in their order")
        return rows

    def _relay_notes(self, place: Place, *nodes: Node) -> None:
        for warning in dict.fromkeys(node.warning for node in nodes if node.warning):
            self.warnings.append(f"{spell(place)}: {warning}")
        for skipped in dict.fromkeys(node.skipped for node in nodes if node.skipped):
            self._note(place, Verdict.IGNORED, "ignored", skipped)

    def _note(self, place: Place, verdict: Verdict, reason: str, message: str) -> None:
        self.findings.append(Finding(spell(place), verdict, reason, message))


def _same(one: Node, other: Node) -> bool:
    findings = Comparison(()).compare(one, other).findings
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
