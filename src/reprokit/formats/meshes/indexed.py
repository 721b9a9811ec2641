"""Follows VTK's indexes to their data: parallel files, blocks, and series of steps."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from reprokit.core.compare.walk import are_same
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Aliased, Deferred, Group, Node, Tree, constant, opened
from reprokit.formats import indexes
from reprokit.formats.meshes import cells, grids, markup, xdmf, xml_files
from reprokit.formats.meshes.steps import in_steps, step, with_steps
from reprokit.formats.text.text_files import read_text

_OF_PIECES = ("Piece", "Partitions", indexes.PARTITIONED)
_OF_ONE_MESH = (".vtu", ".vtp", ".vti", ".vtr", ".vts", ".vtk")
_DECLARATIONS = "the index's own description of its pieces"


@dataclass(frozen=True)
class Index:
    """An index, with the way to the files that it names."""

    path: Path
    files: Mapping[str, Path]
    at: Callable[[Path], Tree]

    def file(self, name: str) -> Tree:
        return self.at(self.files[os.path.normpath(name)])


def view(
    index: Index,
    kind: str,
    as_text: Node,
    settings: Settings,
    resources: ExitStack,
    *,
    brings_data: bool,
) -> Node:
    """Return an index by its structure, or `as_text` where its files are compared where they lie.

    The text also stays where a rule names a place in it, and for XDMF, whose data files are then
    compared whole. The rule `mesh` overrides all that. Either way, its steps can be rounds.
    """
    if kind not in indexes.FOLLOWED:
        return as_text
    is_text = not brings_data or settings.text_places or settings.ignore_lines
    if settings.mesh or not (is_text or kind == indexes.XDMF):
        return read(index, kind, settings, resources)
    if kind in indexes.WITH_STEPS and isinstance(as_text, Group):
        return with_steps(as_text, partial(read, index, kind, settings, resources))
    return as_text


def read(index: Index, kind: str, settings: Settings, resources: ExitStack) -> Node:
    """Return the data that an index leads to, by its structure and not by the files' names."""
    if kind == indexes.SERIES:
        return _of_series(index)
    if kind == indexes.XDMF:
        return xdmf.read(index.path, index.files)
    root = indexes.parse(index.path)
    top = root.find(kind)
    if top is None:
        raise cells.damaged(f"it has no element {kind}")
    fields: cells.Fields = {}
    if root.find(".//FieldData/*") is not None:
        fields = xml_files.field_data(index.path, markup.scan(index.path), settings)
    if kind in indexes.PARALLEL:
        return _of_parallel(index, top, fields, settings, resources)
    known = {root.tag, kind, "DataSet", "Block", "FieldData", "DataArray", "Array", *_OF_PIECES}
    others = sorted({element.tag for element in root.iter()} - known)
    skipped = f"its elements {', '.join(others)}" if others else None
    own: dict[Name, Tree] = {"field_data": cells.group(fields)} if fields else {}
    if kind == "Collection":
        return in_steps(_steps(index, top), own, skipped)
    blocks = _of_blocks(index, top)
    members: Mapping[Name, Tree] = (
        {"mesh": blocks} if kind == indexes.PARTITIONED else blocks.children
    )
    return Group(children={**members, **own}, own_rows=True, skipped=skipped)


def _of_parallel(
    index: Index, top: Element, fields: cells.Fields, settings: Settings, resources: ExitStack
) -> Node:
    names = [piece.get("Source", "") for piece in top.iter("Piece")]
    if not (names and all(names)):
        raise ReadError("a piece is missing: the index names no file for it; write it again")
    if top.tag not in indexes.PARALLEL_GRIDS or settings.mesh:
        pieces = [Deferred(partial(_with_fields, index.file(name), fields)) for name in names]
        return cells.noted(_pieces(pieces, names), _DECLARATIONS)
    parts, notes = [], {_DECLARATIONS: None}
    for name in names:
        piece = _open_piece(index, name, settings, resources)
        parts += [p._replace(field_data={**fields, **p.field_data}) for p in piece.parts]
        notes |= dict.fromkeys(filter(None, [piece.skipped]))
    return cells.noted(
        grids.tree(parts, xml_files.extent(top.get("WholeExtent", ""))), "; ".join(notes)
    )


