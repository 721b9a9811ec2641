"""Unpacks gzip, bzip2 or xz from around any format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from io import BufferedReader
from pathlib import Path
from typing import Any

from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.formats.io import bgzf, effort

_MAGIC = {
    ".gz": re.compile(rb"\x1f\x8b\x08"),
    ".bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    ".xz": re.compile(rb"\xfd7zXZ\x00"),
}
_MOST_LAYERS = 4
_PIECE = 1 << 20
_Decode = Callable[[BufferedReader], Iterator[bytes]]


def unpacked(path: Path, resources: ExitStack, settings: Settings | None = None) -> Path:
    """Return the file itself if it is not compressed, or else a scratch file of its content.

    A stream would not do, since most readers need to seek.
    """
    most = effort.allowed(path.stat().st_size, settings)
    if (settings is None or settings.readers >= 3) and bgzf.lacks_end(path):
        raise ReadError(f"{path.name} is cut short: it lacks bgzip's last block; write it again")
    for _ in range(_MOST_LAYERS + 1):
        with path.open("rb") as file:
            head = file.read(10)
        if suffix := next((suffix for suffix in _MAGIC if _MAGIC[suffix].match(head)), None):
            path = _unpack(path, partial(_pieces, suffix), most, resources)
        elif path.suffix.lower() in _MAGIC:
            raise ReadError(
                f"{path.name} is damaged or not a {path.suffix} file; if not, rename it"
            )
        else:
            return path
    raise ReadError(f"it is compressed more than {_MOST_LAYERS} times over")


def unpacked_by(
    decoder_type: Callable[[], Any], path: Path, resources: ExitStack, settings: Settings
) -> Path:
    """Return a scratch file of the content, given a class such as `lzma.LZMADecompressor`."""
    most = effort.allowed(path.stat().st_size, settings)
    return _unpack(path, lambda source: _streams(source, decoder_type), most, resources)


def _unpack(path: Path, pieces: _Decode, most: float, resources: ExitStack) -> Path:
    """Remove one layer of compression into a scratch file of at most `most` bytes."""
    import tempfile

    name = path.stem if path.suffix.lower() in _MAGIC else path.name
    target = Path(resources.enter_context(tempfile.TemporaryDirectory())) / name
    with path.open("rb") as source, target.open("wb") as copy:
        for piece in _checked(pieces(source), path.name):
            copy.write(piece)
            if copy.tell() > most:
                raise ReadError(
                    f"it unpacks to over {most:,} bytes, out of all proportion to its size; unpack "
                    "it yourself, or name its `reader` in a rule to have it read all the same"
                )
    return target


def _checked(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Yield the pieces, and turn whatever a decoder raises into a `ReadError`."""
    try:
        yield from pieces
    except Exception as error:
        raise ReadError(f"{name} is damaged or cut short ({error}); write it again") from None


def _pieces(suffix: str, source: BufferedReader) -> Iterator[bytes]:
    """Yield a compressed file's content, a piece at a time."""
    if suffix == ".gz":
        with import_module("gzip").open(source) as file:
            yield from iter(lambda: file.read(_PIECE), b"")
    elif suffix == ".bz2":
        yield from _streams(source, import_module("bz2").BZ2Decompressor)
    else:
        yield from _streams(source, import_module("lzma").LZMADecompressor)


def _streams(source: BufferedReader, decoder_type: Any) -> Iterator[bytes]:
    """Yield the content of every stream in a file.

    `bz2.open` and `lzma.open` silently drop a damaged later stream, and all that follows it.
    """
    data = b""
    while True:
        data = data or source.read(_PIECE)
        if not data:
            return
        data = data.lstrip(b"\0")  # padding between streams
        if not data:
            continue
        decoder = decoder_type()
        while not decoder.eof:
            if decoder.needs_input and not data:
                data = source.read(_PIECE)
                if not data:
                    raise EOFError("it ends inside a stream")
            yield decoder.decompress(data, _PIECE)
            data = b""
        data = decoder.unused_data
