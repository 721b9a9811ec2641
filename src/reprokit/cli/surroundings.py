"""Finds what the command of `reprokit check` takes from its surroundings, and changes there."""

from __future__ import annotations

import glob
import os
import re
import select
import shlex
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from reprokit.audit.tracking import file_stamps
from reprokit.core.errors import UsageError

_PROGRAMS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")
_MOST_WATCHED = 20_000


class Command:
    """A typed command, as a line for bash, with the files that it names."""

    def __init__(self, words: Sequence[str], results: Path) -> None:
        self.inputs: dict[str, str] = {}
        """The path of each file that is to be copied, by its name in a run's folder."""
        self.outside: list[str] = []
        """The paths that it names, and that every run shares."""
        self.is_line = len(words) == 1 and not os.path.exists(words[0])
        """Whether it was given as one quoted line for bash."""
        self._results = results.resolve()
        if self.is_line:
            for position, word in enumerate(_split(words[0])):
                self._placed(word, first=position == 0)
            self.text = words[0]
        else:
            placed = [self._placed(word, first=i == 0) for i, word in enumerate(words)]
            self.text = " ".join(x if x == "{launcher}" else shlex.quote(x) for x in placed)
        self.runs_module = bool(re.search(r"python[\d.]* (-\w+ )*-m ", self.text))
        """Whether it has `python -m`, which looks for the module in the working directory."""

    def add_input(self, path: str) -> None:
        """Add a file to the inputs: under its own path if that lies below, or else its name."""
        if _is_below(path):
            name = os.path.normpath(path)
        else:
            name = os.path.basename(os.path.abspath(path))
        self.inputs.setdefault(name, path)

    def _placed(self, word: str, *, first: bool) -> str:
        """Note the file that a word names, and return the word as a run must have it."""
        key, equals, path = ("", "", word) if os.path.exists(word) else word.rpartition("=")
        if (first and "/" not in word) or self._results.is_relative_to(Path(path).resolve()):
            return word
        if not _is_below(path):
            self.outside.append(path)
        if not first and _is_below(path) and not _is_program(path):
            # Many programs are given a stem, as in `ccx beam` for beam.inp.
            for sibling in sorted(filter(os.path.isfile, glob.glob(f"{glob.escape(path)}.*"))):
                self.add_input(sibling)
        if os.path.isabs(path) or not os.path.exists(path):
            return word
        if not _is_below(path) or (_is_program(path) and not self.is_line):
            return key + equals + os.path.abspath(path)
        self.add_input(os.path.normpath(path))
        return word


def _split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError as error:
        raise UsageError(f"the command cannot be read as a line for bash: {error}") from None


def _is_program(path: str) -> bool:
    """Say whether a file is a program, which runs where it is, beside its libraries."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith(".py") or file.read(4).startswith(_PROGRAMS)


def _is_below(path: str) -> bool:
    """Say whether a path is relative, and leads below the working directory."""
    return not os.path.isabs(path) and os.path.normpath(path).split("/")[0] not in (".", "..")


def standard_input() -> bytes:
    """Read what the shell gives reprokit in `reprokit check -- solver <input`, if anything."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return b""
    if not (stat.S_ISREG(mode) or (stat.S_ISFIFO(mode) and select.select([0], [], [], 0.2)[0])):
        return b""
    with open(0, "rb", closefd=False) as file:
        return file.read()


def survey(paths: Iterable[str], results: Path) -> dict[str, str]:
    """Stamp the files at or below these paths.

    Files that this shell session has open are left out, such as a log of this very command.
    """
    found: dict[str, str] = {}
    for path in map(os.path.abspath, paths):
        below = file_stamps.visible(path, [str(results)]) if os.path.isdir(path) else [path]
        files = (file for file in islice(below, _MOST_WATCHED) if os.path.isfile(file))
        found |= {file: file_stamps.stamp(file) for file in files}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == os.getsid(0):
                for opened in process.open_files():
                    found.pop(opened.path, None)
    return found
