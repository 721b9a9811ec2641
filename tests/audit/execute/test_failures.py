"""Runs that go wrong."""

import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from projects import Project, alive, comparison, errors, run_of, verdicts, wait_until

CONFIG = r"""
audits:
  crash:
    command: for i in 1 2 3; do echo $i.5 > s.$i;
      [ {v}$i != bad2 ] || { echo boom >&2; exit 3; }; done
    checkpoints: "s.{round}"
    vary: {v: [good, bad, fine]}
    repeats: 1
  crash_expected:
    command: echo {v} > s.1; echo 1 > s.2; [ {v} = 1 ]
    checkpoints: "s.{round}"
    vary: &v {v: [1, 2]}
    repeats: 1
    expect: different
  half_written:
    command: echo 1.5 > s.1; printf '1.25 2.25\n3.25 4.25\n' | head -c $(( 22 - 2 * {v} )) > s.2;
      [ {v} = 1 ]
    checkpoints: "s.{round}"
    vary: *v
    repeats: 1
  both_crash: {command: echo 1; exit 1}
  pipe: {command: false | cat; echo 1 | false | cat}
  passed_over: {command: "sh -c 'kill -SEGV $$'; echo 1"}
  not_found: {command: no-such-solver; echo 1}
  harmless: {command: grep -q x /dev/null; echo 1}
  background: {command: 'sleep 300 & echo $! >> "{root}/pids"; echo 1'}
  before: {before: echo no mesh; exit 1, command: echo 1}
  after: {command: echo 1, after: echo no tool; exit 1}
  after_crash:
    command: echo {v} > raw.1; echo 1 > raw.2; [ {v} = 1 ]
    after: for i in 1 2; do cp raw.$i s.$i; done
    checkpoints: "s.{round}"
    vary: *v
    repeats: 1
  timeout:
    command: >-
      echo 1 > s.1; {launcher} sh -c 'trap "" TERM; echo $$ >> "{root}/pids";
      (setsid sleep 300 & echo $! >> "{root}/pids"); sleep 300'
    checkpoints: "s.{round}"
    vary: {ranks: [2]}
    timeout: 4s
  scribbler:
    command: cat deck.txt data/a.txt; echo 2 >> deck.txt; echo 2 >> data/a.txt; echo 2 >> data/link
    inputs: [deck.txt, data]
  linked:
    command: cat IN/a.txt; readlink IN
    inputs: [{path: huge, link: true, as: IN}]
  linked_changed:
    command: cat fragile/a.txt; echo 1 > fragile/new
    inputs: [{path: fragile, link: true}]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"), CONFIG, deck__txt="1\n")
    for folder in ("data", "huge", "fragile"):
        project.write(f"{folder}/a.txt", "1\n")
    (project / "data/link").symlink_to(project / "deck.txt")
    with (project / "huge/sparse").open("wb") as file:
        file.truncate(200 * 10**9)
    assert project.quick_audit() == 1  # a proven difference outranks the errors
    assert (project / "results/report.html").exists()
    return project


def test_a_crash_leaves_the_other_verdicts_and_its_finished_rounds(project):
    result = project.result("crash")
    assert verdicts(result) == {"v=bad": "error", "v=fine": "identical"}
    rounds = comparison(result, v="bad")["rounds"]
    assert [(part["round"], part["verdict"]) for part in rounds] == [
        (1, "identical"),
        (2, "identical"),
    ]
    assert "exited with status 3" in errors(result)
    assert "not compared: round 3" in errors(result)
    assert run_of(result, v="bad")["log"] == "boom"
    assert "<pre>boom</pre>" in project.page("crash")


def test_a_crash_is_never_what_was_expected(project):
    result = project.result("crash_expected")
    assert result["comparisons"][0]["first_failure"]["round"] == 1
    assert (result["verdict"], result["gate"]["exit"]) == ("different", 2)
    assert not project.passed("crash_expected")


def test_after_follows_a_crash(project):
    assert project.result("after_crash")["comparisons"][0]["first_failure"]["round"] == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("half_written", "did not write all that it should"),
        ("both_crash", "exited with status 1"),
        ("pipe", "exited with status 1"),
        ("passed_over", "was ended by SIGSEGV"),
        ("not_found", "`no-such-solver` exited with status 127"),
        ("background", "left sleep running"),
        ("before", "`before` exited with status 1"),
        ("after", "`after` exited with status 1"),
        ("timeout", "stopped at its timeout of 4 s"),
        ("linked_changed", "fragile changed while it ran"),
    ],
)
def test_each_failure_is_an_error_that_says_why(project, name, message):
    result = project.result(name)
    assert result["verdict"] == "error"
    assert message in errors(result)
    assert not project.passed(name)


@pytest.mark.long
def test_a_job_that_is_killed_is_an_error_too(tmp_path):
    project = Project(tmp_path, "audits: {a: {command: 'echo 1; kill -9 $PPID'}}")
    assert project.audit() == 2
    assert project.result("a")["verdict"] == "error"
    assert "killed before it could say why" in errors(project.result("a"))
    assert not project.passed("a")


def test_the_logs_of_before_and_after_are_shown(project):
    assert "no mesh" in project.page("before").split("End of its log")[1][:40]
    assert "no tool" in project.page("after").split("End of its log")[1][:40]


def test_a_failure_that_the_command_passes_over_is_a_warning(project):
    result = project.result("harmless")
    assert result["verdict"] == "identical"
    assert "went on after `grep -q x /dev/null`" in result["warnings"][0]


def test_nothing_outlives_its_run(project):
    pids = project.lines("pids")
    assert len(pids) > 2
    assert not any(map(alive, pids))


def test_writing_to_inputs_harms_neither_the_originals_nor_another_run(project):
    assert project.result("scribbler")["verdict"] == "identical"
    assert project.lines("deck.txt") == project.lines("data/a.txt") == ["1"]


def test_a_linked_input_is_neither_copied_nor_hashed(project):
    result = project.result("linked")
    assert result["verdict"] == "identical"
    assert (project / run_of(result)["folder"] / "work/IN").is_symlink()
    assert str(project / "huge") in run_of(result)["checked"]["by_times"]


@pytest.mark.long
def test_only_folders_that_reprokit_made_are_deleted(tmp_path):
    config = "audits: {a: {command: cat IN/a, inputs: [{path: data, link: true, as: IN}]}}"
    project = Project(tmp_path, config)
    project.write("data/a", "1")
    project.write("results/a/notes.txt", "mine")
    assert project.quick_audit() == 0
    folder = project / run_of(project.result("a"))["folder"]
    shutil.rmtree(folder)
    project.write(folder / "work/thesis.tex", "mine")
    assert project.audit("--forceall") == 2
    assert "reprokit did not make" in errors(project.result("a"))
    for path in (folder / "work/thesis.tex", "results/a/notes.txt"):
        assert project.lines(path) == ["mine"]
    assert project.lines("data/a") == ["1"]


@pytest.mark.long
def test_a_full_disk_in_one_run_leaves_the_other_verdicts(tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    config = """
    audits:
      a:
        command: echo 1 > out; [ {v} != greedy ] || cat /dev/zero > scratch || true
        outputs: out
        vary: {v: [modest, greedy, thrifty]}
        repeats: 1
    """
    project = Project(tmp_path, config)
    script = (
        "mkdir results; mount -t tmpfs -o size=8m small results; "
        "reprokit audit audit.yaml --cores 1; status=$?; cp -r results kept; exit $status"
    )
    assert project.run("unshare", "--mount", "sh", "-c", script) == 2
    result = project.result("a", results="kept")
    assert verdicts(result) == {"v=greedy": "error", "v=thrifty": "identical"}
    assert "the disk is full" in errors(result)


SLEEPER = """
audits:
  a:
    command: >-
      {launcher} sh -c 'echo $$ >> "{root}/pids"; [ -e "{root}/go" ] || sleep 300; echo on'
    confirm: "on"
    vary: {ranks: [2]}
