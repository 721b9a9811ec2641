"""Names the records that one side lacks, where two files do not have equally many.

No rule asks for this, and it changes no verdict. Without it, each column would only be said to
have another shape.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from reprokit.core.align.base import Aligned, Match, Scopes, Site
from reprokit.core.align.join import Join, join
from reprokit.core.align.keys import report_unmatched
from reprokit.core.blocks import Index
from reprokit.core.pair import open_both
from reprokit.core.place import path_of
from reprokit.core.tree import Array, Group, Node

MOST_RECORDS = 2_000_000
"""With more, their names would take too much memory."""

_SETTING = ("records", True)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordTable(Group):
    """A table whose format says what names a record."""

    length: int
    key: tuple[str, ...]
    """The columns that name a record."""
    label: Callable[[Index], str]


def match(reference: Node, candidate: Node, scopes: Scopes, site: Site) -> Match | None:
    """Pair the records by their names, if their numbers differ and no rule pairs them."""
    if not (isinstance(reference, RecordTable) and isinstance(candidate, RecordTable)):
        return None
    key, lengths = reference.key, {reference.length, candidate.length}
    if key != candidate.key or len(lengths) == 1 or max(lengths) > MOST_RECORDS:
        return None
    has_rule = any(scope.settings.key or scope.settings.unordered for scope in scopes.values())
    if has_rule or any(scopes[name].aside for name in key):
        return None
    r_columns, c_columns = {}, {}
    for name in key:
        sides = reference.children[name], candidate.children[name]
        r, c = open_both(*sides, scopes[name].settings, site.resources)
        if not (isinstance(r, Array) and isinstance(c, Array) and r.type == c.type):
            return None
        r_columns[name], c_columns[name] = r, c
    r_rows, c_rows, _ = join(r_columns, c_columns)
    rows = Join(
        r_rows._replace(name_of=reference.label),
        c_rows._replace(name_of=candidate.label),
        repeats=False,
    )
    return Match(_SETTING, rows, report_unmatched(rows, path_of((*site.place, key[0]))))


def paired(reference: Node, candidate: Node, site: Site) -> Aligned | None:
    """Return two columns with only the records that `match` has paired."""
    rows = site.matchings.get(_SETTING)
    if not isinstance(rows, Join) or rows.axis(reference, candidate) != 0:
        return None
    reference, candidate = rows.aligned(reference, candidate, 0, site.resources)
    return Aligned(reference, candidate, locators=(partial(rows.locate, 0),))
