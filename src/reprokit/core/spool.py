"""Scratch storage that moves from memory to disk as it grows, to keep memory bounded."""

from __future__ import annotations

import bisect
import io
import pickle
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.tree import Values, is_masked

IN_MEMORY = 8 << 20
_FEW = 16


class Spool:
    """Keeps values until `resources` closes. It only ever loads what it stored itself."""

    def __init__(self, resources: ExitStack) -> None:
        from tempfile import SpooledTemporaryFile

        self._file = resources.enter_context(SpooledTemporaryFile(IN_MEMORY))  # noqa: SIM115

    def put(self, value: object) -> int:
        """Store a value, and return the handle by which to get it."""
        handle = self._file.seek(0, io.SEEK_END)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return handle

    def get(self, handle: int) -> Any:
        self._file.seek(handle)
        return pickle.load(self._file)

    def put_floats(self, values: Values) -> int:
        """Store contiguous float64 so that any stretch can be read by itself. Return its handle."""
        handle = self._file.seek(0, io.SEEK_END)
        self._file.write(values.data)
        return handle

    def get_floats(self, handle: int, start: int, count: int) -> Values:
        """Read a stretch of what `put_floats` stored."""
        self._file.seek(handle + 8 * start)
        return np.frombuffer(self._file.read(8 * count))


class Column:
    """A flat array that is written piece by piece and read by blocks."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._pieces: list[Callable[[], Values]] = []
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, values: Values) -> None:
        if len(self) + len(values) <= _FEW:  # a log may have thousands of tiny tables
            self.refer(len(values), lambda: values)
        else:
            self.refer(len(values), partial(self._spool.get, self._spool.put(values)))

    def refer(self, length: int, load: Callable[[], Values]) -> None:
        """Append a piece that is kept elsewhere."""
        self._pieces.append(load)
        self._starts.append(len(self) + length)

    def pieces(self, block: Block) -> list[Values]:
        """Return the parts of the pieces that lie in a block."""
        first = bisect.bisect_right(self._starts, block.start) - 1
        last = bisect.bisect_left(self._starts, block.stop)
        return [
            load()[max(block.start - start, 0) : block.stop - start]
            for load, start in zip(self._pieces[first:last], self._starts[first:last], strict=True)
        ]

    def read(self, block: Block) -> Values:
        return concatenate(self.pieces(block))


def concatenate(pieces: Sequence[Values]) -> Values:
    """Join flat arrays and keep their masks."""
    if any(map(is_masked, pieces)):
        return np.ma.concatenate(pieces)  # type: ignore[no-any-return, no-untyped-call, unused-ignore]
    return np.concatenate(pieces)
