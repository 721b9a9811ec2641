"""Finds the pieces that a `stitch` rule names, among a group's members."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import PIECE, Stitch

Numbers = tuple[int, ...]

_COUNT = re.compile(r"[._-]?\{#\}")
"""Stands for the number of pieces, as the 2 in `out.e.2.0` does. A family's name lacks it."""


def find_families(names: Iterable[Name], rule: Stitch) -> dict[str, dict[str, Numbers]]:
    """Return, for each family's name, the names of its pieces with their numbers."""
    tokens = _tokens(rule)
    expression = re.compile("".join(f"({_expression(token)})" for token in tokens))
    families: dict[str, dict[str, Numbers]] = defaultdict(dict)
    counts: dict[str, set[int]] = defaultdict(set)
    for name in names:
        if not isinstance(name, str):
            continue
        if found := expression.fullmatch(name):
            family, numbers, count = "", [], set()
            for token, text in zip(tokens, found.groups(), strict=True):
                if PIECE.fullmatch(token):
                    numbers.append(int(text))
                    family += token
                elif _COUNT.fullmatch(token):
                    count.add(int(text.lstrip("._-")))
                else:
                    family += text
            counts[family] |= count
            families[family][name] = tuple(numbers)
    for family, pieces in families.items():
        if counts[family] - {len(pieces)}:
            said = " and ".join(map(str, sorted(counts[family])))
            raise ReadError(
                f"{family} has {len(pieces)} pieces, but their names say {said}; a piece is "
                "missing, or left over from another run"
            )
    return dict(families)


def already_joined(names: Iterable[Name], rule: Stitch) -> list[str]:
    """Return the names that still have the rule's placeholders, as those in a fingerprint do."""
    tokens = (token for token in _tokens(rule) if not _COUNT.fullmatch(token))
    parts = (re.escape(t) if PIECE.fullmatch(t) else _expression(t) for t in tokens)
    expression = re.compile("".join(parts))
    return [name for name in names if isinstance(name, str) and expression.fullmatch(name)]


def whole_name(family: str) -> str:
    """Return the name that a serial run may give a family: `u.npy` for `u.{rank}.npy`."""
    return re.sub(rf"[._-]?{PIECE.pattern}", "", family)


def _tokens(rule: Stitch) -> list[str]:
    """Split the pattern into placeholders, wildcards and the text between them."""
    return re.split(rf"({PIECE.pattern}|{_COUNT.pattern}|\*|\{{round\}})", rule.pattern)


def _expression(token: str) -> str:
    if PIECE.fullmatch(token):
        return "(?<![0-9])[0-9]+"
    if _COUNT.fullmatch(token):
        return re.escape(token.removesuffix("{#}")) + "(?<![0-9])[0-9]+"
    return ".*?" if token in ("*", "{round}") else re.escape(token)
