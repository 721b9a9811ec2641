"""Reads OpenFOAM's fields, meshes and dictionaries, in ASCII or binary, by their entries' names."""

from __future__ import annotations

import mmap
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from reprokit.core.align.uniform import Field
from reprokit.core.blocks import Block, whole
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Item, Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Spool
from reprokit.core.tree import (
    LIST,
    NUMBER,
    Array,
    Deferred,
    Group,
    Node,
    Tree,
    Values,
    opened,
)
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.documents.document import strings
from reprokit.formats.io import raw
from reprokit.formats.openfoam.lists import Ragged
from reprokit.formats.openfoam.syntax import Bracket, Dictionary, NotUnderstood, Parser, Part, Word
from reprokit.formats.text import logs
from reprokit.formats.text.ignored_text import IgnoredText
from reprokit.formats.text.prose import Prose

ORDER = Item("(order)")

_STORAGE = ("format", "arch", "location")
"""The entries of the header that say how and where the file was written."""
_COMPACT_FACES = "faceCompactList"
_GEOMETRIC = re.compile(r"(vol|surface|point)[A-Z]\w*Field")
_CELLS = {"vol": "cell", "surface": "face", "point": "point"}


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's entries or its one list, with the header's entries as attributes."""
    if not path.stat().st_size:
        raise ReadError("it is empty; write it again")
    with path.open("rb") as file:
        data = resources.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    parser = Parser(data)
    try:
        header = parser.header()
        body = parser.body(header.word("class"))
    except NotUnderstood:
        return _undecoded(path, parser.is_binary, settings, resources)
    file_class = header.word("class")
    _require_whole(body, file_class)
    geometric = _GEOMETRIC.match(file_class)
    tree = _top(body, file_class, _CELLS[geometric[1]] if geometric else "cell")
    attributes: dict[Name, Tree] = {
        Attribute(str(name)): child
        for name, child in _dictionary(header, "cell").children.items()
        if name not in _STORAGE
    }
    if file_class == _COMPACT_FACES:
        attributes[Attribute("class")] = columns.texts(["faceList"], Axes())
    node = opened(tree, settings, resources)
    return replace(node, children={**node.children, **attributes})


def _undecoded(path: Path, is_binary: bool, settings: Settings, resources: ExitStack) -> Node:
    """Return a file that is not understood as its text or its bytes."""
    cause = "part of its OpenFOAM syntax is not known"
    if not is_binary:
        node = opened(logs.read(path, settings, resources), settings, resources)
        return replace(node, warning=f"compared as text, since {cause}")
    return replace(
        opened(raw.read(path, settings, resources), settings, resources),
        warning=f"compared as bytes, since {cause}",
        undecoded=f"the bytes differ, and {cause}; write it with `writeFormat ascii`",
    )


def _require_whole(body: Dictionary, file_class: str) -> None:
    """Raise if a file that was cut between two entries lacks what its class must have."""
    keywords = [entry.keyword or "" for entry in body.entries]
    if any(keyword.startswith(("#", "$")) for keyword in keywords):
        return
    if _GEOMETRIC.fullmatch(file_class) and "boundaryField" not in keywords:
        lack = "boundaryField"
    elif file_class.endswith(("List", "Field")) and not keywords:
        lack = "values"
    elif file_class == _COMPACT_FACES and len(keywords) < 2:
        lack = "points"
    else:
        return
    raise ReadError(f"it is a {file_class} with no {lack}, so it is cut short; write it again")


def _top(body: Dictionary, file_class: str, cell: str) -> Tree:
    """Return a file's body: a group of its entries, or its one list."""
    if not body.entries or any(entry.keyword for entry in body.entries):
        return _dictionary(body, cell)
    parts = [part for entry in body.entries for part in entry.value]
    match parts:
        case [Array() as starts, Array() as points] if file_class == _COMPACT_FACES:
            offsets, values = (array.flat(whole(array.shape)) for array in (starts, points))
            if len(offsets) and (offsets[0], offsets[-1]) != (0, len(values)):
                raise ReadError("its faces do not add up to their points; write it again")
            return _part(Ragged(np.diff(offsets), values), cell) if len(values) else points
        case [Array() as array] if file_class.endswith("Field") and "label" not in file_class:
            return _as_floats(array)
    return _value(parts, cell)


