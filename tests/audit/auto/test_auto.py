"""`auto` on small programs. Each is one case of an audit, so that they share a process."""

import shutil

import pytest
import yaml
from helpers import check_result, needs
from projects import Project

pytestmark = needs("cc")

PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#define IS(name) !strcmp(argv[1], name)

/* program CASE RANKS FAULT: one process that writes what so many ranks would. */
int main(int argc, char **argv) {
    int ranks = atoi(argv[2]);
    double fault = atof(argv[3]), energy = 0;
    char text[4096];
    struct timeval now;
    gettimeofday(&now, NULL);
    srand(now.tv_usec + getpid());
    double chance = 1 + (double)rand() / RAND_MAX, took = 0.001 * chance;
    usleep(5000);
    for (int i = 0; i < 90; i++) energy += 1.0 / (3 + (i + 31 * ranks) % 90);
    energy *= 1 + fault;
    if (IS("log")) {
        printf("Started on %s", ctime(&now.tv_sec));
        printf("pid %d, running on %d processes in %s\n", getpid(), ranks, getcwd(text, 4096));
        printf("energy %.17g after wall time %.6f s\n", energy, took);
        printf("Peak memory: %.1f MB, %.1f steps/s\n", 40 * chance, 1 / took);
    }
    if (IS("named"))
        fprintf(fopen("out.json", "w"), "{\"energy\": %.17g, \"elapsed\": %g, \"nprocs\": %d, "
                "\"stamp\": %ld.%06ld}", energy, took, ranks, now.tv_sec, now.tv_usec);
    if (IS("column")) {
        FILE *file = fopen("out.csv", "w");
        fprintf(file, "step,energy,wall_time\n");
        for (int i = 1; i < 5; i++) fprintf(file, "%d,%.17g,%g\n", i, i * energy, i * took / 4);
    }
    if (IS("rows")) {
        FILE *file = fopen("out.csv", "w");
        fprintf(file, "id,x\n");
        for (int i = 0; i < 9; i++)
            fprintf(file, "%d,%.17g\n", (i + ranks) % 9, energy / (1 + (i + ranks) % 9));
    }
    for (int round = 1; IS("pieces") && round < 5; round++)
        for (int i = 0; i < 12; i++) {
            sprintf(text, "u.%d.%d.txt", 10 * round, i * ranks / 12);
            FILE *file = fopen(text, "a");
            fprintf(file, "%.17g\n", (round < 3 ? energy / (1 + fault) : energy) * (i + round));
            fclose(file);
        }
    if (IS("scratch") || IS("stray") || IS("lines")) printf("energy %.17g\n", energy);
    if (IS("scratch")) fwrite((double[]){0, chance, 0}, 8, 3, fopen("work.tmp", "w"));
    if (IS("stray")) sprintf(text, "tmp%d.scr", rand()), fwrite("\0\1", 1, 2, fopen(text, "w"));
    if (IS("lines") && ranks > 1) printf("Using a parallel decomposition of the mesh\n");
    if (IS("race")) printf("energy %.17g after wall time %.6f s\n", energy * chance, took);
    if (IS("simulated")) printf("simulated time %.6f s, energy %.17g\n", took, energy);
    if (IS("layout")) printf("time %.6f s, energy %.17g\n", 0.001 * ranks, energy);
    if (IS("reworded")) printf("energy %.17g\nsolver %s\n", energy, ranks > 1 ? "failed" : "ok");
    if (IS("lost")) printf("energy %.17g\n", energy);
    if (IS("lost") && ranks == 1) fprintf(fopen("forces.csv", "w"), "f\n1.5\n");
    if (IS("gathered")) {
        FILE *file = fopen("out.csv", "w");
        fprintf(file, "u,v\n");
        for (int i = ranks; i < 6 + ranks; i++)
            fprintf(file, "%d.5,%.17g\n", i % 6, energy / (3 + i % 6));
    }
    if (IS("string"))
        fprintf(fopen("out.json", "w"), "{\"e\": %.17g, \"said\": \"ok, took %f s\"}",
                energy, took);
    if (IS("empty")) printf("Done, wall time %.6f s\n", took);
}
"""
SOUND = ["log", "named", "column", "rows", "pieces", "string"]
IN_DOUBT = ["scratch", "stray", "lines", "gathered"]
FAULTY = ["race", "simulated", "layout", "reworded", "lost"]
SERIAL, THREE = {"ranks": 1, "fault": 0}, {"ranks": 3, "fault": 0}


def audited(folder, cases, layouts, **keys):
    audit = {
        "command": "{root}/program {case} {ranks} {fault}",
        "auto": True,
        "repeats": 1,
        "cases": {"case": cases},
        "vary": {"layout": layouts},
    }
    project = Project(folder, yaml.safe_dump({"audits": {"a": audit | keys}}, sort_keys=False))
    project.compile("program", PROGRAM)
    project.quick_audit()
    return project


def by_case(project):
    """{case: {layout: its comparison with the baseline}}"""
    found = {}
    for one in check_result(project / "results/a/result.json")["comparisons"]:
        found.setdefault(one["case"], {})[one["varies"].get("layout", "repeat")] = one
    return found


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    layouts = {"one": SERIAL, "three": THREE, "faulty": THREE | {"fault": 1e-6}}
    return audited(tmp_path_factory.mktemp("auto"), [*SOUND, *IN_DOUBT, *FAULTY, "empty"], layouts)


@pytest.fixture(scope="module")
def found(project):
    return by_case(project)


@pytest.mark.parametrize("case", SOUND)
def test_bookkeeping_is_set_aside_and_the_value_beside_it_is_compared(found, case):
    verdicts = {layout: one["verdict"] for layout, one in found[case].items()}
    assert verdicts == {"repeat": "identical", "three": "close", "faulty": "different"}
    assert found[case]["faulty"]["diagnosis"]["kind"] == "jump"


def test_names_that_count_up_become_rounds(found):
    assert found["pieces"]["faulty"]["first_failure"]["round"] == 30


@pytest.mark.parametrize("case", IN_DOUBT)
def test_what_cannot_be_judged_is_an_error_and_hides_no_fault(found, case):
    assert (found[case]["three"]["verdict"], found[case]["faulty"]["verdict"]) == (
        "error",
        "different",
    )
    assert (
        "reprokit audit results/a/suggested.yaml" in found[case]["three"]["findings"][0]["message"]
    )


@pytest.mark.parametrize("case", FAULTY)
def test_a_fault_is_never_taken_for_bookkeeping(found, case):
    assert found[case]["three"]["verdict"] == "different"


def test_it_is_an_error_if_nothing_is_left(found):
    assert {one["verdict"] for one in found["empty"].values()} == {"error"}


def test_each_decision_is_shown_and_written_with_its_reason(project):
    suggested = (project / "results/a/suggested.yaml").read_text()
    for case, said in (
        ("log", "the count of ranks"),
        ("log", "a rate"),
        ("rows", "in another order"),
        ("string", "ok, took"),
        ("stray", "only some of the runs write"),
    ):
        assert said in suggested
        assert said in project.page(f"a/{case}")
    assert "auto" not in yaml.safe_load(suggested)["audits"]["a-log"]


@pytest.mark.long
def test_the_suggested_config_passes_what_is_sound_in_another_folder(project, tmp_path):
    moved = Project(tmp_path, (project / "results/a/suggested.yaml").read_text())
    shutil.copy(project / "program", tmp_path)
    assert moved.quick_audit() == 1
    passing = {
        (one["case"], one["varies"]["layout"])
        for path in (moved / "results").glob("a-*/result.json")
        for one in check_result(path)["comparisons"]
        if one["verdict"] == "close" and "layout" in one["varies"]
    }
    assert passing == {(case, "three") for case in SOUND + IN_DOUBT}


def test_the_users_own_rules_win(tmp_path):
    rules = [{"match": "elapsed", "ignore": False}, {"match": "work.tmp", "ignore": "scratch"}]
    project = audited(tmp_path, ["named", "scratch"], {"one": SERIAL, "three": THREE}, rules=rules)
    found = by_case(project)
    assert found["named"]["three"]["first_failure"]["path"] == "out.json/elapsed"
    assert found["scratch"]["three"]["verdict"] == "close"


def test_without_auto_all_that_varies_is_listed_and_the_rest_diagnosed(tmp_path):
    project = audited(tmp_path, ["named"], {"one": SERIAL, "three": THREE}, auto=False, repeats=2)
    diagnosis = project.result("a")["comparisons"][0]["diagnosis"]
    assert diagnosis["kind"] == "nondeterministic"
    assert sorted(diagnosis["varying"]) == ["out.json/elapsed", "out.json/stamp"]
    assert diagnosis["rest"]["path"] == "out.json/nprocs"
    assert "--auto" in diagnosis["advice"]


@pytest.mark.long
def test_one_line_and_then_the_config_that_it_writes(tmp_path):
    project = Project(tmp_path)
    project.compile("program", PROGRAM)
    line = ["--auto", "--vary", "n=1,3", "--control", "e=0,1e-15", "--", "./program"]
    assert project.run("reprokit", "check", *line, "lines", "{n}", "{e}") == 2
    assert project.audit(config="results/check/suggested.yaml") == 0


STAMPED = """\
#!/bin/sh
# stamped LAST: a column of strings that each hold the run's path, and a result.
awk -v path="$PWD" -v last="$1" 'BEGIN {
    print "step,note"
    for (i = 1; i <= 2500; i++) print i "," path " gave " (i < 2500 ? 7 : last)
}' > notes.csv
"""


def test_strings_are_set_aside_whole_only_if_the_rest_agrees_to_the_last_row(tmp_path):
    config = """
    audits:
      sound: {command: "{root}/stamped 7 {way}", vary: {way: [a, b]}, repeats: 1, auto: true}
      faulty: {command: "{root}/stamped {last}", vary: {last: [7, 8]}, repeats: 1, auto: true}
    """
    project = Project(tmp_path, config, stamped=STAMPED)
    project.quick_audit()
    assert project.result("sound")["verdict"] == "identical"
    assert project.result("faulty")["verdict"] == "different"


DATED = """\
#!/bin/sh
now=$(date +%FT%T)
echo "{\\"number\\": [\\"$now\\", $1], \\"group\\": [\\"$now\\", {\\"e\\": $1}]}" > out.json
"""


def test_a_date_in_a_list_hides_no_other_item(tmp_path):
    config = """
    audits:
      a: {command: "{root}/dated {x}", vary: {x: [1.5, 2.5]}, repeats: 1, auto: true}
    """
    project = Project(tmp_path, config, dated=DATED)
    assert project.quick_audit() == 1
    findings = project.result("a")["comparisons"][0]["rounds"][0]["findings"]
    failing = {one["path"] for one in findings if one["verdict"] == "different"}
    assert failing == {"out.json/number/1", "out.json/group/1/e"}
