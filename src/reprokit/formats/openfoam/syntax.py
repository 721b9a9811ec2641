"""Parses OpenFOAM's dictionaries. Macros and directives are kept as they are, and never run."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, replace
from mmap import mmap
from typing import NoReturn

import numpy as np

from reprokit.core.blocks import Block, whole
from reprokit.core.errors import ReadError
from reprokit.core.tree import Array, Values
from reprokit.formats.documents import columns
from reprokit.formats.documents.columns import Axes
from reprokit.formats.openfoam import lists
from reprokit.formats.openfoam.header import BLANKS
from reprokit.formats.openfoam.lists import Ragged
from reprokit.formats.text.encodings import decode_eight_bit

DEEPEST = 100
MOST_REPEATS = 1 << 30

_BLANKS = re.compile(BLANKS, re.DOTALL)
_TOKEN = re.compile(
    rb'"(?:[^"\\]|\\.)*+"|#\{.*?#\}|\$\{[^{}]*\}|[(){}\[\];]'
    rb'|(?:[^\x00-\x20(){}\[\];"/]|/(?![/*]))++',
    re.DOTALL,
)
_ARGUMENTS = re.compile(rb'\([^\x00-\x20{};"]*')
_TYPED = re.compile(rf"List<({'|'.join(lists.WIDTHS)})>")
_CLASS = re.compile(rf"({'|'.join(lists.WIDTHS)})(?:List|Field)")
_CLOSING = {"(": ")", "[": "]"}


class NotUnderstood(Exception):
    """The file may be whole, but has something that this parser does not know."""


@dataclass(frozen=True)
class Word:
    """A word, a number or a string."""

    text: str
    line: int


@dataclass(frozen=True)
class Bracket:
    """What stands between round or square brackets."""

    opening: Word
    items: list[Part]


@dataclass(frozen=True)
class Entry:
    """A keyword with its value. At the top of a file, a list needs no keyword."""

    keyword: str | None
    value: list[Part]


@dataclass(frozen=True)
class Dictionary:
    """Entries between braces, or a list of named dictionaries."""

    entries: list[Entry]
    is_list: bool = False

    def word(self, keyword: str) -> str:
        """Return the value of an entry that is one word or string, or else nothing."""
        for entry in self.entries:
            if entry.keyword == keyword and entry.value and isinstance(entry.value[0], Word):
                return entry.value[0].text.strip('"')
        return ""


Part = Word | Bracket | Dictionary | Array | Ragged


class Parser:
    """Reads a file's header, and then its body."""

    def __init__(self, data: mmap) -> None:
        self.is_binary = False
        self._data = data
        self._position = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
        self._line = 1
        self._arch = ""
        self._depth = 0

    def header(self) -> Dictionary:
        if (self._take().text, self._take().text) != ("FoamFile", "{"):
            raise ReadError("it does not start with `FoamFile`; name another `reader`")
        header = self._dictionary()
        self.is_binary, self._arch = header.word("format") == "binary", header.word("arch")
        return header

    def body(self, file_class: str) -> Dictionary:
        """Read to the end. The class of the file tells what its lists without a keyword hold."""
        known = _CLASS.fullmatch("labelList" if file_class == "faceCompactList" else file_class)
        entries = []
        while first := self._peek():
            if first == b"(" or first.isdigit():
                entries.append(Entry(None, self._list(self._take(), known[1] if known else None)))
            elif entry := self._entry(self._take()):
                entries.append(entry)
        return Dictionary(entries)

    def _fail(self, problem: str) -> NoReturn:
        raise ReadError(
            f"{problem} at line {self._line}, so it is cut short or damaged; write it again, or "
            "compare it with `reader: text`"
        )

    def _move(self, position: int) -> None:
        self._line += self._data[self._position : position].count(b"\n")
        self._position = position

    def _peek(self) -> bytes:
        """Move to the next token and return its first byte, or nothing at the end."""
        blanks = _BLANKS.match(self._data, self._position)
        assert blanks
        self._move(blanks.end())
        return self._data[self._position : self._position + 1]

    def _take(self) -> Word:
        if not self._peek():
            self._fail("it ends inside an entry")
        start, line = self._position, self._line
        token = _TOKEN.match(self._data, start)
        if not token:
            if self._data[start : start + 1] in b'"/' and not self.is_binary:
                self._fail("a string or a comment is never closed")
            raise NotUnderstood
        end = token.end()
        if token[0][:1].isalpha() and not token[0].endswith(b">"):
            end += _balanced(_ARGUMENTS.match(self._data, end))  # as in div(phi,U)
        self._move(end)
        return Word(" ".join(_decoded(self._data[start:end]).split()), line)

    def _dictionary(self) -> Dictionary:
        """Read the entries after an opening brace."""
        entries = []
        while (keyword := self._take()).text != "}":
            if entry := self._entry(keyword):
                entries.append(entry)
        return Dictionary(entries)

    def _entry(self, keyword: Word) -> Entry | None:
        """Read the value of a keyword. A stray semicolon is no entry."""
        if keyword.text == ";":
            return None
        if keyword.text in ("{", "}", "(", ")", "[", "]"):
            raise NotUnderstood
        value: list[Part] = []
        if keyword.text.startswith("#"):  # a directive ends with its line
            while self._peek() not in b";}" and self._line == keyword.line:
                value += self._part(self._take())
        elif self._peek() == b"{":
            value += self._part(self._take())
        elif not (keyword.text.startswith("$") and self._peek() in b"}"):
            while (word := self._take()).text != ";":
                value += self._part(word)
        return Entry(keyword.text, value)

    def _part(self, word: Word) -> list[Part]:
        """Read what starts with a word: mostly one part, but a number and a list may be two."""
        if word.text in ("}", ")", "]"):
            raise NotUnderstood
        typed = _TYPED.fullmatch(word.text)
        if typed and self._peek().isdigit():
            return self._list(self._take(), typed[1])
        if word.text in _CLOSING or (_is_count(word) and self._peek() in (b"(", b"{")):
            return self._list(word, None)
        if word.text != "{":
            return [word]
        self._enter()
        dictionary = self._dictionary()
        self._depth -= 1
        return [dictionary]

    def _enter(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST:
            raise NotUnderstood

    def _list(self, first: Word, item: str | None) -> list[Part]:
        """Read a list that starts with its bracket or its length. `item` is its type, if known."""
        if first.text in _CLOSING:
            return [self._bracket(first)]
        if not _is_count(first):
            raise NotUnderstood
        count = int(first.text)
        if not count and self._peek() != b"(":
            return [columns.numbers([], Axes((0,)))]
        opening = self._take()
        if opening.text == "{":
            return [self._repeated(count)]
        if opening.text != "(":
            raise NotUnderstood
        if item and count and self.is_binary:
            return [self._binary(count, item)]
        content = self._bracket(opening)
        if _length(content) == count:
            return [content]
        if self.is_binary:
            raise NotUnderstood
        if item:
            self._fail(f"a list of {count:,} items has {_length(content):,}")
        return [first, content]

    def _binary(self, count: int, item: str) -> Part:
        if re.search(r"=(?!32\b|64\b)", self._arch):
            raise NotUnderstood
        found = lists.binary(self._data, self._position, count, item, self._arch)
        if self._data[found.end : found.end + 1] != b")":
            self._fail(f"a binary list of {count:,} items does not end where it should")
        self._position = found.end + 1
        return found.content

    def _repeated(self, count: int) -> Array:
        """Read the rest of `3{0.5}`, which stands for three equal items."""
        word = self._take()
        item = self._bracket(word) if word.text == "(" else word
        if isinstance(item, Word) and columns.are_numerals(item.text):
            item = columns.numbers([item.text], Axes())
        if not isinstance(item, Array) or self._take().text != "}" or count > MOST_REPEATS:
            raise NotUnderstood
        value, shape = item.flat(whole(item.shape)).reshape(item.shape), (count, *item.shape)

        def read(block: Block) -> Values:
            return np.broadcast_to(value, shape)[block.slices].copy()

        return replace(item, shape=shape, read=read)

    def _bracket(self, opening: Word) -> Part:
        """Read what follows an opening bracket."""
        found = lists.printed(self._data, self._position) if opening.text == "(" else None
        if found:
            self._move(found.end + 1)
            return found.content
        self._enter()
        items: list[Part] = []
        while (word := self._take()).text != _CLOSING[opening.text]:
            items += self._part(word)
        self._depth -= 1
        return _simplified(Bracket(opening, items))


def _simplified(bracket: Bracket) -> Part:
    """Return numbers as an array, and a list of named dictionaries as one dictionary."""
    items = bracket.items
    words = [item.text for item in items if isinstance(item, Word)]
    if len(words) == len(items) and columns.are_numerals(" ".join(words)):
        return columns.numbers(words, Axes((len(words),)))
    entries = [
        Entry(name.text, [content])
        for name, content in zip(items[::2], items[1::2], strict=False)
        if isinstance(name, Word) and isinstance(content, Dictionary)
    ]
    return Dictionary(entries, is_list=True) if 2 * len(entries) == len(items) else bracket


def _length(part: Part) -> int:
    match part:
        case Array():
            return part.shape[0]
        case Ragged():
            return len(part.sizes)
        case Dictionary():
            return len(part.entries)
        case Bracket():
            return len(part.items)
    return 1


def _is_count(word: Word) -> bool:
    return word.text.isascii() and word.text.isdigit() and len(word.text) < 19


def _balanced(arguments: re.Match[bytes] | None) -> int:
    """Return how many bytes it takes to close the first bracket, or 0 if none does."""
    depth = 0
    for length, byte in enumerate(arguments[0] if arguments else b"", 1):
        depth += {ord("("): 1, ord(")"): -1}.get(byte, 0)
        if not depth:
            return length
    return 0


def _decoded(token: bytes) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        return decode_eight_bit(token)
