"""Lists the files of a pipeline's copy. Small ones are copied, and large ones only linked."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from reprokit import own_files, report
from reprokit.audit.config import loading
from reprokit.audit.model import Input, Pipeline
from reprokit.audit.pipeline.jobs import PipelineJob, Step
from reprokit.audit.plan.pipelines import OWN
from reprokit.core.errors import UsageError

LARGEST_COPY, ALL_COPIES = 16 << 20, 256 << 20
MOST_FILES = 100_000
_LEFT_OUT = (".git", ".snakemake", "__pycache__", OWN)
_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_IN_THE_RESULTS = (".software", "overview.log", "snakemake.log", "passed")


def of_folder(pipeline: Pipeline, configs: Sequence[str]) -> tuple[Input, ...]:
    """Return the inputs of a whole run: the user's folder, less reprokit's own files."""
    own = {os.path.realpath(path) for path in configs if _is_reprokits(Path(path))}
    own |= {os.path.realpath(pipeline.folder.parent / name) for name in _IN_THE_RESULTS}
    files = {}
    for path in _walk(pipeline.source, own, frozenset()):
        files[os.path.relpath(path, pipeline.source)] = path
        if len(files) > MOST_FILES:
            raise UsageError(
                f"{pipeline.source} has over {MOST_FILES:,} files, too many to copy or link; move "
                "the data out of it, and name that by an absolute path"
            )
    return _copied_or_linked(files, ())


def _is_reprokits(config: Path) -> bool:
    """Say whether a config is reprokit's alone. That of an importer may be the pipeline's too."""
    with suppress(UsageError, OSError):
        return bool(loading.validated(loading.read([config])))
    return False


def _walk(folder: str, own: Collection[str], above: frozenset[str]) -> Iterator[str]:
    """Yield the files below a folder, through links; and empty folders and environments whole."""
    real, names = os.path.realpath(folder), sorted(os.listdir(folder))
    if real in above or own_files.FOLDER_MARK in names:
        return
    if above and (not names or any(name in names for name in _OF_AN_ENVIRONMENT)):
        yield folder
        return
    for name in names:
        path = os.path.join(folder, name)
        if name in _LEFT_OUT or os.path.join(real, name) in own or not os.access(path, os.R_OK):
            continue
        if os.path.isdir(path):
            yield from _walk(path, own, above | {real})
        elif os.path.isfile(path) and not _is_a_report(Path(path)):
            yield path


def _is_a_report(path: Path) -> bool:
    is_named_so = path.suffix in report.KINDS.values() and path.stat().st_size
    return bool(is_named_so) and not own_files.is_foreign(path)


def for_step(
    step: Step,
    jobs: Sequence[PipelineJob],
    sources: Sequence[Input],
    work: Path,
    written: list[str],
) -> tuple[Input, ...]:
    """Return the inputs of a step that runs alone: the reference's folder, as the step found it."""
    first = min(step.jobs, key=lambda job: job.started)
    makers = {file.path: job for job in jobs for file in (*job.outputs, *job.logs)}
    updated = {x.path for job in step.jobs for x in job.outputs if x.remark == "update"}

    def maker_of(name: str) -> PipelineJob | None:
        return next((makers[x] for x in _lineage(name) if x in makers), None)

    files = {x.name: x.path for x in sources if not maker_of(x.name) or x.name in updated}
    bystanders = set()
    for name in written:
        path, maker = work / name, maker_of(name)
        if PurePath(name).parts[0] in _LEFT_OUT or not (path.is_file() or path.is_dir()):
            continue
        if maker is None and path.lstat().st_ctime < first.started:
            files[name] = str(path)
        elif maker and maker.finished is not None and maker.finished < first.place:
            files[name] = str(path)
            if set(step.inputs).isdisjoint(_lineage(name)):
                bystanders.add(name)
    return _copied_or_linked(files, bystanders)


def _lineage(name: str) -> list[str]:
    return [name, *map(str, PurePath(name).parents)]


def _copied_or_linked(files: Mapping[str, str], linked: Iterable[str]) -> tuple[Input, ...]:
    """Copy the smallest files, as far as the limits allow. A folder with files is linked."""
    sizes = {
        name: (LARGEST_COPY + 1 if os.listdir(path) else 0)
        if os.path.isdir(path)
        else os.path.getsize(path)
        for name, path in files.items()
    }
    links, room = set(linked), ALL_COPIES
    for name in sorted(sizes.keys() - links, key=lambda name: (sizes[name], name)):
        room -= sizes[name]
        if sizes[name] > LARGEST_COPY or room < 0:
            links.add(name)
    holders = {str(folder) for name in files for folder in PurePath(name).parents}
    return tuple(Input(x, name, name in links) for name, x in files.items() if name not in holders)
