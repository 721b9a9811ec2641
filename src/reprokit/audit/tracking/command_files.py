"""Finds the programs and files that a command names."""

from __future__ import annotations

import ast
import glob
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from reprokit.audit.tracking.file_stamps import visible

MOST_FILES = 2000
"""A folder with more is not followed."""
LARGEST_HASHED = 1 << 28

VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")
_SEPARATORS = re.compile(r"""[=:,;()\[\]'"`]""")
_EXPANSION = re.compile(r"\$\{([A-Za-z_]\w*)(?::?[-=]([^{}]*))?\}|\$([A-Za-z_]\w*)")
_OVERWRITTEN = re.compile(r"""(?<![>=-])>\|? *(?:"(/[^"]+)"|'(/[^']+)'|(/[^\s;&|)]+))""")
_DEVICES = ("/dev/", "/proc/", "/sys/")
_SYSTEM = ("/bin/", "/etc/", "/lib/", "/lib64/", "/run/", "/sbin/", "/usr/lib", "/usr/share/")


@dataclass
class Named:
    """The files, programs and folders that a command names."""

    files: dict[str, bool] = field(default_factory=dict)
    """Each with whether it is small enough to be tracked by its content."""
    programs: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)


def find(
    texts: Iterable[str | None], variables: Mapping[str, str], excluded_paths: Sequence[str]
) -> Named:
    """Return what these commands name, with the modules beside a Python script that it imports.

    `excluded_paths` are the config and the results, which a command like `cd {root}` does not mean.
    """
    # A variable that the command sets itself, as in a loop, may stand for anything.
    expanded = (
        _EXPANSION.sub(lambda m: variables.get(m[1] or m[3]) or m[2] or "*", text or "")
        for text in texts
    )
    words = dict.fromkeys(word for text in expanded for word in _words(text))
    paths = [path for word in words for path in _resolve(word, variables["PATH"])]
    folders = [path for path in paths if os.path.isdir(path) and _is_the_users(path)]
    paths += [os.path.normpath(os.path.join(folder, word)) for folder in folders for word in words]
    files = list(dict.fromkeys(filter(os.path.isfile, paths)))
    found = Named(programs=[path for path in files if os.access(path, os.X_OK)])
    for path in list(files):
        files += _imported(path, files)
    for folder in folders:
        inside = list(itertools.islice(visible(folder, excluded_paths), MOST_FILES + 1))
        if len(inside) > MOST_FILES:
            found.too_large.append(folder)
        else:
            files += filter(os.path.isfile, inside)
    for path in files:
        if not path.startswith(_DEVICES):
            found.files[path] = os.path.getsize(path) <= LARGEST_HASHED
    return found


def overwritten(command: str) -> list[str]:
    """Return the absolute paths to which a command sends its output with `>`."""
    paths = ("".join(groups) for groups in _OVERWRITTEN.findall(command))
    return [path for path in paths if not path.startswith(_DEVICES)]


def libraries(programs: Iterable[str], loaded: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Return the libraries that the programs link or were seen to load.

    The system's are left out, since they vary from node to node.
    """
    paths = set(loaded)
    has_ldd = shutil.which("ldd") is not None
    for program in programs:
        if has_ldd and _is_the_users(program) and _magic_number(program) == b"\x7fELF":
            listed = subprocess.run(["ldd", program], env=env, capture_output=True, check=False)
            paths.update(re.findall(r"=> (/.*) \(0x", os.fsdecode(listed.stdout)))
    return sorted(path for path in paths if _is_the_users(path) and os.path.isfile(path))


def _magic_number(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4)
    return b""


def _is_the_users(path: str) -> bool:
    """Say whether a path is neither the system's nor a folder that everybody shares."""
    shared = path.count("/") < 2 or path in ("/var/tmp", tempfile.gettempdir())
    system = f"{path}/".startswith((*_DEVICES, *_SYSTEM, "/usr/bin/", "/usr/sbin/"))
    return not (system or (shared and path != os.getcwd()))


@cache
def _words(text: str) -> tuple[str, ...]:
    """Return a command's words, and the words in those, as in a quoted script or --in=FILE."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = text.split()
    words = [text]
    for before, token in itertools.pairwise(["", *tokens]):
        if before not in (">", ">>", "&>", "&>>", ">|"):
            parts = [token] if token != text else _SEPARATORS.split(token)
            # The path in --in=/a b/c or -i/a is whole in the token.
            parts += re.findall(r"^-[\w-]*=?(/.*)", token)
            words += [word for part in parts if part and part != text for word in _words(part)]
    words += [part for part in text.split(":") if part.startswith("/")]  # a list of folders
    words += re.findall(r"""(?<!>)(?<!> )['"](/[^'"]+)['"]""", text)
    return tuple(dict.fromkeys(words))


def _resolve(word: str, search_path: str) -> Iterator[str]:
    """Yield the absolute paths, or the program on the search path, that a word may stand for."""
    word = os.path.expanduser(word) if "\0" not in word else ""
    if word.startswith("/") and not word.startswith("/*"):
        matches = [word] if os.path.exists(word) else sorted(glob.glob(word))[:MOST_FILES]
        yield from map(os.path.normpath, matches)
    elif "/" not in word:
        program = shutil.which(word, path=search_path)
        if program:
            yield os.path.abspath(program)


def _imported(script: str, known: list[str]) -> list[str]:
    """Return the modules beside a Python script that it imports, directly or not."""
    found: list[str] = []
    pending = [script] if script.endswith(".py") else []
    while pending:
        for name in _imports(pending.pop()):
            place = Path(script).resolve().with_name(name)
            modules = [place.with_suffix(".py"), *sorted(place.rglob("*.py"))]
            fresh = [str(m) for m in modules if m.is_file() and str(m) not in known + found]
            found += fresh
            pending += fresh
    return found


def _imports(path: str) -> Iterator[str]:
    """Yield the top-level names that a Python file imports."""
    with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in list(ast.walk(ast.parse(Path(path).read_bytes()))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]
