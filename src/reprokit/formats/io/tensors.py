"""Maps the element types of torch and safetensors to NumPy's, which lacks some of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from reprokit.core.arrays import Read
from reprokit.core.blocks import Shape
from reprokit.core.errors import ReadError
from reprokit.core.tree import Array

_NUMPY = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
)
_AS_BITS = {
    "bfloat16": "uint16",
    "complex32": "uint32",
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
}


def storage_dtype(name: str, order: Any = "<") -> np.dtype[Any]:
    """Return the dtype in which elements of the named type are read from a file."""
    if name.startswith(("float8_", "float4_")):
        return np.dtype(np.uint8)
    if name not in _NUMPY and name not in _AS_BITS:
        raise ReadError(f"the element type {name} is not known; set it aside with an ignore rule")
    return np.dtype(_AS_BITS.get(name, name)).newbyteorder(order)


def tensor(name: str, shape: Shape, read: Read) -> Array:
    """Return an array of the named type. `read` gives elements of its `storage_dtype`."""
    if name == "bfloat16":  # the upper half of a float32
        return Array(shape, name, lambda block: (read(block).astype("u4") << 16).view("f4"))
    # No tolerance applies to a type that is known only by its bits.
    return Array(shape, name if name in _NUMPY else f"bits of {name}", read)
