"""The rule `key`: pairs rows by the values of some columns, whatever their order."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import TypeGuard

from reprokit.core.align.base import Aligned, Alignment, Match, Scopes, Site
from reprokit.core.align.join import Join, in_order, join
from reprokit.core.align.pieces import whole_name
from reprokit.core.pair import Matching, Matchings, open_both
from reprokit.core.place import SIDES, Name, path_of
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.rules import Setting
from reprokit.core.tree import Array, Digest, Group, Node, Renamed, opened

Key = tuple[str, ...]
"""The names of the columns that together identify a row."""


class Keys(Alignment):
    """Finds the key columns among a group's members, and reorders what lies beside and below."""

    rule_key = "key"

    def match(
        self, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Iterator[Match]:
        for key in _keys_asked_for(reference, scopes):
            if rows := self._join(key, reference, candidate, scopes, site):
                path = path_of((*site.place, column_names(key, scopes)[0]))
                yield Match((self.rule_key, key), rows, report_unmatched(rows, path))

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        rows = self._rows_at(site)
        axis = rows.axis(reference, candidate) if rows else None
        if rows is None or axis is None:
            return None
        reference, candidate = rows.aligned(reference, candidate, axis, site.resources)
        return Aligned(reference, candidate, locators=(partial(rows.locate, axis),))

    def canonical_order(self, node: Node, scopes: Scopes, site: Site) -> Matchings:
        orders: dict[Setting, Matching] = {}
        for key in _keys_asked_for(node, scopes):
            names = column_names(key, scopes)
            if not _has_all(node, names):
                continue
            members = {
                name: opened(node.children[name], scopes[name].settings, site.resources)
                for name in names
            }
            columns = {name: member for name, member in members.items() if _is_column(member)}
            if len(columns) == len(members):
                orders[self.rule_key, key] = in_order(columns)
                self.mark_used(key)
        return orders

    def canonical(self, node: Node, site: Site) -> Node:
        rows = self._rows_at(site)
        axis = rows.axis(node, node) if rows else None
        if rows is None or axis is None:
            return node
        return rows.aligned(node, node, axis, site.resources, renumber=True)[1]

    def unused_rules(self) -> Result:
        result = Result([], [])
        for key in dict.fromkeys(rule.get("key") for rule in self.rulebook.rules):
            if key and not self.was_used(key):
                message = (
                    f"key: there is no column or array {', '.join(key)!r} where the rule applies"
                )
                result += Result.error("unmet_rule", f"{message}; check its spelling")
        return result

    def _rows_at(self, site: Site) -> Join | None:
        rows = site.matchings.get((self.rule_key, site.scope.settings.key))
        return rows if isinstance(rows, Join) else None

    def _join(
        self, key: Key, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Join | None:
        """Pair the rows of two groups, if both have the key's columns."""
        names = column_names(key, scopes)
        present = _has_all(reference, names), _has_all(candidate, names)
        if not all(present):
            if any(present):
                self.mark_used(key)  # its absence on one side is a finding of its own
            return None
        r_columns, c_columns = {}, {}
        for name in names:
            sides = reference.children[name], candidate.children[name]
            r, c = open_both(*sides, scopes[name].settings, site.resources)
            if isinstance(r, Digest):
                self.mark_used(key)  # a fingerprint's rows are in the key's order already
            if not (_is_column(r) and _is_column(c) and r.numeric == c.numeric):
                return None
            r_columns[name], c_columns[name] = r, c
        self.mark_used(key)
        return join(r_columns, c_columns)


def _keys_asked_for(node: Node, scopes: Scopes) -> list[Key]:
    if isinstance(node, Group) and not node.takes_key:
        return []
    return [key for key in dict.fromkeys(scope.settings.key for scope in scopes.values()) if key]


def column_names(key: Key, members: Collection[Name]) -> Key:
    """Return the members that a key names. `id.npy` also names the joined `id.{rank}.npy`."""
    if all(name in members for name in key):
        return key
    joined = {whole_name(name): name for name in members if isinstance(name, str) and "{" in name}
    joined |= {name.former: name for name in members if isinstance(name, Renamed)}
    return tuple(name if name in members else joined.get(name, name) for name in key)


def _has_all(node: Node, names: Key) -> bool:
    return all(name in node.children for name in names)


def _is_column(node: Node) -> TypeGuard[Array]:
    return isinstance(node, Array) and bool(node.shape) and math.prod(node.shape[1:]) == 1


def report_unmatched(rows: Join, path: str) -> Result:
    """Report the rows that have no partner, and warn of keys that repeat."""
    findings, warnings = [], []
    for name, side in zip(SIDES, (rows.reference, rows.candidate), strict=True):
        if unmatched := side.unmatched():
            message = f"only in the {name}: {unmatched}"
            findings.append(Finding(path, Verdict.DIFFERENT, "key", message))
    if rows.repeats:
        warnings.append(f"{path}: rows that share a key are paired in their order")
    return Result(findings, warnings)
