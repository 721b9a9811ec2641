"""Turns paths into lazy trees. Each format is a module with `read(path, settings, resources)`."""

from __future__ import annotations

import fnmatch
import os
import pkgutil
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

from reprokit.core.errors import ReadError, suggest
from reprokit.core.globs import text_places
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import (
    Array,
    Aside,
    Deferred,
    Group,
    Node,
    Renamed,
    Tree,
    joined_notes,
    opened,
)
from reprokit.formats import indexes, npy
from reprokit.formats.io import compression, leftovers, raw
from reprokit.formats.io.copies import DeferredFile
from reprokit.formats.registry import (
    BUILT_IN,
    REFERS_TO,
    Format,
    companion,
    is_companion,
    named,
    recognise,
    stays_packed,
)
from reprokit.formats.text.text_files import is_text_file

INSIDE = "::"

Compared = Callable[[Path], bool]
"""Tells whether a file is part of the comparison in its own right."""
_MAY_BE_INDEX = tuple(BUILT_IN[name] for name in ("vtk", "vtk-xml", "text", "hts-index"))
_MAY_HOLD_MESH = tuple(BUILT_IN[name] for name in ("hdf5", "netcdf3", "netcdf4"))
_MESHES = 4
"""The generation of readers that brought the structure of VTK's indexes, of XDMF and of Exodus."""
_EARLIER = ("vals_", str(indexes.DATA))
"""How the places start that those had before."""
_OF_TEXT = tuple(BUILT_IN[name] for name in ("text", "csv", "json", "jsonl", "xml", "yaml", "toml"))
"""The formats that are slow to parse, and whose readers open no other file."""


def split_location(location: str) -> tuple[str, str]:
    """Split a location such as `state.h5::/fields/T` into the path and the place inside it."""
    if os.path.lexists(location):
        return location, ""
    path, _, place = location.partition(INSIDE)
    return path, place


def locate(location: str) -> Tree:
    """Return the tree of a file, a folder, or a place inside one."""
    path, place = split_location(location)

    def find(settings: Settings, resources: ExitStack) -> Tree:
        if not os.path.exists(path):
            raise ReadError(f"{path or repr(path)} does not exist")
        tree = at(Path(path), partial(_lies_in, Path(path, place.lstrip("/"))))
        for step in filter(None, place.split("/")):
            tree = _child(tree, step, location, settings, resources)
        node = opened(tree, settings, resources)
        if isinstance(node, Array) and node.type == "link":  # its target is not compared elsewhere
            warning = "only the link's target name was compared; follow_links compares its content"
            return replace(node, warning=warning)
        return node

    return Deferred(find) if place else DeferredFile(Path(path), find)


def at(path: Path, compared: Compared | None = None, original: Path | None = None) -> Tree:
    """Return a file or folder as a tree.

    An index brings along the files that it names, unless they are `compared` anyway. By default,
    those are the files in the folder itself. If the path is a scratch copy, they are sought beside
    its `original`.
    """
    small = partial(npy.small, path) if path.name.endswith(".npy") else None
    compared = compared or partial(_lies_in, path)
    return DeferredFile(
        path, partial(_open, path, original or path, compared), small, indexes.brought_by
    )


def _lies_in(top: Path, path: Path) -> bool:
    """Tell whether a path leads to `top` or to something below it."""
    absolute = Path(os.path.abspath(path))  # without `..`, which a link may turn elsewhere
    return absolute.is_relative_to(os.path.abspath(top)) and absolute.resolve() == path.resolve()


def for_place(settings: Settings, name: str) -> Settings:
    """Return the settings under which a file has the place of this name, if it ever had it."""
    readers = min(settings.readers, _MESHES - 1) if name.startswith(_EARLIER) else settings.readers
    return replace(settings, text_places=text_places([name]), readers=readers)


