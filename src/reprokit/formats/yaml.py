"""YAML, for data and for settings. Scalars follow YAML 1.2, so `1e-6` is a number."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from reprokit.core.errors import ReadError, UsageError
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats import numerals
from reprokit.formats.document import Tagged, from_document
from reprokit.formats.encoding import read_text

MOST_ALIASED_VALUES = 1_000_000

_PLAIN = "plain"
_STANDARD = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")}
_RESOLVED = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_SPECIAL = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_NULL = ("", "~", "null", "Null", "NULL")


class _Spelling:
    """A number in a config that prints as it was written, so that 3.10 never becomes 3.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _SpeltInt(_Spelling, int): ...


class _SpeltFloat(_Spelling, float): ...


class _Composer(yaml.SafeLoader):
    """Leaves unquoted scalars unresolved."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    documents = _load(path, _data_scalar, _data_scalar)
    if not documents:
        return from_document({})
    return from_document(documents[0] if len(documents) == 1 else documents)


def load_settings(path: Path) -> Any:
    """A config or a rules file."""
    try:
        documents = _load(path, _setting_scalar, str)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ReadError as error:
        raise UsageError(f"{path}: {error}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) != 1:
        problem = "has several documents; remove the --- between them" if documents else "is empty"
        raise UsageError(f"{path} {problem}")
    return documents[0]


def _data_scalar(text: str) -> object:
    if _NUMBER.fullmatch(text):
        return numerals.parse(text)
    if _SPECIAL.fullmatch(text):
        return float(text.replace(".", ""))
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return text.lower() == "true"
    return None if text in _NULL else text


def _setting_scalar(text: str) -> object:
    if _NUMBER.fullmatch(text):
        number = _SpeltInt(text) if text.lstrip("+-").isdigit() else _SpeltFloat(text)
        number.text = text
        return number
    return None if text in _NULL else {"true": True, "false": False}.get(text, text)


def _load(path: Path, scalar: Callable[[str], object], key: Callable[[str], object]) -> list[Any]:
    try:
        documents = yaml.compose_all(read_text(path), _Composer)
        return [_Builder(scalar, key).build(node) for node in documents]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ReadError(
            f"not valid YAML at line {line}: {error.problem}; indent with spaces, and put text "
            "that starts with { or * or holds ': ' in quotes"
        ) from None
    except yaml.YAMLError as error:
        raise ReadError(f"not valid YAML: {error}") from None
    except RecursionError:
        raise ReadError("the YAML is nested too deeply, or an alias holds itself") from None


class _Builder:
    def __init__(self, scalar: Callable[[str], object], key: Callable[[str], object]) -> None:
        self._scalar, self._key = scalar, key
        self._seen: set[int] = set()
        self._aliased = 0

    def build(self, node: yaml.Node) -> Any:
        self._aliased += id(node) in self._seen
        self._seen.add(id(node))
        if self._aliased > MOST_ALIASED_VALUES:
            raise ReadError(f"its aliases stand for over {MOST_ALIASED_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            value: object = self._mapping(node)
        elif isinstance(node, yaml.SequenceNode):
            value = [self.build(item) for item in node.value]
        elif node.tag == _PLAIN or node.tag in _RESOLVED:
            return self._scalar(node.value)
        else:
            value = node.value
        return value if node.tag in _STANDARD else Tagged(node.tag, value)

    def _mapping(self, node: yaml.MappingNode) -> dict[object, Any]:
        merged: dict[object, Any] = {}
        own: dict[object, Any] = {}
        for name, item in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise ReadError(f"line {line}: a key must be text; put text with {{ }} in quotes")
            value = self.build(item)
            if (name.tag, name.value) == (_PLAIN, "<<"):
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise ReadError(f"line {line}: << must be followed by a mapping")
                    merged = source | merged
                continue
            key = self._key(name.value) if name.tag == _PLAIN else name.value
            if key in own:
                raise ReadError(f"line {line}: the key {name.value!r} appears twice; keep one")
            own[key] = value
        return merged | own
