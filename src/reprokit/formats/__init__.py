"""From paths to lazy trees. Each format is a module with a `read(path, settings, resources)`."""

from __future__ import annotations

import os
import pkgutil
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from reprokit.core.errors import ReadError, suggest
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Aside, Deferred, Group, Node, Tree, opened
from reprokit.formats import compression, leftovers, raw
from reprokit.formats.registry import REFERS_TO, Format, companion, named, recognise

INSIDE = "::"


def split_location(location: str) -> tuple[str, str]:
    """The path and the place inside it, of `state.h5::/fields/T`."""
    if os.path.lexists(location):
        return location, ""
    path, _, place = location.partition(INSIDE)
    return path, place


def locate(location: str) -> Tree:
    """A file, a folder, or a place inside one."""
    path, place = split_location(location)

    def find(settings: Settings, resources: ExitStack) -> Tree:
        if not os.path.exists(path):
            raise ReadError(f"{path or repr(path)} does not exist")
        tree = at(Path(path))
        for step in filter(None, place.split("/")):
            tree = _child(tree, step, location, settings, resources)
        node = opened(tree, settings, resources)
        if isinstance(node, Array) and node.type == "link":  # its target is not compared elsewhere
            warning = "only the link's target name was compared; follow_links compares its content"
            return replace(node, warning=warning)
        return node

    return Deferred(find)


def at(path: Path) -> Tree:
    return Deferred(partial(_open, path))


def _child(tree: Tree, step: str, location: str, settings: Settings, resources: ExitStack) -> Tree:
    children = _passed_through(tree, settings, resources).children
    spelt = {str(name): child for name, child in children.items()}
    if step in spelt:
        return children.get(step, spelt[step])
    owner, at_sign, attribute = step.partition("@")
    if at_sign and owner in spelt:
        return _child(spelt[owner], str(Attribute(attribute)), location, settings, resources)
    fix = suggest(step, list(spelt)[:30]) if spelt else "nothing lies below that place"
    raise ReadError(f"{location} has no {step!r}; {fix}")


def _passed_through(tree: Tree, settings: Settings, resources: ExitStack) -> Node:
    node = opened(tree, replace(settings, follow_links=True), resources)
    if node.undecoded:
        raise ReadError(f"no place can be found in it: {node.warning}")
    return node


def _open(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    if path.is_symlink() and not path.exists():
        reason = f"a link to {os.readlink(path)}, which does not exist"
        return Aside(reason, warning=reason)
    mode = path.stat().st_mode
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise ReadError(f"{path} is a pipe, socket or device; write its content to a file")
    asked = named(settings.reader) if settings.reader else None
    if stat.S_ISDIR(mode):
        known = recognise(path) if asked is None else asked if asked.marks else None
        if known is None:
            return folder(path)
    else:
        if settings.reader != "bytes":
            path = compression.unpacked(path, resources)
        known = asked or recognise(path)
        assert known
    if part := companion(path):
        sys.audit(REFERS_TO, str(part))
    if not known.installed:
        return _undecoded(path, known, resources)
    if asked and not asked.companion and part:
        return _as_bytes(path, resources)
    tree = known.load()(path, settings, resources)
    if known.extent and path.is_file():
        used = pkgutil.resolve_name(known.extent)(path)
        return leftovers.attach(tree, path, used, settings, resources)
    return tree


def folder(path: Path, child: Callable[[Path], Tree] = at) -> Group:
    status, entries = path.stat(), list(path.iterdir())
    parts = set(map(companion, entries))
    children: dict[Name, Tree] = {e.name: child(e) for e in entries if e not in parts}
    identity = status.st_dev, status.st_ino
    return Group(identity=identity, children=children, own_rows=True, forkable=True)


def _as_bytes(path: Path, resources: ExitStack) -> Node:
    def child(entry: Path) -> Tree:
        return Deferred(lambda _, held: _as_bytes(entry, held))

    if path.is_dir():
        return folder(path, child)
    node = opened(raw.read(path, Settings(reader="bytes"), resources), Settings(), resources)
    if part := companion(path):
        # Named by what follows the file's own name, which the two sides need not share.
        inner = folder(part, child).children
        return replace(node, children={str(n).removeprefix(path.name): inner[n] for n in inner})
    return node


def _undecoded(path: Path, known: Format, resources: ExitStack) -> Node:
    fix = f"install reprokit with the extra [{known.extra}]"
    return replace(
        _as_bytes(path, resources),
        warning=f"compared as bytes; to read its values, {fix}",
        undecoded=f"the bytes differ, and reading the values needs {known.needs}: {fix}",
    )