def _child(tree: Tree, step: str, location: str, settings: Settings, resources: ExitStack) -> Tree:
    """Return the child, or the `child@attribute`, that one step of a location names."""
    settings = for_place(settings, step)
    children = _opened_as_parent(tree, settings, resources).children
    by_text = {name.former: child for name, child in children.items() if isinstance(name, Renamed)}
    by_text |= {str(name): child for name, child in children.items()}
    if step in by_text:
        return children.get(step, by_text[step])
    owner, at_sign, attribute = step.partition("@")
    if at_sign and owner in by_text:
        return _child(by_text[owner], str(Attribute(attribute)), location, settings, resources)
    fix = suggest(step, list(by_text)[:30]) if by_text else "nothing lies below that place"
    raise ReadError(f"{location} has no {step!r}; {fix}")


def _opened_as_parent(tree: Tree, settings: Settings, resources: ExitStack) -> Node:
    """Open a tree in order to find a place below it, following links."""
    node = opened(tree, replace(settings, follow_links=True), resources)
    if node.undecoded:
        raise ReadError(f"it cannot be searched for that place: {node.warning}")
    return node


def _open(
    path: Path, original: Path, compared: Compared, settings: Settings, resources: ExitStack
) -> Tree:
    """Choose the reader for a path, unpack the file if it is compressed, and read it."""
    if path.is_symlink() and not path.exists():
        reason = f"a link to {os.readlink(path)}, which does not exist"
        return Aside(reason, warning=reason)
    mode = path.stat().st_mode
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise ReadError(f"{path} is a pipe, socket or device; write its content to a file")
    asked = named(settings.reader) if settings.reader else None
    warning = None
    if stat.S_ISDIR(mode):
        known = asked or recognise(path, settings.readers)
        if known is None or not known.marks:
            return folder(path, partial(at, compared=compared))
    else:
        if settings.reader != "bytes" and not stays_packed(path, settings):
            path = compression.unpacked(path, resources, settings)
        known = asked or recognise(path, settings.readers)
        assert known
        if not asked and _stays_text(path, known, settings):
            warning = _why_as_text(path, known, settings)
            known = recognise(path, readers=1)
            assert known
    if part := companion(path):
        sys.audit(REFERS_TO, str(part))
    if settings.extract and known is not BUILT_IN["fingerprint"] and is_text_file(path):
        from reprokit.formats.text import extract

        return extract.read(path, settings, resources)
    tree = _read(path, known, settings, resources)
    if settings.extract and path.is_file() and known is not BUILT_IN["fingerprint"]:
        warning = "compared whole, since it is not text and so `extract` does not apply"
    if warning:
        node = opened(tree, settings, resources)
        tree = replace(node, warning=joined_notes(node.warning, warning))
    if asked:
        return tree
    if known in _MAY_BE_INDEX:
        files = indexes.data_files(path, original.parent)
        if files or indexes.kind(path) == indexes.XDMF:
            return _of_index(tree, path, original, files, compared, settings, resources)
    if known in _MAY_HOLD_MESH and settings.readers >= _MESHES:
        return _with_meshes(opened(tree, settings, resources), path, settings, resources)
    if known in _OF_TEXT and not indexes.goes_by_name(path):
        return replace(opened(tree, settings, resources), self_contained=True)
    return tree


def _stays_text(path: Path, known: Format, settings: Settings) -> bool:
    """Tell whether to read a file as text, although its format has a reader of its own."""
    has_rules_for_text = bool(settings.ignore_lines or settings.text_places)
    if not known.was_text:  # a PDF may be all text, and such rules need no extra
        return has_rules_for_text and known.since > 1 and not known.installed and is_text_file(path)
    if has_rules_for_text:
        return True
    if known is BUILT_IN["xml"] and indexes.is_vtk_or_xdmf(path):
        return True
    return path.stat().st_size > known.largest


