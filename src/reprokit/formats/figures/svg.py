"""Reads SVG as XML, without its date and with its generated ids numbered in their order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree, joined_notes, opened
from reprokit.formats.documents import xml
from reprokit.formats.documents.xml_parser import Element, parse

_ROOT = re.compile(rb"\s*(?:(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*>)\s*)*+<svg[\s>]", re.DOTALL)
_REFERENCE = re.compile(r"""(url\(\s*["']?#)([^"')\s]+)""")
_RANDOM = re.compile(r"[0-9a-f]{6}")
_COUNTED = re.compile(r"(?:surface|image|source-|compositing-group-)[0-9]+")
"""Cairo counts the surfaces of a whole process."""
_NAMED_FOR_NOTHING = ("defs", "image", "clipPath")
"""Elements that plotting libraries give an id although nothing may refer to it."""


def claims(path: Path, head: bytes) -> bool:
    """Tell whether the root of an XML file is `svg`."""
    return bool(_ROOT.match(head))


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group that holds the root element."""
    document = parse(path)
    aside = []
    if not settings.all_attributes:
        if _drop_origin(document.root):
            aside.append("its date and the program that drew it")
        if _number_ids(document.root):
            aside.append("the spelling of generated ids")
    node = opened(xml.tree_of(document), settings, resources)
    note = f"{', '.join(aside)} (all_attributes compares them)" if aside else None
    return replace(node, skipped=joined_notes(note, node.skipped))


def _elements(element: Element) -> Iterator[Element]:
    yield element
    for child in element.children:
        yield from _elements(child)


def _drop_origin(root: Element) -> bool:
    """Remove the metadata's date and creator. Return whether there were any."""
    dropped = False
    for metadata in (child for child in root.children if child.name == "metadata"):
        for element in _elements(metadata):
            kept = [child for child in element.children if child.name not in ("date", "creator")]
            dropped = dropped or len(kept) < len(element.children)
            element.children = kept
    return dropped


def _number_ids(root: Element) -> bool:
    """Rename the generated ids, and what refers to them. Return whether there were any."""
    elements = list(_elements(root))
    used = {name for element in elements for name in _references(element)}
    defined = (
        child for element in elements if element.name == "defs" for child in element.children
    )
    used |= {child.attributes.get("id", "") for child in defined}
    styles = " ".join(element.text for element in elements if element.name == "style")
    names: dict[str, str] = {}
    for element in elements:
        name = element.attributes.get("id", "")
        is_random = _RANDOM.search(name) and (name in used or element.name in _NAMED_FOR_NOTHING)
        if (is_random or _COUNTED.fullmatch(name)) and f"#{name}" not in styles:
            element.attributes["id"] = names.setdefault(name, f"(generated id_{len(names) + 1})")
    for element in elements:
        for key, value in element.attributes.items():
            if key == "href" and value.startswith("#"):
                element.attributes[key] = "#" + names.get(value[1:], value[1:])
            elif "url(" in value:
                element.attributes[key] = _REFERENCE.sub(
                    lambda x: x[1] + names.get(x[2], x[2]), value
                )
    return bool(names)


def _references(element: Element) -> Iterator[str]:
    for key, value in element.attributes.items():
        if key == "href" and value.startswith("#"):
            yield value[1:]
        yield from (found[2] for found in _REFERENCE.finditer(value))
