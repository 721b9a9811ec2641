"""As a module of another pipeline, and as a workflow in a clone."""

import re
import shutil
import zipfile

import pytest
from helpers import ROOT, clone, needs
from projects import Project, run_of
from repositories import SOLVER, Repository


@pytest.fixture
def pipeline(tmp_path):
    ignore = shutil.ignore_patterns("results", "build", ".snakemake")
    return Project(shutil.copytree(ROOT / "examples/pipeline", tmp_path / "p", ignore=ignore))


@pytest.mark.slow
def test_the_example_imports_twice_and_keeps_its_default_target(pipeline):
    assert pipeline.run("snakemake", "--dry-run") == 0
    assert "solver_run" in pipeline.last.stdout
    assert not (pipeline / "results").exists()

    assert pipeline.run("snakemake", "--cores", "2") == 0
    assert pipeline.lines("results/published.txt")[0].startswith("total 7.485")
    assert pipeline.result("direction", "results/totals")["verdict"] == "close"
    assert pipeline.run("snakemake", "--cores", "2") == 0
    assert "Nothing to be done" in pipeline.last.stderr

    assert pipeline.run("snakemake", "--report", "all.zip") == 0
    with zipfile.ZipFile(pipeline / "all.zip") as archive:
        pages = [archive.read(name) for name in archive.namelist() if name.endswith(".html")]
    assert (pipeline / "results/solver/integrate/report.html").read_bytes() in pages

    pipeline.edit("config.yaml", "points: 1000", "points: 10")
    assert pipeline.run("snakemake", "--cores", "2") == 0
    run = run_of(pipeline.result("integrate", "results/solver"))
    assert run["log"].startswith("total 2.928")


@pytest.mark.slow
def test_a_failing_gate_stops_the_importer_but_a_report_can_be_had(pipeline):
    pipeline.edit("config.yaml", "backward.txt\n      rules: [{rtol: 1e-13}]", "backward.txt")
    assert pipeline.run("snakemake", "--cores", "2", "results/totals/direction/report.html") == 0
    assert pipeline.run("snakemake", "--cores", "2", "results/totals/direction/passed") == 1
    assert pipeline.result("direction", "results/totals")["verdict"] == "different"
    assert not pipeline.passed("totals/direction")


@pytest.mark.long
def test_prefix_and_pathvars_move_the_results_and_the_config_is_left_alone(tmp_path):
    snakefile = """
    import copy, reprokit
    configfile: "config.yaml"
    untouched = copy.deepcopy(config)
    module one:
        snakefile: reprokit.snakefile()
        config: config["checks"]
        prefix: "left"
    use rule * from one as one_*
    module two:
        snakefile: reprokit.snakefile()
        config: config["checks"]
        pathvars: results="elsewhere"
    use rule * from two as two_*
    assert config == untouched
    rule all:
        input: "left/results/a/passed", "elsewhere/a/passed"
    """
    config = (
        "checks: {audits: {a: {command: 'cat deck; echo {v}', inputs: deck, vary: {v: [3.10]}}}}"
    )
    project = Project(tmp_path / "{a}", Snakefile=snakefile, config__yaml=config, deck="1\n")
    project.write("left/deck", "2\n")
    assert project.run("snakemake", "--cores", "2") == 0
    assert run_of(project.result("a", "left/results"))["log"] == "2\n3.10"
    assert run_of(project.result("a", "elsewhere"))["log"] == "1\n3.10"


TEMPORARY = """
import reprokit
rule all:
    input: "results/passed"
rule left:
    output: temp("left.txt")
    shell: "echo 1 > {output}; echo left >> made"
rule right:
    input: "seed"
    output: temp("right.txt")
    shell: "cat seed > {output}; echo right >> made"
rule other:
    input: "right.txt"
    output: touch("other")
settings = {
    "diffs": {"d": {"reference": "left.txt", "candidate": "right.txt"}},
    "audits": {"a": {"command": "cat left.txt", "inputs": "left.txt"}},
}
module audits:
    snakefile: reprokit.snakefile()
    config: settings
use rule * from audits as audit_*
"""


@pytest.mark.long
def test_temporary_files_are_made_again_only_when_they_would_change(tmp_path):
    project = Project(tmp_path, Snakefile=TEMPORARY, seed="1\n")

    def start(*targets):
        return project.run("snakemake", "--cores", "2", *targets)

    def compares_again():
        assert start("--dry-run") == 0
        return "rule audit_diff:" in project.last.stdout

    assert start() == 0
    assert not (project / "left.txt").exists()
    assert start() == 0
    assert "Nothing to be done" in project.last.stderr
    assert sorted(project.lines("made")) == ["left", "right"]

    project.edit("Snakefile", "cat seed", "rev seed")
    assert compares_again()
    project.write("Snakefile", TEMPORARY.replace('temp("left.txt")', '"left.txt"'))
    assert compares_again()
    project.write("Snakefile", TEMPORARY)

    # Another target makes the side anew and deletes it, with no diff to see it.
    project.write("seed", "2\n")
    assert start("other") == 0
    assert not (project / "right.txt").exists()
    assert start("results/d/passed") == 1
    assert project.result("d")["verdict"] == "different"
    assert not project.passed("d")


