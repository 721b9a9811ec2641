"""`reprokit bless`, which stores an audit's results as its golden copy."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from reprokit import __version__
from reprokit.audit.compare import comparing
from reprokit.audit.model import Audit, Comparison
from reprokit.audit.outputs import golden, rounds
from reprokit.audit.records import BuildRecord, RunRecord, RunRecords
from reprokit.audit.workflow import results_folder
from reprokit.cli import subparser, workflow
from reprokit.core.errors import UsageError
from reprokit.core.result import Verdict
from reprokit.report import terminal, wording


def main(arguments: Sequence[str]) -> int:
    parser = subparser("bless", "reprokit bless audit.yaml melt")
    parser.usage = "reprokit bless CONFIG NAME [--fingerprint] [Snakemake's options]"
    parser.add_argument("config", type=Path, help="a YAML file with `audits`")
    parser.add_argument("name", help="an audit that has the key `golden`")
    parser.add_argument(
        "--fingerprint", action="store_true", help="store only hashes, and not the files"
    )
    parser.add_argument(
        "--files", action="store_true", help="store the files, though the old copy held only hashes"
    )
    parsed, options = parser.parse_known_args(arguments)
    plan = workflow.load(parsed.config)[1]
    with results_folder.in_charge(plan.results):
        terminal.show(_bless(workflow.audit_named(plan, parsed.name), parsed, options))
    return 0


def _bless(audit: Audit, parsed: argparse.Namespace, options: Sequence[str]) -> list[terminal.Row]:
    """Run each case's baseline and store it as the golden copy. Return the rows to print."""
    every = (comparison for case in audit.cases for comparison in case.comparisons)
    planned = [replace(comparison, noise=None) for comparison in every if comparison.golden]
    if not planned:
        raise UsageError(f"{parsed.name} has no `golden`; add that key, with a folder for the copy")
    runs = [comparison.candidate.run for comparison in planned]
    builds = [run.recipe.software.record for run in runs if run.recipe.software]
    outputs = dict.fromkeys([*builds, *(run.record for run in runs)])
    stored = workflow.make(parsed.config, list(outputs), options)
    records = {run.record: RunRecord.from_json(stored[run.record]) for run in runs}
    rows: list[terminal.Row] = []
    # No case's copy is replaced until all have been written and read back.
    with ExitStack() as drafts:
        for comparison in planned:
            folder = Path(str(comparison.golden))
            software = comparison.candidate.run.recipe.software
            draft = drafts.enter_context(golden.drafted(folder))
            old = golden.read_manifest(folder)
            hashed = parsed.fingerprint or bool(old and old.fingerprint and not parsed.files)
            if hashed and comparison.auto:
                raise UsageError(
                    "a fingerprint needs fixed rules, but `auto` chooses them anew each time; "
                    f"bless {audit.suggested}, in which the audit writes them down, or store the "
                    "files (--files, without --fingerprint)"
                )
            installed = BuildRecord.from_json(stored[software.record]).installed if software else {}
            _store(draft, comparison, records, installed, hashed=hashed)
            if old:
                rows += _changes(comparison, records)
            rows.append(("blessed", f"{folder} (a fingerprint)" if hashed else str(folder)))
    return rows


def _store(
    draft: Path,
    comparison: Comparison,
    records: RunRecords,
    software: Mapping[str, str],
    *,
    hashed: bool,
) -> None:
    """Write one run's outputs into a draft, and check that the run passes against it."""
    run = comparison.candidate.run
    record = records[run.record]
    if record.problem or not record.depends:
        raise UsageError(
            f"nothing was blessed, since the run {run.folder} failed: {record.problem}"
        )
    found = rounds.of_run(run, record, {}, comparison.checkpoints, comparison.outputs)
    if found.problems:
        raise UsageError(f"nothing was blessed: {found.problems[0]}")
    stamps = record.depends.file_stamps
    origin = golden.Provenance(
        reprokit=__version__,
        blessed=datetime.now(UTC).isoformat(timespec="seconds"),
        command=record.command,
        environment=record.environment,
        seen=record.seen,
        hashes={Path(path).name: stamp.sha256 for path, stamp in stamps.items() if stamp.sha256},
        software=software,
    )
    golden.store(draft, found, comparison, origin, hashed=hashed)
    check = comparing.compare(replace(comparison, golden=str(draft)), records)
    if not check.verdict.passed:
        first = wording.failing(check.every_finding)[0]
        why = f"{first.path}: {first.message}"
        raise UsageError(f"nothing was blessed, since the copy would not pass: {why}")


def _changes(comparison: Comparison, records: RunRecords) -> Iterator[terminal.Row]:
    """Yield the rows that show how the new results differ from the old golden copy."""
    found = comparing.compare(comparison, records)
    yield found.verdict, f"the new results against the copy in {comparison.golden}"
    changed = [f for f in found.every_finding if f.verdict is not Verdict.IGNORED]
    yield from terminal.findings(wording.worst_first(changed), terminal.FINDINGS_SHOWN, "  ")
