"""gzip, bzip2 or xz around any format."""

from __future__ import annotations

import re
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from reprokit.core.errors import ReadError

_CODECS = {
    "gzip": (re.compile(rb"\x1f\x8b\x08"), ".gz"),
    "bz2": (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), ".bz2"),
    "lzma": (re.compile(rb"\xfd7zXZ\x00"), ".xz"),
}
_MOST_LAYERS = 4


def unpacked(path: Path, resources: ExitStack) -> Path:
    """The file itself, or its content in a scratch file: most readers need to seek."""
    for _ in range(_MOST_LAYERS + 1):
        with path.open("rb") as file:
            head = file.read(10)
        codec = next((name for name, (magic, _) in _CODECS.items() if magic.match(head)), None)
        if codec is None:
            return path
        path = _unpack(path, codec, resources)
    raise ReadError(f"it is compressed more than {_MOST_LAYERS} times over")


def _unpack(path: Path, codec: str, resources: ExitStack) -> Path:
    import shutil
    import tempfile

    name = path.stem if path.suffix.lower() == _CODECS[codec][1] else path.name
    target = Path(resources.enter_context(tempfile.TemporaryDirectory())) / name
    with import_module(codec).open(path) as source, target.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return target
