"""Rounds inside a log and inside XML."""

import gzip

import pytest
from helpers import reasons
from projects import Project, comparison

from reprokit.audit.model import Checkpoint
from reprokit.audit.outputs import rounds
from reprokit.core.compare.comparer import Comparer
from reprokit.core.rules import parse_rules
from reprokit.formats.own import fingerprint

LOG = (
    "mesh of 9 cells\nTime = 0.5\nenergy 1.5\n\n"
    "Time = 1\nn r\n1 0.5\n2 0.25\nTime = 10\nenergy 3.5\n"
)
NAMED = Checkpoint("stdout", starts=r"^Time = (?P<round>\S+)")
XML = "<run n='9'><step><e>1.5</e></step>\n<md><step><e>2.5</e></step></md><end>3.5</end></run>"
STEPS = Checkpoint("out.xml", along="step")


@pytest.fixture
def collected(tmp_path_factory):
    def collect(content, checkpoint):
        name = checkpoint.pattern
        path = tmp_path_factory.mktemp("run") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        files, streams = ({}, {name: path}) if name == "stdout" else ({name: path}, {})
        return rounds.collect(files, streams, {}, [checkpoint], [])

    return collect


def compared(reference, candidate, **rule):
    """Each round's result, by its name."""
    assert reference.problems == candidate.problems == []
    comparer = Comparer(parse_rules([rule] if rule else []))
    every = sorted(reference.rounds.keys() | candidate.rounds.keys())
    return {r.name: comparer.compare(reference.tree(r), candidate.tree(r)) for r in every}


def failures(results):
    return {name: reasons(result) for name, result in results.items() if reasons(result)}


@pytest.mark.parametrize(
    ("old", "new", "round", "place", "line"),
    [
        ("9 cells", "8 cells", None, "stdout/text", 1),
        ("1.5", "1.6", 0.5, "stdout/text", 3),
        ("0.25", "0.26", 1, "stdout/r", 8),
        ("3.5", "3.6", 10, "stdout/text", 10),
    ],
)
def test_a_fault_in_a_log_is_found_at_its_round_and_line(collected, old, new, round, place, line):
    results = compared(collected(LOG, NAMED), collected(LOG.replace(old, new), NAMED))
    assert list(results) == [0.5, 1, 10, None]
    assert failures(results) == {round: {place: "values"}}
    assert results[round].findings[0].worst[0].label == f"line {line}"


def test_rounds_without_a_name_are_counted_however_the_file_is_saved(collected):
    counted = Checkpoint("log", starts="^Time")
    saved = gzip.compress(LOG.replace("\n", "\r\n").encode("utf-16"))
    results = compared(collected(LOG, counted), collected(saved, counted))
    assert (list(results), failures(results)) == ([0, 1, 2, None], {})


def test_a_round_that_one_log_lacks_differs(collected):
    results = compared(collected(LOG, NAMED), collected(LOG[: LOG.index("Time = 10")], NAMED))
    assert failures(results) == {10: {"stdout": "only_in_reference"}}


def test_extract_must_capture_something_in_the_log_but_not_in_each_round(collected):
    sides = collected(LOG, NAMED), collected(LOG.replace("3.5", "3.6").replace("9", "8"), NAMED)
    results = compared(*sides, extract=r"energy (?P<e>\S+)")
    assert failures(results) == {10: {"stdout/e": "values"}}
    results = compared(*sides, extract=r"force (?P<f>\S+)")
    assert failures(results) == {None: {"stdout": "unreadable"}}


@pytest.mark.parametrize(
    ("old", "new", "round", "place"),
    [
        ("1.5", "1.6", 0, "out.xml/run/step/e"),
        ("2.5", "2.6", 1, "out.xml/run/md/step/e"),
        ("3.5", "3.6", None, "out.xml/run/end"),
        ("9", "8", None, "out.xml/run@n"),
    ],
)
def test_a_fault_in_xml_is_found_at_its_round(collected, old, new, round, place):
    results = compared(collected(XML, STEPS), collected(XML.replace(old, new), STEPS))
    assert (list(results), failures(results)) == ([0, 1, None], {round: {place: "values"}})


@pytest.mark.parametrize(
    ("content", "checkpoint", "problem"),
    [
        ("stopped\n", NAMED, "has no line that matches"),
        (LOG + "Time = 1\n", NAMED, "line 11 starts round 1, but the rounds must rise"),
        (LOG + "Time = nan\n", NAMED, "the rounds must rise"),
        (LOG + "\1\2", NAMED, "it is not text"),
        ("<run/>", STEPS, "check `along`"),
        (XML[:-3], STEPS, "not valid XML"),
    ],
)
def test_what_cannot_be_divided_is_a_problem(collected, content, checkpoint, problem):
    (found,) = collected(content, checkpoint).problems
    assert problem in found


@pytest.mark.parametrize(("text", "checkpoint"), [(LOG, NAMED), (XML, STEPS)])
def test_a_fingerprint_has_the_rounds(collected, tmp_path, text, checkpoint):
    found, comparer = collected(text, checkpoint), Comparer(())
    trees = {
        found.labels.get(round, ""): fingerprint.stored(*comparer.fingerprint(found.tree(round)))
        for round in found.rounds
    }
    (tmp_path / "hashes").write_text(fingerprint.as_text(trees, {}))
    stored = rounds.Collection({}, {})
    for label, tree in fingerprint.read_rounds(tmp_path / "hashes").items():
        stored.rounds[rounds.Round.parse(label or None)][()] = tree
    assert failures(compared(stored, found)) == {}
    wrong = collected(text.replace("1.5", "1.6"), checkpoint)
    assert list(failures(compared(stored, wrong))) == [min(found.rounds).name]


def test_an_audit_names_the_round_and_refuses_a_restart(tmp_path):
    config = r"""
        audits:
          log:
            command: for i in 1 2 3; do echo step $i; echo $(( (i > 1) * {v} )); done
            checkpoints: {file: stdout, starts: 'step (?P<round>\d+)'}
            vary: {v: [1, 2]}
            repeats: 1
    """
    project = Project(tmp_path, config)
    assert project.quick_audit() != 0
    failure = comparison(project.result("log"), v=2)["first_failure"]
    assert (failure["round"], failure["path"]) == (2, "stdout/text")
    project.edit("audit.yaml", "repeats: 1", "resume: {command: ': {from} {v}', at: [1]}")
    assert project.audit() == 2
    assert "resume cannot number the rounds inside a log" in project.last.stderr
