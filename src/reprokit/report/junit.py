"""Results as JUnit XML, which CI systems show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Finding, Verdict
from reprokit.report import wording
from reprokit.report.results import AuditResult, SavedResult

_TAGS = {Verdict.DIFFERENT: "failure", Verdict.ERROR: "error", Verdict.IGNORED: "skipped"}
_FINDINGS_SHOWN = 20


class _JunitCase(NamedTuple):
    name: str
    tag: str | None
    """The element that gives its outcome, or None if it passed."""
    message: str


def render(result: SavedResult) -> str:
    """Return a suite with a test case for each finding of a diff, or comparison of an audit."""
    name = wording.visible("reprokit diff" if result.name is None else result.name)
    cases = list(_audit(result) if isinstance(result, AuditResult) else _diff(result))
    if result.gate and not result.gate.passed and result.gate.note:
        cases.append(_JunitCase("gate", "failure", result.gate.note))
    counts = Counter(case.tag for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    suite.set("skipped", str(counts["skipped"]))  # Jenkins' schema does not allow it on the root
    for title, tag, message in cases:
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=wording.visible(title)
        )
        text = wording.visible(message, keep="\n")
        summary = {"message": text.partition("\n")[0]} if tag else {}
        ElementTree.SubElement(case, tag or "system-out", summary).text = text
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _diff(result: DiffResult) -> Iterator[_JunitCase]:
    for finding in result.findings:
        yield _JunitCase(finding.path, _tag(finding.verdict, result.expect), _line(finding))
    if not any(finding.verdict.failed for finding in result.findings):
        yield _JunitCase("all", _TAGS.get(result.verdict), wording.tally(result))


def _audit(result: AuditResult) -> Iterator[_JunitCase]:
    for comparison in result.comparisons:
        first = comparison.first_failure
        lines = [f"first failure {wording.moment(first)}"] if first else []
        lines += map(_line, wording.failing(comparison.every_finding)[:_FINDINGS_SHOWN])
        tag = _tag(comparison.verdict, comparison.expect)
        if comparison.errors and tag != "failure":
            tag = "error"
        yield _JunitCase(wording.title(comparison), tag, "\n".join(lines) or comparison.verdict)


def _tag(verdict: Verdict, expect: str | None) -> str | None:
    """Return the element for a verdict. A known failure is skipped, as pytest shows one."""
    is_known = verdict is Verdict.DIFFERENT and expect == "different"
    return "skipped" if is_known else _TAGS.get(verdict)


def _line(finding: Finding) -> str:
    worst = f"; worst {wording.values(finding.worst[0])}" if finding.worst else ""
    return f"{finding.path}: {finding.message}{worst}"
