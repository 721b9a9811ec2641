"""`reprokit bisect`, which finds the first version or commit whose results differ."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from reprokit import own_files
from reprokit.audit import bisect
from reprokit.audit.model import Plan
from reprokit.audit.workflow import job_spec, results_folder
from reprokit.cli import subparser, workflow
from reprokit.core.errors import UsageError
from reprokit.core.result import Json, Verdict, worst
from reprokit.report import wording
from reprokit.report.results import ComparisonOutcome


def main(arguments: Sequence[str]) -> int:
    parser = subparser("bisect", "reprokit bisect audit.yaml melt v1.2 main")
    parser.usage = "reprokit bisect CONFIG NAME GOOD BAD [Snakemake's options]"
    parser.add_argument("config", type=Path, help="a YAML file with `audits`")
    parser.add_argument("name", help="the name of an audit in it")
    parser.add_argument(
        "good", help="a version that is right: a value in `vary`, or a git commit or tag"
    )
    parser.add_argument("bad", help="a version whose results differ from the good one's")
    parsed, options = parser.parse_args(arguments[:4]), arguments[4:]
    config, plan = workflow.load(parsed.config)
    with results_folder.in_charge(plan.results):
        _search(config, plan, parsed, options)
    return 0


def _search(config: Json, plan: Plan, parsed: argparse.Namespace, options: Sequence[str]) -> None:
    """Check both ends, search the versions between them, and print the first that differs."""
    planned = workflow.audit_named(plan, parsed.name)
    span = bisect.versions_between(config["audits"][parsed.name], planned, parsed.good, parsed.bad)
    site = {key: value for key, value in config.items() if key not in ("audits", "diffs")}
    versions = list(span.values)
    failures: dict[int, str] = {}

    def title(position: int) -> str:
        return f"{versions[position]} {span.notes.get(versions[position], '')}".strip()

    def test(position: int) -> Verdict:
        """Compare a version with the good one, and the good one with itself."""
        pair = list(dict.fromkeys([versions[0], versions[position]]))
        repeats = 2 if position == 0 else 1
        found = _compare(span.config(site, parsed.name, pair, repeats), options)
        verdict = worst(comparison.verdict for comparison in found)
        failures[position] = _describe_failure(next(c for c in found if c.verdict is verdict))
        note = f"; skipped: {failures[position]}" if verdict is Verdict.ERROR else ""
        progress = f"{position + 1} of {len(versions)}, {title(position)}: {verdict}{note}"
        print(wording.visible(progress), file=sys.stderr)
        return verdict

    if not test(0).passed:
        raise UsageError(
            f"{parsed.good} does not reproduce itself, so nothing can be searched: {failures[0]}"
        )
    last = len(versions) - 1
    verdict = test(last)
    if verdict is not Verdict.DIFFERENT:
        if verdict is Verdict.ERROR:
            why = failures[last]
        else:
            why = "the two agree; try a version between them"
        raise UsageError(f"{parsed.bad} cannot be shown to differ from {parsed.good}: {why}")
    first, untested = bisect.search(len(versions), test)
    lines = [
        f"it may have begun at {title(position)}, which could not be tested"
        for position in untested
    ]
    lines += [f"{title(first)} is the first that differs, {failures[first]}", versions[first]]
    print("\n".join(map(wording.visible, lines)))


def _compare(config: str, options: Sequence[str]) -> list[ComparisonOutcome]:
    """Run the audit of a config that is given as text, and return its comparisons."""
    # In the working directory, which a cluster's nodes share.
    path = own_files.draft_of(job_spec.FOLDER / "bisect.yaml")
    own_files.write(path, config)
    try:
        (audit,) = workflow.load(path, withdraw=False)[1].audits
        outputs = [part.record for case in audit.cases for part in case.comparisons]
        stored = workflow.make(path, outputs, options)
        return [ComparisonOutcome.from_json(one) for one in stored.values()]
    finally:
        path.unlink()


def _describe_failure(comparison: ComparisonOutcome) -> str:
    """Say where a comparison first failed, or else what its first error was."""
    if comparison.first_failure:
        return wording.moment(comparison.first_failure)
    return "; ".join(f.message for f in wording.failing(comparison.every_finding)[:1])
