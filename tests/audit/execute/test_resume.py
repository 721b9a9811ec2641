"""Restarts and replays of a program that knows nothing of reprokit, and what an audit diagnoses."""

import pytest
import yaml
from helpers import check_result
from projects import Project, comparison, errors, run_of, verdicts

CHAOS = """
import os, sys

way, fault, until, *restart = sys.argv[1:]
round, x, calls = 0, 0.3, 0
if restart:
    round, x = int(restart[0].split(".")[-1]), float(open(restart[0]).read())
while round < int(until):
    round += 1
    for _ in range(10):
        rate = 3.9 + 1e-9 * (fault == "late" and way == "b" and round == 11)
        x = rate * x * (1 - x) if way == "a" else rate * x - rate * x * x
        calls += 1
    if fault == "forgetful":
        x = (x + calls * 1e-6) % 1
    open(f"x.{round}", "w").write(f"{x:.17g}")
"""
CONFIG = """
audits:
  sound: &sound
    command: python chaos.py {way} none 4
    inputs: chaos.py
    checkpoints: x.{round}
    vary: {way: [a]}
    repeats: 1
    resume: {command: 'python chaos.py {way} none {until} "{from}/x.{round}"', at: [1, 2]}
  forgetful:
    <<: *sound
    command: python chaos.py {way} forgetful 4
    resume: {command: 'python chaos.py {way} forgetful {until} "{from}/x.{round}"', at: [2]}
  starts_over:
    <<: *sound
    resume: {command: 'python chaos.py {way} none {until} # {from}', at: [2]}
  starts_over_unseen:
    <<: *sound
    resume: {command: 'python chaos.py {way} none {until} # {from}', at: [1]}
  reset_by_resume:
    <<: *sound
    command: echo 1 > x.1; echo {lag} > x.2
    vary: {lag: [1, 2]}
    resume: {command: 'cp "{from}/x.{round}" x.{until} # {lag}', replay: true}
  copies:
    <<: *sound
    resume: {command: 'cp "{from}"/x.* .', at: [2]}
  no_such_round:
    <<: *sound
    resume: {command: 'cat "{from}/x.{round}"', at: [4]}
  late:
    <<: *sound
    command: python chaos.py {way} late 12
    vary: {way: [a, b, c]}
    resume: {command: 'python chaos.py {way} late {until} "{from}/x.{round}"', replay: true}
    rules: [{scaled: 1e-11}]
  replay_fails:
    <<: *sound
    vary: {way: [a, b]}
    resume:
      command: '[ {way}{until} != b3 ] || exit 9; python chaos.py a none {until} "{from}/x.{round}"'
      replay: true
    rules: [{scaled: 1e-11}]
  drifts:
    command: python chaos.py {way} none 3
    inputs: chaos.py
    checkpoints: x.{round}
    vary: {way: [a, b]}
    repeats: 1
  restless:
    command: echo {way} $RANDOM$RANDOM
    vary: {way: [a, b]}
  out_of_step:
    command: >-
      for i in 1 2 3; do echo "{\\"time\\": $(( i < 2 ? 1 : i * {step} )).5}" > s.$i.json; done
    checkpoints: s.{round}.json
    vary: {step: [2, 3]}
    repeats: 1
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("resume") / "my runs", CONFIG, chaos__py=CHAOS)
    assert project.quick_audit() == 1
    return project


def test_a_sound_restart_is_judged_by_its_later_rounds(project):
    result = check_result(project / "results/sound/result.json")
    assert verdicts(result) == {"restart=1": "identical", "restart=2": "identical"}
    assert [part["round"] for part in comparison(result, restart=2)["rounds"]] == [3, 4]


def test_state_that_the_checkpoint_lacks_is_found(project):
    assert comparison(project.result("forgetful"), restart=2)["first_failure"]["round"] == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("starts_over", "it started over"),
        ("starts_over_unseen", "it may have started over"),
        ("no_such_round", "choose among 1, 2, 3"),
        ("replay_fails", "at round 3"),
    ],
)
def test_what_did_not_resume_as_asked_is_an_error(project, name, message):
    assert project.result(name)["verdict"] == "error"
    assert message in errors(project.result(name))


def test_replay_does_not_hide_what_a_resume_resets(project):
    assert comparison(project.result("reset_by_resume"), lag=2)["first_failure"]["round"] == 2


def test_copying_the_earlier_run_does_not_pass(project):
    assert not project.passed("copies")


def test_replay_sees_a_small_fault_after_the_runs_have_parted(project):
    result = check_result(project / "results/late/result.json")
    assert verdicts(result) == {"way=b": "different", "way=c": "close"}
    found = comparison(result, way="b")
    assert [part["round"] for part in found["rounds"] if part["verdict"] == "different"] == [11]
    assert (found["diagnosis"]["kind"], found["diagnosis"]["round"]) == ("jump", 11)
    assert max(part["scaled"] for part in found["free_rounds"][:10]) > 0.01
    assert comparison(result, way="c")["diagnosis"]["kind"] == "rounding"
    assert sum("replay" in run["settings"] for run in result["runs"]) == 3
    assert 'class="line free"' in project.page("late")


def test_one_command_makes_the_failing_round_again(project):
    found = comparison(project.result("late"), way="b")
    assert not project.run("bash", "-c", f"cd / && {found['again']}")
    made = list(project.folder.glob("results/late/runs/*/round.11/again.*/x.11"))
    assert [float(path.read_text()) for path in made] == [found["first_failure"]["candidate"]]


def test_a_baseline_that_does_not_repeat_blames_no_axis(project):
    found = comparison(project.result("restless"), way="b")["diagnosis"]
    assert found["kind"] == "nondeterministic"
    assert "the setting that was varied cannot be blamed" in found["evidence"]


def test_rounds_are_not_paired_once_the_times_part(project):
    found = comparison(project.result("out_of_step"), step=3)
    assert [part["round"] for part in found["rounds"]] == [1, 2]
    assert (found["verdict"], found["diagnosis"]["kind"]) == ("different", "structure")


@pytest.mark.long
def test_the_printed_rules_can_be_pasted(project):
    assert project.run("reprokit", "report", "results/drifts/result.json") == 1
    lines = [x.strip() for x in project.last.stdout.splitlines() if x.strip().startswith("- {")]
    assert yaml.safe_load(lines[0])[0]["when"] == "way"
    project.edit("audit.yaml", "  restless:", f"    rules:\n      {lines[0]}\n  restless:")
    assert project.audit("results/drifts/passed") == 0
    assert run_of(project.result("drifts"))["reused"]
