"""Reads the arrays that joblib writes into the middle of a pickle, each after a wrapper object."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable
from typing import IO

from reprokit.core.errors import ReadError
from reprokit.formats.io.region import CUT_SHORT, Region, counts
from reprokit.formats.pickles import numpy_arrays
from reprokit.formats.pickles.machine import Call, Global

_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_OLD_WRAPPERS = ("joblib.numpy_pickle.NDArrayWrapper", "joblib.numpy_pickle.ZNDArrayWrapper")


def take(file: IO[bytes], size: int, next_pickle: Callable[[], object], call: Call) -> None:
    """If a call has just built a wrapper, pass over the array after it, and let the call make that.

    The call is changed in place, since the pickle may refer to it again.
    """
    name = call.name or ""  # scikit-learn once shipped joblib inside its own package
    if name.endswith(_OLD_WRAPPERS):
        raise ReadError("joblib before 0.10 left its arrays in other files; load and dump it again")
    if not name.endswith(_WRAPPER):
        return
    (state,) = call.states
    width = numpy_arrays.item_size(state["dtype"])
    if width is None:
        array = _pickled(file, next_pickle)
        call.maker, call.arguments, call.states = array.maker, array.arguments, array.states
        return
    if state.get("numpy_array_alignment_bytes") is not None:
        (count,) = file.read(1)
        if file.read(count).strip(b"\xff"):
            raise ValueError("padding")
    data = Region(file, file.tell(), math.prod(counts(state["shape"])) * width)
    if data.start + data.size > size:
        raise ReadError(CUT_SHORT)
    file.seek(data.start + data.size)
    call.maker = Global("numpy._core.multiarray._reconstruct")
    call.arguments = state["subclass"], (0,), b"b"
    call.states = [(1, state["shape"], state["dtype"], state["order"] == "F", data)]


def _pickled(file: IO[bytes], next_pickle: Callable[[], object]) -> Call:
    """Read an array of objects, which is a pickle of its own."""
    position = file.tell()
    is_pickle = file.read(1) == pickle.PROTO
    file.seek(position)
    array = next_pickle() if is_pickle else None
    if not isinstance(array, Call):
        raise ReadError(
            "an array's element type is not NumPy's own; convert it, or use pickle.dump"
        )
    return array
