"""The checkpoints of `reprokit.job`: their files, and a round as a tree. Nothing is unpickled."""

from __future__ import annotations

import json
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reprokit import formats
from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.place import Name
from reprokit.core.result import Json
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Array, Deferred, Group, Tree, Values, constant, later
from reprokit.formats.own import frozen_tree
from reprokit.formats.registry import REFERS_TO

FORMAT = 1
JOB_MARK, MANIFEST = "reprokit-job.json", "reprokit-round.json"
SHARED, CONSTANTS = "shared.h5", "constants"

_ROUND = re.compile(r"round\.(0|[1-9][0-9]*)")
_OF_JOB = re.compile(rf"{_ROUND.pattern}|{re.escape(JOB_MARK)}|{CONSTANTS}|\.round\..*|\.twin.*")


def rounds_in(folder: Path) -> dict[int, Path]:
    """Those that were completed. One that is still being written has another name."""
    found = ((_ROUND.fullmatch(path.name), path) for path in folder.glob("round.*"))
    return dict(sorted((int(number[1]), path) for number, path in found if number))


def write_file(path: Path, datasets: Mapping[str, Values]) -> Json:
    """Durably. The answer is what the manifest holds of the file."""
    with h5py.File(path, "w", locking=False) as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values)
    if path.stat().st_size < 1 << 20:
        sync(path)
        return seal(path)
    with ThreadPoolExecutor(1) as pool:
        sealed = pool.submit(seal, path)  # while the disk is at work
        sync(path)
        return sealed.result()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def seal(path: Path) -> Json:
    running, buffer = 0, memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            running = zlib.crc32(buffer[:count], running)
        return {"size": file.tell(), "crc32": running}


def checksum(manifest: Json) -> int:
    """Of all that it says but for its own checksum."""
    said = {key: value for key, value in manifest.items() if key != "crc32"}
    return zlib.crc32(json.dumps(said, sort_keys=True).encode())


class Round:
    """A round's folder, whose files are checked as they are opened."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.manifest: Json = json.loads((folder / MANIFEST).read_bytes())
            version, self._files = self.manifest["format"], self.manifest["files"]
        except (OSError, ValueError, KeyError, TypeError):
            raise self._damaged(MANIFEST, "is missing or unreadable") from None
        if version != FORMAT:
            raise ReadError(f"{folder} has format {version}, not {FORMAT}; upgrade reprokit")
        if self.manifest.get("crc32") != checksum(self.manifest):
            raise self._damaged(MANIFEST, "fails its checksum")
        self._checked: set[str] = set()

    def check_sizes(self) -> None:
        for name, sealed in self._files.items():
            if not (self.folder / name).is_file():
                raise self._damaged(name, "is missing")
            if (self.folder / name).stat().st_size != sealed["size"]:
                raise self._damaged(name, "has the wrong size")

    @contextmanager
    def open(self, name: str) -> Iterator[Any]:
        if name not in self._checked and seal(self.folder / name) != self._files.get(name):
            raise self._damaged(name, "fails its checksum")
        self._checked.add(name)
        with h5py.File(self.folder / name, "r", locking=False) as file:
            yield file

    def fill(self, target: Values, start: Sequence[int], link: Json) -> None:
        """A box of a distributed array, from the pieces that reach into it."""
        for piece in link["pieces"]:
            lows = np.maximum(start, piece["start"])
            highs = np.minimum(np.add(start, target.shape), np.add(piece["start"], piece["shape"]))
            if (lows < highs).all():
                there = tuple(map(slice, lows - piece["start"], highs - piece["start"]))
                with self.open(piece["file"]) as file:
                    target[tuple(map(slice, lows - start, highs - start))] = file["values"][there]

    def _damaged(self, name: str, fault: str) -> ReadError:
        return ReadError(
            f"the checkpoint {self.folder} is damaged: {name} {fault}; restore it, or delete that "
            "round's folder to go on from the one before"
        )


def unit_file(link: Json, index: int) -> str:
    return f"{link['units']}.{index}.h5"


def constant_file(digest: str) -> str:
    return f"../{CONSTANTS}/{digest}.h5"


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    if (path / JOB_MARK).exists():
        _check_mark(path / JOB_MARK)
        rounds = rounds_in(path).values()
        return Group(children={folder.name: later(_round, folder) for folder in rounds})
    sys.audit(REFERS_TO, str(path.resolve().with_name(CONSTANTS)))
    round = Round(path)
    round.check_sizes()
    return _stored(round, SHARED)


def _check_mark(mark: Path) -> None:
    try:
        version = json.loads(mark.read_bytes())["format"]
    except (ValueError, KeyError, TypeError):
        raise ReadError(f"{mark} is damaged; restore it, or compare the rounds' folders") from None
    if version != FORMAT:
        raise ReadError(f"{mark.parent} has format {version}, not {FORMAT}; upgrade reprokit")


def _round(folder: Path) -> Tree:
    Round(folder)  # raises without the manifest, where it would be taken for a plain folder
    return formats.at(folder)


def strays(folder: Path) -> list[Path]:
    """Return what lies in a job's or a round's folder that the job did not put there."""
    if (folder / JOB_MARK).exists():
        return [entry for entry in folder.iterdir() if not _OF_JOB.fullmatch(entry.name)]
    own = {MANIFEST, "checked", *Round(folder).manifest["files"]}
    return [entry for entry in folder.iterdir() if entry.name not in own]


def _stored(round: Round, name: str) -> Tree:
    def open_it(_settings: Settings, resources: ExitStack) -> Tree:
        file = resources.enter_context(round.open(name))
        return frozen_tree.thaw(
            json.loads(file["tree"][()].tobytes()), file, partial(_follow, round)
        )

    return Deferred(open_it)


def _follow(round: Round, link: Json) -> Tree:
    if "units" in link:
        units: dict[Name, Tree] = {
            str(i): _stored(round, unit_file(link, i)) for i in range(link["count"])
        }
        return Group("units", children=units)
    if "constant" in link:
        return _stored(round, constant_file(link["constant"]))
    if "external" in link:
        return constant(TEXT, link["external"])

    def read_block(block: Block) -> Values:
        values = np.empty(block.shape, link["dtype"])
        round.fill(values, [part.start for part in block.slices], link)
        return values

    return Array(tuple(link["shape"]), np.dtype(link["dtype"]).name, read_block)