"""


@pytest.mark.parametrize("whole_group", [True, False])
def test_ctrl_c_leaves_no_rank_running(tmp_path, whole_group):
    project = Project(tmp_path, SLEEPER)
    ignoring = ["sh", "-c", "trap '' INT; exec reprokit audit audit.yaml"]
    audit = project.start() if whole_group else project.start(*ignoring)
    wait_until(lambda: len(project.lines("pids")) == 2)
    if whole_group:
        os.killpg(audit.pid, signal.SIGINT)
    else:
        audit.terminate()
    assert audit.wait(60) == 2
    wait_until(lambda: not any(map(alive, project.lines("pids"))), 30)
    assert not project.passed()


@pytest.mark.long
def test_a_second_workflow_is_refused_and_orphans_are_ended(tmp_path):
    project = Project(tmp_path, SLEEPER)
    audit = project.start()
    wait_until(lambda: len(project.lines("pids")) == 2)
    orphans = project.lines("pids")
    assert project.audit() == 2
    assert "another workflow is at work" in project.last.stderr
    os.killpg(audit.pid, signal.SIGKILL)
    audit.wait()
    assert all(map(alive, orphans))
    project.write("go", "")
    assert project.audit() == 0
    assert not any(map(alive, orphans))


KILLED = """
audits:
  a:
    command: for i in 1 2 3; do echo $(( i * (i < 3 || {v} < 3) )) > raw.$i; sleep 0.05; done
    after: for i in 1 2 3; do mv raw.$i s.$i; sleep 0.02; done
    checkpoints: "s.{round}"
    vary: {v: [1, 2, 3]}
    repeats: 1
"""


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 10))]
)
@pytest.mark.slow
def test_after_kill_9_running_again_gives_the_right_answer(tmp_path, seed):
    """Each seed kills a little after one more of the ten products has been written."""
    chance = random.Random(seed)
    project = Project(tmp_path, KILLED)
    audit = project.start()
    orders = project / ".snakemake/reprokit"
    wait_until(lambda: orders.exists() and len(list(tmp_path.glob("results/**/*.json"))) >= seed)
    time.sleep(chance.uniform(0, 0.3))
    family = audit.children(recursive=True)
    # The workflow alone, or all that it started too.
    for process in [audit, *(family if seed % 2 else family[:1])]:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    audit.wait()
    compared = {path.stem for path in tmp_path.glob("results/a/comparisons/*.json")}
    settled = {name for pair in compared for name in pair.split("--")}

    assert project.audit() == 1
    result = project.result("a")
    assert verdicts(result) == {"v=2": "identical", "v=3": "different"}
    assert (result["errors"], comparison(result, v=3)["first_failure"]["round"]) == (0, 3)
    assert settled <= {run["id"] for run in result["runs"] if run["reused"]}
