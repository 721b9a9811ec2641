"""Does the jobs of audit.yaml one after the other, without Snakemake, and exits as its gate would.

That takes a fifth of the time, for tests of what the jobs do.
"""

import os
import sys
import uuid
from pathlib import Path

from reprokit.audit.__main__ import keep_gate, overview
from reprokit.audit.config import loading
from reprokit.audit.plan import planning
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job import Context, carry_out
from reprokit.audit.workflow.reuse import JobGraph

os.environ[job_spec.INVOCATION] = uuid.uuid4().hex
plan = planning.make_plan(loading.validated(loading.read([Path("audit.yaml")])))
graph = JobGraph(plan, ["audit.yaml"], report_anew=True)
graph.place()
for output, spec in graph.specs.items():
    if output not in graph.up_to_date:
        carry_out(Context(spec, threads=1, site_launcher=""))
results = [str(plan.results / name / "result.json") for name in plan.names]
overview(str(plan.results / "report.html"), *results)
sys.exit(keep_gate(str(plan.results / "passed"), *results))
