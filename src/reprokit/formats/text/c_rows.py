"""Reads rows that hold only plain numerals in batches, with the C extension and in threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from reprokit.core.numerics import extension
from reprokit.core.parallel import workers
from reprokit.core.tree import Values
from reprokit.formats.text.c_numerals import powers_of_ten

FEWEST_ROWS = 32
"""Fewer are not worth an array for each column."""
FIRST_BYTES, MOST_BYTES = 1 << 17, 1 << 22


class RowBatch(NamedTuple):
    """Consecutive rows of numbers, parsed."""

    columns: Values
    """float64, one row for each column."""
    digits: list[int]
    marks: list[int]
    start: int
    stop: int
    """Where it lies in the file."""
    tail: list[str]
    """Its last two lines."""


def runs(file: IO[bytes], start: int, width: int, delimiter: str) -> Iterator[RowBatch]:
    """Yield batches of the rows from offset `start` on, up to the first row that is not plain.

    Blanks separate the cells unless there is a delimiter.
    """
    buffer = bytearray(FIRST_BYTES)
    while True:
        file.seek(start)
        end = buffer.rfind(b"\n", 0, file.readinto(buffer)) + 1  # type: ignore[attr-defined]
        parts = min(workers.current().threads, end // FIRST_BYTES + 1)
        cuts = sorted({buffer.rfind(b"\n", 0, end * i // parts) + 1 for i in range(parts + 1)})
        spans = list(pairwise(cuts))
        found = workers.each(partial(_read, width, delimiter.encode() or b"\0", buffer), spans)
        for (first, last), run in zip(spans, found, strict=True):
            whole = run.stop == last - first
            if whole or run.columns.shape[1] >= FEWEST_ROWS:
                yield run._replace(start=start, stop=start + run.stop)
            if not whole:
                return
            start += run.stop
        if not spans:
            return
        if len(buffer) < MOST_BYTES:
            buffer = bytearray(min(8 * len(buffer), MOST_BYTES))


def _read(width: int, delimiter: bytes, buffer: bytearray, span: tuple[int, int]) -> RowBatch:
    """Parse the plain rows at the start of a span of the buffer."""
    start, text = span[0], memoryview(buffer)[slice(*span)]
    values = np.empty((len(text) // (2 * width), width))  # only what is filled takes memory
    seen = np.zeros((width, 2), np.uint8)
    rows, size = extension.native.read_rows(text, delimiter, powers_of_ten(), values, seen)
    before = buffer.rfind(b"\n", start, max(buffer.rfind(b"\n", start, start + size - 1), start))
    tail = buffer[max(before + 1, start) : start + size].decode().splitlines() if rows else []
    return RowBatch(values[:rows].T.copy(), seen[:, 0].tolist(), seen[:, 1].tolist(), 0, size, tail)
