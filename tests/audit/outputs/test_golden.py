import json

import pytest
from helpers import check_result
from projects import Project, comparison, errors

import reprokit

CONFIG = """
audits:
  a:
    command: python solver.py
    inputs: [solver.py]
    checkpoints: "state.{round}.*"
    outputs: stdout
    golden: golden/a
    repeats: 1
    rules: [{match: "state.*", key: id}]
"""
SOLVER = """
import h5py
import numpy as np

ids = np.arange(3000)
for round in (1, 2, 3):
    state = {"id": ids, "T": np.sqrt(ids + round), "p": ids / 7}
    with h5py.File(f"state.{round}.h5", "w") as file:
        for name, values in state.items():
            file.create_dataset(name, data=values)
print("done after", round)
"""
FAULT = "ids + round", "ids + round + 1e-9 * (round > 1)"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, CONFIG, solver__py=SOLVER)


def bless(project, *options):
    return project.run("reprokit", "bless", "audit.yaml", "a", *options)


def against_golden(project):
    return comparison(check_result(project / "results/a/result.json"), golden=True)


@pytest.mark.slow
def test_a_copy_is_stored_only_when_asked_and_then_judges(project):
    assert project.quick_audit() == 2
    assert "reprokit bless" in errors(project.result("a"))
    assert not (project / "golden").exists()

    assert bless(project) == 0
    manifest = json.loads((project / "golden/a/reprokit-golden.json").read_text())
    assert (manifest["format"], manifest["command"]) == (1, "python solver.py")
    assert "solver.py" in manifest["hashes"]
    assert project.quick_audit() == 0

    project.edit("solver.py", *FAULT)
    assert project.quick_audit() == 1
    assert against_golden(project)["first_failure"]["path"] == "state.2.h5/T"
    assert bless(project) == 0
    assert "state.2.h5/T" in project.last.stdout
    assert project.quick_audit() == 0

    (project / "golden/a/state.3.h5").unlink()
    assert project.quick_audit() == 1


@pytest.mark.long
def test_nothing_is_lost_when_blessing_fails(project):
    project.write("golden/a/notes.txt", "mine")
    assert bless(project) == 2
    assert "move it away" in project.last.stderr
    (project / "golden/a/notes.txt").unlink()

    assert bless(project) == 0
    project.write("golden/a/notes.txt", "mine")
    assert bless(project) == 2
    assert "notes.txt is not part" in project.last.stderr
    (project / "golden/a/notes.txt").unlink()
    before = {path: path.read_bytes() for path in project.folder.glob("golden/a/*")}
    project.edit("solver.py", "print(", "1 / 0; print(")
    assert bless(project) == 2
    assert {path: path.read_bytes() for path in project.folder.glob("golden/a/*")} == before
    assert [path.name for path in (project / "golden").iterdir()] == ["a"]


@pytest.mark.long
def test_a_fingerprint(project):
    assert bless(project, "--fingerprint") == 0
    stored = project / "golden/a/fingerprint.json"
    assert sum(path.stat().st_size for path in stored.parent.iterdir()) < 10_000

    project.edit("solver.py", "data=values", "data=values[::-1], chunks=(7,), compression='gzip'")
    assert project.quick_audit() == 0
    project.edit("solver.py", *FAULT)
    assert project.quick_audit() == 1
    assert against_golden(project)["first_failure"]["path"] == "state.2.h5/T"

    project.edit("audit.yaml", "key: id", "key: id, rtol: 1e-6")
    assert project.quick_audit() == 2
    assert "tolerance" in errors(project.result("a"))

    work = project / project.result("a")["runs"][0]["folder"] / "work"
    result = reprokit.diff(stored, work, key="id", only=["state.*"])
    assert {f.path for f in result.findings if f.verdict == "different"} == {
        "state.2.h5/T",
        "state.3.h5/T",
    }
    assert bless(project) == 0
    assert stored.exists(), "it stays a fingerprint"


@pytest.mark.long
def test_an_index_is_stored_and_compared_with_the_files_that_it_names(tmp_path):
    config = """
    audits:
      a: {command: 'cp deck piece.txt; echo piece.txt > all.visit', inputs: deck,
          outputs: all.visit, repeats: 1, golden: gold}
    """
    project = Project(tmp_path, config, deck="1.5\n")
    assert project.run("reprokit", "bless", "audit.yaml", "a") == 0
    assert project.quick_audit() == 0
    assert project.result("a")["comparisons"][0]["not_compared"] == []
    project.write("deck", "2.5\n")
    assert project.quick_audit() == 1
