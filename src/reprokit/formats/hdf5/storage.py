"""Gets values out of HDF5's storage, and refuses where the library would make them up."""

from __future__ import annotations

import math
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s, h5t, h5z

from reprokit.core.arrays import Read
from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.formats.hdf5 import direct
from reprokit.formats.io import effort, read_ahead
from reprokit.formats.registry import REFERS_TO

_DEEPEST_SOURCE = 32
_OBJECTS_HELD = 256
_VISIT = 3000
"""The work of having the library look up one chunk, or one source of a virtual dataset."""


def open_file(path: Path) -> Any:
    """Open a file to read, without a lock, which many cluster file systems refuse."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" in str(error):  # this process has it open already, with a lock
            return h5py.File(path, "r")
        raise ReadError(
            f"{path.name} is damaged, still being written or not HDF5: {error}"
        ) from None


def beside(item: Any, name: str) -> Path | None:
    """Return the file that HDF5 opens when `item` names another, or None if there is none."""
    folder, path = Path(item.file.filename).parent, Path(name)
    places = (path, folder / path.name) if path.is_absolute() else (folder / path, path)
    for place in places:
        sys.audit(REFERS_TO, str(place))
    found = next((place for place in places if place.exists()), None)
    stray = found is path and not path.is_absolute()
    if stray and not path.resolve().is_relative_to(folder.resolve()):
        # Both sides would read this one file, and agree.
        raise ReadError(f"{name} is in the working directory but not in {folder}; put it there")
    return found


def attribute(stored: Any) -> Values:
    """Read the values of a low-level attribute."""
    values = np.zeros(stored.shape, stored.dtype)
    if values.size:
        stored.read(values, mtype=_in_memory(stored.get_type()))
    return values


def reader(dataset: Any, field: str | None = None) -> Read:
    """Return a reader for blocks of a dataset, or of one field, since records may be very wide."""
    if dataset.external:
        return _external(dataset, field)
    stored = dataset.id.get_type()
    if field is not None:
        member = stored.get_member_type(stored.get_member_index(field.encode()))
        stored = h5t.create(h5t.COMPOUND, member.get_size())
        stored.insert(field.encode(), 0, member)
    dtype, wanted = stored.dtype, _in_memory(stored)
    blank = not dtype.hasobject and _is_blank(dataset)

    def read(block: Block) -> Values:
        values = np.zeros(block.shape, dtype)
        must_read = values.size and not blank  # untouched zeros take no memory, however many
        if must_read and block.shape:
            space = dataset.id.get_space()
            space.select_hyperslab(tuple(part.start for part in block.slices), block.shape)
            dataset.id.read(h5s.create_simple(block.shape), space, values, wanted)
        elif must_read:
            dataset.id.read(h5s.ALL, h5s.ALL, values, wanted)
        return values if field is None else values[field]

    if dtype.hasobject:
        return read_ahead.buffered(dataset.shape, _OBJECTS_HELD, read)
    plain = field is None and dtype.kind in "iuf" and stored == wanted
    file = direct.descriptor(dataset.id) if plain else None
    if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
        inflating = None if file is None else direct.inflating(dataset, read)
        return read_ahead.by_chunks(
            dataset.shape, dataset.chunks, dtype.itemsize, inflating or read
        )
    if file is not None:
        offset = direct.offset_of(dataset.id, dataset.nbytes)
        if offset:
            return direct.contiguous(file, offset, dataset.shape, dtype, read)
    return read


def _is_blank(dataset: Any) -> bool:
    """Tell whether nothing was written to a dataset whose fill value is HDF5's own, zero."""
    if dataset.id.get_offset() is not None and dataset.id.get_storage_size():
        return False
    return bool(
        not dataset.is_virtual
        and dataset.id.get_space_status() == h5d.SPACE_STATUS_NOT_ALLOCATED
        and dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_DEFAULT
    )


def _in_memory(stored: Any) -> Any:
    """Return the HDF5 type into which values of a stored type are read."""
    # An opaque type converts only to one with the same tag, which a dtype does not carry.
    if stored.detect_class(h5t.OPAQUE) and _is_verbatim(stored):
        return stored
    return h5t.py_create(stored.dtype)


def _is_verbatim(stored: Any) -> bool:
    """Tell whether a type's stored bytes can serve as NumPy's elements."""
    return not stored.dtype.hasobject and stored.dtype.itemsize == stored.get_size()


