"""Reads zip and tar archives as folders. Their members are copied to a temporary folder."""

from __future__ import annotations

import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from reprokit import formats
from reprokit.core.errors import ReadError, explain
from reprokit.core.place import Item, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Deferred, Group, Tree, constant, joined_notes, opened
from reprokit.formats.io import archive, effort, leftovers, raw
from reprokit.formats.io.region import Region
from reprokit.formats.registry import recognise

SPECIAL = Item("(links and devices)")

_ASIDE = "its members' order, dates, owners and permissions"
_ENCRYPTED = 1
_LONGEST_LINK = 4096


class _Member(NamedTuple):
    """A file, a folder or something else in an archive."""

    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None
    """Gives a file's content."""
    special: str | None = None
    """What it is, if neither a file nor a folder. Such a member is never created."""


def is_zip(path: Path, head: bytes) -> bool:
    return head.startswith(archive.MAGIC)


def is_tar(path: Path, head: bytes) -> bool:
    return head[257:262] == b"ustar"


def read_zip(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the members, each read as a file of its own."""
    zipped = archive.opened(path, resources)
    if any(info.flag_bits & _ENCRYPTED for info in zipped.infolist()):
        return raw.undecoded(path, resources, "it is encrypted; unpack it yourself")

    def members() -> Iterator[_Member]:
        for info in zipped.infolist():
            if info.is_dir():
                yield _Member(info.filename)
            elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size <= _LONGEST_LINK:
                target = zipped.read(info).decode(errors="surrogateescape")
                yield _Member(info.filename, special=f"a link to {target}")
            else:
                yield _Member(info.filename, info.file_size, partial(zipped.open, info))

    return _as_folder(path, members(), settings, resources)


def read_tar(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the members, each read as a file of its own."""

    def members() -> Iterator[_Member]:
        tar = resources.enter_context(tarfile.open(path, "r:"))  # noqa: SIM115
        sizes: dict[str, int] = {}
        for info in tar:
            if info.isdir():
                yield _Member(info.name)
            elif info.issym():
                yield _Member(info.name, special=f"a link to {info.linkname}")
            elif info.isdev():
                device = f"a device or pipe ({info.type.decode()} {info.devmajor} {info.devminor})"
                yield _Member(info.name, special=device)
            else:  # which of two hard links holds the content depends on the members' order
                sizes[info.name] = sizes.get(info.linkname, 0) if info.islnk() else info.size
                yield _Member(info.name, sizes[info.name], partial(tar.extractfile, info))
        # The library takes a damaged header, or none, for the archive's end.
        whole = raw.entire(path, resources)
        rest = Region(whole.file, tar.offset, max(whole.size - tar.offset, 0))
        if rest.size < tarfile.BLOCKSIZE or not leftovers.only_zeros(rest):
            raise tarfile.ReadError("it does not end with the zeros that end an archive")

    return _as_folder(path, members(), settings, resources)


def _as_folder(
    path: Path, members: Iterable[_Member], settings: Settings, resources: ExitStack
) -> Tree:
    top = Path(resources.enter_context(tempfile.TemporaryDirectory()))
    try:
        special = _extract(members, top, effort.allowed(path.stat().st_size, settings))
    except (FileExistsError, NotADirectoryError):
        return raw.undecoded(path, resources, "two of its members have the same name")
    except NotImplementedError as error:
        return raw.undecoded(path, resources, f"it cannot be unpacked ({error})")
    except ReadError:
        raise
    except Exception as error:
        raise ReadError(
            f"it is damaged or cut short, or cannot be unpacked ({explain(error)}); write it again"
        ) from None
    node = opened(_entry(top, top), settings, resources)
    children = dict(node.children)
    if special:
        children[SPECIAL] = Group(children=special, own_rows=True)
    return replace(node, children=children, skipped=joined_notes(node.skipped, _ASIDE))


def _extract(members: Iterable[_Member], top: Path, room: float) -> dict[Name, Tree]:
    """Write the files and folders below `top`, and return what the other members are."""
    special: dict[Name, Tree] = {}
    for member in members:
        parts = _parts(member.name)
        target = top.joinpath(*parts)
        room -= member.size
        if room < 0:
            raise ReadError(
                "it unpacks to a size out of all proportion to its own; unpack it yourself, or "
                "name its `reader` in a rule to have it read all the same"
            )
        if member.special:
            if "/".join(parts) in special:
                raise FileExistsError
            special["/".join(parts)] = constant(TEXT, member.special)
        elif member.open and (source := member.open()):
            target.parent.mkdir(parents=True, exist_ok=True)
            with source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
        else:
            target.mkdir(parents=True, exist_ok=True)
    return special


def _parts(name: str) -> list[str]:
    """Split a member's name, with plain names in place of those that would lead out of a folder."""
    parts = ["(parent)" if part == ".." else part for part in name.split("/")]
    root = ["(root)"] if name.startswith("/") else []
    return root + [part for part in parts if part not in ("", ".")]


def _entry(top: Path, path: Path) -> Tree:
    """Return a member. A rule's `reader` that names the archive's own does not hold for it."""

    def open_member(settings: Settings, resources: ExitStack) -> Tree:
        if path.is_dir() and recognise(path) is None:
            # It has no identity, since a later temporary folder may get the same inode.
            return replace(formats.folder(path, partial(_entry, top)), identity=None)
        if settings.reader in ("zip", "tar"):
            settings = replace(settings, reader=None)
        tree = formats.at(path, lambda file: file.is_relative_to(top))
        return opened(tree, settings, resources)

    return Deferred(open_member)
