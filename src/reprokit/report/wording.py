"""The phrases that every kind of report shares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind, SuggestedRule
from reprokit.core.diff_result import DiffResult, Printed
from reprokit.core.finding import Finding, Tolerances, Verdict
from reprokit.core.numerics.deviation import Sample
from reprokit.core.numerics.histogram import BINS_PER_DECADE
from reprokit.core.stored import to_json

if TYPE_CHECKING:  # a plain diff starts sooner without these records
    from reprokit.core.probe_details import Culprit, JobResult, PipelineDetails
    from reprokit.report.results import (
        AgreementResult,
        AskedLayout,
        AxisValues,
        CaseSummary,
        ComparisonResult,
        ComparisonSides,
        Decision,
        FirstDifference,
        RoundError,
        RunResult,
        SavedResult,
    )

_JOB_WORDS = {
    "culprit": "at fault",
    "nondeterministic": "nondeterministic",
    "error": "with an error",
    "inherits": "with an inherited difference",
    "clean": "clean",
}
SEVERITY = {verdict: rank for rank, verdict in enumerate(Verdict)}
"""The worse a verdict, the higher its number."""


def visible(text: object, keep: str = "") -> str:
    """Spell out the control characters in users' text, so that it stays text anywhere."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def clipped(text: object, most: int, keep: str = "") -> str:
    """Make text `visible`, and cut out its middle if it is longer than `most`."""
    text = visible(text, keep)
    return text if len(text) <= most else f"{text[: most * 2 // 3]} [...] {text[-most // 4 :]}"


def value(number_or_text: object) -> str:
    """Write a compared value in full, as the JSON result has it."""
    return str(to_json(number_or_text))


def figure(number: object) -> str:
    """Write a measure of error to three digits. None gives no text."""
    if number is None:
        return ""
    number = to_json(number)
    is_long = isinstance(number, float) or (isinstance(number, int) and number >= 10**7)
    return f"{number:.3g}" if is_long else str(number)


def size_of(error: float | None) -> float:
    """Return an error as a number to rank and plot it by. One that has no size is infinite."""
    return math.inf if error is None else float(error)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a count with its noun, as in "1 run" and "2,000 runs"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by their verdict, and then by the size of their error."""
    return sorted(findings, key=lambda f: (-SEVERITY[f.verdict], -size_of(f.scaled)))


def ranked(result: DiffResult) -> list[Finding]:
    """Return a result's findings, the most telling first. Among layers, those are the culprits'."""
    if result.of_layers:
        return sorted(result.findings, key=lambda finding: -SEVERITY[finding.verdict])
    return telling_first(result.findings, result.diagnosis.path if result.diagnosis else None)


def telling_first(findings: Iterable[Finding], path: str | None) -> list[Finding]:
    """Sort findings the worst first, but before them any failure at a diagnosis's path."""
    return sorted(
        worst_first(findings), key=lambda f: f.path != path or f.verdict is not Verdict.DIFFERENT
    )


def failing(findings: Iterable[Finding]) -> list[Finding]:
    """Return the differences and the errors, the worst first."""
    failed = {verdict for verdict in Verdict if verdict.failed}
    return worst_first(finding for finding in findings if finding.verdict in failed)


def located(finding: Finding) -> str:
    """Write a finding as its place and its message."""
    return finding.message if finding.path == "." else f"{finding.path}: {finding.message}"


def position(sample: Sample | FirstDifference) -> str:
    """Say where an element lies. A lone value gives no text."""
    if sample.label and sample.label.startswith("line "):
        return sample.label
    parts = [value(sample.index)] if sample.index else []
    if sample.label:
        parts.append(f"({sample.label})")
    return " ".join(parts)


def values(sample: Sample | FirstDifference) -> str:
    """Write both values of an element, and where it lies."""
    where = position(sample)
    pair = f"{value(sample.reference)} against {value(sample.candidate)}"
    if sample.line is not None:
        pair += f', in "{sample.line}"'
    return f"at {where}: {pair}" if where else pair


def figures(finding: Finding) -> str:
    """List the measures of a finding's error."""
    measures = {
        "max_abs": finding.max_abs,
        "max_rel": finding.max_rel,
        "max_ulp": finding.max_ulp,
        "l2": finding.l2,
        "log_energy_ratio": finding.log_energy_ratio,
    }
    return ", ".join(f"{name} {figure(x)}" for name, x in measures.items() if x is not None)


def bin_centre(k: int) -> str:
    """Write the error on which bin `k` of a histogram is centred."""
    exponent, step = divmod(k, BINS_PER_DECADE)
    return f"{10 ** (step / BINS_PER_DECADE):.2g}e{exponent}"


