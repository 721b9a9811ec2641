"""Reads XML by its names. Elements that repeat are read together, along an axis of their own."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Index, Shape, unravel
from reprokit.core.place import Attribute, Item, Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import Array, Deferred, Group, Node, Tree
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.documents.xml_parser import Document, Element, parse
from reprokit.formats.text import numerals
from reprokit.formats.text.ignored_text import IgnoredText
from reprokit.formats.text.prose import Prose

OWN_TEXT = Item("(text)")
ORDER = Item("(order)")
PARENTS = Item("(parents)")
LENGTHS = Item("(lengths)")
INSTRUCTIONS = Item("(instructions)")

_NUMBERS = "(numbers)"
"""The dimension along one text."""
_MOST_AXES = 16
_MOST_NAMED = 200
"""More siblings than this are one array, even if each has a `name` of its own."""


class _Elements(NamedTuple):
    """The elements that stand at one place, in C order."""

    items: Sequence[Element]
    path: str
    shape: Shape = ()
    dimensions: tuple[str, ...] = ()
    """The path of the element that repeats along each axis."""

    @property
    def axes(self) -> Axes:
        return Axes(self.shape, self.dimensions, self.label)

    def place(self, position: int) -> str:
        """Say which one of them stands at a position, such as `run/step[2]`."""
        along = zip(self.dimensions, unravel(position, self.shape), strict=True)
        return ", ".join(f"{dimension}[{index}]" for dimension, index in along)

    def label(self, index: Index) -> str:
        position = 0
        for length, along in zip(self.shape, index, strict=False):
            position = position * length + along
        return f"line {self.items[position].line}"


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group that holds the root element."""
    return tree_of(parse(path))


def tree_of(document: Document) -> Tree:
    """Return a parsed document as a tree."""
    children: dict[Name, Tree] = {
        document.root.name: Deferred(
            partial(_element, _Elements([document.root], document.root.name))
        )
    }
    if document.instructions:
        listed = Element("", 1, {})
        texts = ["\n".join(document.instructions)]
        children[INSTRUCTIONS] = Deferred(partial(_values, _Elements([listed], ""), texts))
    noun = "comment" if document.comments == 1 else "comments"
    skipped = f"{document.comments:,} {noun}" if document.comments else None
    return Group(children=children, skipped=skipped, own_rows=True, takes_key=False)


def split(document: Document, name: str) -> tuple[Document, list[Document]]:
    """Return a document without the elements of one name, and a document for each of those.

    Each of them keeps its place, below elements that have nothing else.
    """
    parts = []

    def without(element: Element, above: list[Element]) -> Element:
        kept = []
        for child in element.children:
            if child.name == name:
                parts.append(Document(_below([*above, element], child), [], 0))
            else:
                kept.append(without(child, [*above, element]) if child.children else child)
        return replace(element, children=kept)

    return replace(document, root=without(document.root, [])), parts


def _below(ancestors: Sequence[Element], element: Element) -> Element:
    for ancestor in reversed(ancestors):
        element = Element(ancestor.name, ancestor.line, {}, [element])
    return element


def _element(elements: _Elements, settings: Settings, resources: ExitStack) -> Node:
    """Return elements as their text or, if they hold others, as a group. Both have attributes."""
    members = dict(_members(elements))
    attributes = dict(_attributes(elements))
    texts = [item.text for item in elements.items]
    if not members:
        return _with(_values(elements, texts, settings, resources), attributes)
    # Unless every element has some member, only its text shows that it is there.
    if any(texts) or not all(item.children for item in elements.items):
        members[OWN_TEXT] = Deferred(partial(_values, elements, texts))
    orders = [_order(item) for item in elements.items]
    if any(orders):
        members[ORDER] = columns.texts(orders, elements.axes)
    return Group(children=members | attributes, takes_key=False)


def _with(node: Node, children: dict[Name, Tree]) -> Node:
    return replace(node, children={**node.children, **children})


def _order(element: Element) -> str:
    """Return the names of an element's children if they take turns, and else nothing."""
    names = [child.name for child in element.children]
    if len(set(names)) == len(names):
        return ""
    runs = [name for name, _ in groupby(names)]
    return " ".join(names) if len(set(runs)) < len(runs) else ""


def _members(elements: _Elements) -> Iterator[tuple[Name, Tree]]:
    found: dict[str, list[Element]] = defaultdict(list)
    parents: dict[str, list[int]] = defaultdict(list)
    for position, item in enumerate(elements.items):
        for child in item.children:
            found[child.name].append(child)
            parents[child.name].append(position)
    for name in found:
        yield name, Deferred(partial(_children, elements, found[name], parents[name]))


