"""Under `unordered` any order passes, and no change of what the lines or rows hold does."""

import random

import pytest
from formats.written import differ, refusal, write
from helpers import reasons

import reprokit
from reprokit import formats
from reprokit.core.align import unordered
from reprokit.core.compare.comparer import Comparer
from reprokit.core.rules import parse_rules
from reprokit.formats.own import fingerprint

LAYOUTS = {
    "log": (".log", "", "rank {} at {} has {} of {}\n"),
    "table": (".txt", "id x y kind\n", "{} {} {} {}\n"),
    "tabs": (".txt", "", "{}\t{}\t{}\t\t{}\n"),
    "csv": (".csv", "id,x,y,kind\n", "{},{},{},{}\n"),
}


def text(layout, rows):
    _, header, line = LAYOUTS[layout]
    return header + "".join(line.format(*row) for row in rows)


def some_rows(rng):
    """The first columns repeat, so that noise in them would upset a plain sort."""
    rows = [(i % 2, 0.5 + i % 3, rng.uniform(1, 9), rng.choice("CO")) for i in range(12)]
    return [*rows, rows[0]]


def faults(rows):
    first, second, *rest = rows
    yield "dropped", rows[1:]
    yield "repeated", [*rows, second]
    yield "another repeated", [second, second, *rest]
    yield "changed", [(*first[:2], first[2] + 0.01, first[3]), second, *rest]
    yield "cells swapped", [(*first[:2], *second[2:]), (*second[:2], *first[2:]), *rest]


def shuffled(rows, rng):
    return rng.sample(rows, len(rows))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_order_passes_within_the_tolerance_and_no_fault_does(tmp_path, layout):
    rng = random.Random(layout)
    diff, rows = differ(tmp_path, LAYOUTS[layout][0]), some_rows(rng)

    def verdict(other, **rules):
        sides = text(layout, rows), text(layout, shuffled(other, rng))
        return diff(*sides, unordered=True, **rules).verdict

    noisy = [(i, x + rng.uniform(-1e-7, 1e-7), y + 1e-7, kind) for i, x, y, kind in rows]
    assert (verdict(rows), verdict(noisy, atol=1e-6)) == ("identical", "close")
    assert verdict(noisy) == "different"
    assert {verdict(other, atol=1e-6) for _, other in faults(rows)} == {"different"}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fingerprint_follows_it(tmp_path, layout):
    rng, suffix = random.Random(layout), LAYOUTS[layout][0]
    rows = some_rows(rng)

    def folder(content):
        path = tmp_path / str(rng.random())
        path.mkdir()
        (path / f"out{suffix}").write_text(text(layout, shuffled(content, rng)))
        return path

    comparer = Comparer(parse_rules([{"unordered": True}]))
    tree = fingerprint.stored(*comparer.fingerprint(formats.at(folder(rows))))
    stored = write(tmp_path, fingerprint.as_text({"": tree}, {}), ".json")
    result = reprokit.diff(stored, folder(rows), unordered=True)
    assert (result.verdict, result.warnings) == ("identical", [])
    for fault, other in faults(rows):
        assert reprokit.diff(stored, folder(other), unordered=True).verdict == "different", fault


def test_a_wrong_row_is_found_where_it_is(tmp_path):
    rows = [(i, i + 0.5, 2.5, "C") for i in range(9)]
    other = [*rows[:3:-1], (3, 99.5, 2.5, "C"), *rows[:3]]
    result = differ(tmp_path, ".csv")(text("csv", rows), text("csv", other), unordered=True)
    (finding,) = result.findings
    assert (finding.path, finding.mismatches, finding.worst[0].index) == ("x", 1, (3,))
    assert "line 5" in finding.worst[0].label


def test_a_column_that_is_set_aside_does_not_decide_the_order(tmp_path):
    sides = "a,x\n1,1.5\n2,2.5\n", "a,x\n1,2.5\n2,1.5\n"
    diff = differ(tmp_path, ".csv")
    assert diff(*sides, unordered=True, ignore="a").verdict == "identical"
    assert reasons(diff(*sides, unordered=True)) == {"x": "values"}
    assert reasons(diff(*sides, unordered=True, key="a")) == {"x": "values"}
    result = diff(*sides, rules=[{"match": "x", "unordered": True}])
    assert result.verdict == "different"
    assert "`match` must name a file" in result.warnings[0]


def test_what_looks_like_a_table_in_one_order_only_does_not_matter(tmp_path):
    lines = ["id x\n", "1 2.5\n", "2 3.5\n", "rank 0 is done\n", "3 4.5\n", "WARNING: slow\n"]
    rng, diff = random.Random(1), differ(tmp_path, ".log")
    for more in ([], ["1 2 3\n", "4 5 6\n"]):
        for _ in range(8):
            sides = ("".join(shuffled(lines + more, rng)) for _ in range(2))
            assert diff(*sides, unordered=True).verdict == "identical"


def test_a_header_from_each_rank_is_listed(tmp_path):
    sides = "id x\n0 0.5\n1 1.5\n", "id x\n1 1.5\nid x\n0 0.5\n"
    result = differ(tmp_path, ".txt")(*sides, unordered=True)
    assert result.verdict == "identical"
    assert [finding.message for finding in result.findings] == ["1 repeat of a table's header"]


def test_an_empty_cell_keeps_its_column(tmp_path):
    sides = "g\tA\tB\ng1\t\t7\n", "g1\t7\t\ng\tA\tB\n"
    assert differ(tmp_path, ".txt")(*sides, unordered=True).verdict == "different"


def test_too_many_lines_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unordered, "MOST_LINES", 2)
    assert "too many" in refusal(differ(tmp_path, ".log")("a\nb\nc\n", unordered=True))