def _dictionary(dictionary: Dictionary, cell: str) -> Group:
    """Return the entries by name. Their order counts where it can change what they mean."""
    children: dict[Name, Tree] = {}
    seen: Counter[str] = Counter()
    keywords = [entry.keyword or "(list)" for entry in dictionary.entries]
    for keyword, entry in zip(keywords, dictionary.entries, strict=True):
        seen[keyword] += 1
        name = keyword if seen[keyword] == 1 else Item(f"{keyword} ({seen[keyword]})")
        below = "face" if keyword == "boundaryField" and cell == "cell" else cell
        children[name] = Deferred(partial(_entry, entry.value, below))
    if dictionary.is_list or any(keyword[0] in '#$"' for keyword in keywords):
        children[ORDER] = columns.texts(keywords, Axes((len(keywords),)))
    return Group(children=children, own_rows=True, takes_key=False)


def _entry(value: list[Part], cell: str, settings: Settings, resources: ExitStack) -> Tree:
    return _value(value, cell)


def _value(parts: Sequence[Part], cell: str) -> Tree:
    """Return an entry's value. `cell` is what a field has one value for."""
    match parts:
        case [Word("uniform"), Word(text)] if columns.are_numerals(text):
            return _field(columns.numbers([text], Axes()), None)
        case [Word("uniform"), Array() as array]:
            return _field(array, None)
        case [Word("nonuniform"), Array() as array]:
            return _field(array, cell)
        case [Word("nonuniform"), Word("0")]:
            return _field(columns.numbers([], Axes((0,))), cell)
        case [part]:
            return _part(part, cell)
    return _sequence(parts, cell)


def _part(part: Part, cell: str) -> Tree:
    match part:
        case Word() if columns.are_numerals(part.text):
            return columns.numbers([part.text], Axes())
        case Word():
            return strings(columns.texts([part.text], Axes()))
        case Dictionary():
            return _dictionary(part, cell)
        case Bracket():
            return _sequence([part], cell) if _words([part]) else _list(part.items, cell)
        case Ragged():
            named = {"sizes": part.sizes, "values": part.values}
            arrays = {name: columns.held(x, Axes(x.shape), NUMBER) for name, x in named.items()}
            return Group(children=dict(arrays.items()), takes_key=False)
    return part


def _sequence(parts: Sequence[Part], cell: str) -> Tree:
    """Return several parts as a line of text or, if some hold lists of numbers, by position."""
    words = _words(parts)
    if not words:
        return _list(parts, cell)

    def line(settings: Settings, resources: ExitStack) -> Tree:
        text, ignored = " ".join(word.text for word in words), IgnoredText(settings.ignore_text)
        prose = Prose(Spool(resources))
        prose.write(words[0].line, ignored.in_line(text), unmasked=text)
        return replace(prose.lines(), skipped=ignored.note)

    return Deferred(line)


def _list(parts: Sequence[Part], cell: str) -> Group:
    return Group(LIST, children={str(i): _part(part, cell) for i, part in enumerate(parts)})


def _words(parts: Sequence[Part]) -> list[Word]:
    """Return the parts as words and brackets, or nothing if they hold anything else."""
    flat = list(_flattened(parts))
    words = [part for part in flat if isinstance(part, Word)]
    return words if len(words) == len(flat) else []


def _flattened(parts: Sequence[Part]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, Bracket):
            yield part.opening
            yield from _flattened(part.items)
            yield replace(part.opening, text=")" if part.opening.text == "(" else "]")
        else:
            yield part


def _field(array: Array, cell: str | None) -> Field:
    """Return the values of a field. A uniform one has no cells."""
    label = None if cell is None else lambda index: f"{cell} {index[0]}"
    return Field(**vars(replace(_as_floats(array), label=label)), uniform=cell is None)


def _as_floats(array: Array) -> Array:
    """Return printed values as fractions, since OpenFOAM prints 1.0 as 1."""

    def read(block: Block) -> Values:
        values = array.flat(block)
        return values.astype(np.float64) if values.dtype.kind == "i" else values

    return replace(array, read=read) if array.type == NUMBER else array
