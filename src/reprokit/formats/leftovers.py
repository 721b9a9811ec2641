"""Keeps the bytes of a file that its reader does not use in the comparison.

Many libraries find their way through a file by its header or its footer, and never look at what
lies before or after: two zip archives end to end read as the second one alone. Such a format says
which bytes it uses (`Format.extent`), and the rest become leaves of their own.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree, opened
from reprokit.formats import raw
from reprokit.formats.region import Region

BEFORE, AFTER = Item("(bytes before)"), Item("(bytes after)")


def attach(tree: Tree, path: Path, used: range, settings: Settings, resources: ExitStack) -> Tree:
    """Return the reader's tree, with a leaf for the bytes before and after those that it used."""
    size = path.stat().st_size
    unused = {BEFORE: range(used.start), AFTER: range(used.stop, size)}
    if not any(unused.values()):
        return tree
    file = resources.enter_context(path.open("rb"))
    leaves: dict[Name, Tree] = {
        name: raw.as_bytes(Region(file, span.start, len(span)))
        for name, span in unused.items()
        if span
    }
    node = opened(tree, settings, resources)
    return replace(node, children={**node.children, **leaves})