@pytest.mark.long
def test_a_side_that_no_rule_makes_any_more_leaves_no_pass(tmp_path):
    project = Project(tmp_path, Snakefile=TEMPORARY, seed="1\n")
    assert project.run("snakemake", "--cores", "2", "results/d/passed") == 0
    project.edit("Snakefile", 'temp("left.txt")', 'temp("renamed.txt")')
    assert project.run("snakemake", "--cores", "2", "results/d/passed") == 1
    assert not project.passed("d")


@needs("git")
@pytest.mark.long
def test_an_importer_need_not_name_the_rule_that_fetches(tmp_path):
    snakefile = """
    import reprokit
    software = {"git": "solver", "build": "mkdir once; echo built >> {root}/builds"}
    settings = {"audits": {"a": {"command": "ls {prefix}", "software": software}}}
    module audits:
        snakefile: reprokit.snakefile()
        config: settings
    use rule build, run, compare, report, overview, gate, gate_all from audits
    """
    project = Project(tmp_path, Snakefile=snakefile)
    Repository(tmp_path / "solver").commit(SOLVER, "A")
    start = ["snakemake", "results/a/passed", "--cores", "2"]
    assert project.run(*start) == 0
    assert run_of(project.result("a"))["log"] == "once\nsolver.c"
    assert project.run(*start) == 0
    assert project.lines("builds") == ["built"]
    assert project.run(*start, "--forcerun", "build") == 0
    assert project.lines("builds") == ["built", "built"]


@pytest.mark.long
def test_braces_and_spaces_in_the_names_of_folders_and_files(tmp_path):
    config = """
    results: "{root}/out"
    audits:
      a: {command: cat in*, inputs: ["in{job}", "{root}/in {b}"]}
    diffs:
      d: {reference: "in{job}", candidate: "{root}/in {b}"}
    """
    project = Project(tmp_path / "my run{a}", config, **{"in{job}": "1\n", "in {b}": "1\n"})
    assert project.audit() == 0
    assert run_of(project.result("a", "out"))["log"] == "1\n1"
    project.write("in{job}", "2\n")
    assert project.audit() == 1
    assert sorted(run_of(project.result("a", "out"))["log"].split()) == ["1", "2"]
    assert project.result("d", "out")["verdict"] == "different"


@pytest.mark.long
def test_a_working_directory_whose_name_looks_like_placeholders(tmp_path):
    project = Project(tmp_path / "run{ranks} {root}{launcher}", solver='#!/bin/sh\necho "$0"')
    assert project.run("reprokit", "check", "--", "./solver") == 0
    assert run_of(project.result("check"))["log"] == str(project / "solver")
    project.write(
        "audit.yaml", """audits: {a: {command: '"{root}/solver"', vary: {threads: [2]}}}"""
    )
    assert project.audit() == 0
    assert run_of(project.result("a"))["log"] == str(project / "solver")


@pytest.mark.long
def test_in_a_clone_a_configfile_replaces_the_demos(tmp_path):
    project = Project(clone(tmp_path / "clone"), "audits: {a: {command: echo $RANDOM$RANDOM}}")
    assert project.run("snakemake", "--cores", "2", "--configfile", "audit.yaml") == 1
    assert [path.parent.name for path in project.folder.glob("results/*/result.json")] == ["a"]
    assert (project / "results/report.html").exists()
    assert "first failure in the final outputs" in project.last.stdout

    project.edit("audit.yaml", "command", "comand")
    assert project.run("snakemake", "--cores", "2", "--configfile", "audit.yaml") == 1
    assert "did you mean 'command'" in project.last.stderr
    assert "Traceback" not in project.last.stderr


def test_lint_finds_only_the_exceptions_that_the_docs_explain(tmp_path):
    project = Project(clone(tmp_path / "clone"))
    project.run("snakemake", "--lint")
    found = set()
    for block in (project.last.stdout + project.last.stderr).split("Lints for ")[1:]:
        found |= {(block.split()[1], title) for title in re.findall(r"\* (.*):", block)}
    environment = "Specify a conda environment or container for each rule."
    assert any(title == environment for _, title in found)
    assert {lint for lint in found if lint[1] != environment} == {
        ("gate", "No log directive defined"),
        ("gate_all", "No log directive defined"),
    }
