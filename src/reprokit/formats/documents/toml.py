"""Reads TOML files."""

from __future__ import annotations

import re
import tomllib
from contextlib import ExitStack
from pathlib import Path

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.documents.document import DEEPEST, TOO_DEEP, from_document, number
from reprokit.formats.text.text_files import excerpt, read_text

# tomllib needs time and memory that grow with the square of a dotted key's length.
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_PART}\.){{{DEEPEST}}}", re.MULTILINE)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's tables as a tree."""
    text = read_text(path)
    if _DEEP_KEY.search(text):
        raise ReadError(TOO_DEEP)
    try:
        document = tomllib.loads(text, parse_float=lambda token: number(token.replace("_", "")))
    except ValueError as error:
        place = re.search(r"line (\d+), column (\d+)\)$", str(error))
        shown = f" in {excerpt(text, int(place[1]), int(place[2]))}" if place else ""
        raise ReadError(
            f"not valid TOML: {error}{shown}; mend it, or compare it with `reader: text`"
        ) from None
    except RecursionError:
        raise ReadError(TOO_DEEP) from None
    return from_document(document)
