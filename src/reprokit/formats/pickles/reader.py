"""Reads pickles. Nothing that one names is imported or run, unless a rule asks for `unpickle`."""

from __future__ import annotations

import io
import mmap
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from reprokit.core.errors import ReadError
from reprokit.core.objects import to_tree
from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.io import raw
from reprokit.formats.io.region import Region, can_be_mapped
from reprokit.formats.pickles import machine
from reprokit.formats.pickles.opcodes import instructions, plain_data

_ENOUGH_INSTRUCTIONS = 8
"""So many valid instructions in a row are no accident."""


def claims(path: Path, head: bytes) -> bool:
    """Tell whether a file starts as a pickle of protocol 2 or later."""
    if head[:1] != pickle.PROTO or head[1:2] not in (b"\2", b"\3", b"\4", b"\5"):
        return False
    if head[2:3] == pickle.FRAME and head[7:11] == bytes(4):
        return True
    start = io.BytesIO(head)
    try:
        count = len(list(islice(instructions(start, len(head)), _ENOUGH_INSTRUCTIONS)))
    except (ReadError, KeyError, ValueError, Warning):
        return False
    return count == _ENOUGH_INSTRUCTIONS or (
        count > 1 and head[start.tell() :][:2] in (b"", head[:2])
    )


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the pickled value as a tree, without running anything."""
    content = raw.entire(path, resources)
    value = _plain_data(content)
    if value is not None:
        return to_tree(value)
    return _all(content, next_value)


def unpickle(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Load the file with Python's own loader, which runs whatever the file names."""
    return _all(raw.entire(path, resources), lambda file, _: pickle.load(file))


def next_value(file: IO[bytes], size: int) -> object:
    """Read the pickle at the file's position, without running anything."""
    from reprokit.formats.pickles import joblib_arrays, torch

    take_array = partial(joblib_arrays.take, file, size, partial(next_value, file, size))
    return machine.load(file, size, torch.rebuild, take_array)


def _plain_data(content: Region) -> object:
    """Load a pickle that can only make plain values, or return None for any other.

    It uses Python's own loader, which is thirty times as fast.
    """
    if not (content.size and can_be_mapped(content.file)):
        return None
    with mmap.mmap(content.file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if not plain_data().fullmatch(data):
            return None
        try:
            value = pickle.loads(data)
        except Exception:
            return None  # the usual way says what is wrong
    machine.limit_repeats(value)
    return value


def _all(content: Region, load: Callable[[IO[bytes], int], object]) -> Tree:
    """Return one value, or a list of them where `pickle.dump` was called on the open file again."""
    values = [load(content.file, content.size)]
    while content.file.tell() < content.size:
        values.append(load(content.file, content.size))
    return to_tree(values[0] if len(values) == 1 else values)
