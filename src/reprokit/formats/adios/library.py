"""Makes the calls into the ADIOS library. They run through `isolated`, and only there.

Files are read as streams: in random access, the engines disagree on how steps are counted.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any

import numpy as np

from reprokit.core.blocks import Block, Shape
from reprokit.core.errors import ReadError
from reprokit.core.numerics.distance import bits
from reprokit.core.tree import Values
from reprokit.formats.adios.variables import AdiosStep, Description, Source

# The package would import these just to recognise their arrays, which takes seconds.
sys.modules.update(dict.fromkeys(["torch", "cupy"]))  # type: ignore[arg-type, unused-ignore]
bindings = import_module("adios2.bindings")

_DTYPES = {"char": "int8", "float": "float32", "long double": "longdouble", "string": "object"}
_DTYPES |= {"float complex": "complex64", "double complex": "complex128"}
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\[.*\[ADIOS2 EXCEPTION\]|<[^>]*>( :)?")


class _Stream:
    """An open file, which can only move forward from step to step."""

    def __init__(self, source: Source) -> None:
        self._owner = bindings.ADIOS()
        self.io = self._owner.DeclareIO("reader")
        self.io.SetEngine(source.engine)
        # The default transport waits for a short file to grow.
        self.io.AddTransport("File", {"Library": "fstream"})
        self.io.SetParameters({"DataFileTransport": "fstream", "OpenTimeoutSecs": "0.01"})
        self.io.SetParameter("StreamReader", "On")  # or BP4 gives an attribute's last value only
        self.engine = self.io.Open(source.path, bindings.Mode.Read)
        self.step = -1

    def advance(self) -> bool:
        """Move to the next step, and tell whether there is one."""
        if self.step >= 0:
            self.engine.EndStep()
        self.step += 1
        status = self.engine.BeginStep(bindings.StepMode.Read, 0.0)
        if status == bindings.StepStatus.OtherError:
            raise ReadError(f"its step {self.step} is damaged")
        return bool(status == bindings.StepStatus.OK)


_streams: dict[Source, _Stream] = {}


@contextmanager
def _at(source: Source, step: int) -> Iterator[_Stream]:
    """Give a stream that stands at a step. One on which a call failed is not used again."""
    stream = _streams.pop(source, None)
    try:
        if stream is None or stream.step > step:
            if stream:
                stream.engine.Close()
            stream = _Stream(source)
        while stream.step < step:
            if not stream.advance():
                raise ReadError("it changed while it was read")
        yield stream
    except (RuntimeError, ValueError, OSError, MemoryError) as error:
        said = " ".join(_NOISE.sub("", str(error)).split())
        raise ReadError(f"it may be damaged or cut short; ADIOS says: {said}") from None
    _streams[source] = stream


def close(source: Source) -> None:
    """Close the source's stream if it is open."""
    if stream := _streams.pop(source, None):
        stream.engine.Close()


def steps(source: Source) -> list[AdiosStep]:
    """Return the names of the variables, and the attributes, at each step."""
    found: list[AdiosStep] = []
    with _at(source, -1) as stream:
        while stream.advance():
            attributes = {n: _attribute(stream, n) for n in stream.io.AvailableAttributes()}
            found.append(
                AdiosStep(tuple(map(sys.intern, stream.io.AvailableVariables())), attributes)
            )
    return found


def _attribute(stream: _Stream, name: str) -> Values:
    attribute = stream.io.InquireAttribute(name)
    text = attribute.Type() == "string"
    values = np.array(attribute.DataString() if text else attribute.Data())
    return values.reshape(()) if attribute.SingleValue() else values


def describe(source: Source, step: int, name: str) -> Description:
    """Return a variable's type, shape and blocks at a step."""
    with _at(source, step) as stream:
        variable = stream.io.InquireVariable(name)
        dtype, kind = _dtype(variable), variable.ShapeID()
        blocks = None
        with suppress(UnicodeDecodeError):  # it prints the extremes of 8-bit integers as characters
            blocks = stream.engine.BlocksInfo(name, stream.engine.CurrentStep())
        if kind == bindings.ShapeID.GlobalValue or dtype.kind == "O":
            printed = None if blocks is None else tuple(block["Min"] for block in blocks)
            return Description(dtype, (), first=_first(stream, variable), printed=printed)
        shape = None if kind == bindings.ShapeID.LocalArray else tuple(variable.Shape())
        if blocks is None or shape is None:
            return Description(dtype, shape, counts=_counts(variable, blocks))
        starts, counts = (
            tuple(tuple(map(int, block[key].split(","))) for block in blocks)
            for key in ("Start", "Count")
        )
        return Description(dtype, shape, starts, counts)


def _dtype(variable: Any) -> np.dtype[Any]:
    return np.dtype(_DTYPES.get(variable.Type(), variable.Type().removesuffix("_t")))


def _counts(variable: Any, blocks: list[Any] | None) -> tuple[Shape, ...]:
    """Return the blocks' shapes. If their number is unknown, go on until one is refused."""
    counts: list[Shape] = []
    with suppress(ValueError) if blocks is None else nullcontext():
        while blocks is None or len(counts) < len(blocks):
            variable.SetBlockSelection(len(counts))
            counts.append(tuple(variable.Count()))
    if not counts:
        raise ReadError("ADIOS lists none of its blocks")
    return tuple(counts)


def _first(stream: _Stream, variable: Any) -> Any:
    """Return the first writer's value of a scalar, or None if it cannot be read."""
    if variable.Type() != "string":
        return _get(stream, variable, _filled(variable, (), 0))[()]
    if variable.ShapeID() != bindings.ShapeID.GlobalValue:
        return None
    return stream.engine.Get(variable, bindings.Mode.Sync)


def read(source: Source, step: int, name: str, number: int | None, block: Block) -> Values:
    """Read part of a global array, or of the local one of that `number`. Mask unwritten cells.

    The library leaves such cells untouched, so they are those that keep two different fillers.
    """
    with _at(source, step) as stream:
        variable = stream.io.InquireVariable(name)
        if number is not None:
            variable.SetBlockSelection(number)
        variable.SetSelection(([part.start for part in block.slices], list(block.shape)))
        values, untouched = _over_filler(stream, variable, block.shape, 0xA5)
        if untouched.any():
            values, again = _over_filler(stream, variable, block.shape, 0x5A)
            untouched &= again
    return np.ma.array(values, mask=untouched.reshape(block.shape)) if untouched.any() else values


def _over_filler(stream: _Stream, variable: Any, shape: Shape, byte: int) -> tuple[Values, Values]:
    """Read the selection over a filler. Also tell for each cell whether it holds the filler."""
    values = _get(stream, variable, _filled(variable, shape, byte))
    words = bits(values.ravel()) == bits(_filled(variable, (1,), byte))
    return values, words.all(axis=1) if words.shape[1] > 1 else words[:, 0]


def _filled(variable: Any, shape: Shape, byte: int) -> Values:
    """Return an array for a variable's values, in which every byte is `byte`."""
    values = np.empty(shape, _dtype(variable))
    values.reshape(-1).view(np.uint8).fill(byte)
    return values


def _get(stream: _Stream, variable: Any, into: Values) -> Values:
    # The bindings take long doubles only by their address.
    target = into.ctypes.data if into.dtype.char == "g" else into
    stream.engine.Get(variable, target, bindings.Mode.Sync)
    return into
