"""`reprokit pipeline`, which writes a config for the pipeline in this folder and audits it."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from reprokit import own_files
from reprokit.audit.verdict import reports
from reprokit.cli import audit, check, count, reporting, subparser
from reprokit.core.errors import UsageError
from reprokit.core.result import Json, Result

NAME = "pipeline"


def main(arguments: Sequence[str]) -> int:
    options = reporting.parse(_parser(), arguments, inputs=0)
    reporting.refuse_to_overwrite(options, [])
    reporting.withdraw(options, Result.error("not_compared", "the audit has not finished"))
    results = options.results.absolute()
    try:
        status = _audit(options, results)
        result = reports.read(results / NAME / "result.json")
    except (UsageError, OSError) as error:
        reporting.write(options, Result.error("usage", str(error)).diagnosed())
        raise
    reporting.write(options, result)
    return status


def _audit(options: argparse.Namespace, results: Path) -> int:
    """Write the config, and audit it from inside the results: Snakemake writes where it starts."""
    if (
        results.exists()
        and any(results.iterdir())
        and not (results / own_files.FOLDER_MARK).exists()
    ):
        raise UsageError(f"{options.results} holds files of yours; choose other --results")
    config = check.config_text(
        {"results": str(results), "pipelines": {NAME: _entry(options)}}, NAME
    )
    own_files.write(results / own_files.FOLDER_MARK, "")
    own_files.write(results / f"{NAME}.yaml", config)
    (results / NAME / "result.json").unlink(missing_ok=True)
    passed_on = ["--cores", str(options.cores)] if options.cores else []
    if options.profile:
        is_here = os.path.isdir(options.profile)
        passed_on += ["--profile", os.path.abspath(options.profile) if is_here else options.profile]
    screen = sys.stderr if reporting.takes_standard_output(options) else sys.stdout
    with contextlib.chdir(results), contextlib.redirect_stdout(screen):
        status = audit.run(Path(f"{NAME}.yaml"), passed_on)
    if not (results / NAME / "result.json").exists():
        raise UsageError("the pipeline could not be audited; see above")
    return status


def _entry(options: argparse.Namespace) -> Json:
    """Return the pipeline that the options ask for, as a config would hold it."""
    entry = {
        "folder": os.getcwd(),
        "snakefile": options.snakefile and os.path.relpath(options.snakefile),
        "targets": options.targets,
        "options": options.options,
        "vary": {"threads": options.threads} if options.threads else None,
        "rules": check.rules_of(options),
    }
    return {key: value for key, value in entry.items() if value}


def _parser() -> argparse.ArgumentParser:
    parser = subparser(NAME, "reprokit pipeline --threads 1,2 out/summary.tsv")
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="by default the pipeline's own")
    add("--threads", type=check.counts, metavar="1,2", help="the most threads that a job gets")
    add("--snakefile", "-s", metavar="FILE", help="by default the one that Snakemake would find")
    add("--options", metavar="TEXT", help="for the pipeline's Snakemake: --options='--sdm conda'")
    add(
        "--results",
        type=Path,
        default=Path("reprokit-results"),
        metavar="FOLDER",
        help="for the copies and the reports; by default reprokit-results",
    )
    add("--cores", type=count, metavar="N", help="use at most N cores at once")
    add("--profile", metavar="NAME", help="a Snakemake profile, such as slurm")
    reporting.add_reports(parser)
    reporting.add_rules(parser)
    return parser
