"""How a job reaches its process through Snakemake, and how Snakemake learns what is out of date.

Each job's first input is a file with its spec. Whenever the workflow is read, the spec of a job
that is up to date is dated long ago, and any other is dated now and given a new token. A spec names
the tokens of the outputs that its job builds on, so staleness spreads downstream, and a job can
tell that it was handed the outputs that were meant.
"""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from reprokit import own_files, report
from reprokit.audit.model import digest
from reprokit.core.errors import UsageError
from reprokit.core.result import Json

if TYPE_CHECKING:
    from reprokit.audit.workflow.job import Job

FOLDER = Path(".snakemake", "reprokit")
CONFIG = "REPROKIT_CONFIG"
"""Names the config, for `reprokit audit`: Snakemake reads fewer encodings than people save."""
INVOCATION = "REPROKIT_INVOCATION"
"""Tells the runs made for this start of the workflow from those that it reuses."""
OUTCOME = "REPROKIT_OUTCOME"
"""Names a file to which the gate adds what it found, for `reprokit audit` to read."""
_STAMP = "order"
"""The key under which an output holds its stamp."""


@dataclass(frozen=True)
class Stamp:
    """Identifies the settings and the run of a job that made an output."""

    digest: str
    """A hash of the job's cache key, and of the tokens of the outputs that it builds on."""
    token: str
    """Is new each time that the job has to run."""


@dataclass(frozen=True)
class JobSpec:
    """All that a job's process needs to run it."""

    job: Job
    needs: Mapping[Path, str]
    """The outputs that it builds on, with their tokens."""
    excluded_paths: tuple[str, ...]
    """The config files and the results, on which no run depends."""
    stamp: Stamp


@dataclass(frozen=True)
class Output:
    """What a job stored."""

    stamp: Stamp
    content: Json


def path_of(output: Path) -> Path:
    """Return where the spec of the job with this output lies."""
    return (FOLDER / digest(str(output))[:24]).absolute()


def load(path: Path) -> JobSpec:
    spec: JobSpec = pickle.loads(path.read_bytes())
    return spec


def place(spec: JobSpec, *, is_up_to_date: bool) -> None:
    """Write a spec, with the time from which Snakemake tells whether to run its job."""
    output, path = spec.job.output, path_of(spec.job.output)
    draft = own_files.draft_of(path)
    draft.write_bytes(pickle.dumps(spec))
    # Later than the output even if that was written by a clock that runs ahead.
    made = output.stat().st_mtime if output.exists() else 0
    moment = 1.0 if is_up_to_date else max(time.time() - 1, made + 0.001)
    os.utime(draft, (moment, moment))
    draft.replace(path)


def store(spec: JobSpec, content: Json) -> None:
    """Write a job's output, with the stamp of its spec."""
    own_files.write(spec.job.output, report.as_json(content | {_STAMP: asdict(spec.stamp)}))


def read(path: Path) -> Output | None:
    """Return a job's output, if it is there and whole."""
    try:
        content = json.loads(path.read_bytes())
        return Output(Stamp(**content.pop(_STAMP)), content)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def current(path: Path) -> Json:
    """Return the content of an output, which must be that of the spec which now stands for it."""
    return content_of(path, load(path_of(path)).stamp.token)


def content_of(path: Path, token: str) -> Json:
    """Return the content of an output, which must have that token."""
    output = read(path)
    if output is None or output.stamp.token != token:
        raise UsageError(
            f"{path} is out of date; run again, without options such as --rerun-triggers that "
            "keep Snakemake from updating it"
        )
    return output.content
