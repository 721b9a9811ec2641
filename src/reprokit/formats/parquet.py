"""Reads Parquet files as tables of columns. A null is a masked cell."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from reprokit.core import arrays
from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.spool import Column, Spool
from reprokit.core.tree import (
    LIST,
    NUMBER,
    TEXT,
    Array,
    Deferred,
    Group,
    Node,
    Tree,
    Values,
    constant,
    later,
)
from reprokit.formats.io import effort
from reprokit.formats.io.leftovers import Span
from reprokit.formats.io.region import Region

Rows = Callable[[int, int], Any]
"""The Arrow array of the rows from a start to a stop."""

_BATCH = 1 << 15
_LISTS_HELD = 1024
_WRITERS_NOTES = (b"ARROW:schema", b"PARQUET:field_id", b"pandas")
_CELL = 20
"""The work of decoding and comparing one value."""
_MAGIC = b"PAR1"
_SEARCHED = 1 << 20


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the columns, with the file's metadata as attributes."""
    source = resources.enter_context(path.open("rb"))
    try:
        file = pq.ParquetFile(
            source, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False
        )
    except (pa.ArrowException, OSError) as error:
        raise ReadError(f"it is damaged, cut short or not Parquet: {error}") from None
    # A run of equal values or of nulls takes a few bytes, however long it is.
    cells = file.metadata.num_rows * max(file.metadata.num_columns, 1)
    effort.require_stored(cells, _CELL * cells, path.stat().st_size, settings)
    schema = file.schema_arrow
    columns = _by_name(schema, lambda _, field: Deferred(partial(_column, file, field)))
    attributes = _attributes(file.metadata.metadata) | _row_labels(schema, file.metadata.num_rows)
    return Group(children=columns | attributes, own_rows=True, columns=tuple(columns))


def extent(path: Path) -> list[Span]:
    """Return the whole file, unless the footer of another lies inside it.

    Of two files end to end, the library reads the first one's pages by the last one's footer. So
    no part is then known to be used. Asking it where the pages lie can abort the process.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        content = Region(file, 0, size)
        inner = (start for start in _magic_words(content) if start + len(_MAGIC) < size)
        return [] if any(_ends_footer(content, start) for start in inner) else [Span(0, size)]


def _magic_words(content: Region) -> Iterator[int]:
    """Yield each offset at which Parquet's magic bytes stand."""
    for offset in range(0, content.size, _SEARCHED):
        piece = content.take(offset, min(_SEARCHED + len(_MAGIC) - 1, content.size - offset))
        position = piece.find(_MAGIC)
        while position >= 0:
            yield offset + position
            position = piece.find(_MAGIC, position + 1)


def _ends_footer(content: Region, magic: int) -> bool:
    """Tell whether the magic bytes at this offset are the end of a footer.

    A footer starts with its version and ends with a zero. Its length and the magic follow.
    """
    end = magic - 4
    length = int.from_bytes(content.take(end, 4), "little") if end > 0 else 0
    return (
        0 < length < end and content.take(end - length, 1) + content.take(end - 1, 1) == b"\x15\0"
    )


def _by_name(fields: Any, child: Callable[[int, Any], Tree]) -> dict[Name, Tree]:
    """Return what `child` makes of each field, by name. Raise if two fields share a name."""
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise ReadError(f"{count} columns are named {name!r}; rename them")
    return {field.name: child(position, field) for position, field in enumerate(fields)}


def _attributes(metadata: Mapping[bytes, bytes] | None) -> dict[Name, Tree]:
    return {
        Attribute(key.decode(errors="surrogateescape")): arrays.in_memory(np.asarray(value))
        for key, value in (metadata or {}).items()
        if key not in _WRITERS_NOTES
    }


def _row_labels(schema: Any, length: int) -> dict[Name, Tree]:
    """Return pandas' index as a column if it is a range, which pandas keeps in the metadata."""
    match json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns"):
        case [{"name": name, "start": start, "step": step}] if (name, start, step) != (None, 0, 1):
            shown = "__index_level_0__" if name in (None, *schema.names) else str(name)
            labels = Array((length,), "int64", lambda b: start + step * np.arange(b.start, b.stop))
            return {shown: labels}
    return {}


