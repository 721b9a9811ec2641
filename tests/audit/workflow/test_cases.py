"""Diffs with `cases`, each case's own gate, and a deployed workflow."""

import pytest
from helpers import ROOT, check_result
from projects import Project

from reprokit import UsageError
from reprokit.audit.config import loading
from reprokit.audit.plan import planning

DIFF = {"reference": "old/{s}.txt", "candidate": "new/{s}.txt"}
IMPORTER = """
import reprokit

configfile: "audit.yaml"

module checks:
    snakefile: reprokit.snakefile()
    config: config

use rule * from checks
"""
CONFIG = """
diffs:
  d: {reference: "old/{s}.txt", candidate: "new/{s}.txt", cases: {s: [A, B]}}
audits:
  a: {command: "echo {x}", cases: {x: [1, $RANDOM$RANDOM]}}
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, CONFIG, Snakefile=IMPORTER)
    for name, text in {"old/A": "1", "new/A": "1", "old/B": "1", "new/B": "2"}.items():
        project.write(f"{name}.txt", text)
    return project


@pytest.mark.slow
def test_each_case_has_its_own_result_and_gate(project):
    assert project.quick_audit() == 1
    passed = [project.passed(name) for name in ("d/A", "d/B", "d", "a/1", "a/RANDOM_RANDOM", "a")]
    assert passed == [True, False, False, True, False, False]
    result = check_result(project / "results/d/result.json")
    assert [finding["path"].partition("/")[0] for finding in result["findings"]] == ["B"]
    assert 'href="B/report.html"' in project.page("d")
    project.write("new/A.txt", "3")
    project.write("new/B.txt", "1")
    assert project.quick_audit() == 1
    assert [project.passed(name) for name in ("d/A", "d/B")] == [False, True]


@pytest.mark.long
def test_a_rule_can_ask_for_one_case_and_a_deployed_workflow_runs_all(project):
    assert project.run("snakemake", "-c2", "results/d/A/passed", "results/a/1/passed") == 0
    assert not (project / "results/d/B/result.json").exists()
    assert project.run("snakemake", "-c2", "results/d/A/passed") == 0
    assert "Nothing to be done" in project.last.stderr
    assert project.run("snakemake", "-c2") == 1
    assert (project / "results/report.html").exists()


@pytest.mark.slow
def test_a_deployed_demo_says_what_to_configure(project):
    project.write("audit.yaml", (ROOT / "config/config.yaml").read_text())
    assert project.run("snakemake", "-c1") == 1
    assert "put your own audit in its place" in project.last.stderr + project.last.stdout


@pytest.mark.parametrize(
    ("diff", "said"),
    [(DIFF, r"has the wildcard \{s\}.*cases"), (DIFF | {"cases": {"t": [1, 2]}}, "the same sides")],
)
def test_a_wildcard_that_nothing_fills_is_named(diff, said):
    def plan():
        made = planning.make_plan(loading.validated({"diffs": {"d": diff}}))
        planning.check_files(made, must_exist=False)

    with pytest.raises(UsageError, match=said):
        plan()
