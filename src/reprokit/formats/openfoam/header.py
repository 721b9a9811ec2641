"""Recognises OpenFOAM's files by their header."""

from __future__ import annotations

import re
from pathlib import Path

BLANKS = rb"(?:\s++|//[^\n\r]*+|/\*.*?\*/)*+"
"""Whatever may stand between two tokens, for an expression with `re.DOTALL`."""

_START = re.compile(rb"(?:\xef\xbb\xbf)?" + BLANKS + rb"FoamFile" + BLANKS + rb"\{", re.DOTALL)
_COLLATED = re.compile(rb"class\s+decomposedBlockData")


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file starts with `FoamFile`, and does not hold several ranks' files."""
    return bool(_START.match(head)) and not _COLLATED.search(head)
