"""Scratch storage that moves from memory to disk as it grows, to keep memory bounded."""

from __future__ import annotations

import bisect
import io
import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.tree import Values

IN_MEMORY = 8 << 20


class Spool:
    """Keeps values until `resources` closes. It only ever loads what it stored itself."""

    def __init__(self, resources: ExitStack) -> None:
        from tempfile import SpooledTemporaryFile

        self._file = resources.enter_context(SpooledTemporaryFile(IN_MEMORY))  # noqa: SIM115

    def put(self, value: object) -> int:
        handle = self._file.seek(0, io.SEEK_END)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return handle

    def get(self, handle: int) -> Any:
        self._file.seek(handle)
        return pickle.load(self._file)


class Column:
    """A flat array that is written piece by piece and read by blocks."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._handles: list[int] = []
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, values: Values) -> None:
        self._handles.append(self._spool.put(values))
        self._starts.append(len(self) + len(values))

    def pieces(self, block: Block) -> list[Values]:
        first = bisect.bisect_right(self._starts, block.start) - 1
        last = bisect.bisect_left(self._starts, block.stop)
        return [
            self._spool.get(handle)[max(block.start - start, 0) : block.stop - start]
            for handle, start in zip(
                self._handles[first:last], self._starts[first:last], strict=True
            )
        ]

    def read(self, block: Block) -> Values:
        return concatenate(self.pieces(block))


def concatenate(pieces: Sequence[Values]) -> Values:
    """Join flat arrays and keep their masks."""
    if any(np.ma.isMA(piece) for piece in pieces):
        return np.ma.concatenate(pieces)  # type: ignore[no-any-return, no-untyped-call, unused-ignore]
    return np.concatenate(pieces)
