"""Reads JSON Lines. What the records have under one name is a column, with a row for each."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Group, Tree, later
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.documents.document import (
    DEEPEST,
    TOO_DEEP,
    Tagged,
    from_document,
    number,
    strings,
)
from reprokit.formats.documents.json import without_repeats
from reprokit.formats.text.text_files import WantedLines, excerpt

RECORDS = Item("(records)")
"""Holds the records if they are not all objects."""
OTHERS = Item("(others)")
"""Below a column: its values of another kind, such as `null` among numbers, as JSON spells them."""

_LITERAL = "JSON"
_ABSENT = Tagged("missing value", None)
_MOST_AXES = 8
_MOST_PADDING = 20
"""How many masked cells may stand for each value. Sparser data is numbered by record."""
_SMALL = 100_000


_Numeral = bytes
"""A number as it is written. Its column is parsed in one go."""


class _Column(NamedTuple):
    """The values that all the records have in one place."""

    values: Sequence[Any]
    axes: Axes
    """The first counts the records, and the others the items of lists."""
    path: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.axes.shape

    @property
    def depth(self) -> int:
        return len(self.path)

    def of_kind(self, kind: type) -> list[Any]:
        """Return the values, with None in place of those of other kinds."""
        return [value if type(value) is kind else None for value in self.values]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the records' columns."""
    decoder = json.JSONDecoder(
        object_pairs_hook=without_repeats,
        parse_float=str.encode,
        parse_int=str.encode,
        parse_constant=str.encode,
    )
    source = WantedLines(path, settings.ignore_lines)
    records, lines = [], []
    for line, text in source:
        if not text.isspace():
            records.append(_record(decoder, line, text))
            lines.append(line)
    axes = Axes((len(records),), ("record",), lambda index: f"line {lines[index[0]]}")
    column = _Column(records, axes)
    fields = _fields(column) if all(type(record) is dict for record in records) else None
    children = fields or {RECORDS: later(_tree, column)}
    return Group(children=children, skipped=source.note, own_rows=True, columns=tuple(children))


def _record(decoder: json.JSONDecoder, line: int, text: str) -> Any:
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        raise ReadError(
            f"line {line} is not valid JSON, {excerpt(text, 1, error.pos)}: {error.msg}; it may be "
            "cut short. Mend it, or compare it with `reader: text`"
        ) from None
    except RecursionError:
        raise ReadError(TOO_DEEP) from None
    except ReadError as error:
        raise ReadError(f"in line {line}, {error}") from None


def _tree(column: _Column) -> Tree:
    """Return a column as an array, a group of columns, or else a list with an item a record."""
    if column.depth > DEEPEST:
        raise ReadError(TOO_DEEP)
    kinds = _kinds(column)
    if kinds == {dict}:
        fields = _fields(column)
        return Group(children=fields) if fields else _by_record(column)
    if kinds == {list}:
        items = _items(column)
        return _tree(items) if items else _by_record(column)
    if dict in kinds or list in kinds:
        return _by_record(column)
    if _Numeral in kinds:
        tokens = [token and token.decode() for token in column.of_kind(_Numeral)]
        if not columns.are_numerals(" ".join(filter(None, tokens))):
            return _by_record(column)  # one is too long to compute with
        array = columns.numbers(tokens, column.axes)
        return replace(array, children=_others(column, _Numeral))
    if str in kinds:
        array = columns.texts(column.of_kind(str), column.axes)
        return strings(replace(array, children=_others(column, str)))
    spelled = [None if value is _ABSENT else json.dumps(value) for value in column.values]
    return columns.texts(spelled, column.axes, _LITERAL)


def _kinds(column: _Column) -> set[type]:
    """Return the types of the values that are neither literal nor absent."""
    kinds = set(map(type, column.values)) - {type(None), bool, Tagged}
    if list in kinds or dict in kinds:
        kinds -= {list, dict} - set(map(type, filter(None, column.values)))
    return kinds


def _is_literal(value: object) -> bool:
    """Tell whether a value is `null`, `true`, `false`, `[]` or `{}`."""
    return value is None or type(value) is bool or (type(value) in (list, dict) and not value)


def _others(column: _Column, kind: type) -> dict[Name, Tree]:
    """Return the child that holds the values which are not of the column's kind, if any are."""
    if set(map(type, column.values)) == {kind} and (kind is not dict or all(column.values)):
        return {}
    spelled = [
        json.dumps(value)
        if value is not _ABSENT and (type(value) is not kind or _is_literal(value))
        else None
        for value in column.values
    ]
    if not any(spelled):
        return {}
    return {OTHERS: columns.texts(spelled, column.axes, _LITERAL)}


def _fields(column: _Column) -> dict[Name, Tree] | None:
    """Return a column of objects as a column for each key. None if few share their keys."""
    objects = column.of_kind(dict)
    keys = dict.fromkeys(key for entries in objects if entries for key in entries)
    if _is_too_sparse(sum(map(len, filter(None, objects))), len(keys) * len(objects)):
        return None

    def field(key: str) -> Tree:
        values = [entries.get(key, _ABSENT) if entries else _ABSENT for entries in objects]
        return _tree(column._replace(values=values, path=(*column.path, key)))

    fields: dict[Name, Tree] = {key: later(field, key) for key in keys}
    return fields | _others(column, dict)


def _items(column: _Column) -> _Column | None:
    """Return a column of lists as their items along one more axis. None if they do not fit one."""
    present = [value for value in column.values if value is not _ABSENT]
    lengths = {len(value) if type(value) is list else 0 for value in present}
    length = max(lengths)
    if len(lengths) > 1 or len(column.shape) == _MOST_AXES:
        return None
    if _is_too_sparse(len(present) * length, len(column.values) * length):
        return None
    padding = [_ABSENT] * length
    items = [item for value in column.values for item in (padding if value is _ABSENT else value)]
    names = (*column.axes.names, "/".join([*column.path, "(item)"]))
    axes = column.axes._replace(shape=(*column.shape, length), names=names)
    return column._replace(values=items, axes=axes)


def _is_too_sparse(values: int, cells: int) -> bool:
    return cells > _SMALL + _MOST_PADDING * values


def _by_record(column: _Column) -> Tree:
    """Return a list with each record's value as a document of its own."""
    size = math.prod(column.shape[1:])

    def record(row: int) -> Tree:
        values = _parsed(list(column.values[row * size : (row + 1) * size]), column.depth)
        for length in reversed(column.shape[1:]):
            values = [values[start : start + length] for start in range(0, len(values), length)]
        nesting = ", ".join(column.axes.names[1:])
        return from_document(Tagged(nesting, values[0]) if nesting else values[0], column.depth)

    return Group(LIST, children={str(row): later(record, row) for row in range(column.shape[0])})


def _parsed(value: Any, depth: int) -> Any:
    """Return a value with numbers in place of its numerals."""
    if depth > DEEPEST:
        raise ReadError(TOO_DEEP)
    match value:
        case _Numeral():
            return number(value.decode())
        case list():
            return [_parsed(item, depth + 1) for item in value]
        case dict():
            return {key: _parsed(item, depth + 1) for key, item in value.items()}
    return value
