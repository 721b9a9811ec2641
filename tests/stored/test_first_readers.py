"""Files that release 0.1.0 read as text keep its verdicts, under its fingerprints and rules."""

import shutil
from pathlib import Path

import pytest
from helpers import reasons

import reprokit

STORED = Path(__file__).parent / "readers"

# A change to a file, and the place where the release found it.
CHANGES = [
    ("out.xml", "3.25", "out.xml/text"),
    ("out.xml", "2.5", "out.xml/column 1"),
    ("log.jsonl", "0.25", "log.jsonl/text"),
    ("T", "301.5", "T/column 1"),
    ("units.out", "1.75", "units.out/column 2"),
    ("ranks.txt", "2.75", "ranks.txt/table 2/x"),
    ("ranks.csv", "2.75", "ranks.csv/x"),
]


def changed(tmp_path, name, number):
    """A copy of the outputs, in which one number has one more digit."""
    folder = shutil.copytree(STORED / "outputs", tmp_path / "outputs")
    (folder / name).write_text((folder / name).read_text().replace(number, f"{number}1"))
    return folder


def test_the_same_files_match_the_fingerprint():
    sides = STORED / "fingerprint.json", STORED / "outputs"
    for reference, candidate in (sides, sides[::-1]):
        assert reprokit.diff(reference, candidate, ignore="stdout").verdict == "identical"


@pytest.mark.parametrize(("name", "number", "place"), CHANGES)
def test_a_change_is_found_where_it_was(tmp_path, name, number, place):
    folder = changed(tmp_path, name, number)
    result = reprokit.diff(STORED / "fingerprint.json", folder, ignore="stdout")
    assert reasons(result) == {place: "fingerprint"}


@pytest.mark.parametrize(("name", "number", "place"), CHANGES)
def test_rules_for_those_places_hold(tmp_path, name, number, place):
    sides = STORED / "outputs", changed(tmp_path, name, number)

    def verdict(*rules):
        return reprokit.diff(*sides, rules=rules).verdict

    assert verdict({"match": place, "rtol": 0.1}) == "close"
    assert verdict({"rtol": 0.1}, {"match": place, "rtol": 0}) == "different"
    assert verdict({"match": place, "ignore": True}) == "identical"
    assert verdict({"only": place}) == "different"
    assert verdict({"match": name, "ignore_lines": number}) == "identical"
