"""Reads files with no structure: as their bytes, or as elements of a type that a rule declares."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core import arrays
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Node, Tree
from reprokit.formats.io.region import Region

UNKNOWN_FORMAT = (
    "format unknown, so compared as bytes with no tolerance; if it holds plain numbers or "
    "Fortran's records, add a rule with `reader` and `dtype`"
)


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a file's bytes, with a warning unless a rule asked for this reader."""
    warning = None if settings.reader else UNKNOWN_FORMAT
    return replace(as_bytes(entire(path, resources)), warning=warning)


def read_typed(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a file as elements of the rule's dtype."""
    dtype, region = declared_dtype(settings), entire(path, resources)
    if region.size % dtype.itemsize:
        raise ReadError(
            f"its {region.size:,} bytes are not a whole number of {settings.dtype} elements; the "
            "file is cut short, or the rule's dtype is wrong"
        )
    return as_elements(region, dtype)


def undecoded(path: Path, resources: ExitStack, reason: str) -> Array:
    """Return the bytes of a file whose values cannot be had. Equal ones pass, and others cannot."""
    return replace(
        as_bytes(entire(path, resources)),
        warning=f"compared as bytes, since {reason}",
        undecoded=f"the bytes differ, and {reason}",
    )


def declared_dtype(settings: Settings) -> np.dtype[Any]:
    """Return the rule's dtype, or raise if it gives none."""
    if settings.dtype is None:
        raise ReadError(
            f"the reader {settings.reader} needs the elements' type; "
            "add the rule key dtype, such as `dtype: float64`"
        )
    return np.dtype(settings.dtype)


def entire(path: Path, resources: ExitStack) -> Region:
    """Open a file and return all of it as a region."""
    return Region(resources.enter_context(path.open("rb")), 0, path.stat().st_size)


def as_bytes(region: Region) -> Array:
    """Return a region as an array of bytes."""
    shape = (region.size,)
    return Array(shape, "byte", region.elements(np.dtype(np.uint8), shape))


def as_elements(region: Region, dtype: np.dtype[Any]) -> Node:
    """Return a region as a flat array of this dtype."""
    shape = (region.size // dtype.itemsize,)
    return arrays.typed(shape, dtype, region.elements(dtype, shape))
