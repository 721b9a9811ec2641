"""What an alignment is: a rule that changes how two nodes are seen before they are compared."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from typing import ClassVar, NamedTuple

from reprokit.core.blocks import Index
from reprokit.core.pair import Matching, Matchings
from reprokit.core.place import Name, Place
from reprokit.core.result import Result
from reprokit.core.rules import KEYS, Setting, Settings
from reprokit.core.scope import Rulebook, Scope
from reprokit.core.tree import Node

Scopes = Mapping[Name, Scope]
"""The rules at each child of a node."""
Locate = Callable[[Index], tuple[Index, str | None]]
"""From an index in a view to the index in the user's reference, and a label such as `id=17`."""
AreSame = Callable[[Node, Node, Settings], bool]
"""Tells whether two nodes hold the same values."""


class Site(NamedTuple):
    """Where an alignment is at work."""

    place: Place
    scope: Scope
    matchings: Matchings
    """Those that were found in the groups above."""
    resources: ExitStack
    """Closed when the walk leaves the place."""


class Adjustment(NamedTuple):
    """A change to the values themselves. After one, a leaf is `close` at best."""

    reason: str
    """The finding's reason, if nothing else differs."""
    description: str
    """The start of the finding's message."""


class Aligned(NamedTuple):
    """The views to compare in place of two nodes."""

    reference: Node
    candidate: Node
    locators: tuple[Locate, ...] = ()
    """The way back to the user's indices, in the order in which to apply them."""
    adjustments: tuple[Adjustment, ...] = ()


class Match(NamedTuple):
    """A matching that was found in a group, and the setting that asked for it."""

    setting: Setting
    matching: Matching
    result: Result
    """What to report, such as rows that have no partner."""


class Alignment:
    """One way to bring two sides into line. A subclass overrides only the steps that it needs.

    At each place the walk calls `apply` and compares the views. If they have children, it calls
    `regroup` and then `match`. A fingerprint is made from one side alone, so it calls `canonical`,
    `regroup` and `canonical_order` instead.

    No step is called unless some rule sets `rule_key`, but then at every place: the step itself
    looks at the settings there. Unless it uses a matching, `apply` must leave equal arrays equal.
    """

    rule_key: ClassVar[str]
    """The field of `Settings` that asks for it."""
    has_canonical_form: ClassVar[bool] = True
    """False if it takes both sides, so that a fingerprint cannot follow it."""

    def __init__(self, rulebook: Rulebook, are_same: AreSame) -> None:
        self.rulebook = rulebook
        self.are_same = are_same

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        """Tell whether these settings give `rule_key` a value."""
        return bool(getattr(settings, cls.rule_key) != KEYS[cls.rule_key].default)

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        """Return the views to compare, or None to leave the nodes as they are."""
        return None

    def regroup(self, reference: Node, candidate: Node, site: Site) -> tuple[Node, Node]:
        """Return the nodes with the children that are to be paired by name."""
        return reference, candidate

    def match(
        self, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Iterable[Match]:
        """Find out from the children which rows belong together, for `apply` to use below."""
        return ()

    def canonical(self, node: Node, site: Site) -> Node:
        """Return the one view that all nodes have which `apply` would make equal to this one."""
        return node

    def canonical_order(self, node: Node, scopes: Scopes, site: Site) -> Matchings:
        """Find out from the children in which order `canonical` is to put the rows below."""
        return {}

    def unused_rules(self) -> Result:
        """Report the rules that ask for this alignment and found nothing to work on."""
        return Result([], [])

    def mark_used(self, value: Hashable) -> None:
        """Note that a value of `rule_key` found something to work on."""
        self.rulebook.usage.alignments.add((self.rule_key, value))

    def was_used(self, value: Hashable) -> bool:
        return (self.rule_key, value) in self.rulebook.usage.alignments