def _why_as_text(path: Path, known: Format, settings: Settings) -> str | None:
    """Return a warning if a file is read as text where its user may not expect that."""
    if settings.ignore_lines or indexes.is_vtk_or_xdmf(path):
        return None
    name = next(name for name in BUILT_IN if BUILT_IN[name] is known)
    cause = f"it has over {known.largest:,} bytes"
    if settings.text_places:
        cause = f"a rule names its `{min(settings.text_places)}`"
    return f"read as text, since {cause}; `reader: {name}` reads its structure"


def _read(path: Path, known: Format, settings: Settings, resources: ExitStack) -> Tree:
    """Return all that a file holds: its reader's tree, and what that reader leaves over."""
    if not known.installed:
        return _undecoded(path, known, resources)
    if not known.companion and companion(path):
        return _as_bytes(path, resources)
    tree = known.load()(path, settings, resources)
    if known.extent and path.is_file():
        used = pkgutil.resolve_name(known.extent)(path)
        return leftovers.with_bytes(tree, path, used, settings, resources)
    if known.strays:
        top = companion(path) or path
        strays = pkgutil.resolve_name(known.strays)(top) if top.is_dir() else ()
        files = {str(stray.relative_to(top)): at(stray) for stray in strays}
        return leftovers.with_files(tree, leftovers.OTHER_FILES, files, settings, resources)
    return tree


def _with_meshes(node: Node, path: Path, settings: Settings, resources: ExitStack) -> Node:
    """Return the view of Exodus, which is stored as NetCDF, or of VTKHDF. Other files stay."""
    if Attribute("floating_point_word_size") in node.children:
        from reprokit.formats.meshes import exodus, exodus_mesh

        file = exodus.File(node, settings, resources)
        return exodus_mesh.read(file) if settings.mesh else exodus.by_names(file)
    if isinstance(node, Group) and "VTKHDF" in node.children:
        from reprokit.formats.meshes import vtkhdf

        return vtkhdf.view(path, node, settings, resources)
    return node


def _of_index(
    tree: Tree,
    path: Path,
    original: Path,
    files: Mapping[str, Path],
    compared: Compared,
    settings: Settings,
    resources: ExitStack,
) -> Tree:
    """Return an index with its data, as far as that would not be compared otherwise."""
    # `only` may pick the index out of a folder, and leave its files aside.
    picked = any(fnmatch.fnmatchcase(original.name, PurePath(glob).name) for glob in settings.only)
    data = {
        name: at(file, None if picked else compared)
        for name, file in files.items()
        if picked or not compared(file)
    }
    node = opened(
        leftovers.with_files(tree, indexes.DATA, data, settings, resources), settings, resources
    )
    if settings.readers >= _MESHES and (kind := indexes.kind(path)):
        from reprokit.formats.meshes import indexed

        index = indexed.Index(path, files, lambda file: at(file, lambda _: False))
        node = indexed.view(index, kind, node, settings, resources, brings_data=bool(data))
    status = original.stat()  # indexes may name each other in a circle
    identity = status.st_dev, status.st_ino
    return replace(node, identity=identity) if isinstance(node, Group) else node


def folder(path: Path, child: Callable[[Path], Tree] = at) -> Group:
    """Return a folder as a group, with what `child` makes of each entry."""
    status, entries = path.stat(), {entry.name: entry for entry in path.iterdir()}
    children: dict[Name, Tree] = {
        name: child(entry) for name, entry in entries.items() if not is_companion(name, entries)
    }
    identity = status.st_dev, status.st_ino
    return Group(identity=identity, children=children, own_rows=True, forkable=True)


def _as_bytes(path: Path, resources: ExitStack) -> Node:
    """Return a file, or each file of a folder, as its bytes."""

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
    """Return the bytes of a file whose reader is not installed, with advice on installing it."""
    fix = f"install reprokit with the extra [{known.extra}]"
    return replace(
        _as_bytes(path, resources),
        warning=f"compared as bytes; to read its values, {fix}",
        undecoded=f"the bytes differ, and reading the values needs {known.needs}: {fix}",
    )
