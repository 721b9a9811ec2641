"""Turns what JSON, YAML and TOML hold into a tree."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import numpy as np

from reprokit.core.blocks import whole
from reprokit.core.errors import ReadError
from reprokit.core.objects import by_name, to_tree, uniform
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import (
    LIST,
    NUMBER,
    TEXT,
    Array,
    Deferred,
    DocumentChildren,
    Group,
    Tree,
    constant,
    later,
)
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.text import numerals
from reprokit.formats.text.ignored_text import IgnoredText

DEEPEST = 200
TOO_DEEP = f"it is nested more than {DEEPEST} levels deep; `reader: text` compares it as text"


@dataclass(frozen=True)
class Tagged:
    """A YAML value with a tag of its own. Nothing that the tag names is loaded."""

    tag: str
    value: object


def number(token: str) -> object:
    """Parse a number. One that is too long to compute with must match as it is written."""
    if numerals.WHOLE.fullmatch(token):
        return numerals.parse(token)
    return Tagged("long number", token)


def from_document(value: object, depth: int = 0) -> Tree:
    """Return a parsed document as a tree, in which a list of numbers is one array."""

    def below(item: object) -> Tree:
        return later(from_document, item, depth + 1)

    def members(children: dict[Name, Tree]) -> dict[Name, Tree]:
        if depth > DEEPEST // 2:  # the fast path would go on below the limit
            return children
        return DocumentChildren(children, value, partial(_further_down, depth))

    if depth > DEEPEST:
        raise ReadError(TOO_DEEP)
    match value:
        case dict():
            named = by_name((key, below(item)) for key, item in value.items())
            return Group(children=members(named))
        case list():
            if array := uniform(value, loose=True):
                return strings(array) if array.type == TEXT else array
            numbered = members({str(i): below(item) for i, item in enumerate(value)})
            return Group(LIST, children=numbered)
        case Tagged():
            return Group(value.tag, children={"value": below(value.value)})
        case int() | float() | Decimal() if not isinstance(value, bool):
            return Array((), NUMBER, lambda _: np.asarray(value))
        case str():
            return strings(constant(TEXT, value))
    return to_tree(value)


def _further_down(depth: int, value: object, levels: int) -> Tree:
    return from_document(value, depth + levels)


def strings(array: Array) -> Tree:
    """Return an array of strings, less what `ignore_text` captures in them."""

    def without_ignored(settings: Settings, resources: ExitStack) -> Tree:
        if not settings.ignore_text:
            return array
        ignored = IgnoredText(settings.ignore_text)
        values = array.flat(whole(array.shape)).copy()
        texts = np.ma.getdata(values)
        texts[:] = [ignored.in_string(text) if text else text for text in texts.tolist()]
        masked = columns.held(values, Axes(array.shape), TEXT)
        return replace(array, read=masked.read, skipped=ignored.note)

    return Deferred(without_ignored)
