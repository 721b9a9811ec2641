"""Reads NumPy's .npz archives."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Tree
from reprokit.formats import npy
from reprokit.formats.io import archive

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file is a zip archive of nothing but .npy files."""
    names = archive.names(path, head)
    return bool(names) and all(name.endswith(".npy") for name in names)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the archive as a group of arrays."""
    zipped = archive.opened(path, resources)
    members = archive.by_name(zipped, lambda name: name.removesuffix(".npy"))
    return Group(
        children={name: Deferred(partial(_member, zipped, info)) for name, info in members.items()}
    )


def _member(zipped: ZipFile, info: ZipInfo, settings: Settings, resources: ExitStack) -> Tree:
    return npy.from_stream(resources.enter_context(zipped.open(info)), info.file_size, resources)
