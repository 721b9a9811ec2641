import pytest
from helpers import needs
from projects import Project
from repositories import BROKEN, CHANGED, SOLVER, Repository

from reprokit.audit.bisect import search, versions_between
from reprokit.audit.config.loading import validated
from reprokit.audit.plan.planning import make_plan
from reprokit.core.result import Verdict

COMMITS = """
audits:
  solver:
    command: solver; echo >> "{root}/runs"
    software: {git: solver, ref: main, build: cc -o solver solver.c}
    checkpoints: x.{round}.txt
"""
AXES = """
audits:
  listed:
    command: echo {v} | cut -c 1
    vary: {v: [1.9, 1.10, 2.0, 2.10]}
  restless:
    command: echo {v} $RANDOM$RANDOM
    vary: {v: [1, 2]}
"""


def bisect(project, *arguments):
    return project.run("reprokit", "bisect", "audit.yaml", *arguments, "--cores", "2")


@needs("git", "cc")
@pytest.mark.long
def test_it_finds_the_commit_past_one_that_does_not_compile(tmp_path):
    project = Project(tmp_path, COMMITS)
    repository = Repository(project / "solver")
    history = [SOLVER, SOLVER, SOLVER, BROKEN, SOLVER, CHANGED, CHANGED]
    commits = [repository.commit(source, f"Step {i}") for i, source in enumerate(history)]
    assert bisect(project, "solver", commits[0], "main") == 0
    *_, story, last = project.last.stdout.splitlines()
    assert last == commits[5]
    assert "Step 5 is the first that differs, at round 3, x.3.txt" in story
    assert "Step 3: error; skipped" in project.last.stderr

    runs = project.lines("runs")
    assert bisect(project, "solver", commits[4], commits[5]) == 0
    assert len(project.lines("runs")) == len(runs) + 1, "only the good one's repeat is new"
    assert bisect(project, "solver", "main", commits[0]) == 2
    assert "give the older one first" in project.last.stderr


@needs("git")
@pytest.mark.parametrize(
    ("axes", "ref", "ends", "expected"),
    [
        ({"threads": [1, 2], "r": [1, 2]}, "v{r}", ("1", "2"), ["1", "2"]),
        ({"r": ["v1", "v2"]}, "{r}", ("v1", "v2"), ["Mend", "Merge", "Plant"]),
    ],
)
def test_what_lies_between_when_the_good_end_was_merged(tmp_path, axes, ref, ends, expected):
    repository = Repository(tmp_path / "solver")
    repository.commit(BROKEN, "Begin")
    repository.git("switch", "--create", "release")
    repository.commit(SOLVER, "Mend", "v1")
    repository.git("switch", "main")
    repository.commit(BROKEN, "Innocent")
    repository.git("merge", "--message", "Merge", "release")
    repository.commit(CHANGED, "Plant", "v2")
    audit = {"command": "x", "software": {"git": str(repository.folder), "ref": ref}, "vary": axes}
    config = validated({"audits": {"a": audit}})
    line = versions_between(config["audits"]["a"], make_plan(config).audits[0], *ends)
    assert (line.axis, [line.notes.get(value, value) for value in line.values]) == ("r", expected)


@pytest.mark.long
def test_it_searches_the_values_of_an_axis(tmp_path):
    project = Project(tmp_path, AXES)
    assert bisect(project, "listed", "2.10", "1.9") == 0
    assert project.last.stdout.splitlines()[-1] == "1.10"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("listed 1.9 1.10", "the two agree"),
        ("listed 1.9 1.1", "no axis lists both"),
        ("restless 1 2", "does not reproduce itself"),
    ],
)
@pytest.mark.long
def test_it_names_no_version_without_evidence(tmp_path, arguments, message):
    project = Project(tmp_path, AXES)
    assert bisect(project, *arguments.split()) == 2
    assert message in project.last.stderr
    assert not project.last.stdout


@pytest.mark.parametrize(
    ("history", "expected"),
    [("gb", (1, [])), ("gggbbbbb", (3, [])), ("gg??bb", (4, [2, 3])), ("g?gb?b", (3, []))],
)
def test_untested_versions_just_before_the_first_bad_one_are_named(history, expected):
    meaning = {"g": Verdict.CLOSE, "b": Verdict.DIFFERENT, "?": Verdict.ERROR}
    assert search(len(history), lambda i: meaning[history[i]]) == expected
