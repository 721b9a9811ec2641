"""What becomes of a file of which VTK would leave something out."""

from __future__ import annotations

import codecs
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Node, opened
from reprokit.formats.io import raw
from reprokit.formats.text import logs

LEGACY = (b"# vtk DataFile", codecs.BOM_UTF8 + b"# vtk DataFile")
_ENCODED = re.compile(rb"format\s*=\s*[\"'](?:binary|appended)", re.IGNORECASE)


class Unread(Exception):
    """Names what VTK does not read in a file that may well be whole."""


def is_text(content: bytes) -> bool:
    """Tell whether all the data is ASCII. Base64 is not, since `1e3` would pass for `1E3`."""
    if content.startswith(LEGACY):
        return content[:4096].split(b"\n", 2)[-1].lstrip()[:5].upper() == b"ASCII"
    return not _ENCODED.search(content)


def as_written(path: Path, cause: str, settings: Settings, resources: ExitStack) -> Node:
    """Return a file's text, or else its bytes, with a warning that gives the cause."""
    if is_text(path.read_bytes()):
        node = opened(logs.read(path, settings, resources), settings, resources)
        return replace(node, warning=f"compared as text, since {cause}")
    return raw.undecoded(path, resources, cause)
