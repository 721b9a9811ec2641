"""Real builds. Those from a package index are in the SciPy example's test."""

import subprocess

import pytest
from helpers import check_result, needs
from projects import Project, comparison, errors, run_of, verdicts
from repositories import BROKEN, CHANGED, SOLVER, Repository

FROM_GIT = """
audits:
  nightly: &nightly
    command: solver
    software:
      git: solver
      ref: "{ref}"
      build: cc -o solver solver.c; echo {ref} >> "{root}/builds"
    checkpoints: x.{round}.txt
    vary: {ref: ["latest:v*", main, broken]}
    repeats: 1
  shared:
    <<: *nightly
    command: '"{prefix}/solver"'
    vary: {ref: [main]}
    repeats: 2
"""


@needs("git", "cc")
@pytest.mark.long
def test_git(tmp_path):
    project, repository = Project(tmp_path, FROM_GIT), Repository(tmp_path / "solver")
    repository.commit(CHANGED, "Begin", "v1.9")
    release = repository.commit(SOLVER, "Mend", "v1.10")
    repository.commit(BROKEN, "Try", "v1.10-rc1")
    repository.git("branch", "broken")
    head = repository.commit(SOLVER, "Go on")
    project.write("solver/solver.c", "work in progress")

    assert project.audit() == 2
    result = check_result(project / "results/nightly/result.json")
    assert verdicts(result) == {"ref=main": "identical", "ref=broken": "error"}
    assert "could not be built" in errors(result)
    assert "doubel" in run_of(result, ref="broken")["log"]
    commits = [f"{release} Mend", f"{head} Go on"]
    assert comparison(result, ref="main")["software"] == {"commit": commits}
    assert all(commit in project.page("nightly") for commit in commits)
    assert project.passed("shared")
    assert sorted(project.lines("builds")) == ["latest:v*", "main"]
    assert repository.git("status", "--short") == "M solver.c"

    repository.commit(CHANGED, "Change the rate")
    assert project.audit("results/nightly/passed") == 1
    assert comparison(project.result("nightly"), ref="main")["first_failure"]["round"] == 3
    assert run_of(project.result("nightly"))["reused"]
    assert sorted(project.lines("builds")) == ["latest:v*", "main", "main"]


@needs("git", "cc", "make")
def test_flags_from_an_axis_and_a_repository_by_its_url(tmp_path):
    config = """
    audits:
      flags:
        command: solver
        software:
          git: "file://{root}/solver"
          ref: v1
          build: mkdir bin && make solver && mv solver "{prefix}/bin"
        env: {CFLAGS: "{flags}"}
        vary: {flags: [-O0, -O2, -Ddouble=float]}
        repeats: 1
    """
    project = Project(tmp_path, config)
    Repository(tmp_path / "solver").commit(SOLVER.replace("#include <stdio.h>", HEADER), "A", "v1")
    assert project.quick_audit() == 1
    result = project.result("flags")
    assert verdicts(result) == {"flags=-O2": "identical", "flags=-Ddouble=float": "different"}
    assert [value["group"] for value in result["agreements"][0]["values"]] == [0, 0, 1]


@needs("git")
def test_submodules_are_checked_out_for_the_build(tmp_path):
    config = """
    audits:
      a:
        command: cat "{prefix}/built"
        software: {git: solver, build: "git -C part log --format=%s > built; test -s part/solver.c"}
    """
    local = {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}
    project = Project(tmp_path, config, {f"GIT_CONFIG_{key}": local[key] for key in local})
    Repository(tmp_path / "part").commit(SOLVER, "Begin the part")
    repository = Repository(tmp_path / "solver")
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "part"))
    repository.commit(SOLVER, "A")
    assert project.quick_audit() == 0
    assert run_of(project.result("a"))["log"] == "Begin the part"


HEADER = """\
int sprintf(char *, const char *, ...), fprintf(void *, const char *, ...);
void *fopen(const char *, const char *);"""


@needs("git", "cc")
def test_a_namesake_on_the_path_is_not_taken_for_what_was_built(tmp_path):
    config = """
    audits:
      a: &a
        command: uname
        software: {git: solver, build: mkdir out; cc -o out/uname solver.c}
      unused: {<<: *a, command: echo 1}
    """
    project = Project(tmp_path, config)
    Repository(tmp_path / "solver").commit(SOLVER, "A")
    assert project.quick_audit() == 2
    assert 'say "{prefix}/out/uname"' in errors(project.result("a"))
    assert "neither names nor was seen to load" in "".join(project.result("unused")["warnings"])


