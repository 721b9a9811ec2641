"""The folder of results: who is at work in it, which files there are ours, and which must go.

A user's own files may lie there too. Snakemake deletes a job's outputs and empties its log without
asking, so all this is settled before it starts a job.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reprokit import own_files
from reprokit.audit.model import Plan
from reprokit.audit.outputs import locks
from reprokit.audit.placeholders import everywhere, fill
from reprokit.audit.verdict.gate import PASSED
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job_spec import JobSpec
from reprokit.core.diff_result import Gate
from reprokit.core.errors import UsageError
from reprokit.formats import split_location

IN_CHARGE = "REPROKIT_IN_CHARGE"
"""Names the results whose lock a command holds, for the workflow that it starts."""
LOG = "snakemake.log"
LOG_START = "# Written anew by each `reprokit audit`.\n"
_LOCKS = ".reprokit"
_OVERVIEW = (PASSED, "report.html", "summary.md")
_REPORTS = (*_OVERVIEW, "junit.xml", "result.json")
_IN_A_LOG = re.compile(
    rb"\A# Written anew by each `reprokit|\.snakemake/reprokit/|reprokit(: |[./]audit|/workflow/)"
    rb"|\Ausage: snakemake|Nothing to be done"
)
_FIX = "move it away, or choose another `results`"


@contextmanager
def in_charge(results: Path) -> Iterator[None]:
    """Keep other commands and workflows out. The one that this process starts is let in."""
    if _is_invited(results):
        yield
        return
    with locks.holding(results / _LOCKS / "command", wait=False) as is_taken:
        if not is_taken or locks.is_held(results / _LOCKS / "workflow"):
            raise busy(results)
        os.environ[IN_CHARGE] = str(results.resolve())
        try:
            yield
        finally:
            del os.environ[IN_CHARGE]


def lock_for_workflow(results: Path) -> bool:
    """Take the lock for Snakemake, which may outlive a command that was killed. False if taken."""
    if not locks.hold_until_exit(results / _LOCKS / "workflow"):
        return False
    return _is_invited(results) or not locks.is_held(results / _LOCKS / "command")


def _is_invited(results: Path) -> bool:
    """Say whether the command that holds the results' lock is this process or started it."""
    return os.environ.get(IN_CHARGE) == str(results.resolve())


def busy(results: Path) -> UsageError:
    """Return the error for results in which another workflow is at work."""
    return UsageError(f"another workflow is at work in {results}; wait for it to end")


def _inputs_in_results(plan: Plan) -> set[Path]:
    """Return those inputs, sides of diffs and golden copies that lie in the results."""
    cases = [case for audit in plan.audits for case in audit.cases]
    paths = [source.path for case in cases for run in case.runs for source in run.recipe.inputs]
    paths += [part.golden for case in cases for part in case.comparisons if part.golden]
    paths += [split_location(side)[0] for diff in plan.diffs for side in diff.sides]
    resolved = (Path(os.path.realpath(path)) for path in paths)
    return {path for path in resolved if plan.results.resolve() in path.parents}


def check(plan: Plan) -> None:
    """Refuse a plan that would write over a file of the user's, or into what it compares."""
    taken = _inputs_in_results(plan)
    written = [plan.results / name for name in _OVERVIEW]
    written += [folder / name for folder in _folders(plan) for name in _REPORTS]
    written += [diff.record for diff in plan.diffs]
    written += [audit.suggested for audit in plan.audits if audit.as_written]
    for path in written:
        if _is_among(path, taken):
            raise UsageError(f"{path} would be written, but is an input or lies in one; {_FIX}")
        if path.is_dir() or own_files.is_foreign(path):
            raise own_files.refusal(path, _FIX)
    logs = [plan.results / "overview.log"]
    logs += [plan.results / name / "report.log" for name in plan.names]
    logs += [diff.folder / "diff.log" for diff in plan.diffs]
    for path in logs:
        check_log(path)


def check_log(path: Path) -> None:
    """Refuse a log that is the user's. In a folder of ours, a job's log may hold anything."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        tells_of_us = _IN_A_LOG.search(file.read(1 << 20))
    in_our_folder = (path.parent / own_files.FOLDER_MARK).exists() or job_spec.read(
        path.with_name("result.json")
    )
    if not (tells_of_us or in_our_folder):
        raise own_files.refusal(path, _FIX)


def claim(plan: Plan, configs: Iterable[str | Path]) -> None:
    """Mark the plan's folders as ours, and delete the drafts of a workflow that was killed."""
    for name in plan.names:
        folder = plan.results / name
        claimants = {*filter(os.path.exists, _claimants(folder)), *map(os.path.realpath, configs)}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / own_files.FOLDER_MARK).write_bytes(os.fsencode("\0".join(sorted(claimants))))
    cases = [case for audit in plan.audits for case in audit.cases]
    folders = [plan.results, *_folders(plan), *(case.folder / "comparisons" for case in cases)]
    for folder in folders:
        own_files.sweep_drafts(folder, alone=True)
    own_files.sweep_drafts(job_spec.FOLDER)