def culprit(found: Culprit) -> str:
    """Say which layers are at fault, how, and where they were dumped."""
    nodes = zip(found.nodes, found.ops, strict=True)
    names = " + ".join(f"{node or 'the model itself'} ({op})" for node, op in nodes)
    dumped = "" if found.dump is None else f"; dumped in {found.dump}"
    return f"{names} {found.message}{dumped}"


def limits(tolerances: Tolerances) -> str:
    """List tolerances, rounded up so that a printed one passes too."""

    def rounded_up(limit: float) -> str:
        if not isinstance(limit, float) and limit < 10**7:
            return str(limit).lower()
        text = f"{limit:.3g}"
        return text if float(text) >= limit else f"{limit * 1.006:.3g}"

    return ", ".join(f"{name} {rounded_up(to_json(x))}" for name, x in tolerances.items())


def printed(digits: Printed) -> str:
    """Say how many digits the compared numbers were printed to, and how many of them agree."""
    fewest, most = digits.fewest_digits, digits.most_digits
    span = f"{fewest} to {most}" if fewest < most else most
    agreement = "in every printed digit"
    if digits.agreeing_digits is not None:
        agreement = f"to {counted(digits.agreeing_digits, 'digit')} in the worst value"
    return f"Numbers compared as text, printed to {span} significant digits, agree {agreement}."


def tally(result: DiffResult) -> str:
    """Say how much was compared, and how many findings there are of each verdict."""
    if shadow := result.of_shadow:
        parts = [f"{shadow.checks:,} of {counted(shadow.calls, 'call')} checked"]
        if shadow.dropped:
            parts.append(f"{shadow.dropped:,} dropped")
    else:
        parts = [f"{counted(result.compared, 'leaf', 'leaves')} compared"]
    counts = Counter(finding.verdict for finding in result.findings)
    counts[Verdict.CLOSE] += result.unlisted or 0
    for verdict in (Verdict.DIFFERENT, Verdict.ERROR, Verdict.CLOSE, Verdict.IGNORED):
        if counts[verdict]:
            plural = "errors" if verdict is Verdict.ERROR else verdict
            parts.append(counted(counts[verdict], verdict, plural))
    return ", ".join(parts)


def settings(axes: AxisValues) -> str:
    """Name a run by the values in which it departs from the baseline."""
    named = ("replayed" if name == "replay" else f"{name}={x}" for name, x in axes.items())
    return ", ".join(named) or "baseline"


def run_title(run: RunResult) -> str:
    kind = "the control " if run.is_control else ""
    return _case(run.case) + kind + settings(run.settings)


def unconfirmed(runs: Iterable[RunResult]) -> str:
    """Name what was asked of an audit's runs but not seen to happen. Empty if there is nothing."""
    checks = (check for run in runs if not run.problem for check in run.proof.checks)
    names = dict.fromkeys(
        "the software" if check.what == "software" else f"{check.what}={check.asked}"
        for check in checks
        if check.status == "unconfirmed"
    )
    return f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} unconfirmed" if names else ""


def title(comparison: ComparisonSides) -> str:
    """Name a comparison by its two sides, the candidate first."""
    if comparison.role == "golden":
        return f"{_case(comparison.case)}baseline against the golden copy"
    sides = f"{settings(comparison.varies)} against {settings(comparison.against)}"
    return _case(comparison.case) + sides


def _case(name: str | None) -> str:
    return "" if name is None else f"{name}: "


def label(part: RoundError) -> str:
    """Name a round in a word, as on an axis."""
    return "final" if part.round is None else str(part.round)


def when(part: RoundError | FirstDifference) -> str:
    """Name a round within a sentence."""
    return "in the final outputs" if part.round is None else f"at round {part.round}"


def moment(first: FirstDifference) -> str:
    """Say when and where two runs first differ, with both values if there are any."""
    what = f"({first.message})" if first.reference is None else values(first)
    return f"{when(first)}, {first.path} {what}"


def since(comparison: ComparisonResult) -> str:
    """Return a clause that names the first round which fails, if the fault lies in a later one."""
    first, fault = comparison.first_failure, comparison.fault
    if not (first and fault) or first.round == fault.round:
        return ""
    return f"; smaller differences already exceed the rules {when(first)}"


def gate(result: SavedResult | CaseSummary) -> str:
    """Say what the gate made of a verdict. Empty where that is plain, or there is no gate."""
    return result.gate.note if result.gate else ""


def first_fault(result: DiffResult) -> str:
    """Name the first culprit, or else the worst finding that fails. Empty if there is neither."""
    if result.of_layers and result.of_layers.culprits:
        return culprit(result.of_layers.culprits[0])
    if result.of_pipeline and result.verdict is Verdict.DIFFERENT:
        return jobs_at_fault(result.of_pipeline)
    path = result.diagnosis.path if result.diagnosis else None
    return next(map(located, telling_first(failing(result.findings), path)), "")


