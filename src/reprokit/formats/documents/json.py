"""Reads JSON files."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.documents.document import TOO_DEEP, from_document, number
from reprokit.formats.text import c_numerals
from reprokit.formats.text.text_files import excerpt, read_text


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's value as a tree."""
    return from_document(parse(read_text(path)))


def parse(text: str) -> Any:
    """Parse JSON without losing a digit. Raise a `ReadError` if it is invalid or repeats a key."""
    hook = c_numerals.sped_up(number)
    try:
        return json.loads(text, object_pairs_hook=without_repeats, parse_float=hook, parse_int=hook)
    except json.JSONDecodeError as error:
        raise ReadError(
            f"not valid JSON at line {error.lineno}, {excerpt(text, error.lineno, error.colno)}: "
            f"{error.msg}; mend it, or compare it with `reader: text`"
        ) from None
    except RecursionError:
        raise ReadError(TOO_DEEP) from None


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return an object's pairs as a mapping. Raise if a key appears twice."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ReadError(f"the key {key!r} appears twice; `reader: text` compares both values")
    return mapping
