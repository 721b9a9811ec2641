"""Walks under one set of rules, and what is left to say when they are over."""

from __future__ import annotations

from functools import reduce

from reprokit.core.align.keys import Key
from reprokit.core.compare.walk import Walk
from reprokit.core.evidence.budget import Budget
from reprokit.core.place import Place
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import Rule, Stitch
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Deferred, Tree, opened

PICTURES = 8
_PARTLY = (
    "only part of a name, or some of the stitched pieces, so it excused nothing; "
    "write the whole name, with * for what varies"
)
_UNCOMPARED = "nothing that was compared; what it names is empty, or another rule sets it aside"


class Comparer:
    """Compares any number of pairs under one set of rules, then says which rules met nothing."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self._rulebook = Rulebook(rules)
        self._found: set[Key | Stitch] = set()

    def compare(self, reference: Tree, candidate: Tree, *, pictures: int = 0) -> Result:
        """So many of the worst leaves that fail get pictures."""
        return Walk(self._rulebook, self._found, Budget(pictures)).of(reference, candidate)

    def scope(self, place: Place = ()) -> Scope:
        """The rules at a place that the caller judges itself, unless they set it aside."""
        scope = reduce(self._rulebook.below, place, self._rulebook.top())
        if not scope.aside:
            self._rulebook.judged(scope)
        return scope

    def digested(self, tree: Tree) -> tuple[Tree, Scope, Rulebook]:
        """The tree with digests for leaves, and the rules as they stand at its top."""
        digester, top = Walk(self._rulebook, self._found).digester, self._rulebook.top()
        view = Deferred(lambda rules, held: digester.view(opened(tree, rules, held), top, held, {}))
        return view, top, self._rulebook

    def loose_ends(self) -> Result:
        book = self._rulebook
        result = Result([], [])
        for glob in book.unmet_matches():
            met = _PARTLY if glob in book.met.touched else "nothing"
            result += Result([], [f"{glob!r} in a rule met {met}"])
        unmet = (rule.pattern for rule in book.stitches if rule not in self._found)
        result += Result([], [f"stitch: {pattern!r} met no piece" for pattern in unmet])
        for glob in book.unmet_selections():
            met = _UNCOMPARED if glob in book.met.touched else "nothing; check its spelling"
            result += Result.error("unmet_rule", f"only: {glob!r} met {met}")
        for key in dict.fromkeys(rule.get("key") for rule in book.rules):
            if key and key not in self._found:
                message = f"key: no column or array {', '.join(key)!r} lies where the rule applies"
                result += Result.error("unmet_rule", f"{message}; check its spelling")
        return result


def compare(reference: Tree, candidate: Tree, rules: tuple[Rule, ...]) -> Result:
    comparer = Comparer(rules)
    result = comparer.compare(reference, candidate, pictures=PICTURES)
    if not result.compared and all(f.verdict is Verdict.IGNORED for f in result.findings):
        cause = "the rules set everything aside" if result.findings else "both sides are empty"
        result += Result.error("nothing_compared", f"nothing was compared: {cause}")
    return result + comparer.loose_ends()
