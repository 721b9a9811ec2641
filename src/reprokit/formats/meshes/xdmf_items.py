"""Resolves XDMF's includes and references, and reads its data items at their full precision."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from reprokit.core.blocks import whole
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Values, opened
from reprokit.formats import indexes
from reprokit.formats.meshes.cells import damaged

_DEEPEST = 16
_STEP = re.compile(r"(//?)([\w*]+)((?:\[[^\]]*\])*)")
_EQUALS = re.compile(r"""@(\w+)\s*=\s*["'](.*)["']""")
_JOIN = re.compile(r"JOIN\(\s*\$\d+(\s*,\s*\$\d+)*\s*\)", re.IGNORECASE)
_KINDS = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}


def unsupported(what: str) -> ReadError:
    """Return the error for a part of XDMF that is not read."""
    return ReadError(
        f"{what} cannot be read as a mesh; without `mesh` and `along`, its files are compared whole"
    )


def word(element: Element, *keys: str, default: str = "") -> str:
    """Return the first of these attributes that an element has, in lower case."""
    return next((element.attrib[key] for key in keys if key in element.attrib), default).lower()


def shape_of(element: Element, *keys: str) -> tuple[int, ...]:
    """Parse an attribute that gives dimensions."""
    try:
        return tuple(map(int, word(element, *keys).split()))
    except ValueError:
        raise damaged(f"{word(element, *keys)!r} is not a list of dimensions") from None


class Document:
    """An XDMF file, with the files that it includes."""

    def __init__(self, path: Path, files: Mapping[str, Path]) -> None:
        self._homes: dict[Element, tuple[Element, Mapping[str, Path]]] = {}
        """For each element, the root of its file and the files which that names."""
        self._included: dict[Path, Element] = {}
        self.root = self._load(path, files)

    def _load(self, path: Path, files: Mapping[str, Path]) -> Element:
        root = indexes.parse(path)
        self._homes |= dict.fromkeys(root.iter(), (root, files))
        return root

    def children(self, element: Element, depth: int = 0) -> list[Element]:
        """Return an element's children, with what each include or reference stands for."""
        return [found for child in element for found in self._resolved(child, depth)]

    def _resolved(self, element: Element, depth: int) -> list[Element]:
        if depth > _DEEPEST:
            raise damaged("its includes or references run in a circle")
        root, files = self._homes[element]
        if element.tag.rpartition(":")[2] == "include":
            if element.get("href"):
                root = self._include(files[os.path.normpath(element.attrib["href"])])
            pointer = element.get("xpointer")
        elif "Reference" in element.attrib:
            is_text = word(element, "Reference") == "xml"
            pointer = (element.text or "") if is_text else element.attrib["Reference"]
        else:
            return [element]
        targets = [root] if pointer is None else _pointed_at(root, pointer.strip())
        if not targets:
            raise damaged(f"{pointer} leads nowhere")
        return [found for target in targets for found in self._resolved(target, depth + 1)]

    def _include(self, path: Path) -> Element:
        if path not in self._included:
            self._included[path] = self._load(path, indexes.named_in_xml(path, path.parent))
        return self._included[path]

    def arrays(self, element: Element, depth: int = 0) -> list[Values]:
        """Read the data items right below an element."""
        if depth > _DEEPEST:
            raise damaged("its data items run in a circle")
        items = [item for item in self.children(element) if item.tag != "Information"]
        if others := {item.tag for item in items} - {"DataItem", "DataStructure"}:
            raise unsupported(f"{min(others)} in {element.tag}")
        return [self._item(item, depth) for item in items]

    def _item(self, item: Element, depth: int) -> Values:
        kind = word(item, "ItemType", "Type", default="uniform")
        shape = shape_of(item, "Dimensions")
        function = item.get("Function", "").strip()
        if kind == "hyperslab":
            selection, values = self.arrays(item, depth + 1)
            starts, strides, counts = selection.astype(np.int64).reshape(3, -1).tolist()
            steps = zip(starts, strides, counts, strict=True)
            values = values[tuple(slice(i, i + step * n, step) for i, step, n in steps)]
        elif kind == "function" and _JOIN.fullmatch(function):
            parts = self.arrays(item, depth + 1)
            values = np.stack([parts[int(i)].ravel() for i in re.findall(r"\d+", function)], -1)
        elif kind == "uniform" or kind in _KINDS:
            values = self._stored(item, shape)
        else:
            raise unsupported(f"a data item of the kind {kind} {function}".strip())
        if shape and values.size != math.prod(shape):
            raise damaged(f"a data item has {values.size:,} values for the dimensions {shape}")
        return values.reshape(shape or values.shape)

    def _stored(self, item: Element, shape: tuple[int, ...]) -> Values:
        storage, text = word(item, "Format", default="xml"), (item.text or "").strip()
        number = word(item, "NumberType", "DataType", "Type", default="float")
        kind, files = _KINDS.get(number, "f"), self._homes[item][1]
        if storage == "xml":
            try:
                return np.array(text.split(), f"{kind}8")  # the default precision would round it
            except (ValueError, OverflowError) as error:
                raise damaged(f"a data item is not all numbers ({error})") from None
        if storage == "hdf":
            file = indexes.heavy_file(text)
            return _dataset(files[os.path.normpath(file)], text.partition(f"{file}:")[2].strip())
        if storage != "binary" or word(item, "Compression", default="raw") != "raw":
            raise unsupported(f"data in the format {storage} {word(item, 'Compression')}".strip())
        order = {"big": ">", "little": "<"}.get(word(item, "Endian"), "=")
        width = "1" if number.endswith("char") else item.get("Precision", "4")
        path, offset = files[os.path.normpath(text)], int(item.get("Seek", "0"))
        return np.fromfile(path, order + kind + width, math.prod(shape), offset=offset)


