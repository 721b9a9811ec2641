"""Does the jobs of audit.yaml one after the other, without Snakemake, and exits as its gate would.

That takes a fifth of the time, for tests of what the jobs do.
"""

import os
import sys
import uuid
from pathlib import Path

from reprokit.audit import __main__ as jobs
from reprokit.audit.config import loading
from reprokit.audit.plan import planning
from reprokit.audit.verdict import reports
from reprokit.audit.workflow import job_spec, reuse

os.environ[job_spec.INVOCATION] = uuid.uuid4().hex
plan = planning.make_plan(loading.validated(loading.read([Path("audit.yaml")])))
found = reuse.Orders(
    plan, ["audit.yaml"], "", judge=True, report_anew=True, was_temporary=lambda *_: False
)
job_spec.FOLDER.mkdir(parents=True, exist_ok=True)
for product, order in found.all.items():
    job_spec.place(order, holds=product in found.holding)
for product in found.all:
    if product not in found.holding:
        if not (child := os.fork()):  # a job holds its locks until its process ends
            status = jobs.main("do", str(job_spec.path_of(product)), "1", "1")
            sys.stdout.flush()
            os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
results = [plan.results / name / "result.json" for name in plan.names]
sys.exit(reports.gate(plan.results / job_spec.PASSED, {x: job_spec.current(x) for x in results}))
