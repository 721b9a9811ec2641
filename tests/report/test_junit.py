from xml.etree import ElementTree

import pytest
from helpers import ROOT

import reprokit
from reprokit.report import junit, saved

COUNTS = {"tests", "failures", "errors"}
OUTCOME = (set(), {"message", "type"}, set())
# For each element that Jenkins' junit-10.xsd has: attributes it needs, others it takes, children.
ALLOWED = {
    "testsuites": (set(), {"name", "time", *COUNTS}, {"testsuite"}),
    "testsuite": ({"name", *COUNTS}, {"skipped", "time"}, {"testcase"}),
    "testcase": ({"name"}, {"classname", "time"}, {"failure", "error", "skipped", "system-out"}),
    "failure": OUTCOME,
    "error": OUTCOME,
    "skipped": OUTCOME,
    "system-out": (set(), set(), set()),
}


def every_outcome():
    sides = ({"a": 1.0, "b": 1.0, "c": 1, "\x01": 1}, {"a": 2.0, "b": 1.01, "c": 2, "\x01": 2})
    return reprokit.diff(*sides, rtol=0.1, ignore="c", key="id").diagnosed()


def an_audit():
    return saved.load(ROOT / "tests/stored/reports/audit.json")


@pytest.mark.parametrize("result", [every_outcome, an_audit])
def test_jenkins_accepts_every_element_and_attribute(result):
    root = ElementTree.fromstring(junit.render(result()))
    for element in root.iter():
        needed, optional, children = ALLOWED[element.tag]
        assert needed <= set(element.attrib) <= needed | optional
        assert {child.tag for child in element} <= children
    assert int(root[0].get("skipped")) == len(root.findall(".//skipped"))
