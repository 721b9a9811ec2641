"""Leaves that need more than a comparison of values: tables with gaps, JSON Lines, C strings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Block, grid
from reprokit.core.tree import Array, Line, Lines, Node, Values

JUNK = "what follows the zero byte that ends a string (`bitwise` compares it)"

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Gap(NamedTuple):
    """A row with nothing in any cell, inside a table."""

    rows_above: int
    line: int
    is_blank_line: bool
    """It has not even a delimiter, which only a table of one column leaves in doubt."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Gapped(Array):
    """A column from which empty rows were left out. They may be blank, or missing values."""

    gaps: tuple[Gap, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonLines(Lines):
    """Lines of JSON. Their strings must match as they are written, also the numbers in them."""

    masked: Callable[[str], str]
    """Returns a line without what `ignore_text` sets aside."""


class CStrings(Array):
    """Strings in buffers of one size. After a string's end, its buffer may hold anything."""


def doubtful_gap(reference: Node, candidate: Node) -> str | None:
    """Say why two columns cannot be judged, if they do not have their gaps in the same places."""
    if not (isinstance(reference, Gapped) or isinstance(candidate, Gapped)):
        return None
    gaps = [node.gaps if isinstance(node, Gapped) else () for node in (reference, candidate)]
    if not all(gaps) and all(gap.is_blank_line for side in gaps for gap in side):
        return None  # one side was only spaced out
    for r, c in zip_longest(*gaps):
        if r is None or c is None or r.rows_above != c.rows_above:
            first = min(gap for gap in (r, c) if gap)
            side = "reference" if first is r else "candidate"
            return (
                f"line {first.line} of the {side} has nothing in any cell, and the other side has "
                "no such row there. It may be a row of missing values, or a spreadsheet's blank "
                "row; write NaN in its cells if it is the first, and delete it or set it aside "
                "with ignore_lines if it is the second"
            )
    return None


def with_strings(reference: Node, candidate: Node) -> tuple[Node, Node]:
    """Return both sides with each line's strings among its words, if one of them is JSON Lines."""
    if not (isinstance(reference, JsonLines) or isinstance(candidate, JsonLines)):
        return reference, candidate
    return _with_strings(reference), _with_strings(candidate)


def _with_strings(node: Node) -> Node:
    if not isinstance(node, Lines):
        return node

    def read() -> Iterator[Line]:
        for line in node.read():
            text = node.masked(line.text) if isinstance(node, JsonLines) else line.text
            yield line._replace(words=(*line.words, "".join(_JSON_STRING.findall(text))))

    return replace(node, read=read)


def without_junk(reference: Node, candidate: Node) -> tuple[Node, Node] | None:
    """Return both sides with their C strings cut at their ends. None if there is nothing to cut."""
    r, c = (
        _cut(node) if isinstance(node, CStrings) and _has_junk(node) else node
        for node in (reference, candidate)
    )
    return None if r is reference and c is candidate else (r, c)


def _has_junk(strings: Array) -> bool:
    """Tell whether some buffer holds more bytes after the end of its string.

    Bytes that are not text have no junk: in them, a zero is a value like any other.
    """
    junk = words = False
    for block in grid(strings.shape):
        for buffer in strings.flat(block).tolist():
            string, _, rest = buffer.partition("\0")
            if not string.isprintable():
                return False
            junk, words = junk or bool(rest), words or bool(string)
    return junk and words


def _cut(strings: Array) -> Array:
    def read(block: Block) -> Values:
        buffers = strings.flat(block).tolist()
        return np.array([buffer.partition("\0")[0] for buffer in buffers], dtype=object)

    return replace(strings, read=read)