def withdraw(results: Path, names: Iterable[str], keep: Collection[Path] = ()) -> None:
    """Delete the overview, and whatever says that one of these audits passed.

    Reports of a failure stay until they are replaced. All can be written again from the records.
    """
    paths = [results / name for name in _OVERVIEW]
    for name in names:
        cases = [path.parent for path in (results / name).glob("*/result.json")]
        folders = [results / name, *cases]
        if any(map(_may_have_passed, folders)):
            paths += [folder / file for folder in folders for file in _REPORTS]
    for path in paths:
        if not (_is_among(path, keep) or path.is_dir() or own_files.is_foreign(path)):
            path.unlink(missing_ok=True)


def withdraw_at_start(plan: Plan, config: Path, targets: Collection[str]) -> None:
    """Withdraw the passes of these audits. Without any, of all that this config ever named."""
    own = {os.path.realpath(config)}
    former = [folder.name for folder in plan.results.glob("*") if _claimants(folder) == own]
    withdraw(plan.results, targets or {*plan.names, *former}, keep=_inputs_in_results(plan))


def withdraw_stale(plan: Plan, specs: Mapping[Path, JobSpec]) -> None:
    """Withdraw every pass that the jobs which are about to run may overturn."""

    def is_stale(folder: Path) -> bool:
        output = job_spec.read(folder / "result.json")
        return not output or output.stamp.digest != specs[folder / "result.json"].stamp.digest

    stale = [name for name in plan.names if is_stale(plan.results / name)]
    if not all(_may_have_passed(plan.results / name) for name in plan.names):
        (plan.results / PASSED).unlink(missing_ok=True)
    if stale:
        cases = (diff.folder for suite in plan.suites for diff in suite.cases)
        withdraw(plan.results, stale, keep={x.resolve() for x in cases if not is_stale(x)})


def withdraw_refused(results: Path, config: Mapping[str, Any], files: Iterable[str | Path]) -> None:
    """Withdraw what passed under a config that cannot be followed, as far as it could be read.

    Its names may be mistyped too, so this takes every folder that no other config has claimed.
    """
    others_at_work = any(map(locks.is_held, (results / _LOCKS).glob("*")))
    if not results.is_dir() or (others_at_work and not _is_invited(results)):
        return
    sections = [config.get(key) for key in ("audits", "diffs", "checks", "pipelines")]
    entries = {
        n: x for section in sections if isinstance(section, dict) for n, x in section.items()
    }
    own = set(map(os.path.realpath, files))
    names = [
        folder.name
        for folder in results.iterdir()
        if folder.name in entries
        or own & _claimants(folder)
        or (not _claimants(folder) and job_spec.read(folder / "result.json"))
    ]
    withdraw(results, names, keep=set(_paths_in(entries, results)))


def _paths_in(value: object, results: Path) -> Iterator[Path]:
    """Yield the files and folders in the results that a config names, such as a diff's sides."""
    if isinstance(value, str) and "\0" not in value:
        path = Path(os.path.realpath(split_location(fill(value, everywhere()))[0]))
        if results.resolve() in path.parents:
            yield path
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item, results)


def _claimants(folder: Path) -> set[str]:
    """Return the configs that have written into a folder, which its mark lists."""
    try:
        return set(
            filter(None, os.fsdecode((folder / own_files.FOLDER_MARK).read_bytes()).split("\0"))
        )
    except OSError:
        return set()


def _may_have_passed(folder: Path) -> bool:
    """Say whether a folder's result passed, or cannot be read."""
    try:
        gate = Gate.from_json(json.loads((folder / "result.json").read_bytes())["gate"])
    except (OSError, ValueError, LookupError, TypeError):
        return True
    return gate.passed or (folder / PASSED).exists()


def _folders(plan: Plan) -> Iterator[Path]:
    yield from (plan.results / name for name in plan.names)
    yield from (case.folder for audit in plan.audits for case in audit.cases if case.name)
    yield from (diff.folder for diff in plan.diffs if diff.case)


def _is_among(path: Path, taken: Collection[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(place in taken for place in (real, *real.parents))
