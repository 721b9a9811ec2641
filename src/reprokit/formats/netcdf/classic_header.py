"""Works out how long a NetCDF 3 file must be. The library reads zeros for what is cut off."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from reprokit.core.errors import ReadError
from reprokit.formats.io.leftovers import Span

_WIDTHS = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], 1))


def check_length(path: Path) -> None:
    """Raise if the file is shorter than its header says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        needed = max(_Header(file, size).ends(), default=0)
    if size < needed:
        raise ReadError(
            f"it is cut short: {size:,} bytes where {needed:,} are needed; write or copy it again"
        )


def extent(path: Path) -> list[Span]:
    """Return the bytes up to the last value, or up to the header's end if there is no value."""
    with path.open("rb") as file:
        ends = list(_Header(file, path.stat().st_size).ends())
        return [Span(0, _padded(max([*ends, file.tell()])))]


class _Header:
    """Parses a header just far enough to tell where the values lie."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size
        version = self._number(4) & 0xFF
        self._count_width = 8 if version == 5 else 4
        self._offset_width = 4 if version == 1 else 8

    def ends(self) -> Iterator[int]:
        """Yield the offset at which each variable's last value ends."""
        records = self._count()
        lengths = dict(enumerate(self._count() for _ in self._named_entries()))
        self._skip_attributes()
        in_record = []
        for _ in self._named_entries():
            shape = [self._look_up(lengths, self._count()) for _ in range(self._count())]
            self._skip_attributes()
            size = self._width() * math.prod(length or 1 for length in shape)
            self._count()  # the size again, which overflows for large variables
            end = self._number(self._offset_width) + size
            if shape[:1] == [0]:
                in_record.append((end, size))
            else:
                yield end
        # Records are padded, unless they hold a single variable.
        stride = sum(_padded(size) if len(in_record) > 1 else size for _, size in in_record)
        yield from (end + (records - 1) * stride for end, _ in in_record if records)

    def _named_entries(self) -> Iterator[None]:
        self._number(4)
        for _ in range(self._count()):
            self._skip(self._count())
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_entries():
            self._skip(self._width() * self._count())

    def _width(self) -> int:
        return self._look_up(_WIDTHS, self._number(4))

    def _look_up(self, table: dict[int, int], key: int) -> int:
        self._require(key in table)
        return table[key]

    def _count(self) -> int:
        return self._number(self._count_width)

    def _number(self, width: int) -> int:
        self._require(self._file.tell() + width <= self._size)
        return int.from_bytes(self._file.read(width), "big")

    def _skip(self, count: int) -> None:
        end = self._file.tell() + _padded(count)
        self._require(end <= self._size)
        self._file.seek(end)

    def _require(self, condition: bool) -> None:
        if not condition:
            raise ReadError("its NetCDF header is damaged or cut short; write or copy it again")


def _padded(size: int) -> int:
    return size + -size % 4
