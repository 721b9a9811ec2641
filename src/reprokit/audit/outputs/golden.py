"""Golden copies: stored outputs with which an audit's baseline is also compared."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.model import Comparison
from reprokit.audit.outputs import rounds, run_folder
from reprokit.audit.outputs.rounds import FINAL, Collection, Round
from reprokit.core.compare.comparer import Comparer
from reprokit.core.errors import ReadError, UsageError
from reprokit.core.result import Json
from reprokit.formats.own import fingerprint

FORMAT = 1
MANIFEST, FINGERPRINT = "reprokit-golden.json", "fingerprint.json"


def provenance(folder: Path) -> Json | None:
    if not (folder / MANIFEST).exists():
        return None
    try:
        manifest: Json = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format"]
    except (ValueError, KeyError, TypeError):
        raise ReadError(f"{folder / MANIFEST} is damaged; restore it") from None
    if version != FORMAT:
        raise ReadError(f"{folder} has format {version}, not {FORMAT}; upgrade reprokit")
    return manifest


def load(folder: Path, comparison: Comparison) -> Collection:
    if not folder.is_dir() or not any(folder.iterdir()):
        raise ReadError(f"there is no golden copy in {folder}; store one with `reprokit bless`")
    if (provenance(folder) or {}).get("fingerprint"):
        found = Collection({}, {})
        for spelling, tree in fingerprint.read_rounds(folder / FINGERPRINT).items():
            found.rounds[Round.spelt(spelling or None)][()] = tree
        return found
    files = {name: folder / name for name in _files(folder)}
    streams = {}
    for stream in rounds.STREAMS:
        if name := next((name for name in (f"({stream})", stream) if name in files), None):
            streams[stream] = files.pop(name)
    return rounds.collect(files, streams, {}, comparison.checkpoints, comparison.outputs)


def _files(folder: Path) -> list[str]:
    return sorted(
        name for name, mark in run_folder.survey(folder).items() if mark and name != MANIFEST
    )


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """An empty folder that takes this one's place, whole, unless there is an error."""
    folder = folder.resolve()
    taken = any(folder.iterdir()) if folder.is_dir() else os.path.lexists(folder)
    if taken and not (folder / MANIFEST).exists():
        raise UsageError(f"{folder} is not a copy that reprokit stored; move it away")
    if taken and (added := set(_files(folder)) - set((provenance(folder) or {})["files"])):
        raise UsageError(f"{folder / min(added)} is no part of the stored copy; move it away")
    folder.parent.mkdir(parents=True, exist_ok=True)
    own_files.sweep_drafts(folder.parent)
    scratch = own_files.draft_of(folder)
    try:
        (draft := scratch / "new").mkdir(parents=True)
        yield draft
        if folder.exists() and _exchange(draft, folder):
            return
        with suppress(FileNotFoundError):
            folder.rename(scratch / "old")
        draft.rename(folder)
    finally:
        own_files.discard(scratch)


def _exchange(one: Path, other: Path) -> bool:
    """In one step, where the system can."""
    here, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename) and not rename(here, bytes(one), here, bytes(other), exchange)  # type: ignore[misc]


def store(
    draft: Path, found: Collection, comparison: Comparison, origin: Json, *, hashed: bool
) -> None:
    if hashed:
        comparer = Comparer(comparison.rules)
        trees = {
            "" if round == FINAL else found.spellings[round]: fingerprint.stored(
                *comparer.digested(found.tree(round))
            )
            for round in sorted(found.rounds)
        }
        own_files.write(draft / FINGERPRINT, fingerprint.as_text(trees, origin))
    else:
        names = found.files_of(found.rounds) | rounds.files_of_jobs(found.files)
        for name, path in ({name: found.files[name] for name in names} | found.streams).items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, draft / name)
    manifest = {"format": FORMAT, "fingerprint": hashed, **origin, "files": _files(draft)}
    own_files.write(draft / MANIFEST, report.as_json(manifest))
