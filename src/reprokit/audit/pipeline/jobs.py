"""The jobs of a pipeline, as the logger plugin has listed them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec

from reprokit.audit.plan.pipelines import JOBS
from reprokit.audit.tracking import file_stamps

_STREAMED = ("pipe", "service")


@dataclass(frozen=True)
class File:
    path: str
    """It counts from the copy, unless it lies outside."""
    remark: str
    """Such as `pipe`."""


@dataclass(frozen=True, kw_only=True)
class PipelineJob:
    """One rule with one set of wildcards."""

    number: int
    rule: str
    wildcards: dict[str, str]
    inputs: list[File]
    outputs: list[File]
    logs: list[File]
    threads: int
    command: str | None
    """None for a rule with `script`, `run` or the like."""
    started: float
    place: int = 0
    """How many jobs had finished when it started."""
    finished: int | None = None
    """How many had finished before it did. None if it failed."""

    @property
    def identity(self) -> tuple[str, tuple[tuple[str, str], ...]]:
        return self.rule, tuple(sorted(self.wildcards.items()))


@dataclass(frozen=True)
class Step:
    """What can run alone: one job, or all those that pipes join."""

    jobs: tuple[PipelineJob, ...]

    @cached_property
    def outputs(self) -> list[str]:
        return [x.path for job in self.jobs for x in job.outputs if x.remark not in _STREAMED]

    @cached_property
    def inputs(self) -> list[str]:
        return [x.path for job in self.jobs for x in job.inputs if x.remark not in _STREAMED]

    @property
    def threads(self) -> int:
        return max(job.threads for job in self.jobs)

    @property
    def identity(self) -> frozenset[object]:
        return frozenset(job.identity for job in self.jobs)

    @property
    def has_finished(self) -> bool:
        return all(job.finished is not None for job in self.jobs)


@dataclass(frozen=True)
class Listing:
    """What one start of Snakemake did."""

    jobs: list[PipelineJob]
    """In the order in which they started."""
    refusal: str | None

    def steps(self) -> list[Step]:
        """Return the steps that write something, by their rules in the order of first starts."""
        groups: list[list[PipelineJob]] = []
        for job in self.jobs:
            pipes = _pipes([job])
            joined = [group for group in groups if pipes and pipes & _pipes(group)]
            groups = [group for group in groups if group not in joined] if joined else groups
            groups.append([*(other for group in joined for other in group), job])
        rules = list(dict.fromkeys(job.rule for job in self.jobs))
        groups.sort(key=lambda group: (rules.index(group[-1].rule), group[-1].identity))
        return [step for step in map(Step, map(tuple, groups)) if step.outputs]


def _pipes(jobs: Sequence[PipelineJob]) -> set[str]:
    files = (file for job in jobs for file in (*job.inputs, *job.outputs))
    return {file.path for file in files if file.remark in _STREAMED}


def read(work: Path) -> Listing:
    """Read the jobs that ran in a copy. Of one that was tried again, the last counts."""
    path = work / JOBS
    jobs: dict[int, PipelineJob] = {}
    finished, refusal = 0, None
    for entry in map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else []):
        if "started" in entry:
            job = replace(msgspec.convert(entry["started"], PipelineJob), place=finished)
            jobs[job.number] = job
        elif entry.get("finished") in jobs:
            jobs[entry["finished"]] = replace(jobs[entry["finished"]], finished=finished)
            finished += 1
        refusal = refusal or entry.get("refused")
    pipes = _pipes(list(jobs.values()))
    return Listing([_with_pipes(job, pipes) for job in jobs.values()], refusal)


def _with_pipes(job: PipelineJob, pipes: set[str]) -> PipelineJob:
    """Mark the inputs that are pipes. Snakemake says so only where they are written."""
    inputs = [File(x.path, _STREAMED[0]) if x.path in pipes else x for x in job.inputs]
    return replace(job, inputs=inputs)


def files_at(work: Path, paths: Sequence[str]) -> list[str]:
    """Return the files that are at or below these paths, less Snakemake's mark in a folder."""
    found = []
    for path in paths:
        if (work / path).is_dir():
            below = (os.path.relpath(file, work) for file in file_stamps.walk(str(work / path)))
            found += sorted(name for name in below if not name.endswith(".snakemake_timestamp"))
        elif os.path.lexists(work / path):
            found.append(path)
    return found
