"""Loads the C extension, if it was built and is wanted. NumPy gives the same bits without it."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reprokit.core.tree import Values

_NEWEST = "parse_numeral"
"""An extension without this function is left from older sources, and is not used."""

BUILT = False
with suppress(ImportError):
    from reprokit.core import _native as native

    BUILT = hasattr(native, _NEWEST)

__all__ = ["BUILT", "KERNEL", "enabled", "native", "takes"]

enabled = BUILT and os.environ.get("REPROKIT_KERNEL", "").lower() != "numpy"
if enabled:
    KERNEL = "C kernel"
elif BUILT:
    KERNEL = "NumPy kernel"
else:
    KERNEL = "NumPy kernel, as the C one was not built"


def takes(values: Values, *types: str) -> bool:
    """Tell whether the extension can work on this array as it lies in memory."""
    flags = values.flags
    return enabled and values.dtype in types and flags.c_contiguous and flags.aligned
