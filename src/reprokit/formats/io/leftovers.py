"""Keeps what a reader does not use of a file or folder in the comparison.

Many libraries find their way through a file by its header or its footer, and never look at what
lies before or after: two zip archives end to end read as the second one alone. Such a format says
which bytes it uses (`Format.extent`) or, of a folder, which files it does not (`Format.strays`).
The rest become leaves of their own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Group, Node, Tree, joined_notes, opened
from reprokit.formats.io import raw
from reprokit.formats.io.region import Region

BEFORE, AFTER = Item("(bytes before)"), Item("(bytes after)")
OTHER_FILES = Item("(other files)")
_PIECE = 1 << 20


class Span(NamedTuple):
    """A stretch of bytes that a format accounts for."""

    start: int
    stop: int
    aside: str | None = None
    """What they are, if they are set aside rather than read."""


def with_bytes(
    tree: Tree, path: Path, spans: Iterable[Span], settings: Settings, resources: ExitStack
) -> Tree:
    """Return the reader's tree, with a leaf for each stretch of bytes outside the spans.

    A stretch of nothing but zeros is padding, and is listed as set aside. At the start of a file
    it is room for a header that was never written, and there is nothing to list.
    """
    spans = sorted(spans, key=lambda span: span.start)
    notes = [span.aside for span in spans if span.aside]
    gaps = list(_gaps(spans, path.stat().st_size))
    if not (gaps or notes):
        return tree
    content = raw.entire(path, resources)
    leaves: dict[Name, Tree] = {}
    padded, between = False, 0
    for gap in gaps:
        region = Region(content.file, gap.start, len(gap))
        if only_zeros(region):
            padded = padded or gap.start > 0
        elif gap.start == 0:
            leaves[BEFORE] = raw.as_bytes(region)
        elif gap.stop == content.size:
            leaves[AFTER] = raw.as_bytes(region)
        else:
            between += 1
            leaves[Item(f"(bytes between, {between})")] = raw.as_bytes(region)
    if padded:
        notes.append("the zero bytes that pad it")
    return _extended(opened(tree, settings, resources), leaves, notes)


def with_files(
    tree: Tree, name: Item, files: Mapping[str, Tree], settings: Settings, resources: ExitStack
) -> Tree:
    """Return the reader's tree, with these files in a group of that name, by their paths."""
    if not files:
        return tree
    return _extended(opened(tree, settings, resources), {name: _by_folder(files)}, [])


def _gaps(spans: Iterable[Span], size: int) -> Iterator[range]:
    """Yield the stretches of a file that lie outside the sorted spans."""
    position = 0
    for span in (*spans, Span(size, size)):
        if gap := range(position, min(span.start, size)):
            yield gap
        position = max(position, span.stop)


def only_zeros(region: Region) -> bool:
    """Tell whether every byte of a region is zero."""
    offsets = range(0, region.size, _PIECE)
    pieces = (region.take(offset, min(_PIECE, region.size - offset)) for offset in offsets)
    return all(piece.count(0) == len(piece) for piece in pieces)


def _extended(node: Node, children: Mapping[Name, Tree], notes: list[str]) -> Node:
    skipped = joined_notes(node.skipped, *notes)
    return replace(node, children={**node.children, **children}, skipped=skipped)


def _by_folder(files: Mapping[str, Tree]) -> Group:
    """Nest files in groups by the folders in their paths."""
    children: dict[Name, Tree] = {}
    folders: dict[str, dict[str, Tree]] = {}
    for path, tree in files.items():
        first, slash, rest = path.partition("/")
        if slash:
            folders.setdefault(first or "/", {})[rest] = tree
        else:
            children[first] = tree
    children.update({name: _by_folder(inner) for name, inner in folders.items()})
    return Group(children=children, own_rows=True)
