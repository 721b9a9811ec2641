"""Tells from the names of the runs' files which are rounds, pieces or strays.

A piece is one rank's part of a whole. A stray is a file that only some of the runs write.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from reprokit.audit.auto.witnesses import Witness
from reprokit.audit.outputs.rounds import FINAL, Collection, Parts, Round
from reprokit.audit.plan.patterns import ROUND
from reprokit.core.align.pieces import find_families, whole_name
from reprokit.core.compare.comparer import Comparer
from reprokit.core.diagnosis.rounds import variable
from reprokit.core.rules import Rule, Settings, Stitch, parse_rules
from reprokit.core.tree import Tree, opened

RANK = "{rank}"
FEWEST_ROUNDS = 3
_DIGITS = re.compile(r"[0-9]+")
_COUNTERS = (
    re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T_-][0-9]{2}(?:[:_.-]?[0-9]{2}){0,2})?"),
    re.compile(r"[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"),
    _DIGITS,
)
"""A date, a time and a step, in the order in which they are tried."""
_AXES = 3

Names = Mapping[Witness, set[Parts]]


class Pieces(NamedTuple):
    """The name of the files that each rank writes one of, and the axis along which they join."""

    pattern: str
    axis: int


def _templates(parts: Parts, field: re.Pattern[str], name: str) -> Iterator[tuple[Parts, str]]:
    """Yield a path up to each of its numbers, with `name` in that one's place, and the number."""
    for depth, part in enumerate(parts):
        for found in field.finditer(part):
            if not re.search(r"\.[A-Za-z]+$", part[: found.start()]) or found.end() < len(part):
                yield (*parts[:depth], part[: found.start()] + name + part[found.end() :]), found[0]


def _numbers(names: Iterable[Parts], field: re.Pattern[str], name: str) -> dict[Parts, set[str]]:
    found = defaultdict(set)
    for parts in names:
        for template, number in _templates(parts, field, name):
            found[template].add(number)
    return found


def by_rank(names: Names) -> set[Parts]:
    """Return the paths with `{rank}` of which each run has as many as it has ranks."""
    if len({witness.ranks for witness in names}) < 2:
        return set()
    numbered = {witness: _numbers(own, _DIGITS, RANK) for witness, own in names.items()}

    def counts_ranks(template: Parts, witness: Witness) -> bool:
        numbers = sorted(map(int, numbered[witness].get(template, ())))
        if witness.ranks == 1 and not numbers:
            return True
        return numbers in (list(range(witness.ranks)), list(range(1, witness.ranks + 1)))

    every = {template for own in numbered.values() for template in own}
    return {x for x in every if all(counts_ranks(x, witness) for witness in names)}


def round_patterns(names: Names) -> list[str]:
    """Return the patterns of the files or folders whose names hold a counter or a time."""
    pieces = by_rank(names)
    remaining = {_without_rank(parts, pieces) for parts in next(iter(names.values()))}
    patterns = []
    if any(re.search(r"[{}*]|::", "".join(parts).replace(RANK, "")) for parts in remaining):
        return []
    for counter in _COUNTERS:
        series = _numbers(remaining, counter, ROUND)
        for template in sorted(series, key=lambda x: (len(x), -len(series[x]), x)):
            members = {x for x in remaining if template in dict(_templates(x, counter, ROUND))}
            numbers = _numbers(members, counter, ROUND).get(template, ())
            if len(set(map(Round.parse, numbers))) == len(numbers) >= FEWEST_ROUNDS:
                remaining -= members
                patterns.append(_for_every_layout("/".join(template), pieces))
    return patterns


def _without_rank(parts: Parts, pieces: set[Parts]) -> Parts:
    """Return a path with `{rank}` in place of the rank's number, if it is one of the pieces."""
    for template, _ in _templates(parts, _DIGITS, RANK):
        if template in pieces:
            return (*template, *parts[len(template) :])
    return parts


def _for_every_layout(pattern: str, pieces: set[Parts]) -> str:
    """Let a pattern for what one rank writes whole also match the pieces that several write."""
    expression = re.compile(re.escape(pattern).replace(re.escape(ROUND), "[-+.0-9eT:_]+"))
    for piece in map("/".join, pieces):
        if expression.fullmatch(whole_name(piece)):
            ending = piece.partition(RANK)[2]
            if ROUND not in pattern[len(pattern) - len(ending) :]:
                return f"{pattern.removesuffix(ending)}*{ending}"
    return pattern


def pieces_to_join(
    collections: Mapping[Witness, Collection], rules: tuple[Rule, ...]
) -> list[Pieces]:
    """Return the pieces by rank that join into what the baseline wrote."""
    found: dict[str, Pieces | None] = {}
    if any(rule.get("stitch") for rule in rules):
        return []
    baseline, *_ = collections.values()
    most = max(collections, key=lambda witness: witness.ranks)
    for round in _shared_rounds(collections):
        names = {witness: set(own.rounds[round]) for witness, own in collections.items()}
        for template in sorted(by_rank(names)):
            pattern = _in_every_round(template[-1])
            one, other = (_family(own, round, template) for own in (baseline, collections[most]))
            if pattern not in found and one and other:
                found[pattern] = _joining(pattern, one, other, rules)
    return [pieces for pieces in found.values() if pieces]


