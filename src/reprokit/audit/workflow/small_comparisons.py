"""Makes an audit's small comparisons where the workflow runs, to save a wait in the queue for each.

Their sizes are known only once the runs have ended, so this is one of Snakemake's checkpoints. Its
output lists the comparisons that it left, which are then submitted.
"""

from __future__ import annotations

import json
import uuid
from pathlib import Path

from reprokit import own_files
from reprokit.audit.model import ComparisonResources
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.comparison_jobs import ComparingJob
from reprokit.audit.workflow.job import Context, Job, carry_out

SMALL = 256 << 20
"""A small comparison reads at most so many bytes."""
NAME = ".submitted.json"


def comparisons_of(report: Job) -> list[ComparingJob]:
    """Return the comparisons that a report needs, each after those that it builds on."""
    return [job for job in report.needs() if isinstance(job, ComparingJob)]


def make(report: Job, output: Path, *, is_retry: bool) -> None:
    """Make those that are small and ask for no resources. After a failure here, make none."""
    left: list[Path] = []
    for job in comparisons_of(report):
        context = Context(job_spec.load(job_spec.path_of(job.output)), 1, "")
        waits = any(other.output in left for other in job.needs())
        if is_retry or waits or job.asked != ComparisonResources() or job.size(context) > SMALL:
            left.append(job.output)
        else:
            carry_out(context)
    # Snakemake would not write the report again for a listing with the same content as before.
    own_files.write(output, json.dumps({"left": list(map(str, left)), "token": uuid.uuid4().hex}))


def left_by(output: Path) -> set[Path]:
    """Return the outputs of the comparisons that are still to be made."""
    return set(map(Path, json.loads(output.read_bytes())["left"]))
