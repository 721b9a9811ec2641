"""Joins what was found for each candidate into the result of a pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from reprokit.audit.model import Pipeline
from reprokit.core.diff_result import DiffResult, Printed
from reprokit.core.finding import Finding, Verdict, worst
from reprokit.core.probe_details import JobResult, JobStatus, PipelineDetails
from reprokit.report import wording

_WORST_FIRST = list(reversed(JobStatus))


def joined(pipeline: Pipeline, parts: Sequence[DiffResult]) -> DiffResult:
    """Return one result, in which each job has its worst status under any candidate."""
    titles = [wording.settings(one.run.settings) for one in pipeline.candidates]
    by_job: dict[str, dict[str, JobResult]] = {}
    findings: list[Finding] = []
    printed = None
    for title, part in zip(titles, parts, strict=True):
        for job in part.of_pipeline.jobs if part.of_pipeline else ():
            by_job.setdefault(wording.job(job.rule, job.wildcards), {})[title] = job
        findings += [_under(title, f) if len(parts) > 1 else f for f in part.findings]
        printed = Printed.join(printed, part.printed)
    jobs = [
        replace(
            min(own.values(), key=lambda job: _WORST_FIRST.index(job.status)),
            statuses={title: job.status for title, job in own.items()},
        )
        for own in by_job.values()
    ]
    logs = (part.of_pipeline.log for part in parts if part.of_pipeline)
    findings = list({(f.path, f.verdict, f.message): f for f in findings}.values())
    return DiffResult(
        verdict=worst(part.verdict for part in parts),
        compared=sum(part.compared for part in parts),
        errors=sum(finding.verdict is Verdict.ERROR for finding in findings),
        findings=findings,
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        printed=printed,
        reference=wording.settings(pipeline.baseline) if pipeline.baseline else "the first run",
        candidate="; ".join(titles),
        details=PipelineDetails(jobs=jobs, log=next(filter(None, logs), None)),
    )


def _under(title: str, finding: Finding) -> Finding:
    """Name the candidate in a finding about values. Errors name their own runs."""
    if finding.verdict in (Verdict.IGNORED, Verdict.ERROR):
        return finding
    return replace(finding, message=f"with {title}, {finding.message}")
