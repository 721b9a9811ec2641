"""Reads PDF with pypdf, as the objects that its pages and its catalog lead to."""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pypdf import PdfReader, generic

from reprokit.core.errors import ReadError, explain
from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, NUMBER, TEXT, Array, Group, Tree, constant
from reprokit.formats.figures.pdf_drawing import operations
from reprokit.formats.io import raw

STREAM = Item("(stream)")

_ORIGIN = ("CreationDate", "ModDate", "LastModified", "Creator", "Producer", "PTEX.Fullbanner")
_ORIGIN_IN_XMP = re.compile(
    rb'((?:xmp:(?:\w+Date|CreatorTool)|xmpMM:\w+ID|pdf:Producer)(?:>|=["\']))[^<"\']*'
    rb"|<dc:date>.*?</dc:date>",
    re.DOTALL,
)
_SUBSET = re.compile(r"^/[A-Z]{6}\+")
"""The tag before the name of a font of which only part is embedded. Some writers draw it by lot."""
_STORAGE = ("Length", "Filter", "DecodeParms", "DL")
_PICTURE_FILTERS = ("DCTDecode", "JPXDecode", "CCITTFaxDecode", "JBIG2Decode")
_ANOTHER_FILE = re.compile(rb"%%EOF.{0,1024}?%PDF-", re.DOTALL)
_ASIDE = "its dates, its generated ids and the program that wrote it (all_attributes compares them)"


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the pages, the catalog and the document's information."""
    content = path.read_bytes()
    if not (content.startswith(b"%PDF-") and content.rstrip(b"\0\t\n\r ").endswith(b"%%EOF")):
        raise ReadError("it is damaged, cut short or not PDF; write it again")
    if _ANOTHER_FILE.search(content):
        return raw.undecoded(path, resources, "it holds several PDF files end to end")
    try:
        with _complaints_raised():
            reader = PdfReader(path)
            return _Objects(keeps_origin=settings.all_attributes).tree(reader)
    except Exception as error:
        return raw.undecoded(path, resources, f"pypdf cannot read all of it ({explain(error)})")


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """Raise if pypdf has logged a warning. It does so where it passes over what it cannot read."""
    complaints: list[logging.LogRecord] = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = complaints.append  # type: ignore[assignment, method-assign]
    logger = logging.getLogger("pypdf")
    level = logger.level
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    if complaints:
        raise ReadError(complaints[0].getMessage())


class _Objects:
    """Puts each object at the first place that leads to it, so that its number does not count."""

    def __init__(self, *, keeps_origin: bool) -> None:
        self._keeps_origin = keeps_origin
        self._places: dict[int, str] = {}
        self._pending: deque[tuple[dict[Name, Tree], Name, Any, str]] = deque()

    def tree(self, reader: Any) -> Group:
        catalog = dict(reader.root_object.items())
        del catalog["/Pages"]  # pypdf gives each page what it inherits from there
        pages = {}
        for number, page in enumerate(reader.pages, 1):
            self._places[page.indirect_reference.idnum] = f"pages/{number}"
            pages[str(number)] = {key: page.raw_get(key) for key in page if key != "/Parent"}
            if "/Contents" in page:
                pages[str(number)]["/Contents"] = operations(_drawn(page["/Contents"]))
        top = {"pages": pages, "catalog": catalog, "info": reader.trailer.get("/Info", {})}
        if self._keeps_origin:
            top["ID"] = reader.trailer.get("/ID")
        children = self._later(top, "")
        while self._pending:
            siblings, name, value, place = self._pending.popleft()
            siblings[name] = self._node(value, place)
        return Group(children=children, skipped=None if self._keeps_origin else _ASIDE)

    def _later(self, entries: dict[str, Any], place: str) -> dict[Name, Tree]:
        """Return the children of a group, which are filled in once their turn has come."""
        children: dict[Name, Tree] = {}
        for key in sorted(entries):
            name = key.removeprefix("/")
            is_date = name == "M" and str(entries[key]).startswith("D:")
            if self._keeps_origin or not (name in _ORIGIN or is_date):
                self._pending.append((children, name, entries[key], f"{place}/{name}".lstrip("/")))
        return children

    def _node(self, value: Any, place: str) -> Tree:
        if isinstance(value, generic.IndirectObject):
            number, value = value.idnum, value.get_object()
            if isinstance(value, dict | list) and self._places.setdefault(number, place) != place:
                return constant("reference", self._places[number])
        match value:
            case generic.StreamObject():
                return self._stream(value, place)
            case dict():
                return Group(children=self._later(dict(value.items()), place), own_rows=True)
            case list() if value and all(isinstance(item, int | float) for item in value):
                numbers = np.array(value, np.float64)
                return Array(numbers.shape, NUMBER, lambda block: numbers[block.slices])
            case list():
                items = {str(position): item for position, item in enumerate(value)}
                return Group(LIST, children=self._later(items, place))
            case int() | float():
                return Array((), NUMBER, lambda _: np.asarray(float(value)))
            case generic.NameObject():
                return constant(
                    "name", str(value) if self._keeps_origin else _SUBSET.sub("/", value)
                )
            case str():
                return constant(TEXT, str(value))
            case bytes():
                return constant("bytes", bytes(value))
            case generic.BooleanObject():
                return constant("bool", value.value)
            case generic.NullObject() | None:
                return constant("null", None)
        drawing: Tree = value
        return drawing

    def _stream(self, stream: Any, place: str) -> Tree:
        is_encoded = any(name in str(stream.get("/Filter")) for name in _PICTURE_FILTERS)
        unwanted = ("Length",) if is_encoded else _STORAGE
        entries = {key: value for key, value in stream.items() if key[1:] not in unwanted}
        children, data = self._later(entries, place), stream.get_data()
        if stream.get("/Type") == "/Metadata" and not self._keeps_origin:
            data = _ORIGIN_IN_XMP.sub(rb"\1", data)
        if stream.get("/Subtype") == "/Form" or "/PaintType" in stream or "/CharProcs/" in place:
            children[STREAM] = operations(data)
        else:
            values = np.frombuffer(data, np.uint8)
            children[STREAM] = Array(values.shape, "byte", lambda block: values[block.slices])
        return Group(children=children, own_rows=True)


def _drawn(contents: Any) -> bytes:
    """Return what a page draws, which may lie in several streams."""
    streams = contents if isinstance(contents, list) else [contents]
    return b"\n".join(stream.get_object().get_data() for stream in streams)
