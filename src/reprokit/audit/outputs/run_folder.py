"""Makes a run's folder fresh, fills it with the inputs, and surveys it for what was written."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from reprokit import own_files
from reprokit.audit.model import Input, Run
from reprokit.audit.outputs import locks
from reprokit.audit.records import RunRecord, Survey
from reprokit.core.errors import UsageError
from reprokit.launch import process

SPARE = ".after.json"
"""A copy of the record of `after`, which Snakemake deletes if it missed the job's end."""
_CONTENTS = ("work", "from", "ranks", "stdout", "stderr", "before.log", "after.log", SPARE)
_FULL = 1 << 16
_ROOM = 1 << 23
_RESERVE = "ranks/reserve"


def claimed(run: Run) -> AbstractContextManager[None]:
    """Be the only process at work in a run's folder."""
    return claimed_at(run.folder, run.work, _CONTENTS)


@contextmanager
def claimed_at(folder: Path, work: Path, contents: Iterable[str]) -> Iterator[None]:
    """Be the only process at work in a folder. An earlier one may have outlived its workflow."""
    mark = folder / own_files.FOLDER_MARK
    if mark.exists():
        process.stop(work)
    elif any(os.path.lexists(folder / name) for name in contents):
        raise UsageError(f"{folder} holds files that reprokit did not make; move them away")
    with locks.holding(mark, wait=True):
        own_files.sweep_drafts(folder, alone=True)
        yield


def is_busy(run: Run) -> bool:
    """Say whether another process is at work in a run's folder."""
    return locks.is_held(run.folder / own_files.FOLDER_MARK)


def renew(run: Run) -> None:
    """Empty a run's folder, and put its inputs there."""
    for name in _CONTENTS:
        remove(run.folder / name)
    run.work.mkdir()
    (run.folder / "ranks").mkdir()
    for source in run.recipe.inputs:
        _place(source, run.work / source.name)


def _place(source: Input, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.link:
        target.symlink_to(Path(source.path).resolve(strict=True))
        made = target.stat().st_mtime_ns  # make and Snakemake also look at a link's own time
        os.utime(target, ns=(made, made), follow_symlinks=False)
    elif os.path.isdir(source.path):
        # Through links, or a job could write to an original.
        shutil.copytree(source.path, target, ignore=_dangling)
    else:
        shutil.copy2(source.path, target)


def _dangling(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not os.path.exists(os.path.join(folder, name))]


def stage(run: Run, files: Mapping[str, Path]) -> Path:
    """Make a folder with these files of an earlier run. They are linked, since they may be huge."""
    folder = (run.folder / "from").absolute()
    folder.mkdir()
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, folder / name, follow_symlinks=False)
        except OSError:
            shutil.copy2(path, folder / name, follow_symlinks=False)
    return folder


def remove(path: Path) -> None:
    """Delete a file or a folder. Links are removed, never followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(stat.S_IRWXU)
    for entry in path.iterdir():
        remove(entry)
    path.rmdir()


def survey(work: Path) -> Survey:
    """Return the size and time of each file below a folder, without following links."""
    found: Survey = {}
    pending = [""] if work.is_dir() else []
    while pending:
        prefix = pending.pop()
        with os.scandir(work / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    found[prefix + entry.name] = None
                    pending.append(f"{prefix}{entry.name}/")
                else:
                    status = entry.stat(follow_symlinks=False)
                    found[prefix + entry.name] = (status.st_size, status.st_mtime_ns)
    return found


def written(
    work: Path, before: Survey, after: Survey, earlier: Iterable[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the files that are new, changed or among `earlier`; and apart, the stray links.

    A link counts only if it leads to such a file. Two runs may both link to a third thing, and
    that says nothing of either.
    """
    names = {name for name, stamp in after.items() if stamp and stamp != before.get(name)}
    names |= after.keys() & set(earlier)
    links = {name for name in names if (work / name).is_symlink()}
    real = [work.resolve() / name for name in names - links]
    targets = {*real, *(folder for path in real for folder in path.parents)}
    targets -= {work.resolve(), *work.resolve().parents}
    strays = {name for name in links if Path(os.path.realpath(work / name)) not in targets}
    return sorted(names - strays), sorted(strays)


def size(run: Run, record: RunRecord) -> int:
    """Return the bytes that a run wrote and printed, with those of its replayed rounds."""
    paths = [*(run.work / name for name in record.written), run.folder / "stdout"]
    replays = (size(run.of_round(label), one) for label, one in record.replays.items())
    return sum(path.stat().st_size for path in paths if path.is_file()) + sum(replays)


def is_untouched(run: Run, files: Survey) -> bool:
    """Say whether the files of a run are still as they were surveyed."""
    now = survey(run.work)
    same = all(name in now and now[name] == stamp for name, stamp in files.items())
    return same and (run.folder / "stdout").exists()


def keep_room(run: Run) -> None:
    """Hold a little of the disk back, for the reports of a command that fills the rest."""
    size = min(_ROOM, shutil.disk_usage(run.folder).free // 2)
    with suppress(OSError, AttributeError), (run.folder / _RESERVE).open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)  # which macOS lacks


def release_room(run: Run) -> str | None:
    """Give back what `keep_room` held. If the disk was full, return that problem."""
    usage = shutil.disk_usage(run.folder)
    (run.folder / _RESERVE).unlink(missing_ok=True)
    if usage.free >= _FULL or not usage.total:  # ramfs and some FUSE systems give no sizes
        return None
    return "the disk is full, so its files may be cut short; free some space"
