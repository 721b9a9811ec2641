"""Reads Fortran's unformatted sequential files: records, each between two copies of its length."""

from __future__ import annotations

import re
import struct
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Deferred, Group, Tree
from reprokit.formats.io import raw
from reprokit.formats.io.region import Region

MOST_RECORDS = 1_000_000
_LONGEST_HEADER = 256
_TITLE = re.compile(rb"[ -~]{16,}")
_COPIED = 1 << 24
_MARKERS = ("<i", ">i", "<q", ">q")

Pieces = list[Region]
"""A record; compilers split one of over 2 GiB."""


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return the file's only record, or a list of its records."""
    content = raw.entire(path, resources)
    for marker in _MARKERS:
        if records := _records(content, struct.Struct(marker)):
            break
    else:
        raise ReadError(
            "its record lengths do not fit the file; it is cut short, or was written with "
            "stream or direct access, which `reader: raw` reads"
        )
    children: dict[Name, Tree] = {
        str(i): Deferred(partial(_record, pieces, marker[0])) for i, pieces in enumerate(records)
    }
    return children["0"] if len(children) == 1 else Group(LIST, children=children)


def _records(content: Region, marker: struct.Struct) -> list[Pieces] | None:
    """Split the file into records. Return None unless these markers lead exactly to its end."""
    records: list[Pieces] = []
    position, goes_on, filled = 0, False, False
    for _ in range(MOST_RECORDS + 1):
        start = position + marker.size
        if start > content.size:
            return records if position == content.size and filled and not goes_on else None
        (head,) = marker.unpack(content.take(position, marker.size))
        position = start + abs(head) + marker.size
        if position > content.size:
            return None
        (tail,) = marker.unpack(content.take(position - marker.size, marker.size))
        if tail != (-abs(head) if goes_on else abs(head)):
            return None
        if not goes_on:
            records.append([])
        records[-1].append(Region(content.file, start, abs(head)))
        goes_on, filled = head < 0, filled or head != 0
    raise ReadError(
        f"it has over {MOST_RECORDS:,} records; if they are all alike, use `reader: raw` with "
        "a dtype that includes the lengths, such as 'i4,(3,)f8,i4'"
    )


def _record(pieces: Pieces, order: Any, settings: Settings, resources: ExitStack) -> Tree:
    """Return a record as elements of the rule's dtype, or as bytes if it cannot hold those."""
    dtype, region = raw.declared_dtype(settings), _joined(pieces, resources)
    if not set("<>") & set(str(settings.dtype)):
        dtype = dtype.newbyteorder(order)
    if region.size % dtype.itemsize or _is_header(region, dtype):
        warning = (
            f"this record does not seem to hold {settings.dtype}, so it was compared as bytes; "
            "give it a dtype in a rule of its own"
        )
        return replace(raw.as_bytes(region), warning=warning)
    return raw.as_elements(region, dtype)


def _is_header(region: Region, dtype: np.dtype[Any]) -> bool:
    """Tell whether a short record that should hold floats seems to hold integers or text.

    Read as floats, integers are tiny or NaN and texts differ in their last digits, so they would
    pass any tolerance.
    """
    if dtype.base.kind not in "fc" or region.size > _LONGEST_HEADER:
        return False
    data = region.load()
    with np.errstate(all="ignore"):
        sizes = np.abs(np.frombuffer(data, dtype.base))
        plausible = (sizes == 0) | (sizes > np.finfo(sizes.dtype).smallest_normal * 2**20)
    return not plausible.all() or bool(_TITLE.fullmatch(data))


def _joined(pieces: Pieces, resources: ExitStack) -> Region:
    """Return a record's pieces as one region, in a scratch file if there are several."""
    if len(pieces) == 1:
        return pieces[0]
    from tempfile import TemporaryFile

    copy = resources.enter_context(TemporaryFile())  # noqa: SIM115
    for piece in pieces:
        for offset in range(0, piece.size, _COPIED):
            copy.write(piece.take(offset, min(_COPIED, piece.size - offset)))
    return Region(copy, 0, copy.tell())
