"""Stores a test's golden copy: any Python value in one HDF5 file, without loss or pickles."""

from __future__ import annotations

import io
import json
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.result import Json
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree, later
from reprokit.formats.hdf5 import storage
from reprokit.formats.hdf5.extent import extent as hdf5_extent
from reprokit.formats.io.leftovers import Span
from reprokit.formats.own import frozen_tree

FORMAT = 1
MARK = b"reprokit-value\n"
"""The file starts with it, in HDF5's user block."""
_USER_BLOCK = 512


def as_bytes(value: object) -> bytes:
    """Return the content of the file that stores a value."""
    freezer, content = frozen_tree.Freezer(lambda _node, _place: None), io.BytesIO()
    text = json.dumps({"format": FORMAT, "tree": freezer.freeze(later(to_tree, value))})
    with h5py.File(content, "w", userblock_size=_USER_BLOCK) as file:
        for name, values in {"tree": np.frombuffer(text.encode(), "u1"), **freezer.arrays}.items():
            file.create_dataset(name, data=values, fletcher32=True)
    return MARK + content.getvalue()[len(MARK) :]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the stored value as a tree."""
    file = resources.enter_context(storage.open_file(path))
    stored = json.loads(file["tree"][()].tobytes())
    if stored["format"] != FORMAT:
        raise ReadError(f"{path} has format {stored['format']}, not {FORMAT}; upgrade reprokit")
    return frozen_tree.thaw(stored["tree"], file, _no_links)


def extent(path: Path) -> list[Span]:
    """Return the HDF5 together with the user block, which holds only the mark."""
    return [Span(0, _USER_BLOCK), *hdf5_extent(path)]


def _no_links(link: Json) -> Tree:
    raise ReadError("it is damaged; store it again")