def _dataset(path: Path, place: str) -> Values:
    """Read a dataset by HDF5's reader, which finds those that are damaged or lack their sources."""
    from reprokit.formats.hdf5 import reader

    settings = Settings(follow_links=True)
    with ExitStack() as resources:
        node = opened(reader.read(path, settings, resources), settings, resources)
        for name in filter(None, place.split("/")):
            if name not in node.children:
                raise ReadError(f"its data {place} is missing from {path.name}; write it again")
            node = opened(node.children[name], settings, resources)
        if not (isinstance(node, Array) and node.numeric):
            raise unsupported(f"{place} in {path.name}, which is not an array of numbers,")
        if not node.size:
            return np.empty(node.shape, node.type)
        return np.array(node.flat(whole(node.shape))).reshape(node.shape)


def _pointed_at(root: Element, pointer: str) -> list[Element]:
    """Follow an XPointer or an XPath, of the simple kinds that writers of XDMF use."""
    if positions := re.fullmatch(r"element\(((?:/\d+)+)\)", pointer):
        pointer = re.sub(r"/(\d+)", r"/*[\1]", positions[1])
    path = re.sub(r"^xpointer\((.*)\)$", r"\1", pointer).strip()
    if not path or _STEP.sub("", path):
        raise unsupported(f"the path {pointer}")
    above = Element("")
    above.append(root)
    found = [above]
    for slashes, tag, predicates in _STEP.findall(path):
        parents = found if slashes == "/" else [below for one in found for below in one.iter()]
        found = []
        for parent in dict.fromkeys(parents):
            children = [child for child in parent if tag in ("*", child.tag)]
            for predicate in re.findall(r"\[([^\]]*)\]", predicates):
                children = _filtered(children, predicate.strip())
            found += children
    return found


def _filtered(elements: list[Element], predicate: str) -> list[Element]:
    if predicate.isdecimal():
        return elements[int(predicate) - 1 : int(predicate)]
    if equals := _EQUALS.fullmatch(predicate):
        return [element for element in elements if element.get(equals[1]) == equals[2]]
    if re.fullmatch(r"self::\w+(\s+or\s+self::\w+)*", predicate):
        tags = re.findall(r"self::(\w+)", predicate)
        return [element for element in elements if element.tag in tags]
    raise unsupported(f"the condition [{predicate}]")
