"""`reprokit bless`"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from reprokit import __version__
from reprokit.audit.compare import comparing
from reprokit.audit.model import Audit, Comparison
from reprokit.audit.outputs import golden, rounds
from reprokit.audit.workflow import results_folder
from reprokit.cli import subparser, workflow
from reprokit.core.errors import UsageError
from reprokit.core.result import Json, Verdict
from reprokit.report import terminal, wording


def main(arguments: Sequence[str]) -> int:
    parser = subparser("bless", "reprokit bless audit.yaml melt")
    parser.usage = "reprokit bless CONFIG NAME [--fingerprint] [Snakemake's options]"
    parser.add_argument("config", type=Path)
    parser.add_argument("name", help="an audit that has the key `golden`")
    parser.add_argument("--fingerprint", action="store_true", help="store hashes, not the files")
    parser.add_argument("--files", action="store_true", help="store files in a fingerprint's place")
    asked, options = parser.parse_known_args(arguments)
    plan = workflow.load(asked.config)[1]
    with results_folder.in_charge(plan.results):
        terminal.show(_bless(workflow.audit_named(plan, asked.name), asked, options))
    return 0


def _bless(audit: Audit, asked: argparse.Namespace, options: Sequence[str]) -> list[terminal.Row]:
    planned = [part for case in audit.cases for part in case.comparisons if part.golden]
    if not planned:
        raise UsageError(f"{asked.name} has no `golden`; add that key, with a folder for the copy")
    runs = [part.candidate.run for part in planned]
    products = [path for run in runs for path in (*run.needs, run.record)]
    records = workflow.make(asked.config, list(dict.fromkeys(products)), options)
    rows: list[terminal.Row] = []
    # No case's copy is replaced until all have been written and read back.
    with ExitStack() as drafts:
        for part in planned:
            folder = Path(str(part.golden))
            draft = drafts.enter_context(golden.drafted(folder))
            old = golden.provenance(folder)
            hashed = asked.fingerprint or bool(old and old["fingerprint"] and not asked.files)
            _store(draft, part, records, hashed=hashed)
            rows += _changes(part, records) if old else ()
            rows.append(("blessed", f"{folder}{' (a fingerprint)' * hashed}"))
    return rows


def _store(draft: Path, part: Comparison, records: dict[Path, Json], *, hashed: bool) -> None:
    run = part.candidate.run
    record = records[run.record]
    if record["problem"]:
        raise UsageError(
            f"nothing was blessed, since the run {run.folder} failed: {record['problem']}"
        )
    found = rounds.of_run(run, record, {}, part.checkpoints, part.outputs)
    if found.problems:
        raise UsageError(f"nothing was blessed: {found.problems[0]}")
    prints, software = record["depends"]["prints"], run.recipe.software
    origin = {
        "reprokit": __version__,
        "blessed": datetime.now(UTC).isoformat(timespec="seconds"),
        **{key: record[key] for key in ("command", "environment", "seen")},
        "hashes": {
            Path(path).name: entry["sha256"] for path, entry in prints.items() if "sha256" in entry
        },
        "software": records[software.record]["installed"] if software else {},
    }
    golden.store(draft, found, part, origin, hashed=hashed)
    check = comparing.compare(replace(part, golden=str(draft)), records)
    if not Verdict(check["verdict"]).passed:
        first = wording.failing(wording.every_finding(check))[0]
        why = f"{first['path']}: {first['message']}"
        raise UsageError(f"nothing was blessed, since the copy would not pass: {why}")


def _changes(part: Comparison, records: dict[Path, Json]) -> Iterator[terminal.Row]:
    found = comparing.compare(part, records)
    yield found["verdict"], f"the new results against the copy in {part.golden}"
    changed = [f for f in wording.every_finding(found) if f["verdict"] != Verdict.IGNORED]
    yield from terminal.findings(wording.worst_first(changed), terminal.FINDINGS_SHOWN, "  ")
