"""Writes the files of `reprokit.job`'s checkpoints, and reads them as trees without unpickling."""

from __future__ import annotations

import json
import os
import re
import sys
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
from reprokit.formats.own.links import (
    CONSTANTS,
    ConstantLink,
    DistributedLink,
    ExternalLink,
    UnitsLink,
    parse_link,
)
from reprokit.formats.own.manifest import FORMAT, FileChecksum, Manifest, own_checksum
from reprokit.formats.registry import REFERS_TO

JOB_MARK, MANIFEST = "reprokit-job.json", "reprokit-round.json"
SHARED = "shared.h5"

_ROUND = re.compile(r"round\.(0|[1-9][0-9]*)")
_OF_JOB = re.compile(rf"{_ROUND.pattern}|{re.escape(JOB_MARK)}|{CONSTANTS}|\.round\..*|\.twin.*")


def rounds_in(folder: Path) -> dict[int, Path]:
    """Return the folders of the complete rounds, by number and in order.

    A round that is still being written has another name.
    """
    found = ((_ROUND.fullmatch(path.name), path) for path in folder.glob("round.*"))
    return dict(sorted((int(number[1]), path) for number, path in found if number))


def write_file(path: Path, datasets: Mapping[str, Values]) -> FileChecksum:
    """Write arrays to an HDF5 file, wait until it is on the disk, and return its checksum."""
    with h5py.File(path, "w", locking=False) as file:
        for name, values in datasets.items():
            file.create_dataset(name, data=values)
    if path.stat().st_size < 1 << 20:
        sync(path)
        return FileChecksum.of(path)
    with ThreadPoolExecutor(1) as pool:
        checksum = pool.submit(FileChecksum.of, path)  # while the disk is at work
        sync(path)
        return checksum.result()


def sync(path: Path) -> None:
    """Wait until a file or folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class StoredRound:
    """A round's folder, whose files are checked as they are opened."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            version, _ = stored["format"], stored["files"]
        except (OSError, ValueError, KeyError, TypeError):
            raise self._damaged(MANIFEST, "is missing or unreadable") from None
        if version != FORMAT:
            raise ReadError(f"{folder} has format {version}, not {FORMAT}; upgrade reprokit")
        if stored.get("crc32") != own_checksum(stored):
            raise self._damaged(MANIFEST, "fails its checksum")
        self.manifest = Manifest.from_json(stored)
        self._checked: set[str] = set()

    def check_sizes(self) -> None:
        """Raise if a file that the manifest lists is missing or has another size."""
        for name, checksum in self.manifest.files.items():
            if not (self.folder / name).is_file():
                raise self._damaged(name, "is missing")
            if (self.folder / name).stat().st_size != checksum.size:
                raise self._damaged(name, "has the wrong size")

    @contextmanager
    def open(self, name: str) -> Iterator[Any]:
        """Open one of the round's HDF5 files, after verifying its checksum."""
        expected = self.manifest.files.get(name)
        if name not in self._checked and FileChecksum.of(self.folder / name) != expected:
            raise self._damaged(name, "fails its checksum")
        self._checked.add(name)
        with h5py.File(self.folder / name, "r", locking=False) as file:
            yield file

    def fill(self, target: Values, start: Sequence[int], link: DistributedLink) -> None:
        """Fill `target` with the box of a distributed array that begins at `start`."""
        for piece in link.pieces:
            lows = np.maximum(start, piece.start)
            highs = np.minimum(np.add(start, target.shape), np.add(piece.start, piece.shape))
            if (lows < highs).all():
                there = tuple(map(slice, lows - piece.start, highs - piece.start))
                with self.open(piece.file) as file:
                    target[tuple(map(slice, lows - start, highs - start))] = file["values"][there]

    def _damaged(self, name: str, fault: str) -> ReadError:
        return ReadError(
            f"the checkpoint {self.folder} is damaged: {name} {fault}; restore it, or delete that "
            "round's folder to go on from the one before"
        )


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return one round's state, or a job's folder as a group of its rounds."""
    if (path / JOB_MARK).exists():
        _check_mark(path / JOB_MARK)
        rounds = rounds_in(path).values()
        return Group(children={folder.name: later(_round, folder) for folder in rounds})
    sys.audit(REFERS_TO, str(path.resolve().with_name(CONSTANTS)))
    round = StoredRound(path)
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
    StoredRound(folder)  # raises without the manifest, where it would be taken for a plain folder
    return formats.at(folder)


def strays(folder: Path) -> list[Path]:
    """Return what lies in a job's or a round's folder that the job did not put there."""
    if (folder / JOB_MARK).exists():
        return [entry for entry in folder.iterdir() if not _OF_JOB.fullmatch(entry.name)]
    own = {MANIFEST, "checked", *StoredRound(folder).manifest.files}
    return [entry for entry in folder.iterdir() if entry.name not in own]


def _stored(round: StoredRound, name: str) -> Tree:
    """Return the tree in one of a round's files."""

    def open_it(_settings: Settings, resources: ExitStack) -> Tree:
        file = resources.enter_context(round.open(name))
        return frozen_tree.thaw(
            json.loads(file["tree"][()].tobytes()), file, partial(_follow, round)
        )

    return Deferred(open_it)


def _follow(round: StoredRound, stored: Json) -> Tree:
    """Return the tree that a stored link stands for."""
    link = parse_link(stored)
    if isinstance(link, UnitsLink):
        units: dict[Name, Tree] = {str(i): _stored(round, link.file(i)) for i in range(link.count)}
        return Group("units", children=units)
    if isinstance(link, ConstantLink):
        return _stored(round, link.file)
    if isinstance(link, ExternalLink):
        return constant(TEXT, link.external)

    def read_block(block: Block) -> Values:
        values = np.empty(block.shape, link.dtype)
        round.fill(values, [part.start for part in block.slices], link)
        return values

    return Array(tuple(link.shape), np.dtype(link.dtype).name, read_block)