@needs("git")
@pytest.mark.long
def test_packages_from_a_folder_or_a_branch_are_built_again_when_they_change(tmp_path):
    config = """
    audits:
      a:
        command: python -c "import answer"
        vary:
          source:
            folder: {software: {pip: -r requirements.txt}}
            branch: {software: {pip: "git+file://{root}/package@main"}}
        repeats: 1
    """
    project = Project(tmp_path, config, {"PYTHONPATH": str(tmp_path)}, answer__py="print(0)")
    repository = Repository(project / "package")
    project.write("requirements.txt", "./package")
    project.write("package/pyproject.toml", '[project]\nname = "answer"\nversion = "1"')

    def printed():
        assert project.quick_audit() == 0
        return [(run["log"], run["reused"]) for run in project.result("a")["runs"]]

    for answer in "12":
        project.write("package/answer.py", f"print({answer})")
        repository.git("add", "answer.py", "pyproject.toml")
        repository.git("commit", "--message", answer)
        assert printed() == [(answer, False)] * 2
    assert printed() == [("2", True)] * 2


@needs("micromamba")
@pytest.mark.long
def test_conda_from_a_list_and_from_a_file(tmp_path):
    config = """
    audits:
      a:
        command: echo "scale=20; 4*a(1)" | bc -l; command -v bc >&2; echo "[$MODE $LEVEL]" >&2
        vary:
          given:
            list: {software: {conda: [bc]}}
            file: {software: {conda: environment.yaml}}
            nowhere: {software: {conda: ["bc=0.10"]}}
        repeats: 1
    """
    file = "channels: [conda-forge, nodefaults]\ndependencies: [bc]"
    file += "\nvariables: {MODE: it's $fast, LEVEL: 1.10}"
    project = Project(tmp_path, config, environment__yaml=file)
    assert project.quick_audit() == 2
    result = project.result("a")
    assert verdicts(result) == {"given=file": "identical", "given=nowhere": "error"}
    assert "/results/.software/" in run_of(result)["log"]
    assert "bc" in run_of(result, given="file")["software"]
    assert "0.10" in run_of(result, given="nowhere")["log"]
    assert run_of(result, given="file")["log"].endswith("[it's $fast 1.10]")

    project.edit("environment.yaml", "1.10", "2")
    project.edit("audit.yaml", 'nowhere: {software: {conda: ["bc=0.10"]}}', "")
    assert project.quick_audit() == 0
    assert run_of(project.result("a"), given="file")["log"].endswith("[it's $fast 2]")
    assert run_of(project.result("a"))["reused"]


@pytest.fixture(params=["Environment Modules", pytest.param("Lmod", marks=needs("micromamba"))])
def module_system(request, tmp_path):
    """Debian's packages of the two conflict, so Lmod comes from conda-forge."""
    if request.param == "Lmod":
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", tmp_path / "lmod", "lmod"], check=True)
        return {"MODULESHOME": str(tmp_path / "lmod/lmod/lmod")}
    if subprocess.run(["test", "-r", "/usr/share/modules/init/bash"]).returncode:
        pytest.skip("needs Environment Modules")
    return {"MODULESHOME": "/usr/share/modules"}


@pytest.mark.long
def test_modules(tmp_path, module_system):
    config = """
    audits:
      a:
        command: solver
        software: {modules: ["solver/{version}"]}
        vary: {version: [3.1, 3.10, 4]}
        repeats: 1
      partial:
        command: echo $COMPILER
        software: {modules: ["{module}"]}
        vary: {module: [gcc/11.2.0, gcc/11, cc, gcc/1]}
        repeats: 1
    """
    variables = module_system | {"MODULEPATH": str(tmp_path / "modules")}
    project = Project(tmp_path, config, variables)
    for version in ("3.1", "3.10"):
        project.write(f"{version}/solver", f"#!/bin/sh\necho {len(version)}")
        project.write(
            f"modules/solver/{version}", f"#%Module\nprepend-path PATH {project / version}"
        )
    project.write("modules/gcc/11.2.0", "#%Module\nsetenv COMPILER 11")
    project.write("modules/.modulerc", "#%Module\nmodule-alias cc gcc/11.2.0")
    assert project.quick_audit() == 1
    result = project.result("partial")
    assert verdicts(result) == {
        "module=gcc/11": "identical",
        "module=cc": "identical",
        "module=gcc/1": "error",
    }
    assert run_of(result, module="cc")["software"] == {"module gcc": "11.2.0"}
    result = project.result("a")
    assert verdicts(result) == {"version=3.10": "different", "version=4": "error"}
    assert comparison(result, version="3.10")["software"] == {"module solver": ["3.1", "3.10"]}
    assert "there is no module solver/4" in errors(result)

    project.edit("modules/solver/3.10", "/3.10", "/3.1")
    assert project.audit("results/a/passed") == 2
    assert comparison(project.result("a"), version="3.10")["verdict"] == "identical"