def _children(
    above: _Elements,
    items: list[Element],
    parents: list[int],
    settings: Settings,
    resources: ExitStack,
) -> Node:
    """Return the children of one name, along one more axis if each parent has several."""
    each, rest = divmod(len(items), len(above.items))
    path = f"{above.path}/{items[0].name}"
    is_even = not rest and parents == np.arange(len(above.items)).repeat(each).tolist()
    if not is_even or len(above.shape) == _MOST_AXES:
        flat = _Elements(items, path, (len(items),), (path,))
        return _with(_element(flat, settings, resources), _parents(above, flat, parents))
    if each == 1:
        return _element(above._replace(items=items, path=path), settings, resources)
    names = [item.attributes.get("name", "") for item in items]
    first = names[:each]
    is_named = each <= _MOST_NAMED and len(set(first) - {""}) == each
    if not (is_named and names == first * len(above.items)):
        repeated = _Elements(items, path, (*above.shape, each), (*above.dimensions, path))
        return _element(repeated, settings, resources)
    named: dict[Name, Tree] = {
        name: Deferred(partial(_element, above._replace(items=items[start::each], path=path)))
        for start, name in enumerate(first)
    }
    named[ORDER] = columns.texts(first, Axes((each,), (path,)))
    return Group(children=named, own_rows=True, takes_key=False)


def _parents(above: _Elements, flat: _Elements, parents: list[int]) -> dict[Name, Tree]:
    """Say for each of some children or attributes which of the elements above has it."""
    places = [f"{above.place(parent)} of {len(above.items)}" for parent in parents]
    return {PARENTS: columns.texts(places, flat.axes)}


def _attributes(elements: _Elements) -> Iterator[tuple[Name, Tree]]:
    owners: dict[str, list[int]] = defaultdict(list)
    for position, item in enumerate(elements.items):
        for name in item.attributes:
            owners[name].append(position)
    for name, positions in owners.items():
        yield Attribute(name), Deferred(partial(_attribute, elements, name, positions))


def _attribute(
    elements: _Elements, name: str, positions: list[int], settings: Settings, resources: ExitStack
) -> Node:
    items = [elements.items[position] for position in positions]
    texts = [item.attributes[name] for item in items]
    if len(items) == len(elements.items):
        return _values(elements, texts, settings, resources)
    flat = _Elements(items, elements.path, (len(items),), (elements.path,))
    return _with(_values(flat, texts, settings, resources), _parents(elements, flat, positions))


def _values(
    elements: _Elements, texts: list[str], settings: Settings, resources: ExitStack
) -> Node:
    """Return a text of each element as numbers, as strings, or as lines that hold both."""
    joined = " ".join(texts)
    if joined.strip() and columns.are_numerals(joined):
        return _numbers(elements, texts, joined.split())
    ignored = IgnoredText(settings.ignore_text)
    masked = list(map(ignored.in_string, texts)) if settings.ignore_text else texts
    if not numerals.IN_TEXT.search(" ".join(masked)):
        words = [" ".join(text.split()) for text in masked]
        array = columns.texts(words, elements.axes)
        return replace(array, skipped=ignored.note)
    prose = Prose(Spool(resources))
    for position, (item, text) in enumerate(zip(elements.items, masked, strict=True)):
        lines = zip(text.split("\n"), texts[position].split("\n"), strict=True)
        for offset, (line, unmasked) in enumerate(lines):
            if line.strip() or not text.strip():
                prose.write(item.line + offset, line, elements.place(position), unmasked)
    return replace(prose.lines(), skipped=ignored.note)


def _numbers(elements: _Elements, texts: list[str], tokens: list[str]) -> Array:
    """Return lists of numbers along one more axis or, if their lengths vary, end to end."""
    lengths = [len(text.split()) for text in texts] if len(texts) > 1 else [len(tokens)]
    if set(lengths) == {1}:
        return columns.numbers(tokens, elements.axes)
    if len(set(lengths)) == 1:
        axes = Axes((*elements.shape, lengths[0]), (*elements.dimensions, _NUMBERS), elements.label)
        return columns.numbers(tokens, axes)
    ends = list(accumulate(lengths))

    def label(index: Index) -> str:
        return f"line {elements.items[bisect.bisect_right(ends, index[0])].line}"

    counts = columns.texts(list(map(str, lengths)), elements.axes)
    return replace(
        columns.numbers(tokens, Axes((len(tokens),), (_NUMBERS,), label)),
        children={LENGTHS: counts},
    )