def _column(file: Any, field: Any, settings: Settings, resources: ExitStack) -> Tree:
    """Decode a column into scratch storage, since pages can only be read in order."""
    column = Column(Spool(resources))
    for batch in file.iter_batches(_BATCH, columns=[field.name], use_threads=False):
        column.append(batch.column(field.name))
    if len(column) != file.metadata.num_rows:
        raise ReadError(
            f"it is damaged: {len(column):,} rows of {file.metadata.num_rows:,} are there"
        )

    def rows(start: int, stop: int) -> Any:
        return pa.concat_arrays(column.pieces(Block((slice(start, stop),), start, stop)))

    node = _node(field.type, len(column), rows)
    return replace(node, children={**node.children, **_attributes(field.metadata)})


def _node(kind: Any, length: int, rows: Rows) -> Node:
    """Return the rows of an Arrow type as an array, or as a group if the type is nested."""

    def converted(to: Any, convert: Callable[[Any], Any]) -> Node:
        return _node(to, length, lambda start, stop: convert(rows(start, stop)))

    if types.is_dictionary(kind):
        return converted(kind.value_type, lambda values: values.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return converted(kind.storage_type, lambda values: values.storage)
    if types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return converted(entries, lambda values: values.cast(entries))
    if types.is_struct(kind):
        fields = _by_name(kind, lambda i, f: later(converted, f.type, lambda v: v.flatten()[i]))
        return Group(children=fields | _nulls(length, rows))
    if types.is_fixed_size_list(kind) and types.is_primitive(kind.value_type):
        return replace(_vectors(kind, length, rows), children=_nulls(length, rows))
    if types.is_nested(kind):
        return _lists(kind.value_type, length, rows)
    name, dtype = _element(kind)
    return Array((length,), name, lambda block: _values(rows(block.start, block.stop), dtype))


def _nulls(length: int, rows: Rows) -> dict[Name, Tree]:
    """Return an attribute that says which rows are null, if any is.

    A null record or vector must differ from one that is full of nulls.
    """
    if not any(rows(i, min(i + _BATCH, length)).null_count for i in range(0, length, _BATCH)):
        return {}
    return {Attribute("null"): _node(pa.bool_(), length, lambda *span: rows(*span).is_null())}


def _vectors(kind: Any, length: int, rows: Rows) -> Node:
    """Return lists of one fixed size as an array with a second axis."""
    name, dtype = _element(kind.value_type)

    def read_block(block: Block) -> Values:
        vectors = rows(block.slices[0].start, block.slices[0].stop)
        present = ~vectors.is_null().to_numpy(zero_copy_only=False)
        values = np.ma.array(np.zeros((len(vectors), kind.list_size), dtype), mask=True)
        values[present] = _values(vectors.flatten(), dtype).reshape(-1, kind.list_size)
        return values[:, block.slices[1]]  # type: ignore[no-any-return, unused-ignore]

    return Array((length, kind.list_size), name, read_block)


def _lists(kind: Any, length: int, rows: Rows) -> Node:
    """Return lists of varying size as a group with a child for each row."""

    @lru_cache(1)
    def window(first: int) -> Any:
        return rows(first, min(first + _LISTS_HELD, length))

    def row(i: int) -> Node:
        items = window(i - i % _LISTS_HELD)[i % _LISTS_HELD].values
        if items is None:
            return constant("null", None)
        return _node(kind, len(items), lambda start, stop: items[start:stop])

    return Group(LIST, children={str(i): later(row, i) for i in range(length)})


def _element(kind: Any) -> tuple[str, np.dtype[Any]]:
    """Return the name of an Arrow type, and the dtype that holds its values exactly."""
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        dtype = np.dtype(kind.to_pandas_dtype())
        return dtype.name, dtype
    if types.is_timestamp(kind):
        dtype = np.dtype(f"datetime64[{kind.unit}]")
        return dtype.name + (f" in {kind.tz}" if kind.tz else ""), dtype
    if types.is_duration(kind) or types.is_time(kind):
        dtype = np.dtype(f"timedelta64[{kind.unit}]")
        return (dtype.name if types.is_duration(kind) else str(kind)), dtype
    if types.is_decimal(kind):
        return NUMBER, np.dtype(object)
    if "string" in str(kind):
        return TEXT, np.dtype(object)
    return "bytes" if "binary" in str(kind) else str(kind), np.dtype(object)


def _values(column: Any, dtype: np.dtype[Any]) -> Values:
    """Convert an Arrow array to NumPy, with its nulls masked."""
    if dtype.kind in "mM":
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    values = np.zeros(len(column), dtype)
    mask = column.is_null().to_numpy(zero_copy_only=False)
    # Without the nulls, for which NumPy would turn large integers into floats.
    present = column.drop_null() if column.null_count else column
    values[~mask] = present.to_pylist() if dtype.kind == "O" else present.to_numpy(False)
    return np.ma.array(values, mask=mask) if column.null_count else values
