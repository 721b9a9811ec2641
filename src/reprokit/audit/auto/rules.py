"""Turns decisions into ordinary rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from reprokit.core.rules import Rule, parse_rule
from reprokit.report.results import Decision, DecisionKind


class Entry(NamedTuple):
    """One rule. Where its key takes a list, it may hold several decisions."""

    match: tuple[str, ...]
    key: str
    decisions: list[Decision]

    @property
    def is_of_lines(self) -> bool:
        return self.key in ("ignore_text", "ignore_lines")

    @property
    def users_own(self) -> list[str]:
        """The user's expressions for the same key, which this rule would otherwise replace."""
        return self.decisions[0].beside or []

    @property
    def value(self) -> object:
        first = self.decisions[0]
        if self.is_of_lines:
            return [*self.users_own, *(one.value for one in self.decisions)]
        if self.key == "stitch":
            return [{"pattern": one.value, "axis": one.axis} for one in self.decisions]
        if self.key == "ignore":
            return first.reason
        return True if first.value is None else first.value

    def parsed(self) -> Rule:
        return parse_rule({self.key: self.value} | ({"match": self.match} if self.match else {}))


def entries(decisions: Iterable[Decision]) -> tuple[list[Entry], list[Entry]]:
    """Return the rules that go before the user's, and those that go after them.

    The user's rules win. But a later list of expressions replaces an earlier one, so those for
    lines come last, and repeat the user's.
    """
    grouped: dict[tuple[tuple[str, ...], str], list[Decision]] = defaultdict(list)
    for decision in decisions:
        own = grouped[tuple(decision.match), decision.key]
        if decision.kind is not DecisionKind.ROUNDS and all(x.value != decision.value for x in own):
            own.append(decision)
    every = [Entry(match, key, own) for (match, key), own in grouped.items() if own]
    return [x for x in every if not x.is_of_lines], _joined(x for x in every if x.is_of_lines)


def _joined(of_lines: Iterable[Entry]) -> list[Entry]:
    """Give one rule to the files that need the same expressions, as a log and its echo do."""
    joined: dict[tuple[str, str], Entry] = {}
    for entry in of_lines:
        same = entry.key, repr(entry.value)
        first = joined.get(same)
        joined[same] = first._replace(match=(*first.match, *entry.match)) if first else entry
    return list(joined.values())


def with_decisions(own: tuple[Rule, ...], decisions: Iterable[Decision]) -> tuple[Rule, ...]:
    """Return the user's rules with those that follow from the decisions."""
    before, after = entries(decisions)
    return (*(entry.parsed() for entry in before), *own, *(entry.parsed() for entry in after))
