"""Results as JUnit XML, which CI systems show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from reprokit.core.result import Json, Verdict
from reprokit.report import wording

_TAGS = {Verdict.DIFFERENT: "failure", Verdict.ERROR: "error", Verdict.IGNORED: "skipped"}
_FINDINGS_SHOWN = 20

Case = tuple[str, str | None, str]
"""A name, the tag of its outcome unless it passed, and a message."""


def render(result: Json) -> str:
    name = wording.visible(result.get("name", "reprokit diff"))
    cases = list(_audit(result) if result["kind"] == "audit" else _diff(result))
    if "gate" in result and not result["gate"]["passed"] and wording.gate(result):
        cases.append(("gate", "failure", wording.gate(result)))
    counts = Counter(tag for _, tag, _ in cases)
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


def _diff(result: Json) -> Iterator[Case]:
    for finding in result["findings"]:
        yield finding["path"], _tag(finding["verdict"], result), _told([finding])
    if not wording.failing(result["findings"]):
        yield "all", _TAGS.get(result["verdict"]), wording.tally(result)


def _audit(result: Json) -> Iterator[Case]:
    for comparison in result["comparisons"]:
        first = comparison["first_failure"]
        failing = wording.failing(wording.every_finding(comparison))
        lead = f"first failure {wording.moment(first)}" if first else ""
        message = "\n".join(filter(None, [lead, _told(failing[:_FINDINGS_SHOWN])]))
        tag = _tag(comparison["verdict"], comparison)
        if comparison["errors"] and tag != "failure":
            tag = "error"
        yield wording.title(comparison), tag, message or comparison["verdict"]


def _tag(verdict: Verdict, owner: Json) -> str | None:
    """A known failure is shown as skipped, as pytest shows one."""
    known = verdict == Verdict.DIFFERENT and owner.get("expect") == "different"
    return "skipped" if known else _TAGS.get(verdict)


def _told(findings: Iterable[Json]) -> str:
    return "\n".join(
        f"{finding['path']}: {finding['message']}"
        + "".join(f"; worst {wording.values(sample)}" for sample in finding.get("worst", [])[:1])
        for finding in findings
    )
