"""Tells that two files are copies of each other, so that only one of them need be parsed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from reprokit.core.place import Place
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Small, Tree

_PIECE = 1 << 18


class DeferredFile(Deferred):
    """A whole file or folder that is not read yet."""

    __slots__ = ("_brought", "path")

    def __init__(
        self,
        path: Path,
        open: Callable[[Settings, ExitStack], Tree],
        small: Callable[[Settings], Small | None] | None = None,
        brought: Callable[[Path], Collection[Place]] | None = None,
    ) -> None:
        super().__init__(open, small)
        self.path, self._brought = path, brought

    def brings(self) -> Collection[Place]:
        return self._brought(self.path) if self._brought else ()

    def is_copy_of(self, other: object) -> bool:
        if not (isinstance(other, DeferredFile) and self.path.suffixes == other.path.suffixes):
            return False
        return self.path.is_file() and _have_same_bytes(self.path, other.path)


def _have_same_bytes(one: Path, other: Path) -> bool:
    # `filecmp` would answer from a cache for a file that has kept its size and its time.
    if one.stat().st_size != other.stat().st_size:
        return False
    with one.open("rb") as first, other.open("rb") as second:
        while (piece := first.read(_PIECE)) == second.read(_PIECE):
            if not piece:
                return True
    return False
