"""The named outputs of a restart or a replay are compared; a log, by the part that it wrote."""

import random

import pytest
from helpers import needs
from projects import Project, comparison, errors

pytestmark = [needs("cc"), pytest.mark.slow]

SOLVER = """
import shutil, sys
import h5py, numpy as np

until, fault, *earlier = sys.argv[1:]
round = int(earlier[1]) if earlier else 0
x = float(open(f"{earlier[0]}/x.{round}").read()) if earlier else 1.5
def spoilt(name, items):
    "Change, drop, add or swap one of the items that a restart writes, if the fault says so."
    what, _, how = fault.partition(":")
    if what == name and earlier:
        how, i = how.split("@")[0], int(how.split("@")[1]) % len(items)
        items[i : i + 2] = {
            "change": [type(items[i])(f"{items[i]}1"), *items[i + 1 : i + 2]],
            "drop": items[i + 1 : i + 2],
            "add": [items[i], *items[i : i + 2]],
            "swap": items[i : i + 2][::-1] if items[i + 1 :] else [],
        }[how]
    return items

if not earlier:
    open("mesh.txt", "w").write("1 2 3\\n")
    open("x.0", "w").write(repr(x))
log, steps = open("log.txt", "w"), h5py.File("steps.h5", "w")
lines, rows, history = ["the solver starts"], ["step,x"], []
while round < int(until):
    round, x = round + 1, x * 1.25
    lines += [f"step {round} has the energy {x}", f"step {round} took {round % 3 + 1} passes"]
    rows.append(f"{round},{x}")
    history.append(x)
    steps[f"step_{round}"] = x
    open(f"x.{round}", "w").write(repr(x))
log.write("\\n".join(spoilt("log", [*lines, f"the final energy is {x}"])) + "\\n")
open("table.csv", "w").write("\\n".join(spoilt("table", rows)) + "\\n")
np.save("history.npy", spoilt("history", history))
final = spoilt("final", [str(x * n) for n in range(1, 30)])
open("final.txt", "w").write("\\n".join(final) + "\\n")
"""
OUTPUTS = {"log": "log.txt", "table": "table.csv", "history": "history.npy", "final": "final.txt"}
_chance = random.Random(15)
FAULTS = [
    f"{name}:{how}@{_chance.randrange(2, 100)}"
    for name in OUTPUTS
    for how in ("change", "drop", "add", "swap")
] + ["log:drop@1", "table:drop@1", "history:drop@0", "final:drop@0"]
CONFIG = f"""
audits:
  a:
    command: python solver.py 6 none
    inputs: solver.py
    checkpoints: x.{{round}}
    outputs: [mesh.txt, steps.h5, {", ".join(OUTPUTS.values())}]
    repeats: 1
    cases: {{fault: [none, {", ".join(map(repr, FAULTS))}]}}
    before: ": {{fault}}"
    resume: {{command: "python solver.py {{until}} {{fault}} {{from}} {{round}}", at: [3]}}
"""


@pytest.fixture(scope="module")
def restarts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("restarts"), CONFIG, solver__py=SOLVER)
    assert project.quick_audit() == 1
    return dict(zip(["none", *FAULTS], project.result("a")["comparisons"], strict=True))


def test_a_sound_restart_passes_and_lists_what_lies_before_it(restarts):
    found = restarts["none"]
    assert (found["verdict"], [part["round"] for part in found["rounds"]]) == (
        "identical",
        [4, 5, 6, None],
    )
    aside = {f["path"]: f["message"] for f in found["findings"] + found["rounds"][-1]["findings"]}
    assert aside == {
        ".": "the rounds up to 3, where the restart begins",
        "mesh.txt": "it was finished before the restart",
        "history.npy": "the records from before the restart",
        "log.txt": "the lines from before the restart",
        "steps.h5": "the members from before the restart",
        "table.csv": "the lines from before the restart",
    }


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_in_what_a_restart_writes_passes(restarts, fault):
    found = restarts[fault]
    assert found["verdict"] == "different"
    assert found["first_failure"]["path"].startswith(OUTPUTS[fault.partition(":")[0]])


STEPS = """
from=$1 round=$2 until=$3 x=$((1 << $2))
[ -n "$from" ] || echo $x > x.0
while [ $round -lt $until ]; do
  round=$((round + 1)) x=$((x * 2)); sleep 0.01; echo "step $round: $x" >> log; echo $x > x.$round
done
[ -n "$from" -a "$4" = lazy ] || echo $x > final
[ -z "$from" -o "$4" != wrong ] || echo 999 > final
"""
OTHERS = """
audits:
  appended: &sound
    command: sh steps.sh "" 0 4
    inputs: steps.sh
    checkpoints: x.{round}
    outputs: [log, final]
    repeats: 1
    resume: {command: 'cp {from}/log .; sh steps.sh {from} {round} {until}', at: [2]}
  copied:
    <<: *sound
    resume: {command: 'cp {from}/final .; sh steps.sh {from} {round} {until} lazy', at: [2]}
  copied_by_python:
    <<: *sound
    resume:
      command: >-
        python -c "import shutil; shutil.copy('{from}/final', '.')";
        sh steps.sh {from} {round} {until} lazy
      at: [2]
  lost_lines:
    <<: *sound
    resume: {command: 'sh steps.sh {from} {round} {until}; sed -i 1,2d log', at: [1]}
  unwritten:
    <<: *sound
    resume: {command: 'sh steps.sh {from} {round} {until} lazy', at: [2]}
  replay:
    <<: *sound
    command: sh steps.sh "" 0 4 {way}
    vary: {way: [sound, also_sound, wrong]}
    resume: {command: 'sh steps.sh {from} {round} {until} {way}', replay: true}
  empty: {command: 'touch a b; echo cannot open the input'}
  printed: {command: 'touch done; echo 1.5', outputs: stdout}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("others"), OTHERS, steps__sh=STEPS)
    assert project.quick_audit() == 1
    return project


def test_a_log_may_go_on_from_a_copy_but_a_copy_alone_is_no_result(project):
    assert project.result("appended")["verdict"] == "identical"
    for name in ("copied", "copied_by_python"):
        assert "copied it from {from} and never wrote it" in errors(project.result(name))
    first = project.result("unwritten")["comparisons"][0]["first_failure"]
    assert (first["path"], first["message"]) == ("final", "only in the reference")


def test_lines_that_a_restart_lost_are_not_taken_for_earlier_ones(project):
    assert project.result("lost_lines")["verdict"] == "different"


def test_a_replays_named_outputs_are_compared(project):
    assert comparison(project.result("replay"), way="also_sound")["verdict"] == "identical"
    first = comparison(project.result("replay"), way="wrong")["first_failure"]
    assert (first["round"], first["candidate"]) == (1, 999)


def test_empty_files_are_no_result_unless_the_result_is_printed(project):
    assert "left all its files empty" in errors(project.result("empty"))
    summary = project.lines("results/printed/summary.md")
    assert summary[2] == "It reproduces in every digit that was printed."
    assert summary[-1] == "Written and never compared: done"
