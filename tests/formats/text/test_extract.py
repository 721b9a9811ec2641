"""The rule `extract` compares what it captures, and refuses to capture nothing."""

import numpy as np
import pytest
from formats.written import differ, refusal
from helpers import reasons

import reprokit

ENERGY = r"^! energy = (?P<energy>\S+)"


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".out")


def log(*energies):
    return "".join(f"took {abs(e) * 7} s\n! energy = {e}\n" for e in energies)


def test_a_series_is_numbers_with_their_lines(diff):
    result = diff(log(-7.1, -7.25), log(-7.1, -7.26), extract=ENERGY, atol=1e-3)
    aside, wrong = sorted(result.findings, key=lambda finding: finding.path)
    assert (aside.verdict, aside.message) == ("ignored", "all but what extract captures")
    assert (wrong.path, wrong.worst[0].index, wrong.worst[0].label) == ("energy", (1,), "line 4")
    assert diff(log(-7.1, -7.25), log(-7.1, -7.26), extract=ENERGY, atol=0.1).verdict == "close"
    assert reasons(diff(log(-7.1), log(-7.1, -7.1), extract=ENERGY)) == {"energy": "shape"}


def test_only_the_last_match_may_count(diff):
    last = {"pattern": ENERGY, "last": True}
    assert diff(log(-7, -7.2, -7.25), log(-6, -7.25), extract=last).verdict == "identical"
    assert reasons(diff(log(-7.25, -7.2), log(-7.25), extract=last)) == {"energy": "values"}


def test_words_are_text_and_take_no_tolerance(diff):
    pattern = r"(?P<name>\w+)=(?P<value>\S+)"
    result = diff("a=1.5 b=ok\n", "a=1.6 b=ok\n", extract=pattern, atol=1)
    assert reasons(result) == {"value": "values"}


@pytest.mark.parametrize("other", [r"force (?P<force>\S+)", r"(?P<nothing>x?)$"])
def test_each_pattern_must_capture_something(diff, other):
    assert "captures nothing" in refusal(diff(log(-7.1), extract=[ENERGY, other]))


def test_blanks_at_the_end_of_a_line_do_not_count(diff):
    assert diff("E 1.5\n", "E 1.5  \r\n", extract=r"E (?P<e>\S+)$").verdict == "identical"


def test_matches_in_any_order_are_rows(diff):
    pattern, reference = r"rank (?P<rank>\d) has (?P<x>\S+)", "rank 0 has 1.5\nrank 1 has 2.5\n"
    rules = {"extract": pattern, "unordered": True}
    assert diff(reference, "rank 1 has 2.5\nrank 0 has 1.5\n", **rules).verdict == "identical"
    assert diff(reference, "rank 1 has 1.5\nrank 0 has 2.5\n", **rules).verdict == "different"
    several = diff(reference, extract=[pattern, "(?P<first>^r)"], unordered=True)
    assert "give a single pattern" in refusal(several)


def test_a_binary_file_is_compared_whole(tmp_path):
    for name in "01":
        np.save(tmp_path / name, [float(name)])
    result = reprokit.diff(tmp_path / "0.npy", tmp_path / "1.npy", extract=ENERGY)
    assert result.verdict == "different"
    assert "`extract` does not apply" in result.warnings[0]
