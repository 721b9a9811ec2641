"""`reprokit audit`"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from reprokit.audit import orders
from reprokit.audit.results import exit_status
from reprokit.cli import subparser, workflow
from reprokit.core.errors import UsageError
from reprokit.report import terminal

_CHANGING_THE_CONFIG = ("--config", "-C", "--configfile", "--configfiles", "--directory", "-d")


def main(arguments: Sequence[str]) -> int:
    parser = subparser("audit", "reprokit audit audit.yaml --cores 4")
    parser.usage = "reprokit audit CONFIG [Snakemake's options]"
    parser.add_argument("config", type=Path, help="a YAML file with `audits` or `diffs`")
    parser.epilog = (
        f"{parser.epilog}\n\nuseful options of Snakemake's:\n"
        "  --cores N        how much may run at once (all cores by default)\n"
        "  --profile slurm  submit the runs to Slurm\n"
        "  --forceall       reuse nothing\n"
        "  --dry-run        say what would run"
    )
    return run(parser.parse_args(arguments[:1]).config, arguments[1:])


def run(config: Path, options: Sequence[str], vet: Callable[[int], None] | None = None) -> int:
    """`vet` gets the exit status before the verdict is shown, and may raise in its place."""
    plan = None if workflow.given(options, *_CHANGING_THE_CONFIG) else workflow.load(config)[1]
    if workflow.only_tells(options):
        return 2 * workflow.run(config, options)
    with tempfile.NamedTemporaryFile() as outcome:
        failed = workflow.run(config, options, plan, {orders.OUTCOME: outcome.name})
        reached = [json.loads(line) for line in Path(outcome.name).read_text().split("\n")[:-1]]
    # To Snakemake a gate that fails is an error; the summary says it better.
    if failed and not any(gate["status"] for gate in reached):
        workflow.explain_failure(plan, options)
    if not reached and not failed:
        raise UsageError("no gate was reached, so there is no verdict; name no target, or `passed`")
    status = exit_status({2 * failed, *(gate["status"] for gate in reached)})
    if vet:
        vet(status)
    for gate in reached:
        terminal.show(gate["rows"])
    return status
