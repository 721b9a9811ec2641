"""Parses XML with expat. It expands no entity of the file's own, and opens no other file."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from reprokit.core.errors import ReadError
from reprokit.formats.documents.document import DEEPEST, TOO_DEEP
from reprokit.formats.text.text_files import excerpt, read_text

NAMESPACE = "xmlns"
"""The attribute that holds an element's namespace, where that is not its parent's."""

_BETWEEN = "\x01"
"""Stands between a namespace and a name. XML cannot hold it."""
_OWN_ENTITY = re.compile(r"&(?!(?:lt|gt|amp|quot|apos);)([A-Za-z_][-\w.:]*);")


@dataclass(slots=True)
class Element:
    """An element, by its name without any prefix."""

    name: str
    line: int
    attributes: dict[str, str]
    children: Sequence[Element] = ()
    text: str = ""
    """If it has both text and children, each child stands in it as `<name>`."""


@dataclass
class Document:
    """All that an XML file holds."""

    root: Element
    instructions: list[str]
    """Its processing instructions, and its document type."""
    comments: int


def parse(path: Path) -> Document:
    """Parse a file. Raise a `ReadError` if it is malformed or has entities of its own."""
    return _Parser(unicodedata.normalize("NFC", read_text(path))).document()


class _Parser:
    """Builds the elements from expat's events."""

    def __init__(self, text: str) -> None:
        self._text = text.lstrip()
        self._blank_lines = text.count("\n", 0, len(text) - len(self._text))
        self._content: list[str | Element] = []
        """Each open element, followed by the text and the children that it has so far."""
        self._open: list[tuple[Element, int, str]] = [(Element("", 0, {}), 0, "")]
        """Each with where its own content starts, and its namespace."""
        self._instructions: list[str] = []
        self._comments = 0
        self._expat = expat.ParserCreate(namespace_separator=_BETWEEN)

    def document(self) -> Document:
        parser = self._expat
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._content.append
        parser.ProcessingInstructionHandler = self._instruction
        parser.CommentHandler = self._comment
        parser.StartDoctypeDeclHandler = self._doctype
        parser.EntityDeclHandler = lambda name, *_: _refuse_entity(name)
        try:
            parser.Parse(self._text, True)
        except expat.ExpatError as error:
            line = error.lineno + self._blank_lines
            raise ReadError(
                f"not valid XML at line {line}, {excerpt(self._text, error.lineno, error.offset)}: "
                f"{expat.ErrorString(error.code)}; it may be cut short. Mend it, or compare it "
                "with `reader: text`"
            ) from None
        finally:
            del self._expat  # its handlers hold this object, and with it the whole text
        (root,) = (part for part in self._content if isinstance(part, Element))
        return Document(root, self._instructions, self._comments)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > DEEPEST:
            raise ReadError(TOO_DEEP)
        namespace, name = _split_tag(tag)
        if attributes and _BETWEEN in "".join(attributes):
            attributes = _by_local_names(attributes)
        if namespace != self._open[-1][2]:
            attributes[NAMESPACE] = namespace
        element = Element(name, self._expat.CurrentLineNumber + self._blank_lines, attributes)
        self._content.append(element)
        self._open.append((element, len(self._content), namespace))

    def _end(self, tag: str) -> None:
        element, start, _ = self._open.pop()
        content = self._content[start:]
        del self._content[start:]
        if len(content) == 1 and isinstance(content[0], str):
            element.text = "" if content[0].isspace() else content[0]
            return
        element.children = [part for part in content if isinstance(part, Element)]
        if "".join([part for part in content if isinstance(part, str)]).strip():
            parts = (part if isinstance(part, str) else f" <{part.name}> " for part in content)
            element.text = "".join(parts)

    def _instruction(self, target: str, data: str) -> None:
        self._instructions.append(f"<?{target} {data}?>")

    def _comment(self, text: str) -> None:
        self._comments += 1

    def _doctype(self, name: str, system: str | None, public: str | None, subset: bool) -> None:
        self._instructions.append(" ".join(filter(None, ["<!DOCTYPE", name, public, system])) + ">")
        # Where a DTD might declare it, expat drops an unknown entity without a word.
        entity = _OWN_ENTITY.search(self._text)
        if entity:
            _refuse_entity(entity[1])


@lru_cache(maxsize=1024)
def _split_tag(tag: str) -> tuple[str, str]:
    """Return a tag's namespace and its name."""
    namespace, _, name = tag.rpartition(_BETWEEN)
    return namespace, name


def _refuse_entity(name: str) -> NoReturn:
    raise ReadError(
        f"it declares the entity {name}, and entities are never expanded; `reader: text` compares "
        "the file as it is written"
    )


def _by_local_names(attributes: dict[str, str]) -> dict[str, str]:
    """Name attributes without their namespaces, each of which becomes an attribute too."""
    named = {name: value for name, value in attributes.items() if _BETWEEN not in name}
    for full in sorted(attributes.keys() - named.keys()):
        namespace, _, name = full.rpartition(_BETWEEN)
        if name in named or name == NAMESPACE:
            name = f"{{{namespace}}}{name}"
        named[name], named[f"{NAMESPACE}:{name}"] = attributes[full], namespace
    return named
