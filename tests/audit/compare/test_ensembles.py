"""Audits with `ensemble`."""

import pytest
from helpers import check_result
from projects import Project, comparison, errors

from reprokit import UsageError
from reprokit.audit.config import loading
from reprokit.audit.plan import planning

SAMPLER = """\
#!/bin/sh
# sampler SEED STREAM BIAS: each stream draws other numbers.
[ "$2$1" != crashes12 ] || exit 3
echo sampling
awk -v seed="$1" -v stream="${#2}" -v bias="$3" 'BEGIN {
    srand(1000 * seed + stream)
    for (round = 1; round <= 3; round++)
        for (i = 0; i < 100; i++) printf "%.9f\\n", rand() + bias > ("x." round)
}'
"""
CONFIG = """
audits:
  a:
    command: "{root}/sampler {member} {way} {bias}"
    checkpoints: x.{round}
    ensemble: {members: 10, candidates: 3}
    vary:
      way: {one: {bias: 0}, other: {bias: 0}, biased: {bias: 0.2}, crashes: {bias: 0}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ensemble"), CONFIG, sampler=SAMPLER)
    assert project.quick_audit() == 1
    return project


def test_another_stream_passes_and_a_bias_fails(project):
    result = check_result(project / "results/a/result.json")
    sound, biased = (comparison(result, way=way) for way in ("other", "biased"))
    assert (sound["verdict"], biased["verdict"]) == ("close", "different")
    assert "would have been seen" in sound["diagnosis"]["evidence"]
    assert sound["streams_not_compared"] == ["stdout"]
    assert biased["first_failure"]["path"] == "x.*/column 1"
    assert sum(one["ensemble"]["alpha"] for one in (sound, biased)) == pytest.approx(0.02 / 3)
    assert project.page("a").count('<circle class="member"') == 20


def test_no_candidate_has_the_number_of_a_member(project):
    numbers = {}
    for run in project.result("a")["runs"]:
        numbers.setdefault(run["settings"].get("way"), []).append(int(run["command"].split()[1]))
    assert (numbers[None], numbers["other"]) == (list(range(1, 11)), [11, 12, 13])


def test_a_run_that_fails_is_an_error(project):
    assert comparison(project.result("a"), way="crashes")["verdict"] == "error"
    assert "way=crashes, member=12" in errors(project.result("a"))


def test_without_it_the_diagnosis_points_there(tmp_path):
    config = """
    audits:
      a: {command: "{root}/sampler 1 {way} 0", vary: {way: [one, other]}, repeats: 1}
    """
    project = Project(tmp_path, config, sampler=SAMPLER)
    assert project.quick_audit() == 1
    assert (
        "like different random numbers"
        in project.result("a")["comparisons"][0]["diagnosis"]["advice"]
    )


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"vary": {}}, "add `vary`"),
        ({"auto": True}, "keep one"),
        ({"cases": {"member": [1, 2]}}, "another name"),
        ({"rules": [{"noise": True}]}, "the rule `noise`"),
        ({"ensemble": {"members": 1}}, "from 2"),
    ],
)
def test_what_does_not_go_with_it_is_refused(keys, said):
    audit = {"command": "echo {member}", "vary": {"threads": [1, 2]}, "ensemble": {}} | keys
    with pytest.raises(UsageError, match=said):
        planning.make_plan(loading.validated({"audits": {"a": audit}}))


def test_a_confirm_that_only_names_the_member_proves_no_threads(tmp_path):
    config = """
    audits:
      a:
        command: "{root}/sampler {member} one 0 && echo seed {member}"
        checkpoints: x.{round}
        confirm: seed {member}
        ensemble: {members: 10, candidates: 1}
        vary: {threads: [1, 2]}
    """
    project = Project(tmp_path, config, sampler=SAMPLER)
    assert project.quick_audit() == 2
    assert "the program ignored `threads`" in errors(project.result("a"))
