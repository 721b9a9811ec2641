"""Reads FITS with Astropy: each HDU is an image or a table, and its cards are attributes."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from reprokit.core import arrays
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Deferred, Group, Node, Tree, Values, later
from reprokit.formats.documents.document import from_document
from reprokit.formats.io import effort, raw
from reprokit.formats.io.leftovers import Span
from reprokit.formats.io.region import Region

_BOOKKEEPING = ("DATE", "CHECKSUM", "DATASUM", "HISTORY", "ZHECKSUM", "ZDATASUM")
_STORAGE = ("SIMPLE", "EXTEND", "BITPIX", "NAXIS", "PCOUNT", "GCOUNT", "THEAP")
_DAMAGED = "it is damaged, cut short or not FITS"


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the HDUs: by their names, or by their numbers where names do not tell."""
    hdus = _hdus(path, resources)
    names = Counter(hdu.name for hdu in hdus)
    children: dict[Name, Tree] = {}
    for number, hdu in enumerate(hdus):
        is_named = names[hdu.name] == 1 and hdu.name and not hdu.name.isdecimal()
        children[hdu.name if is_named else str(number)] = Deferred(partial(_hdu, path, hdu))
    aside = "the cards' comments"
    found = [key for key in _BOOKKEEPING if any(key in hdu.header for hdu in hdus)]
    if found and not settings.all_attributes:
        aside += f"; the cards {', '.join(found)} (all_attributes compares them)"
    return Group(children=children, skipped=aside, own_rows=True)


def extent(path: Path) -> list[Span]:
    """Return the span of the HDUs."""
    with ExitStack() as resources:
        return [Span(0, _end(_hdus(path, resources)[-1]))]


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Astropy's warnings about the standard. What matters among them is checked here."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except (
            OSError,
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            fits.VerifyError,
        ) as error:
            raise ReadError(f"{_DAMAGED} ({error}); write it again") from None


def _hdus(path: Path, resources: ExitStack) -> list[Any]:
    with _quiet():
        file = resources.enter_context(path.open("rb"))
        hdus = list(resources.enter_context(fits.open(file, do_not_scale_image_data=True)))
        if not hasattr(hdus[-1], "fileinfo"):
            raise ValueError("a header does not follow the standard")
        end = _end(hdus[-1])
    with path.open("rb") as file:
        file.seek(end)
        # Astropy stops without an error at a header that it cannot read.
        if end > path.stat().st_size or file.read(8) == b"XTENSION":
            raise ReadError(f"{_DAMAGED}; write it again")
    return hdus


def _end(hdu: Any) -> int:
    info = hdu.fileinfo()
    return int(info["datLoc"] + info["datSpan"])


def _hdu(path: Path, hdu: Any, settings: Settings, resources: ExitStack) -> Tree:
    with _quiet():
        cards = _cards(hdu.header, settings)
        if isinstance(hdu, fits.BinTableHDU | fits.TableHDU):
            names = hdu.columns.names
            columns: dict[Name, Tree] = {name: later(_column, hdu, name) for name in names}
            return Group(children=columns | cards, columns=tuple(columns), own_rows=True)
        if isinstance(hdu, fits.GroupsHDU) or not hdu.is_image:
            info = hdu.fileinfo()
            data = Region(raw.entire(path, resources).file, info["datLoc"], info["datSpan"])
            return replace(raw.as_bytes(data), children=cards)
        if not hdu.shape:
            return Group(children=cards)
        size = int(np.prod(hdu.shape, dtype=object))
        effort.require_stored(size, size, path.stat().st_size, settings)
        return replace(_image(hdu.data, hdu.header), children=cards)


def _cards(header: Any, settings: Settings) -> dict[Name, Tree]:
    values = defaultdict(list)
    for card in header.cards:
        is_storage = card.keyword.rstrip("0123456789") in _STORAGE
        is_aside = card.keyword in _BOOKKEEPING and not settings.all_attributes
        if not (is_storage or is_aside or card.is_blank):
            value = None if isinstance(card.value, fits.card.Undefined) else card.value
            values[card.keyword or "(blank)"].append(value)
    return {
        Attribute(key): from_document(listed if len(listed) > 1 else listed[0])
        for key, listed in values.items()
    }


def _image(stored: Values, header: Any) -> Node:
    """Return an image, with integers of up to 32 bits scaled in float64 as the header says."""
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    if (scale, zero) == (1, 0) or stored.dtype.kind == "f" or stored.itemsize > 4:
        return arrays.in_memory(stored)
    if abs(zero) > abs(scale) * 2**50:  # two stored values could become one
        return arrays.in_memory(stored)
    dtype = np.dtype(np.int64 if scale == 1 and zero == int(zero) else np.float64)
    scale, zero = dtype.type(scale), dtype.type(zero)
    return arrays.plain(
        stored.shape, dtype, lambda b: stored[b.slices].astype(dtype) * scale + zero
    )


def _column(hdu: Any, name: str) -> Node:
    with _quiet():
        position = hdu.columns.names.index(name)
        values = hdu.data.field(position)
        is_null = _hidden_nulls(hdu, position)
    if is_null is not None and is_null.any():
        return arrays.in_memory(np.ma.array(values, mask=is_null.reshape(values.shape)))
    if values.dtype.kind == "O":  # its rows vary in length
        rows = enumerate(values)
        return Group(LIST, children={str(i): later(_array, row) for i, row in rows})
    return _array(values)


def _hidden_nulls(hdu: Any, position: int) -> Values | None:
    """Mark the undefined cells of a column in which Astropy gives them as false or as 0."""
    column = hdu.columns[position]
    stored = np.asarray(hdu.data)[hdu.data.dtype.names[position]]
    if isinstance(hdu, fits.BinTableHDU):
        return np.asarray(stored == 0) if column.format.format == "L" else None
    if column.null is None or column.format.format == "A":
        return None
    return np.asarray(np.strings.strip(stored) == str(column.null).strip().encode())


def _array(values: Any) -> Node:
    values = np.asarray(values)
    return arrays.in_memory(np.strings.rstrip(values) if values.dtype.kind in "SU" else values)
