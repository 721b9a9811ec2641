"""Reads YAML data and settings, and writes settings. As in YAML 1.2, `1e-6` is a number."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from reprokit.core.errors import ReadError, UsageError
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.documents.document import DEEPEST, TOO_DEEP, Tagged, from_document, number
from reprokit.formats.text.text_files import excerpt, read_text

MOST_ALIASED_VALUES = 1_000_000

# Only its parser is used: the one in C is ten times as fast, but its composer has no depth limit.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_RESOLVED = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,4000}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_SPECIAL = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_NULL = ("", "~", "null", "Null", "NULL")


class _KeepsText:
    """A number in a config that prints as it was written, so that 3.10 never becomes 3.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _IntWithText(_KeepsText, int): ...


class _FloatWithText(_KeepsText, float): ...


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's document as a tree, or a list of them if there are several."""
    documents = _load(path, _data_scalar, _data_scalar)
    if not documents:
        return from_document({})
    return from_document(documents[0] if len(documents) == 1 else documents)


def load_settings(path: Path) -> Any:
    """Load a config or a rules file. Raise a `UsageError` unless it is one valid document."""
    try:
        documents = _unshared(_load(path, _setting_scalar, str), -1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ReadError as error:
        raise UsageError(f"{path}: {error}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) != 1:
        problem = "has several documents; remove the --- between them" if documents else "is empty"
        raise UsageError(f"{path} {problem}")
    return documents[0]


def dump_settings(value: Any) -> str:
    """Write settings as YAML that `load_settings` reads back equal, with numbers as written."""
    return yaml.dump(value, Dumper=_SettingsDumper, sort_keys=False, allow_unicode=True)


class _SettingsDumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        """Quote all text and no number. PyYAML follows YAML 1.1, in which 1e-6 is text."""
        if isinstance(data, _KeepsText):
            implied_tag = self.resolve(yaml.ScalarNode, data.text, (True, False))  # type: ignore[no-untyped-call]
            return yaml.ScalarNode(implied_tag, data.text)
        if isinstance(data, str):
            return yaml.ScalarNode(self.DEFAULT_SCALAR_TAG, data, style='"')
        if isinstance(data, Tagged):
            node = self.represent_data(data.value)
            node.tag = data.tag
            return node
        return super().represent_data(data)


def _unshared(value: Any, depth: int) -> Any:
    """Return the value with a copy for each alias, so that a change in one place stays there."""
    if depth > DEEPEST:
        raise ReadError(TOO_DEEP)
    if isinstance(value, dict):
        return {key: _unshared(item, depth + 1) for key, item in value.items()}
    return [_unshared(item, depth + 1) for item in value] if isinstance(value, list) else value


def _data_scalar(text: str) -> object:
    """Return the value of an unquoted scalar in a data file."""
    if _NUMBER.fullmatch(text):
        return number(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    return None if text in _NULL else text


def _setting_scalar(text: str) -> object:
    """Return the value of an unquoted scalar in settings, where numbers keep their text."""
    if _NUMBER.fullmatch(text):
        value = _IntWithText(text) if text.lstrip("+-").isdigit() else _FloatWithText(text)
        value.text = text
        return value
    return None if text in _NULL else {"true": True, "false": False}.get(text, text)


def _load(path: Path, scalar: Callable[[str], object], key: Callable[[str], object]) -> list[Any]:
    """Return a file's documents. `scalar` and `key` convert unquoted values and keys."""
    text = read_text(path)
    try:
        events = yaml.parse(text, _LOADER)
        return [
            _Builder(events, scalar, key).build(next(events), 0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        marks = filter(None, (error.context_mark, error.problem_mark))
        places = {mark.line + 1: mark.column + 1 for mark in marks}
        where = " or ".join(f"line {n}, {excerpt(text, n, at)}" for n, at in places.items())
        raise ReadError(
            f"not valid YAML at {where}: {error.problem}; indent with spaces, and put text "
            "that starts with { or * or holds ': ' in quotes"
        ) from None
    except yaml.YAMLError as error:
        raise ReadError(f"not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise ReadError(TOO_DEEP) from None


class _Builder:
    """Makes one document's values from the parser's events."""

    def __init__(
        self, events: Iterator[Any], scalar: Callable[[str], object], key: Callable[[str], object]
    ) -> None:
        self._events, self._scalar, self._key = events, scalar, key
        self._anchors: dict[str, tuple[object, int]] = {}
        self._built = self._aliased = 0

    def build(self, event: Any, depth: int) -> Any:
        """Return the value that starts with this event, and consume its other events."""
        if depth > DEEPEST:
            raise ReadError(TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._built + self._aliased
        self._built += 1
        self._anchors.pop(event.anchor, None)
        if isinstance(event, yaml.MappingStartEvent):
            value: object = self._mapping(depth + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.build(item, depth + 1) for item in self._members()]
        else:
            resolved = _is_plain(event) or event.tag in _RESOLVED
            value = self._scalar(event.value) if resolved else event.value
        if event.tag not in _STANDARD and event.tag not in _RESOLVED:
            value = Tagged(event.tag, value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built + self._aliased - before
        return value

    def _members(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise ReadError(
                f"line {_line(event)}: *{event.anchor} does not refer to an earlier, complete "
                "anchor; put text that starts with * in quotes"
            )
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MOST_ALIASED_VALUES:
            raise ReadError(
                f"its aliases expand to over {MOST_ALIASED_VALUES:,} values; write them out"
            )
        return value

    def _mapping(self, depth: int) -> dict[object, Any]:
        merged: dict[object, Any] = {}
        own: dict[object, Any] = {}
        for name in self._members():
            key, where = self.build(name, depth), f"line {_line(name)}"
            if isinstance(getattr(key, "value", key), list | dict):
                raise ReadError(f"{where}: a key must be text; put text with {{ }} in quotes")
            value = self.build(next(self._events), depth)
            if _is_plain(name) and name.value == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise ReadError(f"{where}: << must be followed by a mapping")
                    merged = source | merged
                continue
            key = self._key(name.value) if _is_plain(name) else key
            if key in own:
                raise ReadError(f"{where}: the key {key!r} appears twice; keep one")
            own[key] = value
        return merged | own


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and event.tag is None and not event.style


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
