"""Parses XML with expat. It expands no entity of the file's own, and opens no other file."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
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
    children: list[Element] = field(default_factory=list)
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
        self._open = [Element("", 0, {})]
        self._namespaces = [""]
        self._contents: list[list[str | Element]] = [[]]
        self._instructions: list[str] = []
        self._comments = 0
        self._expat = expat.ParserCreate(namespace_separator=_BETWEEN)

    def document(self) -> Document:
        parser = self._expat
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = lambda text: self._contents[-1].append(text)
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
        return Document(self._open[0].children[0], self._instructions, self._comments)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) > DEEPEST:
            raise ReadError(TOO_DEEP)
        namespace, _, name = tag.rpartition(_BETWEEN)
        if attributes and _BETWEEN in "".join(attributes):
            attributes = _by_local_names(attributes)
        if namespace != self._namespaces[-1]:
            attributes[NAMESPACE] = namespace
        element = Element(name, self._expat.CurrentLineNumber + self._blank_lines, attributes)
        self._open[-1].children.append(element)
        self._contents[-1].append(element)
        self._open.append(element)
        self._namespaces.append(namespace)
        self._contents.append([])

    def _end(self, tag: str) -> None:
        element, content = self._open.pop(), self._contents.pop()
        self._namespaces.pop()
        if any(isinstance(part, str) and not part.isspace() for part in content):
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


def _refuse_entity(name: str) -> NoReturn:
    raise ReadError(
        f"it has an entity of its own, {name}, and those are never expanded; "
        "`reader: text` compares the file as it is written"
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
