"""Audits under the rule `noise`, whose controls are runs like any other."""

import subprocess
import sys

import pytest
import yaml
from helpers import check_result, needs
from projects import Project, comparison, errors, run_of, verdicts

from reprokit.launch import rounding

pytestmark = needs("cc")

SOLVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define IS(word) (strstr(argv[1], word) != NULL)

/* solver WORDS UNTIL [FOLDER ROUND]: a field that is coupled through its mean. */
int main(int argc, char **argv) {
    volatile double one = 1, tiny = 1e-30;
    int is_rounded = one + tiny != one || one - tiny != one, round = argc > 3 ? atoi(argv[4]) : 0;
    double u[40];
    char name[4096];
    if (is_rounded && IS("crash")) return 3;
    while (is_rounded && IS("hang")) pause();
    for (int i = 0; i < 40; i++) u[i] = 0.1 + i / 53.0;
    if (argc > 3) {
        sprintf(name, "%s/u.%d", argv[3], round);
        FILE *file = fopen(name, "r");
        for (int i = 0; i < 40; i++) fscanf(file, "%lf", &u[i]);
    }
    srand(getpid());
    while (++round <= atoi(argv[2])) {
        for (int step = 0; step < 10; step++) {
            double sum = 0, rate = IS("chaos") ? 3.99 : 1.01, share = IS("chaos") ? 0.01 : 0.5;
            int start = IS("any-order") ? rand() % 40 : IS("split") ? 17 : 0;
            for (int i = 0; i < 40; i++) sum += u[(start + i) % 40];
            if (IS("race")) sum *= 1 + 1e-7 * rand() / RAND_MAX;
            if (IS("loose")) sum *= 1 + 1e-7;
            if (IS("tight")) sum *= 1 - 1e-7;
            if (IS("fault") && round >= 3) rate *= 1 - 1e-5;
            for (int i = 0; i < 40; i++)
                u[i] = (1 - share) * rate * u[i] * (1 - u[i]) + share * sum / 40;
        }
        sprintf(name, "u.%d", round);
        FILE *file = fopen(name, "w");
        for (int i = 0; i < 40; i++) fprintf(file, "%.17g\n", u[i]);
        fclose(file);
    }
}
"""


@pytest.fixture(scope="module")
def solvers(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("solver"))
    project.compile("solver", SOLVER)
    project.compile("static", SOLVER, "cc", "-static")
    return project


def project_of(folder, solvers, ways, words="", *, until=4, program="solver", **keys):
    command = f"{solvers / program} {words},{{way}}"
    audit = {
        "command": f"{command} {until}",
        "checkpoints": "u.{round}",
        "vary": {"way": ways},
        "repeats": 1,
        "rules": [{"noise": True}],
    }
    if keys.pop("replay", False):
        audit["resume"] = {"command": f"{command} {{until}} {{from}} {{round}}", "replay": True}
    return Project(folder, yaml.safe_dump({"audits": {"a": audit | keys}}))


@pytest.fixture(scope="module")
def plain(tmp_path_factory, solvers):
    ways = ["serial", "split", "split,fault"]
    project = project_of(tmp_path_factory.mktemp("plain"), solvers, ways)
    assert project.quick_audit() == 1
    return project


def test_another_order_of_summation_passes_and_says_what_it_would_have_seen(plain):
    found = comparison(check_result(plain / "results/a/result.json"), way="split")
    assert (found["verdict"], found["diagnosis"]["kind"]) == ("close", "rounding")
    assert found["diagnosis"]["times"] < 3
    assert 1e-16 < found["diagnosis"]["sees"] < 1e-11


def test_a_fault_is_a_jump_at_its_round(plain):
    found = comparison(plain.result("a"), way="split,fault")
    assert (found["verdict"], found["first_failure"]["round"]) == ("different", 3)
    assert (found["diagnosis"]["kind"], found["diagnosis"]["round"]) == ("jump", 3)
    assert "times its own noise" in plain.page("a")


def test_the_candidates_share_the_controls_and_the_baseline_is_repeated(plain):
    settings = [run["settings"] for run in plain.result("a")["runs"]]
    assert len(settings) == 6
    assert all(one in settings for one in ({"rounding": "up"}, {"rounding": "down"}, {"repeat": 2}))


def test_a_control_is_made_again_by_its_script(plain):
    up, baseline = (run_of(plain.result("a"), **x)["id"] for x in ({"rounding": "up"}, {}))
    runs = plain / "results/a/runs"
    assert plain.run("bash", runs / up / "again.sh") == 0
    again = plain / plain.last.stderr.strip()
    written = [(x / "u.4").read_text() for x in (again, runs / up / "work")]
    assert written[0] == written[1] != (runs / baseline / "work/u.4").read_text()


def test_the_fixed_rules_pass_without_controls_and_runs_are_reused(plain):
    config = yaml.safe_load((plain / "audit.yaml").read_text())
    rules = comparison(plain.result("a"), way="split")["diagnosis"]["rules"]
    config["audits"]["a"]["rules"] = rules
    plain.write("audit.yaml", yaml.safe_dump(config))
    assert plain.quick_audit() == 1
    assert verdicts(plain.result("a")) == {"way=split": "close", "way=split,fault": "different"}
    assert [run["reused"] for run in plain.result("a")["runs"]] == [True] * 3


def test_a_control_of_the_users_explains_what_rounding_cannot(tmp_path, solvers):
    ways, controls = ["serial", "loose", "loose,fault"], {"tolerance": ["usual", "tight"]}
    project = project_of(tmp_path, solvers, ways, "{tolerance}", controls=controls)
    assert project.quick_audit() == 1
    sound, faulty = (comparison(project.result("a"), way=way) for way in ways[1:])
    assert (sound["verdict"], sound["diagnosis"]["kind"]) == ("close", "harmless")
    assert "tolerance=tight" in sound["diagnosis"]["evidence"]
    assert (faulty["diagnosis"]["kind"], faulty["diagnosis"]["round"]) == ("jump", 3)


@pytest.mark.parametrize(
    ("words", "keys", "why"),
    [
        ("crash", {}, "exit"),
        ("hang", {"timeout": "1s"}, "1 s"),
        ("", {"program": "static"}, "changed nothing"),
    ],
    ids=["crashed", "hung", "no effect"],
)
@pytest.mark.slow
def test_a_control_that_went_wrong_gives_no_tolerance(tmp_path, solvers, words, keys, why):
    project = project_of(tmp_path, solvers, ["serial", "split"], words, **keys)
    assert project.quick_audit() == 1
    found = comparison(project.result("a"), way="split")
    assert found["verdict"] == "different"
    assert any("rounding=up gives no tolerance" in x and why in x for x in found["warnings"])


def test_a_race_is_not_its_own_excuse(tmp_path, solvers):
    project = project_of(tmp_path, solvers, ["serial", "split"], "race")
    assert project.quick_audit() == 1
    found = project.result("a")["comparisons"]
    assert {(x["verdict"], x["diagnosis"]["kind"]) for x in found} == {
        ("different", "nondeterministic")
    }


def test_repeats_may_differ_by_their_order_of_summation_but_not_by_a_race(tmp_path, solvers):
    project = project_of(tmp_path, solvers, ["serial", "any-order", "race"], repeats=2)
    assert project.quick_audit() == 1
    found = verdicts(project.result("a"))
    assert found["way=any-order"] == found["way=any-order,repeat=2"] == "close"
    assert found["way=race"] == found["way=race,repeat=2"] == "different"
    kinds = [
        comparison(project.result("a"), way=x)["diagnosis"]["kind"] for x in ("any-order", "race")
    ]
    assert kinds == ["rounding", "nondeterministic"]


def test_chaos_is_an_error_that_advises_replay(tmp_path, solvers):
    project = project_of(tmp_path, solvers, ["serial", "split"], "chaos", until=10)
    assert project.quick_audit() == 2
    assert "replay" in errors(project.result("a"))


@pytest.mark.slow
def test_with_replay_the_controls_are_replayed_too(tmp_path, solvers):
    ways = ["serial", "split", "split,fault"]
    project = project_of(tmp_path, solvers, ways, "chaos", until=10, replay=True)
    assert project.quick_audit() == 1
    assert verdicts(project.result("a"))["way=split"] == "close"
    assert comparison(project.result("a"), way="split,fault")["first_failure"]["round"] == 3


def test_a_control_leaves_no_bytecode_that_was_compiled_while_rounding(tmp_path):
    project = Project(tmp_path, constants__py="THIRD = 1 / 3")
    command = [sys.executable, "-E", "-c", "import constants; print(constants.THIRD)"]
    printed = [
        subprocess.check_output(command, cwd=tmp_path, env=rounding.variables(project.env, way))
        for way in ("up", None)
    ]
    assert float(printed[0]) > float(printed[1]) == 1 / 3
