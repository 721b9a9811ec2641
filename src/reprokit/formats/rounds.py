"""Divides one file into rounds: a log at the lines that start one, and XML by an element's name."""

from __future__ import annotations

import os
import re
import tempfile
import weakref
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Tree, later
from reprokit.formats import indexes
from reprokit.formats.documents import xml, xml_parser
from reprokit.formats.io import compression
from reprokit.formats.registry import BUILT_IN, recognise
from reprokit.formats.text import extract, logs
from reprokit.formats.text.text_files import LONGEST_LINE, WantedLines, weight_of_binary

_PIECE = 1 << 20


class Part(NamedTuple):
    """One round of a file."""

    name: str
    line: int
    tree: Tree


class Division(NamedTuple):
    """A file's rounds in their order, and all of it that belongs to none."""

    rounds: list[Part]
    rest: Tree


def of_xml(path: Path, element: str) -> Division | None:
    """Make a round of each element of this name, from 0. None if the file is not XML."""
    if not path.is_file():
        return None
    with ExitStack() as resources:
        plain = compression.unpacked(path, resources)
        if recognise(plain) is not BUILT_IN["xml"] or indexes.is_vtk_or_xdmf(plain):
            return None
        rest, parts = xml.split(xml_parser.parse(plain), element)
    rounds = [
        Part(str(i), part.root.line, later(xml.tree_of, part)) for i, part in enumerate(parts)
    ]
    return Division(rounds, later(xml.tree_of, rest))


class _Start(NamedTuple):
    """Where a stretch of a log begins."""

    name: str
    line: int
    offset: int


def of_log(path: Path, starts: str) -> Division:
    """Start a round at each line that matches. The group `round` names it; else they count from 0.

    A line that gives the name of the round that it stands in starts no new one.
    """
    expression, log = re.compile(starts), _Log(path.name)
    found = [_Start("", 1, 0)]
    with ExitStack() as resources:
        plain = compression.unpacked(path, resources)
        lines, binary = WantedLines(plain, ()), 0.0
        for line in lines.all(LONGEST_LINE):
            binary += weight_of_binary(line)
            match = expression.search(line.removesuffix("\n"))
            if match:
                name = _name(match, len(found) - 1, lines.number)
                if name != found[-1].name:
                    found.append(_Start(name, lines.number, log.size))
            log.append(line)
        if binary > plain.stat().st_size:
            raise ReadError("it is not text, so `starts` cannot divide it")
    rest, *rounds = (
        Part(start.name, start.line, Deferred(partial(log.read, start, stop.offset)))
        for start, stop in pairwise([*found, _Start("", 0, log.size)])
    )
    return Division(rounds, rest.tree)


def _name(match: re.Match[str], count: int, line: int) -> str:
    if "round" not in match.re.groupindex:
        return str(count)
    name = (match["round"] or "").strip()
    if not name:
        raise ReadError(f"the group `round` of `starts` captures nothing in line {line}")
    return name


class _Log:
    """A log's text in scratch storage, for as long as a round may be read from it."""

    def __init__(self, name: str) -> None:
        self.size = 0
        self._name = name
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, line: str) -> None:
        self.size += self._file.write(line.encode())

    def read(self, start: _Start, stop: int, settings: Settings, resources: ExitStack) -> Tree:
        """Return a stretch as a tree, whose lines keep their numbers."""
        path = self._copy(start.offset, stop, resources)
        if not settings.extract:
            return logs.read(path, settings, resources, first_line=start.line)
        if not start.name:  # a pattern need not capture something in each round, but it must in one
            extract.read(self._copy(0, self.size, resources), settings, resources)
        lines = WantedLines(path, settings.ignore_lines, settings.ignore_text, start.line)
        return extract.series(lines, settings, resources, required=False)

    def _copy(self, start: int, stop: int, resources: ExitStack) -> Path:
        self._file.flush()
        path = Path(resources.enter_context(tempfile.TemporaryDirectory()), self._name)
        with path.open("wb") as copy:
            for offset in range(start, stop, _PIECE):
                copy.write(os.pread(self._file.fileno(), min(_PIECE, stop - offset), offset))
        return path