def _in_every_round(name: str) -> str:
    """Put a star in place of each number in a name, but for one in a suffix such as `.h5`."""
    stem, suffix = os.path.splitext(name)
    if not suffix[1:2].isalpha():
        stem, suffix = name, ""
    return re.sub(r"[0-9]+(?:\.[0-9]+)?", "*", stem) + suffix


def _escaped(name: str, spelling: str | None = None) -> str:
    return variable(name, spelling).removeprefix("/")


def _family(collection: Collection, round: Round, template: Parts) -> Tree | None:
    """Return the tree of one family's pieces, or of its whole. None if a run has neither."""
    whole = (*template[:-1], whole_name(template[-1]))
    part = Collection({}, {})
    for parts, tree in collection.rounds[round].items():
        if parts[: len(whole)] == whole or template in dict(_templates(parts, _DIGITS, RANK)):
            part.rounds[FINAL][parts] = tree
    return part.tree(FINAL) if part.rounds else None


def _joining(pattern: str, one: Tree, other: Tree, rules: tuple[Rule, ...]) -> Pieces | None:
    """Return the axis that gives both sides one shape, or else the first that joins them."""
    joinable = []
    for axis in range(_AXES):
        stitch = parse_rules([{"stitch": {"pattern": pattern, "axis": axis}}])
        result = Comparer((*stitch, *rules)).compare(one, other)
        if result.errors:
            continue
        if not any(finding.reason == "shape" for finding in result.findings):
            return Pieces(pattern, axis)
        joinable.append(Pieces(pattern, axis))
    return next(iter(joinable), None)


def strays(collections: Mapping[Witness, Collection], stitches: Sequence[Stitch]) -> list[str]:
    """Return globs for the files that only some runs write, unless that is a fault.

    It is one if a run lacks a file of a known format that the baseline always writes.
    """
    globs: dict[str, None] = {}
    baseline, own = next(iter(collections.items()))
    for round in _shared_rounds(collections):
        names = {
            witness: {_joined(parts, stitches) for parts in found.rounds[round]}
            for witness, found in collections.items()
        }
        shared = set.intersection(*names.values())
        steady = set.intersection(*(x for w, x in names.items() if w.layout == baseline.layout))
        pieces = by_rank(names)
        split = {(*x[:-1], whole_name(x[-1])) for x in pieces}
        kept = shared | {
            parts
            for parts in steady - shared - split
            if _is_of_known_format(own.rounds[round].get(parts))
        }
        kept -= {parts for parts in shared if _without_rank(parts, pieces) != parts}
        loose = {_top_of(parts, kept) for found in names.values() for parts in found - kept}
        for parts in sorted(loose):
            globs[_generalised(parts, loose, kept, own.labels.get(round))] = None
    return list(globs)


def _shared_rounds(collections: Mapping[Witness, Collection]) -> list[Round]:
    return sorted(set.intersection(*(set(found.rounds) for found in collections.values())))


def _joined(parts: Parts, stitches: Sequence[Stitch]) -> Parts:
    """Return a file's path with the names that its pieces have once they are joined."""
    for stitch in stitches:
        families = (next(iter(find_families([part], stitch)), None) for part in parts)
        parts = tuple(whole_name(x) if x else part for part, x in zip(parts, families, strict=True))
    return parts


def _is_of_known_format(tree: Tree | None) -> bool:
    with ExitStack() as resources, suppress(Exception):
        return tree is None or getattr(opened(tree, Settings(), resources), "type", "") != "byte"
    return True


def _top_of(parts: Parts, kept: set[Parts]) -> Parts:
    """Return the outermost folder of a file that holds nothing which is kept, or else the file."""
    folders = {one[:depth] for one in kept for depth in range(len(one))}
    return next(
        parts[:n] for n in range(1, len(parts) + 1) if parts[:n] not in folders or n == len(parts)
    )


def _generalised(parts: Parts, loose: set[Parts], kept: set[Parts], spelling: str | None) -> str:
    """Write a glob that matches a stray file, its like in a later run, and no file that is kept."""
    *folder, name = parts
    kin = [one[-1] for one in loose if one[:-1] == parts[:-1] and one[-1][:2] == name[:2]]
    start = os.path.commonprefix(kin)  # noqa: RUF071
    end = os.path.commonprefix([one[len(start) :][::-1] for one in kin])[::-1]  # noqa: RUF071
    beside = [
        one[len(folder)]
        for one in kept
        if one[: len(folder)] == tuple(folder) and len(one) > len(folder)
    ]
    above = variable("/".join(folder), spelling) if folder else ""
    exact = _escaped(name, spelling)
    wide = _in_every_round(exact)
    if len(kin) > 1 and len(set(map(_in_every_round, kin))) == len(kin):  # such as mktemp's names
        wide = f"{_escaped(start)}*{_escaped(end)}"
    return f"{above}/{exact if fnmatch.filter(beside, wide) else wide}"
