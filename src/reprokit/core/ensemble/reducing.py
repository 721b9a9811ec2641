"""Walks one run's rounds under the rules, and reduces each variable to a few statistics."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Site
from reprokit.core.align.pieces import whole_name
from reprokit.core.blocks import grid
from reprokit.core.compare.tally import Tally
from reprokit.core.compare.walk import are_same
from reprokit.core.diagnosis.rounds import variable
from reprokit.core.ensemble.summary import Accumulator, Summary
from reprokit.core.errors import explain
from reprokit.core.noise.errors import as_floats
from reprokit.core.noise.levels import precision_of
from reprokit.core.pair import Matchings
from reprokit.core.place import Attribute, Family, Place, path_of
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import Rule, Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Array, Aside, Lines, Node, Tree, describe, opened

_FEWEST_DIGITS = 5
"""A number that is printed with fewer is taken as exact, and not as rounded."""
_AT_ONCE = 1 << 16
_MOST_KINDS = 10_000


class Reducer:
    """Takes in the rounds of one run, in their order."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rulebook = Rulebook(rules)
        self._aligner = Aligner(self.rulebook, are_same)
        self._variables: dict[str, Accumulator] = defaultdict(Accumulator)
        self._settings: dict[str, Settings] = {}
        self._tally = Tally()
        self._round, self._name = -1, ""
        self._spelling: str | None = None

    def add(self, tree: Tree, name: str, spelling: str | None) -> None:
        """Take in the next round. `spelling` is how its files' names write it."""
        self._round, self._name, self._spelling = self._round + 1, name, spelling
        self._visit((), tree, self.rulebook.top(), {}, ())

    def summaries(self) -> dict[str, Summary]:
        return {name: self._summary(name, one) for name, one in self._variables.items()}

    def notes(self) -> Result:
        """Return what was set aside or could not be read, and the rules that met nothing."""
        findings = list({(f.path, f.message): f for f in self._tally.findings}.values())
        found = Result(findings, list(dict.fromkeys(self._tally.warnings)))
        for glob in self.rulebook.unmet_selections():
            found += Result.error("unmet_rule", f"only: {glob!r} met nothing; check its spelling")
        unmet = [f"{glob!r} in a rule met nothing" for glob in self.rulebook.unmet_matches()]
        return found + Result([], unmet)

    def _summary(self, name: str, accumulator: Accumulator) -> Summary:
        found, settings = accumulator.summary(), self._settings[name]
        size = abs(found.statistics["mean"].value) if found.statistics else 0
        allowed = max(
            settings.atol or 0,
            (settings.rtol or 0) * size,
            (settings.scaled or 0) * accumulator.largest,
        )
        return replace(found, allowed=allowed)

    def _path(self, place: Place) -> str:
        """Name a place alike in every round, and whether or not it is written in pieces."""
        names = tuple(whole_name(name) if isinstance(name, Family) else name for name in place)
        return variable(path_of(names), self._spelling).removeprefix("/") or "."

    def _visit(
        self,
        place: Place,
        tree: Tree,
        scope: Scope,
        matchings: Matchings,
        above: tuple[Hashable, ...],
    ) -> None:
        path = self._path(place)
        if scope.skipped:
            self._tally.set_aside((path,), str(scope.aside))
            return
        try:
            with ExitStack() as resources:
                node = opened(tree, scope.settings, resources)
                identity = getattr(node, "identity", None)
                if identity is not None and identity in above:
                    return
                node, scopes, below = self._aligner.canonical(
                    node, Site(place, scope, matchings, resources)
                )
                self._take(path, node, scope)
                for name, child in node.children.items():
                    own = {} if isinstance(name, Attribute) else below
                    self._visit((*place, name), child, scopes[name], own, (*above, identity))
        except Exception as error:
            self._tally.note((path,), Verdict.ERROR, "unreadable", explain(error))

    def _take(self, path: str, node: Node, scope: Scope) -> None:
        """Take in a node itself, without its children."""
        reason = node.reason if isinstance(node, Aside) else node.skipped
        if scope.aside and isinstance(node, Array | Lines):
            reason = scope.aside
        if reason:
            self._tally.set_aside((path,), reason)
        if node.warning:
            self._tally.warnings.append(f"{path}: {node.warning}")
        if scope.aside or not isinstance(node, Array | Lines):
            return
        self.rulebook.judged(scope)
        if isinstance(node, Array):
            self._take_array(path, node, scope.settings)
        else:
            self._take_text(path, node, scope.settings)

    def _variable(self, name: str, settings: Settings) -> Accumulator:
        self._settings.setdefault(name, settings)
        return self._variables[name]

    def _take_array(self, path: str, array: Array, settings: Settings) -> None:
        own = self._variable(path, settings)
        own.note(f"{self._name} {array.type} {array.shape}", describe(array))
        for block in grid(array.shape):
            values = array.flat(block)
            if not (array.numeric or array.type == "bool"):
                own.note(repr(values.tolist()))
                continue
            floats = as_floats(values)
            if floats.dtype.kind == "c":
                imaginary = self._variable(f"{path} (imaginary part)", settings)
                imaginary.add(self._round, floats.imag.astype(float), _precision(array))
            own.add(self._round, floats.real.astype(float), _precision(array))

    def _take_text(self, path: str, text: Lines, settings: Settings) -> None:
        """Take as variables the count of each kind of line, and its numbers at each position."""
        series: dict[tuple[tuple[str, ...], int], list[float]] = defaultdict(list)
        kinds, waiting = Counter[tuple[str, ...]](), 0

        def flush() -> None:
            for (words, position), numbers in series.items():
                own = self._variable(f"{path}, number {position} of {_quoted(words)}", settings)
                own.add(self._round, np.array(numbers), _precision(text))
            series.clear()

        for line in text.read():
            kinds[line.words] += 1
            if len(kinds) > _MOST_KINDS:
                raise ValueError(
                    f"it has over {_MOST_KINDS:,} kinds of line; pick the numbers that matter with "
                    "the rule `extract`"
                )
            for position, number in enumerate(line.values, 1):
                series[line.words, position].append(float(number))
            waiting += len(line.values)
            if waiting > _AT_ONCE:
                waiting = 0
                flush()
        flush()
        for words, count in kinds.items():
            own = self._variable(f"{path}, count of {_quoted(words)}", settings)
            own.add(self._round, np.array([float(count)]), 0.0)
        own = self._variable(path, settings)
        own.note(f"{self._name} {sorted(kinds)}", f"text with {len(kinds):,} kinds of line")


def _quoted(words: tuple[str, ...]) -> str:
    """Write a kind of line, with `#` for each number."""
    line = " ".join("#".join(words).split())
    return f'"{line}"'


def _precision(node: Node) -> float:
    digits = node.digits or 0
    printed = 10.0 ** (1 - digits) if digits >= _FEWEST_DIGITS else 0.0
    return max(precision_of(getattr(node, "type", "")), printed)
