"""JSON files."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Number, Tree
from reprokit.formats import numerals
from reprokit.formats.document import from_document
from reprokit.formats.encoding import read_text


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    try:
        return from_document(
            json.loads(
                read_text(path), object_pairs_hook=_mapping, parse_float=_number, parse_int=_number
            )
        )
    except json.JSONDecodeError as error:
        raise ReadError(f"not valid JSON: {error}; `reader: text` compares it as text") from None
    except RecursionError:
        raise ReadError("the JSON is nested too deeply") from None


def _number(token: str) -> Number | str:
    return numerals.parse(token) if numerals.IN_TEXT.fullmatch(token) else token


def _mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ReadError(f"the key {key!r} appears twice; `reader: text` compares both values")
    return mapping
