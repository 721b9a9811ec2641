"""The rule `unordered`: pairs lines, rows and records by what they hold, whatever their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from reprokit.core.align.base import Aligned, Alignment, Match, Scopes, Site
from reprokit.core.align.join import Join, KeyedRows
from reprokit.core.align.keys import column_names, report_unmatched
from reprokit.core.align.partners import Feature, exact_ranks, partners, refined
from reprokit.core.align.records import RecordTable
from reprokit.core.blocks import whole
from reprokit.core.errors import ReadError
from reprokit.core.pair import Matchings
from reprokit.core.place import Attribute, Name, natural_order, path_of
from reprokit.core.result import Result
from reprokit.core.rules import Settings
from reprokit.core.scope import Scope
from reprokit.core.spool import concatenate
from reprokit.core.tree import LIST, TEXT, Array, Group, Line, Lines, Node, Values, opened

MOST_LINES = 1_000_000
"""How many lines of running text are held in memory, for each side."""

_SETTING = ("unordered", True)


class Unordered(Alignment):
    """Puts the candidate's lines, and the rows of its tables, in the reference's order."""

    rule_key = "unordered"

    def match(
        self, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Iterator[Match]:
        sides = (reference, candidate)
        names = self._columns(sides, scopes, site)
        lengths = [_length(side, names, scopes) for side in sides]
        if not names or lengths[0] is None or lengths[1] is None:
            return
        features = (f for name in names for f in self._features(sides, name, scopes[name]))
        found = partners(features, lengths[0], lengths[0] + lengths[1])
        rows = Join(
            _rows(reference, lengths[0], found[0]),
            _rows(candidate, lengths[1], found[1]),
            repeats=False,
        )
        yield Match(_SETTING, rows, report_unmatched(rows, path_of((*site.place, names[0]))))

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        if isinstance(reference, Lines) and isinstance(candidate, Lines):
            if not self._applies(site):
                return None
            lines = _in_order_of(_held(reference), _held(candidate), site.scope.settings)
            return Aligned(reference, replace(candidate, read=lambda: iter(lines)))
        rows = site.matchings.get(_SETTING)
        if not isinstance(rows, Join) or rows.axis(reference, candidate) != 0:
            return None
        reference, candidate = rows.aligned(reference, candidate, 0, site.resources)
        return Aligned(reference, candidate, locators=(partial(rows.locate, 0),))

    def canonical_order(self, node: Node, scopes: Scopes, site: Site) -> Matchings:
        names = self._columns([node], scopes, site)
        length = _length(node, names, scopes)
        if length is None:
            return {}
        features = (f for name in names for f in self._features([node], name, scopes[name]))
        rows = _rows(node, length, _exact_order(features, length))
        return {_SETTING: Join(rows, rows, repeats=False)}

    def canonical(self, node: Node, site: Site) -> Node:
        if isinstance(node, Lines) and self._applies(site):
            lines = _sorted(_held(node))
            return replace(node, read=lambda: iter(lines))
        rows = site.matchings.get(_SETTING)
        if not isinstance(rows, Join) or rows.axis(node, node) != 0:
            return node
        return rows.aligned(node, node, 0, site.resources, renumber=True)[1]

    def unused_rules(self) -> Result:
        asked = any(rule.get("unordered") for rule in self.rulebook.rules)
        if not asked or self.was_used(True):
            return Result([], [])
        return Result([], ["unordered found no lines, table or records; `match` must name a file"])

    def _applies(self, site: Site) -> bool:
        """Tell whether the rule holds at a place, and count it as used if so."""
        if site.scope.settings.unordered:
            self.mark_used(True)
        return site.scope.settings.unordered

    def _columns(self, sides: Sequence[Node], scopes: Scopes, site: Site) -> list[Name]:
        """Return the columns that all sides have, if their rows may come in any order."""
        columns = [set(side.columns) if isinstance(side, Group) else set() for side in sides]
        if not (any(columns) and self._applies(site)):
            return []
        names = sorted(set.intersection(*columns), key=natural_order)
        if isinstance(table := sides[0], RecordTable):  # rows that differ are paired by their names
            names = [
                *(name for name in table.key if name in names),
                *(name for name in names if name not in table.key),
            ]
        keys = {scope.settings.key for scope in scopes.values()}
        if any(key and set(column_names(key, scopes)) <= set(names) for key in keys):
            return []  # the key pairs them
        return [name for name in names if not scopes[name].skipped]

    def _features(self, sides: Sequence[Node], name: Name, scope: Scope) -> Iterator[Feature]:
        """Yield the values of one column and of those below it, with the sides end to end."""
        if scope.skipped or isinstance(name, Attribute):
            return
        with ExitStack() as resources:
            nodes = [opened(side.children[name], scope.settings, resources) for side in sides]
            if all(isinstance(node, Group) and node.type == LIST for node in nodes):
                items = [text for node in nodes for text in self._items(node, scope)]
                yield Feature(np.array(items, object), False, scope.settings)
                return
            arrays = [node for node in nodes if isinstance(node, Array)]
            alike = len({(array.numeric, array.shape[1:]) for array in arrays}) == 1
            if len(arrays) == len(nodes) and alike and not scope.aside:
                values = concatenate([_values(array) for array in arrays])
                for part in values.T:
                    yield Feature(part, arrays[0].numeric, scope.settings)
            shared = set.intersection(*(set(node.children) for node in nodes))
            for below in sorted(shared, key=natural_order):
                yield from self._features(nodes, below, self.rulebook.peek(scope, below))

    def _items(self, node: Node, scope: Scope) -> Iterator[str]:
        """Yield what each item of a list holds, as text."""
        for position in range(len(node.children)):
            yield self._spelled(node, str(position), scope)

    def _spelled(self, parent: Node, name: Name, above: Scope) -> str:
        scope = self.rulebook.peek(above, name)
        if scope.skipped:
            return ""
        with ExitStack() as resources:
            node = opened(parent.children[name], scope.settings, resources)
            names = sorted(node.children, key=natural_order)
            below = [(str(child), self._spelled(node, child, scope)) for child in names]
            own = node.flat(whole(node.shape)).tolist() if isinstance(node, Array) else []
            return repr((below, own))


def _rows(table: Node, length: int, order: Values) -> KeyedRows:
    name_of = table.label if isinstance(table, RecordTable) else None
    return KeyedRows({"row": np.arange(length)}, order, name_of)


def _length(table: Node, names: Sequence[Name], scopes: Scopes) -> int | None:
    """Return the number of rows, or None if no column has values, as in a fingerprint."""
    pending = [(table.children[name], scopes[name].settings) for name in names]
    with ExitStack() as resources:
        while pending:
            tree, settings = pending.pop()
            node = opened(tree, settings, resources)
            if isinstance(node, Array):
                return node.shape[0]
            if isinstance(node, Group) and node.type == LIST:
                return len(node.children)
            pending += [(child, settings) for child in node.children.values()]
    return None


def _values(column: Array) -> Values:
    """Read a column, with a row for each of its records."""
    if not column.size:
        width = int(np.prod(column.shape[1:]))
        return np.empty((column.shape[0], width), object if column.type == TEXT else float)
    return column.flat(whole(column.shape)).reshape(column.shape[0], -1)


def _exact_order(features: Iterator[Feature], length: int) -> Values:
    """Return the one order of some rows that depends on nothing but their values."""
    ranks = np.zeros(length, np.int64)
    for feature in features:
        ranks = refined(ranks, exact_ranks(feature.values, numeric=feature.numeric))
    return np.argsort(ranks, kind="stable")


def _held(text: Lines) -> list[Line]:
    lines = list(islice(text.read(), MOST_LINES + 1))
    if len(lines) > MOST_LINES:
        raise ReadError(
            f"it has over {MOST_LINES:,} lines outside tables, too many for `unordered` to hold in "
            "memory; sort them in the run's `after`, or set some aside with ignore_lines"
        )
    return lines


def _by_words(lines: list[Line]) -> dict[tuple[str, ...], list[Line]]:
    kinds = defaultdict(list)
    for line in lines:
        kinds[line.words].append(line)
    return kinds


def _numbers(lines: list[Line], settings: Settings) -> Iterator[Feature]:
    """Yield the first number of each line, then the second, and so on."""
    for values in zip(*(line.values for line in lines), strict=True):
        plain = all(isinstance(value, float) for value in values)
        yield Feature(np.array(values, float if plain else object), True, settings)


def _sorted(lines: list[Line]) -> list[Line]:
    return [
        alike[position]
        for _, alike in sorted(_by_words(lines).items())
        for position in _exact_order(_numbers(alike, Settings()), len(alike))
    ]


def _in_order_of(reference: list[Line], candidate: list[Line], settings: Settings) -> list[Line]:
    """Return the candidate's lines, each at the position of its partner in the reference.

    Those without a partner fill the gaps, and the rest of them come last.
    """
    partner_of: dict[int, Line] = {}
    candidates = _by_words(candidate)
    for words, own in _by_words(reference).items():
        others = candidates.get(words, [])
        if len(own) == len(others) == 1:
            partner_of[id(own[0])] = others[0]
        elif others:
            both = own + others
            rows, found = partners(_numbers(both, settings), len(own), len(both))
            partner_of.update((id(own[r]), others[c]) for r, c in zip(rows, found, strict=True))
    taken = set(map(id, partner_of.values()))
    spare = (line for line in candidate if id(line) not in taken)
    placed = [partner_of.get(id(line)) or next(spare, None) for line in reference]
    return [*filter(None, placed), *spare]
