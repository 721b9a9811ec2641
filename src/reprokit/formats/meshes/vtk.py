"""The way in for VTK's legacy and XML files."""

from __future__ import annotations

import re
from contextlib import ExitStack
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Node, Tree
from reprokit.formats import indexes
from reprokit.formats.meshes import cells, former, legacy, unread, xml_files
from reprokit.formats.meshes.unread import LEGACY, Unread
from reprokit.formats.text import logs

_KIND = re.compile(rb"<VTKFile\s(?:[^>]*\s)?type\s*=\s*[\"']\w")


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file starts as legacy VTK or as VTK's XML."""
    return head.startswith(LEGACY) or bool(_KIND.search(head))


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a mesh or a grid, or the file's text or bytes if VTK would miss part of it."""
    with path.open("rb") as file:
        is_legacy = file.read(len(LEGACY[-1])).startswith(LEGACY)
    if not is_legacy and indexes.kind(path):
        if unread.is_text(path.read_bytes()):
            return logs.read(path, settings, resources)
        return unread.as_written(path, "it is an index with base64 in it", settings, resources)
    is_earlier = settings.readers <= former.LAST_GENERATION
    has_rules_for_text = (settings.ignore_lines or settings.text_places) and not settings.mesh
    if is_earlier or (has_rules_for_text and unread.is_text(path.read_bytes())):
        try:
            node = former.read(path, settings, is_legacy=is_legacy)
        except Unread:
            cause = (
                "the fingerprint was made by an earlier release, which read it that way"
                if is_earlier
                else "a rule such as ignore_lines applies to its text"
            )
            return unread.as_written(path, cause, settings, resources)
        if is_earlier:
            return node
    try:
        return _of_legacy(path) if is_legacy else xml_files.read(path, settings)
    except Unread as obstacle:
        return unread.as_written(path, f"VTK does not read {obstacle}", settings, resources)


def _of_legacy(path: Path) -> Node:
    found = legacy.outline(path)
    return cells.noted(cells.tree(legacy.read(path, found)), found.skipped)
