"""Finds the names of a table's columns in a header with commas, or above a row of units."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from reprokit.formats.text import log_rows
from reprokit.formats.text.log_rows import Row

_BRACKETED = r"\([^()]*(?:\([^()]*\)[^()]*)*\)|\[[^\[\]]*\]"
_COMMA = re.compile(r",(?![^()\[\]]*[)\]])")
_LISTED = re.compile(r"\(([^()]*,[^()]*)\)")
_SYMBOL = (
    r"(?:[fpnuµμmckMGT]?(?:s|m|g|N|Pa|J|W|K|V|A|Hz|eV|mol|bar|rad|Nm|L)"
    r"|sec|min|h|deg|rpm|atm|Ry|Ha|a\.?u\.?|[Bb]ohr|[Hh]artree|Ang(?:strom)?|Å|kcal|°C?)"
    r"(?:\^?-?[0-9])?"
)
_UNIT = re.compile(rf"{_BRACKETED}|(?:(?:1/)?{_SYMBOL}(?:[-/*.·]{_SYMBOL})*|[-%])(?![^\s,])")


class Heading(NamedTuple):
    """The names of some columns, and the lines that give them."""

    names: list[str]
    lines: Sequence[Row]


def find(above: Sequence[Row], width: int) -> Heading | None:
    """Return the names that the last one or two of these lines give to the rows below them."""
    if not above or above[-1].is_message:
        return None
    if not are_units(above[-1], width):
        names = _with_commas(above[-1], width)
        return Heading(names, above[-1:]) if names else None
    if len(above) < 2 or above[-2].is_message:
        return None
    plain = log_rows.names_in(above[-2].text, width)
    names = _with_commas(above[-2], width) or (plain.names if plain else None)
    return Heading(names, above[-2:]) if names else None


def note_on_repeats(count: int) -> str | None:
    """Return a note on the repeats of a header that were set aside, or None if none were."""
    noun = "repeat" if count == 1 else "repeats"
    return f"{count:,} {noun} of a table's header" if count else None


def are_units(line: Row, width: int) -> bool:
    """Tell whether a line holds only units. Those in brackets may be fewer than the columns."""
    text = log_rows.without_comment_mark(line.text)
    units = _UNIT.findall(text)
    if not units or _UNIT.sub("", text).replace(",", "").strip():
        return False
    return len(units) == width or (len(units) < width and all(u[0] in "([" for u in units))


def _with_commas(line: Row, width: int) -> list[str] | None:
    """Return the names of `t, x, y`, or those in the brackets of `forces (fx,fy,fz) at ...`.

    The brackets may leave out a first column, such as a node's number. Its name is then empty.
    """
    text = log_rows.without_comment_mark(line.text).removesuffix(",")
    choices = [_COMMA.split(text)] if width > 1 else []
    for listed in _LISTED.findall(text):
        choices += [listed.split(","), ["", *listed.split(",")]]
    for position, choice in enumerate(choices):
        names = [" ".join(name.split()).strip('"') for name in choice]
        named = names[1:] if position and not names[0] else names
        if len(names) == len(set(names)) == width and all(map(_is_short_name, named)):
            return names
    return None


def _is_short_name(name: str) -> bool:
    words = name.split()
    return 0 < len(words) <= 4 and log_rows.is_name(name) and not any(map(str.isdigit, words))
