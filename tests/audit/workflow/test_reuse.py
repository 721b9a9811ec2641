"""Only what changed runs again."""

import os
import shutil
import subprocess

import pytest
from helpers import needs
from projects import Project, run_of, verdicts

CONFIG = """
audits:
  a:
    command: echo run {v} >> "{root}/calls"; "{root}/solver" {v} > raw
    after: echo after {v} >> "{root}/calls"; cp raw out
    inputs: [deck]
    outputs: out
    vary: {v: [1, 2]}
    repeats: 1
    rules: [{atol: 0.5}]
"""
BOTH = ["after 1", "after 2", "run 1", "run 2"]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, CONFIG, solver="#!/bin/sh\necho $(cat deck).$1\n", deck="7")
    assert calls(project) == BOTH
    return project


def calls(project, *options, status=0):
    """Run the audit, and return the commands that it ran. Only options need Snakemake."""
    before = len(project.lines("calls"))
    assert (project.audit(*options) if options else project.quick_audit()) == status
    return sorted(project.lines("calls")[before:])


def backdated(project, name, old, new):
    project.edit(name, old, new)
    os.utime(project / name, (1e9, 1e9))


@pytest.mark.slow
def test_a_new_tolerance_only_compares_again_and_no_stale_pass_survives(project):
    assert project.passed()
    assert not any(run["reused"] for run in project.result("a")["runs"])
    project.edit("audit.yaml", "0.5", "0.01")
    assert calls(project, "all", status=1) == []
    assert not project.passed()
    assert not project.passed("a")
    run = run_of(project.result("a"))
    assert run["reused"]
    assert {str(project / "solver"), str(project / "deck")} <= set(run["checked"]["by_content"])
    assert "Reused, since" in project.page("a")
    assert "2 runs (2 reused)" in project.last.stdout
    assert calls(project, "--forceall", status=1) == BOTH


def test_a_changed_command_input_or_program_runs_again_even_if_older(project):
    (project / "solver").touch()
    assert calls(project) == []
    backdated(project, "deck", "7", "8")
    assert calls(project) == BOTH
    project.edit("audit.yaml", "> raw", ">raw")
    assert calls(project) == BOTH
    backdated(project, "solver", "$(cat deck).$1", "$1.$(cat deck)")
    assert calls(project, status=1) == BOTH


def test_a_new_value_adds_only_its_own_runs(project):
    project.edit("audit.yaml", "[1, 2]", "[1, 3, 2]")
    assert calls(project) == ["after 3", "run 3"]
    assert verdicts(project.result("a")) == {"v=3": "close", "v=2": "close"}


def test_editing_after_reruns_only_it_unless_it_changed_the_runs_files(project):
    project.edit("audit.yaml", "cp raw out", "cp raw other")
    assert calls(project, status=2) == ["after 1", "after 2"]
    project.edit("audit.yaml", "cp raw other", "mv raw out")
    assert calls(project) == ["after 1", "after 2"]
    assert calls(project) == []
    project.edit("audit.yaml", "mv raw out", "cp raw out")
    assert calls(project) == BOTH


@pytest.mark.long
def test_tampered_outputs_run_again_but_lost_bookkeeping_does_not(project):
    shutil.rmtree(project / ".snakemake")
    assert calls(project, "all") == []
    project.write(f"{run_of(project.result('a'), v=2)['folder']}/work/raw", "0")
    assert calls(project) == ["after 2", "run 2"]


@pytest.mark.slow
def test_a_broken_config_revokes_the_pass_and_a_dry_run_does_not(project):
    project.edit("deck", "7", "8")
    assert calls(project, "--dry-run") == []
    assert "rule run:" in project.last.stdout
    assert project.passed("a")
    project.edit("audit.yaml", "atol", "atoll")
    assert calls(project, "all", status=2) == []
    assert project.last.stderr.count("\n") == 1
    assert not project.passed()
    assert not project.passed("a")


@pytest.mark.long
def test_touching_does_not_make_a_stale_result_pass(project):
    project.edit("audit.yaml", "0.5", "0.01")
    assert project.audit("--touch") == 2
    assert not project.passed()
    assert project.audit() == 1


def test_failed_runs_are_retried_without_the_good_ones(tmp_path):
    config = """
    audits:
      a:
        command: echo {v} >> "{root}/calls"; echo 1; [ {v} = 1 -o -n "$(printenv MENDED)" ]
        vary: {v: [1, 2]}
        repeats: 1
    """
    project = Project(tmp_path, config)
    assert calls(project, status=2) == ["1", "2"]
    project.env["MENDED"] = "1"
    assert calls(project) == ["2"]


@needs("cc")
def test_what_a_command_reaches_indirectly_counts_too(tmp_path):
    config = """
    audits:
      on_path: {command: 'echo on_path >> "{root}/calls"; tool'}
      imported: {command: 'echo imported >> "{root}/calls"; python "{root}/my code/main.py"'}
      library: {command: 'echo library >> "{root}/calls"; "{root}/solver"'}
      variable: {command: 'echo variable >> "{root}/calls"; echo $SIZE'}
      option: {command: 'echo option >> "{root}/calls"; dd if="{root}/table"'}
      folder: {command: 'echo folder >> "{root}/calls"; cd "{root}/parts" && cat *'}
      linked:
        command: echo linked >> "{root}/calls"; cat big/a
        inputs: [{path: big, link: true}]
      untouched: {command: 'echo untouched >> "{root}/calls"; echo 1'}
    diffs:
      folders: {reference: left, candidate: right}
    """
    path = os.pathsep.join([str(tmp_path / "new"), str(tmp_path / "old"), os.environ["PATH"]])
    project = Project(tmp_path, config, {"PATH": path, "SIZE": "1"}, table="1")
    project.write("old/tool", "#!/bin/sh\necho 1")
    project.write("my code/main.py", "import helper")
    project.write("my code/helper.py", "print(1)")
    project.write(
        "main.c", 'int f(void); int main(void) { return __builtin_printf("%d", f()) < 0; }'
    )
    for name in ("parts/a", "big/a", "left/deep/a", "right/deep/a"):
        project.write(name, "1")

    def build(value):
        project.write("f.c", f"int f(void) {{ return {value}; }}")
        subprocess.run(["cc", "-shared", "-fPIC", "f.c", "-o", "libf.so"], cwd=tmp_path, check=True)

    build(1)
    link = ["cc", "main.c", "-o", "solver", "-L.", "-lf", f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(link, cwd=tmp_path, check=True)
    everything = set(calls(project))
    assert calls(project) == []

    project.write("new/tool", "#!/bin/sh\necho 2")
    project.write("parts/b", "2")
    project.env["SIZE"] = "2"
    build(2)
    for name in ("my code/helper.py", "table", "big/a", "right/deep/a"):
        backdated(project, name, "1", "2")
    assert set(calls(project, status=1)) == everything - {"untouched"}
    assert project.result("folders")["verdict"] == "different"
