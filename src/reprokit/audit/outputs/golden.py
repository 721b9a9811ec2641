"""Golden copies: stored outputs with which an audit's baseline is also compared."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.model import Comparison
from reprokit.audit.outputs import rounds, run_folder
from reprokit.audit.outputs.rounds import FINAL, Collection, Round
from reprokit.core.compare.comparer import Comparer
from reprokit.core.errors import ReadError, UsageError
from reprokit.core.stored import Stored
from reprokit.formats.own import fingerprint
from reprokit.report.results import SeenLayout

FORMAT = 1
MANIFEST, FINGERPRINT = "reprokit-golden.json", "fingerprint.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True, kw_only=True)
class Provenance(Stored):
    """How a golden copy was made."""

    reprokit: str
    blessed: str
    command: str | None
    environment: Mapping[str, str] | None
    seen: SeenLayout | None
    hashes: Mapping[str, str]
    """The SHA-256 of each program and input, by its file name."""
    software: Mapping[str, str]


@dataclass(frozen=True)
class GoldenManifest(Stored):
    """What is read back from a golden copy's manifest, which also holds its provenance."""

    fingerprint: bool = False
    files: Sequence[str] = ()
    software: Mapping[str, str] = field(default_factory=dict)


def read_manifest(folder: Path) -> GoldenManifest | None:
    """Read a golden copy's manifest. Return None for a folder that reprokit did not store."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["format"] != FORMAT:
            raise ReadError(
                f"{folder} has format {stored['format']}, not {FORMAT}; upgrade reprokit"
            )
        return GoldenManifest.from_json(stored)
    except (ValueError, KeyError, TypeError):
        raise ReadError(f"{folder / MANIFEST} is damaged; restore it") from None


def load(folder: Path, comparison: Comparison) -> Collection:
    """Return a golden copy's files, or its fingerprint, sorted into rounds."""
    if not folder.is_dir() or not any(folder.iterdir()):
        raise ReadError(f"there is no golden copy in {folder}; store one with `reprokit bless`")
    manifest = read_manifest(folder)
    if manifest and manifest.fingerprint:
        found = Collection({}, {})
        for label, tree in fingerprint.read_rounds(folder / FINGERPRINT).items():
            found.rounds[Round.parse(label or None)][()] = tree
        return found
    files = {name: folder / name for name in _files(folder)}
    streams = {}
    for stream in rounds.STREAMS:
        name = f"({stream})" if f"({stream})" in files else stream
        if name in files:
            streams[stream] = files.pop(name)
    return rounds.collect(files, streams, {}, comparison.checkpoints, comparison.outputs)


def _files(folder: Path) -> list[str]:
    return sorted(
        name for name, mark in run_folder.survey(folder).items() if mark and name != MANIFEST
    )


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Give an empty folder that takes this one's place, whole, unless there is an error."""
    folder = folder.resolve()
    is_taken = any(folder.iterdir()) if folder.is_dir() else os.path.lexists(folder)
    manifest = read_manifest(folder)
    if is_taken and not manifest:
        raise UsageError(f"{folder} is not a copy that reprokit stored; move it away")
    added = set(_files(folder)) - set(manifest.files) if manifest else set()
    if added:
        raise UsageError(
            f"{folder / min(added)} is not part of the stored copy, and would be lost; move it away"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    own_files.sweep_drafts(folder.parent)
    scratch = own_files.draft_of(folder)
    try:
        draft = scratch / "new"
        draft.mkdir(parents=True)
        yield draft
        if folder.exists() and _exchange(draft, folder):
            return
        with suppress(FileNotFoundError):
            folder.rename(scratch / "old")
        draft.rename(folder)
    finally:
        own_files.discard(scratch)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False where the system cannot."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "renameat2"):
        return False
    return not libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)


def store(
    draft: Path, found: Collection, comparison: Comparison, origin: Provenance, *, hashed: bool
) -> None:
    """Fill a draft with a run's compared files, or their fingerprint, and a manifest."""
    if hashed:
        comparer = Comparer(comparison.rules)
        trees = {}
        for round in sorted(found.rounds):
            label = "" if round == FINAL else found.labels[round]
            trees[label] = fingerprint.stored(*comparer.fingerprint(found.tree(round)))
        own_files.write(draft / FINGERPRINT, fingerprint.as_text(trees, origin.to_json()))
    else:
        names = found.files_of(found.rounds) | rounds.files_of_jobs(found.files)
        for name, path in ({name: found.files[name] for name in names} | found.streams).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, draft / name)
            else:
                shutil.copy2(path, draft / name)
    manifest = {"format": FORMAT, "fingerprint": hashed, **origin.to_json(), "files": _files(draft)}
    own_files.write(draft / MANIFEST, report.as_json(manifest))