def _open_piece(index: Index, name: str, settings: Settings, resources: ExitStack) -> grids.Grid:
    try:
        piece = opened(index.file(name), settings, resources)
    except ReadError as error:
        raise ReadError(f"in its piece {name}: {error}") from None
    if not isinstance(piece, grids.Grid):
        raise ReadError(f"its piece {name} is not a grid: {piece.warning or 'write it again'}")
    return piece


def _pieces(pieces: Sequence[Tree], files: Sequence[str]) -> Node:
    """Return a mesh whose pieces go by their numbers. Rules may also give their files' names."""
    return cells.of_pieces(pieces, [Aliased.of(str(i), name) for i, name in enumerate(files)])


def _with_fields(
    tree: Tree, fields: cells.Fields, settings: Settings, resources: ExitStack
) -> Tree:
    """Add the index's field data to a piece's, which mostly repeats it."""
    if not fields:
        return tree
    piece = opened(tree, settings, resources)
    own = opened(piece.children.get("field_data", Group()), settings, resources)
    members = dict(own.children)
    for name, values in fields.items():
        given = cells.leaf(values)
        held = opened(members.setdefault(name, given), settings, resources)
        if not are_same(held, given, settings):
            members[f"{name} (in the index)"] = given
    return replace(piece, children={**piece.children, "field_data": Group(children=members)})


def _of_blocks(index: Index, element: Element) -> Node:
    """Return the blocks by their names, or else by their numbers."""
    members = [member for member in element if member.tag in ("DataSet", "Block", *_OF_PIECES)]
    if element.tag in _OF_PIECES:
        names = [member.attrib["file"] for member in members if member.get("file")]
        return _pieces([index.file(name) for name in names], names) if names else Group()
    children: dict[Name, Tree] = {}
    for number, member in enumerate(members):
        name = member.get("name") or member.get("index", str(number))
        while name in children or name == "field_data":
            name = f"{name} ({number})"
        if file := member.get("file"):
            children[Aliased.of(name, file)] = index.file(file)
        else:
            children[name] = _of_blocks(index, member)
    return Group(children=children, own_rows=True)


def _steps(index: Index, top: Element) -> list[Group]:
    """Return a step for each time. Its parts are one mesh, unless their names tell them apart."""
    steps: dict[float | None, dict[str, list[Element]]] = {}
    for entry in top.iter("DataSet"):
        if not entry.get("file"):
            raise ReadError("a step is missing: the index names no file for it; write it again")
        name = " ".join(filter(None, [entry.get("group"), entry.get("name")]))
        steps.setdefault(_time(entry.get("timestep")), {}).setdefault(name, []).append(entry)
    return [_step(index, time, parts) for time, parts in steps.items()]


def _step(index: Index, time: float | None, parts: Mapping[str, Sequence[Element]]) -> Group:
    children: dict[Name, Tree] = {}
    for label, entries in parts.items():
        name = f"{label} (mesh)" if label in ("time", "mesh") else label or "mesh"
        files = [entry.attrib["file"] for entry in entries]
        trees = [index.file(file) for file in files]
        numbers = {entry.get("part") for entry in entries}
        if len(files) == 1:
            children[Aliased.of(name, files[0])] = trees[0]
        elif len(numbers) == len(files) and all(f.lower().endswith(_OF_ONE_MESH) for f in files):
            children[name] = _pieces(trees, files)
        else:
            children[name] = _pieces(trees, files).children["pieces"]
    others: dict[Name, Tree] = {
        Attribute(f"{key} of {number}"): constant(TEXT, value)
        for number, entry in enumerate(entry for entries in parts.values() for entry in entries)
        for key, value in entry.items()
        if key not in ("timestep", "group", "name", "part", "file")
    }
    return step(time, {**children, **others})


def _of_series(index: Index) -> Node:
    entries = json.loads(read_text(index.path))["files"]
    names = [str(entry["name"]) for entry in entries]
    steps = [
        step(_time(entry.get("time")), {Aliased.of("mesh", name): index.file(name)})
        for entry, name in zip(entries, names, strict=True)
    ]
    has_more = any(entry.keys() - {"name", "time"} for entry in entries)
    return in_steps(steps, skipped="its keys other than name and time" if has_more else None)


def _time(text: str | float | None) -> float | None:
    if text is None or text == "":
        return None
    try:
        time = float(str(text).lower().replace("d", "e"))
    except ValueError:
        time = math.nan
    if math.isnan(time):
        raise cells.damaged(f"{text!r} is not a valid time")
    return time