def by_urgency(comparisons: Iterable[ComparisonResult]) -> list[ComparisonResult]:
    """Sort comparisons: the earliest failure first, and of those that pass, the least harmless."""

    def urgency(comparison: ComparisonResult) -> tuple[object, ...]:
        round = comparison.first_failure.round if comparison.first_failure else 0
        return (
            -SEVERITY[comparison.verdict],
            round is None,
            isinstance(round, str),
            round or 0,
            comparison.diagnosis.kind is DiagnosisKind.IDENTICAL,
            comparison.diagnosis.kind is DiagnosisKind.ROUNDING,
            comparison.diagnosis.kind is DiagnosisKind.HARMLESS,
        )

    return sorted(comparisons, key=urgency)


def asked(layout: AskedLayout) -> str:
    """List the ranks, threads and device that a run was asked to use."""
    device = f", device {layout.device}" if layout.device else ""
    return f"{counted(layout.ranks, 'rank')}, {counted(layout.threads, 'thread')}{device}"


def cost(run: RunResult) -> str:
    """Say whether a run was reused, and what time and memory it took."""
    parts = ["reused"] if run.reused else []
    if run.seen:
        parts += [f"{run.seconds:,.1f} s", f"{run.seen.peak_memory / 2**20:,.0f} MiB"]
    return ", ".join(parts)


def reason(decision: Decision) -> str:
    """Say why `auto` has decided so, with the line that it speaks of."""
    return f"{decision.reason}: {decision.example}" if decision.example else decision.reason


def subject(decision: Decision) -> str:
    """Name what a decision is about: a place, a key at a place, or a pattern."""
    place = ", ".join(glob.removeprefix("/") for glob in decision.match[:1])
    if decision.key == "key":
        return f"{place or '.'} by {', '.join(decision.value or ())}"
    return place or str(decision.value)


def the_rest(found: Diagnosis) -> str:
    """Say what the diagnosis is of the variables that do repeat. Empty if there is none."""
    if found.rest is None:
        return ""
    if found.rest.kind is DiagnosisKind.IDENTICAL:
        return "All the rest is identical."
    return f"Of the rest, {found.rest.kind}: {found.rest.evidence}"


def rules(suggested: Iterable[SuggestedRule]) -> list[str]:
    """Write rules as lines of YAML."""
    import json

    lines = []
    for rule in suggested:
        pairs = ", ".join(f"{key}: {json.dumps(x)}" for key, x in rule.to_json().items())
        lines.append(f"- {{{pairs}}}")
    return lines


def group_name(group: int | None) -> str:
    """Name a group of values that agree by a letter, or beyond Z by a number."""
    if group is None:
        return "?"
    return chr(ord("A") + group) if group < 26 else str(group + 1)


def agreement(found: AgreementResult) -> str:
    """List the values of an axis, each with the letter of its group."""
    members = ", ".join(f"{one.value} {group_name(one.group)}" for one in found.values)
    return f"{_case(found.case)}{found.axis}, where values with the same letter agree: {members}"


def job(rule: str, wildcards: Mapping[str, str]) -> str:
    """Name a job of a pipeline, such as `map (s=A)`."""
    return f"{rule} ({settings(wildcards)})" if wildcards else rule


def jobs_to_look_at(details: PipelineDetails) -> list[JobResult]:
    """Return the jobs that are at fault, in their order, and then those with an error."""
    found = [one for one in details.jobs if one.status not in ("clean", "inherits")]
    return sorted(found, key=lambda one: one.status == "error")


def findings_of(one: JobResult, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that lie in a job's outputs."""
    starts = tuple(f"{output}{mark}" for output in one.outputs for mark in "/@")
    return [finding for finding in findings if f"{finding.path}/".startswith(starts)]


def job_counts(details: PipelineDetails) -> str:
    """Count a pipeline's jobs by their status, the worst first."""
    counts = Counter(one.status.value for one in details.jobs)
    parts = [
        f"{counts[status]:,} {words}" for status, words in _JOB_WORDS.items() if counts[status]
    ]
    return f"{counted(len(details.jobs), 'job')}: {', '.join(parts)}"


def jobs_at_fault(details: PipelineDetails) -> str:
    """Name the first job that is at fault, or say that none is."""
    at_fault = [one for one in jobs_to_look_at(details) if one.status != "error"]
    if not at_fault:
        return (
            "No job is at fault alone, but small differences add up, or pass through a file that "
            "no rule declares"
        )
    first = at_fault[0]
    how = "does not repeat itself" if first.status == "nondeterministic" else "is at fault"
    others = f"; {len(at_fault):,} jobs fail in all" if len(at_fault) > 1 else ""
    title = job(first.rule, first.wildcards)
    return f"The job {title} {how} with {settings(first.varies)}, in {first.message}{others}"
