"""Reads a group's small datasets of plain numbers, of which a file may hold a million.

They are read in batches, with one kind of h5py's low-level calls after the other. That takes a
fifth of the time of its usual objects.
"""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5l, h5t

from reprokit.core.place import natural_order
from reprokit.core.rules import Settings
from reprokit.core.tree import Small

MOST_BYTES = 1 << 15
BATCH = 64

_TYPES = {name: h5t.py_create(np.dtype(name)) for name in ("float64", "float32", "int64", "int32")}


class SmallMembers:
    """Lists a group's links, and reads its small datasets a batch at a time."""

    def __init__(self, group: Any, file: int) -> None:
        """List the links of a low-level `group`, whose file has the descriptor `file`."""
        self._group, self._file = group, file
        self.links: dict[bytes, int] = {}
        """The kind of each, by its name."""
        group.links.iterate(lambda name, link: self.links.update({name: link.type}), info=True)
        self._hard = [name for name, kind in self.links.items() if kind == h5l.TYPE_HARD]
        self._hard.sort(key=lambda name: natural_order(os.fsdecode(name)))  # as the walk goes
        self._positions = {name: i for i, name in enumerate(self._hard)}
        self._batch: dict[bytes, Small | None] = {}

    def get(self, name: bytes, settings: Settings) -> Small | None:
        """Return a small dataset, or None for any member that cannot be read this way."""
        if name not in self._batch and name in self._positions:
            first = self._positions[name]
            self._batch = dict.fromkeys(self._hard[first : first + BATCH])
            with suppress(Exception):  # the usual way says what is wrong
                self._batch |= self._read(list(self._batch))
        return self._batch.get(name)

    def _read(self, names: list[bytes]) -> dict[bytes, Small]:
        opened = {}
        for name in names:
            with suppress(KeyError):  # a group
                opened[name] = h5d.open(self._group, name)
        bare = {name: x for name, x in opened.items() if not h5a.get_num_attrs(x)}
        sizes = {name: x.get_storage_size() for name, x in bare.items()}
        small = {name: x for name, x in bare.items() if 0 < sizes[name] <= MOST_BYTES}
        types = [_type_of(x.get_type()) for x in small.values()]
        shapes = [x.get_space().get_simple_extent_dims() for x in small.values()]
        offsets = [x.get_offset() for x in small.values()]
        found = {}
        for name, type, shape, offset in zip(small, types, shapes, offsets, strict=True):
            if type and offset:
                data = os.pread(self._file, sizes[name], offset)
                if len(data) == math.prod(shape) * np.dtype(type).itemsize:
                    found[name] = Small(type, shape, data)
        return found


def _type_of(stored: Any) -> str | None:
    for name, known in _TYPES.items():
        if stored.equal(known):
            return name
    return None
