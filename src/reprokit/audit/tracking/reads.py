"""Collects what a command was seen to read outside its own folder, and stamps it."""

from __future__ import annotations

import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from reprokit.audit.model import digest
from reprokit.audit.records import Listing
from reprokit.launch import machine, preload
from reprokit.launch.trace import WRITING, FileUse, Process

_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]*pyc$")
_OF_PYTHON = (".py", ".pyc", ".so")
_STANDARD_LIBRARY = re.compile(r".*/lib(64)?/python3\.\d+t?")
_ON_EACH_NODE = ("/dev/", "/opt/", "/tmp/", "/var/")
_MOST_LINKS = 40
_IMPORT = "list for modules"


@dataclass
class Reads:
    """The paths that a command used, as it named them, so that a link that is moved shows."""

    files: dict[str, None] = field(default_factory=dict)
    looked_for: dict[str, bool] = field(default_factory=dict)
    """Each with whether it was there."""
    listed: dict[str, bool] = field(default_factory=dict)
    """Each folder with whether only Python looked into it, for modules."""
    written: dict[str, None] = field(default_factory=dict)


def gather(
    processes: Sequence[Process], own_folders: Sequence[str], env: Mapping[str, str]
) -> Reads:
    """Sort out what these processes did with paths that do not lie in the run's own folders."""
    paths = {*map(os.path.abspath, own_folders), *map(os.path.realpath, own_folders)}
    folders = tuple(f"{path}/" for path in paths)
    outside = cache(lambda path: _outside(path, folders))
    reads, made = Reads(), set()
    uses = [use for process in processes for use in _with_imports_marked(process)]
    for _, action, named in sorted([*uses, *_library_search(processes, env)]):
        path = outside(named)
        if not path:
            continue
        if action in WRITING:
            reads.written[path] = None
        if action == "write":
            made.add(path)
        elif action in ("read", "update") and path not in made:
            reads.files[path] = None
        elif action in ("list", _IMPORT):
            reads.listed[path] = reads.listed.get(path, True) and action == _IMPORT
        elif action in ("present", "absent", "missed"):
            reads.looked_for.setdefault(path, action == "present")
    for path in (*reads.files, *reads.written):
        reads.looked_for.pop(path, None)
    for path in [path for path in reads.files if os.path.isdir(path)]:
        del reads.files[path]
        reads.looked_for[path] = True
    caches = os.path.join(env.get("XDG_CACHE_HOME") or f"{env.get('HOME')}/.cache", "")
    for path in [path for path in reads.written if path.startswith(caches)]:
        reads.files.pop(path, None)  # a library's own bookkeeping, which it rewrites each time
        del reads.written[path]
    for shared in (tempfile.gettempdir(), "/tmp", "/dev/shm"):
        reads.listed.pop(shared, None)
    return reads


def _outside(path: str, own_folders: tuple[str, ...]) -> str | None:
    """Return where a path leaves the own folders, by `..` or a link. None if it stays in them."""
    for _ in range(_MOST_LINKS):
        if "/../" in f"{path}/":
            head, _, tail = f"{path}/".rpartition("/../")
            path = os.path.join(os.path.realpath(f"{head}/.."), tail)
        path = _BYTECODE.sub(r"/\1.py", os.path.normpath(path))
        folder = next((folder for folder in own_folders if f"{path}/".startswith(folder)), None)
        if not folder:
            return (
                None
                if preload.is_ours(path) or machine.is_passing(path) or path[0] != "/"
                else path
            )
        link = path
        while link.startswith(folder) and not os.path.islink(link):
            link = os.path.dirname(link)
        if not link.startswith(folder):
            return None
        path = os.path.join(os.path.dirname(link), os.readlink(link)) + path.removeprefix(link)
    return None


def _with_imports_marked(process: Process) -> list[FileUse]:
    """Tell Python's search for modules from a program's own look into a folder.

    Python lists a folder with code in it once, before it imports a module. To find what is
    installed, it lists each folder of its path in a row, and so goes on to the standard library.
    """
    code = [use for use in process.files if use.action == "read" and use.path.endswith(_OF_PYTHON)]
    if not (code and process.name.startswith("python")):
        return process.files
    sources = [process.called, *(_BYTECODE.sub("/", use.path) for use in code)]
    homes = set(map(os.path.realpath, set(map(os.path.dirname, sources))))
    opened = [use for use in process.files if use.action in ("list", "read")]
    scans = {
        use
        for use, following in itertools.pairwise(opened)
        if use.action == "list"
        and following.action == "list"
        and _STANDARD_LIBRARY.fullmatch(following.path)
    }
    listings = Counter(use.path for use in opened if use.action == "list" and use not in scans)

    def is_for_import(use: FileUse) -> bool:
        is_only_listing = use.action == "list" and listings[use.path] == 1
        return is_only_listing and use.time < code[-1].time and os.path.realpath(use.path) in homes

    return [
        use._replace(action=_IMPORT) if use in scans or is_for_import(use) else use
        for use in process.files
    ]


def _library_search(processes: Sequence[Process], env: Mapping[str, str]) -> Iterator[FileUse]:
    """Yield the places where the loader, which is not traced, looks for the libraries first."""
    loaded = {os.path.basename(path) for p in processes for path in p.libraries.values()}
    for folder in filter(os.path.isabs, env.get("LD_LIBRARY_PATH", "").split(":")):
        for path in (os.path.join(folder, name) for name in loaded if ".so" in name):
            yield FileUse(0, "present" if os.path.exists(path) else "absent", path)


def place(path: str) -> str | None:
    """Return where a path leads, with a file's size. None if there is nothing."""
    if os.path.isfile(path):
        return f"{os.path.realpath(path)} {os.path.getsize(path)}"
    return os.path.realpath(path) if os.path.exists(path) else None


def listing(folder: str, excluded_paths: Sequence[str], *, only_modules: bool) -> Listing:
    """Return a hash of the names in a folder, without hidden ones and reprokit's own."""
    skipped = set(map(os.path.abspath, excluded_paths))
    names = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] == "." or entry.name == "__pycache__" or entry.path in skipped:
                continue
            is_package = entry.name.isidentifier() and os.path.exists(f"{entry.path}/__init__.py")
            if not only_modules or entry.name.endswith(_OF_PYTHON) or is_package:
                names.append(entry.name)
    return Listing(digest(sorted(names))[:16], only_modules)


def installed_stamp(path: str) -> str | None:
    """Stamp a file without its inode's change time, which an installer's hard links move on."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def is_of_a_node(path: str) -> bool:
    """Say whether each node of a cluster may have its own file at this path."""
    if not (machine.is_of_the_system(path) or path.startswith(_ON_EACH_NODE)):
        return False
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_dev != os.stat(".").st_dev
