"""NumPy's .npz archives: a group of arrays."""

from __future__ import annotations

import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Tree
from reprokit.formats import npy


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    archive = resources.enter_context(zipfile.ZipFile(path))
    members = archive.infolist()
    children: dict[Name, Tree] = {
        member.filename.removesuffix(".npy"): Deferred(partial(_member, archive, member))
        for member in members
    }
    if len(children) < len(members):
        raise ReadError("the archive holds two arrays of one name")
    return Group(children=children)


def _member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, settings: Settings, resources: ExitStack
) -> Tree:
    return npy.from_stream(
        resources.enter_context(archive.open(member)), member.file_size, resources
    )