def _external(dataset: Any, field: str | None) -> Read:
    """Return a reader for a dataset whose values lie in raw files beside it.

    HDF5 seeks raw storage in the working directory alone, and reads zeros past its end.
    """
    if not _is_verbatim(dataset.id.get_type()):
        raise ReadError("its type cannot be read from external storage; h5repack moves it inside")
    width = dataset.dtype.itemsize

    def read(block: Block) -> Values:
        if not read_ahead.is_unbroken(block, dataset.shape):
            axis = next(axis for axis, length in enumerate(block.shape) if length > 1)
            before, along, after = block.slices[:axis], block.slices[axis], block.slices[axis + 1 :]
            rows = ((*before, slice(i, i + 1), *after) for i in range(along.start, along.stop))
            return np.concatenate([read(Block.of(dataset.shape, row)) for row in rows], axis)
        data, start, stop = b"", block.start * width, block.stop * width
        for name, offset, size in dataset.external:
            first, last = max(start, 0), min(stop, size)
            if first < last:
                data += _bytes(dataset, name, offset + first, last - first)
            start, stop = start - size, stop - size
        values: Values = np.ndarray(block.shape, dataset.dtype, data)
        return values if field is None else values[field]

    return read


def _bytes(dataset: Any, name: str, offset: int, count: int) -> bytes:
    path = beside(dataset, name)
    if path is None:
        raise ReadError(f"its storage {name} is missing; put it beside the HDF5 file")
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(count)
        if len(data) < count:
            raise ReadError(f"its storage {name} is cut short; write or copy it again")
    return data


def check(dataset: Any, settings: Settings | None = None, shape: Shape | None = None) -> None:
    """Raise unless all that the dataset's values are made from is there, and is enough for them.

    `shape` is the one in which it will be read, if that is larger than its own.
    """
    sources = _Sources()
    work = _VISIT * sources.check(dataset)
    shape, dtype = shape or dataset.shape, dataset.dtype
    work += effort.of_cells(shape, dtype)
    if dtype.hasobject and not h5py.check_string_dtype(dtype):
        work += effort.LEAF * math.prod(shape)
    if 0 in shape[1:] and dtype.kind == "S":  # NetCDF's strings of no length
        work += effort.STRING * math.prod(shape[:-1])
    if dataset.chunks:
        work += _VISIT * effort.chunks_read(shape, dataset.chunks)
    if work > effort.FREE:
        external = (beside(dataset, name) for name, _, _ in dataset.external or ())
        files = {Path(dataset.file.filename), *sources.files, *filter(None, external)}
        stored = sum(path.stat().st_size for path in files)
        effort.require_stored(math.prod(shape + dtype.shape), work, stored, settings)


class _Sources:
    """Checks the datasets that a virtual one is made from, and collects their files."""

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self._counts: dict[tuple[Path, str], int] = {}

    def check(self, dataset: Any, depth: int = 0) -> int:
        """Raise unless all of them can be read. Return along how many ways they are reached."""
        _load_filters(dataset.id.get_create_plist())
        if depth > _DEEPEST_SOURCE:
            raise ReadError("its virtual sources refer to each other in a circle")
        count = 0
        for _, file_name, name, taken in dataset.virtual_sources() if dataset.is_virtual else ():
            source = f"its source {file_name}::{name}"
            path = Path(dataset.file.filename) if file_name == "." else beside(dataset, file_name)
            if path is None:
                raise ReadError(f"{source} is missing; put that file beside this one")
            self.files.add(path)
            with open_file(path) as file:
                found = file.get(name)
                if not isinstance(found, h5py.Dataset):
                    raise ReadError(f"{source} is missing from that file")
                if _overhangs(taken, found.shape):
                    raise ReadError(
                        f"{source} has the shape {found.shape}, which is smaller than the part "
                        "that is mapped from it"
                    )
                if found.external:
                    raise ReadError(f"{source} has external storage; h5repack moves it inside")
                if (path, name) not in self._counts:
                    self._counts[path, name] = self.check(found, depth + 1)
            count += 1 + self._counts[path, name]
        return count


def _overhangs(selection: Any, shape: Shape) -> bool:
    """Tell whether a selection reaches beyond a dataset's shape."""
    if selection.get_select_type() != h5s.SEL_HYPERSLABS:
        return False  # HDF5 itself checks a source that is taken whole
    if selection.is_regular_hyperslab():
        _, _, counts, lengths = selection.get_regular_hyperslab()
        if h5s.UNLIMITED in counts + lengths:
            return False
    _, last = selection.get_select_bounds()
    return any(i >= length for i, length in zip(last, shape, strict=True))


def _load_filters(properties: Any) -> None:
    """Load the plugins for a dataset's filters, and raise if one is missing."""
    for position in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(position)
        if code >= 256 and code != h5z.FILTER_LZF:  # the lower ones are HDF5's own
            with suppress(ImportError):
                import_module("hdf5plugin")
        if not h5z.filter_avail(code):
            raise ReadError(
                f"it is stored through filter {code} ({name.decode(errors='replace')[:40]}); "
                "install reprokit with the extra [hdf5-filters], or set HDF5_PLUGIN_PATH"
            )
