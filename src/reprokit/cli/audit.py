"""`reprokit audit`, which runs the audits of a config through Snakemake."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from reprokit import own_files
from reprokit.audit.model import Plan
from reprokit.audit.verdict import gate
from reprokit.audit.workflow import job_spec, results_folder
from reprokit.cli import subparser, workflow
from reprokit.core.diff_result import Gate
from reprokit.core.errors import UsageError
from reprokit.report import terminal

_CHANGING_THE_CONFIG = ("--config", "-C", "--configfile", "--configfiles", "--directory", "-d")


def main(arguments: Sequence[str]) -> int:
    parser = subparser("audit", "reprokit audit audit.yaml --cores 4")
    parser.usage = "reprokit audit CONFIG [Snakemake's options]"
    parser.add_argument(
        "config", type=Path, help="a YAML file with `audits`, `diffs` or `pipelines`"
    )
    parser.epilog = (
        f"{parser.epilog}\n\nuseful options of Snakemake's:\n"
        "  --cores N        use at most N cores at once (all by default)\n"
        "  --profile slurm  submit the runs to Slurm\n"
        "  --forceall       run everything again, and reuse no earlier run\n"
        "  --dry-run        say what would run"
    )
    try:
        config = parser.parse_args(arguments[:1]).config
    except SystemExit as refusal:
        if refusal.code and not workflow.only_informs(arguments):  # the config may stand later
            for word in arguments:
                if word.endswith((".yaml", ".yml")):
                    workflow.withdraw_under(Path(word))
        raise
    return run(config, arguments[1:])


def run(
    config: Path, options: Sequence[str], check_status: Callable[[int], None] | None = None
) -> int:
    """Run a config's audits, and return the exit status.

    `check_status` is called with that status before the verdict is shown.
    """
    only_informs = workflow.only_informs(options)
    plan = None
    if not workflow.given(options, *_CHANGING_THE_CONFIG):
        plan = workflow.load(config, withdraw=not only_informs)[1]
    if only_informs:
        return 2 if workflow.run(config, options) else 0
    with results_folder.in_charge(plan.results) if plan else nullcontext():
        if plan:  # now, since Snakemake may refuse an option before it reads the workflow
            targets = [Path(os.path.abspath(option)) for option in options]
            named = [
                name
                for name in plan.names
                if any(_is_in(target, plan.results / name) for target in targets)
            ]
            results_folder.withdraw_at_start(plan, config, named)
        elif not workflow.given(options, "--directory", "-d") and not _moves_results(options):
            workflow.withdraw_under(config)
        return _run_to_verdict(config, options, plan, check_status)


def _moves_results(options: Sequence[str]) -> bool:
    """Say whether `--config` names other results than the usual ones."""
    named = [option.partition("results=")[2] for option in options if "results=" in option]
    return any(os.path.normpath(name) != "results" for name in named)


def _is_in(target: Path, folder: Path) -> bool:
    return target.is_relative_to(os.path.abspath(folder))


def _run_to_verdict(
    config: Path,
    options: Sequence[str],
    plan: Plan | None,
    check_status: Callable[[int], None] | None,
) -> int:
    """Run Snakemake, show what each gate found, and return the status of them all."""
    outcome = own_files.draft_of(job_spec.FOLDER.absolute() / "outcome")
    outcome.parent.mkdir(parents=True, exist_ok=True)
    outcome.write_text("")
    try:
        failed = workflow.run(config, options, plan, {job_spec.OUTCOME: str(outcome)})
        reached = [json.loads(line) for line in outcome.read_text().split("\n")[:-1]]
    finally:
        outcome.unlink(missing_ok=True)
    # To Snakemake a gate that fails is an error; the summary says it better.
    if failed and not any(status for status, _ in reached):
        workflow.explain_failure(plan, options)
    if not reached and not failed:
        raise UsageError(
            "these targets give no verdict; leave the targets out, or name a file such as "
            "results/passed"
        )
    status = gate.combined([Gate(2 if failed else 0), *(Gate(exit) for exit, _ in reached)]).exit
    if check_status:
        check_status(status)
    for _, rows in reached:
        terminal.show(rows)
    return status
