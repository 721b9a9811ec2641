"""Has VTK decode the binary arrays of an XML file.

Given the file itself, VTK would trust its counts. It would drop the values beyond them, merge the
pieces, keep one of two arrays with the same name, and abort on damaged cells. So it is given a
scratch file in which every array is field data, with the length that the array really has.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO
from xml.sax.saxutils import quoteattr

from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.formats.io import effort
from reprokit.formats.meshes import cells, library
from reprokit.formats.meshes.markup import Markup, Stored

_AT_ONCE = 1 << 20
_OF_ENCODING = ("byte_order", "header_type", "compressor")


def decoded(
    path: Path, found: Markup, counts: Mapping[Stored, int], settings: Settings
) -> dict[Stored, Values]:
    """Return these arrays as flat ones, each with so many values."""
    total = sum(counts.values())
    effort.require_stored(total, total, path.stat().st_size, settings)
    reader = vtkXMLPolyDataReader()
    with path.open("rb") as source, tempfile.NamedTemporaryFile() as scratch:
        _write(source, scratch, found, counts)
        with library.listening():
            reader.SetFileName(scratch.name)
            reader.Update()
    read = library.fields(reader.GetOutput().GetFieldData())
    values = {array: read.get(str(number)) for number, array in enumerate(counts)}
    return {array: _checked(array, values[array], count) for array, count in counts.items()}


def _write(source: IO[bytes], copy: IO[bytes], found: Markup, counts: Mapping[Stored, int]) -> None:
    """Write the arrays as raw appended data, since VTK is slow to decode base64."""
    encoding = {key: found.file[key] for key in _OF_ENCODING if found.file.get(key)}
    copy.write(_tag("VTKFile", type="PolyData", version="1.0", **encoding))
    copy.write(b"<PolyData><FieldData>")
    offset = 0
    for number, (array, count) in enumerate(counts.items()):
        own = {"type": array.attributes["type"], "format": "appended", "offset": str(offset)}
        copy.write(_tag("Array", Name=str(number), NumberOfTuples=str(count), **own) + b"</Array>")
        offset += len(array.data)
    copy.write(b'</FieldData><Piece NumberOfPoints="0"/></PolyData><AppendedData encoding="raw">_')
    for data in (array.data for array in counts):
        if isinstance(data, bytes):
            copy.write(data)
            continue
        source.seek(data.start)
        for start in data[::_AT_ONCE]:
            copy.write(source.read(min(_AT_ONCE, data.stop - start)))
    copy.write(b"\n</AppendedData></VTKFile>")
    copy.flush()


def _tag(name: str, **attributes: str) -> bytes:
    listed = " ".join(f"{key}={quoteattr(value)}" for key, value in attributes.items())
    return f"<{name} {listed}>".encode()


def _checked(array: Stored, values: Values | None, count: int) -> Values:
    """Raise unless VTK has read an array to its end."""
    name = array.name or array.section
    if values is None or len(values) != count:
        raise cells.damaged("VTK cannot decode its arrays")
    if values.dtype.kind == "O":
        size = sum(len(text.encode(errors="surrogateescape")) + 1 for text in values)
        if size != array.size:
            raise cells.damaged(f"{name} holds more than its {count:,} strings")
    return values
