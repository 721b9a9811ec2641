"""What a command typed for `reprokit check` takes from its surroundings, and leaves there."""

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
    """With the files that it names, by the places that they get in a run's folder."""

    def __init__(self, words: Sequence[str], results: Path) -> None:
        self.inputs: dict[str, str] = {}
        self.outside: list[str] = []
        """The paths that it names, and that every run shares."""
        self.is_line = len(words) == 1 and not os.path.exists(words[0])
        self._results = results.resolve()
        if self.is_line:
            for position, word in enumerate(_split(words[0])):
                self._placed(word, first=not position)
            self.text = words[0]
        else:
            placed = [self._placed(word, first=not i) for i, word in enumerate(words)]
            self.text = " ".join(x if x == "{launcher}" else shlex.quote(x) for x in placed)
        self.imports = bool(re.search(r"python[\d.]* (-\w+ )*-m ", self.text))

    def bring(self, path: str) -> None:
        name = (
            os.path.normpath(path) if _is_below(path) else os.path.basename(os.path.abspath(path))
        )
        self.inputs.setdefault(name, path)

    def _placed(self, word: str, *, first: bool) -> str:
        key, equals, path = ("", "", word) if os.path.exists(word) else word.rpartition("=")
        if (first and "/" not in word) or self._results.is_relative_to(Path(path).resolve()):
            return word
        if not _is_below(path):
            self.outside.append(path)
        if not first and _is_below(path) and not _is_program(path):
            # Many programs are given a stem, as in `ccx beam` for beam.inp.
            for sibling in sorted(filter(os.path.isfile, glob.glob(f"{glob.escape(path)}.*"))):
                self.bring(sibling)
        if os.path.isabs(path) or not os.path.exists(path):
            return word
        if not _is_below(path) or (_is_program(path) and not self.is_line):
            return key + equals + os.path.abspath(path)
        self.bring(os.path.normpath(path))
        return word


def _split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError as error:
        raise UsageError(f"the command cannot be read as a line for bash: {error}") from None


def _is_program(path: str) -> bool:
    """Those run where they are, with their libraries and modules beside them."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.endswith(".py") or file.read(4).startswith(_PROGRAMS)


def _is_below(path: str) -> bool:
    return not os.path.isabs(path) and os.path.normpath(path).split("/")[0] not in (".", "..")


def standard_input() -> bytes:
    """Read the deck that the shell gives reprokit in `reprokit check -- solver <deck`, if any."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return b""
    if not (stat.S_ISREG(mode) or (stat.S_ISFIFO(mode) and select.select([0], [], [], 0.2)[0])):
        return b""
    with open(0, "rb", closefd=False) as file:
        return file.read()


def survey(paths: Iterable[str], results: Path) -> dict[str, str]:
    """The times of the files at or below these, less such as a log of this very command."""
    found: dict[str, str] = {}
    for path in map(os.path.abspath, paths):
        below = file_stamps.visible(path, [str(results)]) if os.path.isdir(path) else [path]
        files = (file for file in islice(below, _MOST_WATCHED) if os.path.isfile(file))
        found |= {file: file_stamps.stamp(file) for file in files}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for opened in process.open_files() if os.getsid(process.pid) == os.getsid(0) else ():
                found.pop(opened.path, None)
    return found
