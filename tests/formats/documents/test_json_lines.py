"""JSON Lines are compared by their records, in columns."""

import json
import random
from dataclasses import replace

import pytest
from formats.written import differ, hashes, refusal, write
from helpers import reasons, sole

from reprokit.formats import registry

RECORDS = [
    {"config": {"method": "euler"}},
    {"id": 1, "loss": 0.5, "at": {"x": [1.5, 2.5]}, "hits": [1], "ok": True},
    {"id": 2, "loss": None, "at": {"x": [3.5, 4.5]}, "hits": [2, 7], "ok": False},
]


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".jsonl")


@pytest.mark.parametrize(
    ("old", "new", "place", "label"),
    [
        ("0.5", "0.6", "loss", "line 2"),
        ("4.5", "4.6", "at/x", "line 3"),
        ("euler", "heun", "config/method", "line 1"),
        ("false", "null", "ok", "line 3"),
        ("null", '"null"', "loss/(others)", "line 3"),
        ("7", "8", "hits/2", None),
    ],
)
def test_a_fault_is_found_at_its_place(diff, old, new, place, label):
    finding = sole(diff(lines(RECORDS), lines(RECORDS).replace(old, new)))
    assert (finding.path, finding.verdict, finding.worst[0].label) == (place, "different", label)


def test_the_order_of_keys_and_blank_lines_do_not_count(diff):
    turned = [dict(reversed(record.items())) for record in RECORDS]
    assert diff(lines(RECORDS), lines(turned).replace("\n", "\r\n\r\n")).verdict == "identical"
    assert diff("").verdict == "identical"


def test_records_may_come_in_any_order_or_go_by_a_key(diff):
    assert not diff(lines(RECORDS), lines(RECORDS[::-1])).passed
    assert diff(lines(RECORDS), lines(RECORDS[::-1]), unordered=True).verdict == "identical"
    assert diff(lines(RECORDS[1:]), lines(RECORDS[:0:-1]), key="id").verdict == "identical"
    for name in ("at", "hits", "loss"):
        first, one, other = RECORDS
        mixed = [{**other, name: one[name]}, {**one, name: other[name]}, first]
        assert diff(lines(RECORDS), lines(mixed), unordered=True).verdict == "different"


def test_records_that_differ_only_in_lists_of_other_lengths_are_paired(diff):
    assert diff("[1]\n[2, 3]\n", "[2, 3]\n[1]\n", unordered=True).verdict == "identical"


def test_no_two_ways_to_nest_meet(tmp_path):
    rng = random.Random(0)

    def value(depth):
        kind = rng.randrange(3) if depth else 0
        if kind == 0:
            return rng.choice([1, 1, 1, "1", None, True])
        if kind == 1:
            return [value(depth - 1) for _ in range(rng.randint(0, 2))]
        return {key: value(depth - 1) for key in "ab"[: rng.randint(0, 2)]}

    files = {lines(value(3) for _ in range(rng.randint(1, 2))) for _ in range(400)}
    files |= {'{"a": [{"b": 1}]}\n', '{"a": {"b": [1]}}\n'}
    files |= {'{"a": [{"b": 1}, {"b": [1]}]}\n', '{"a": {"b": [1, [1]]}}\n'}
    assert len({hashes(write(tmp_path, text, ".jsonl")) for text in files}) == len(files) > 200


def test_text_that_is_ignored(diff):
    sides = [lines([{"say": f"on {host}: done"}, {}]) for host in ("a", "b 2")]
    assert diff(*sides, ignore_text="on (.*):").verdict == "identical"


@pytest.mark.parametrize(
    ("text", "cause"),
    [(lines(RECORDS)[:-9], "line 3 is not valid JSON"), ('{"a": 1, "a": 2}\n', "appears twice")],
)
def test_a_broken_file_is_an_error_on_both_sides_alike(diff, text, cause):
    assert cause in refusal(diff(text))


def test_a_file_too_large_for_memory_is_read_as_text(diff, monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "jsonl", replace(registry.BUILT_IN["jsonl"], largest=9))
    result = diff(lines(RECORDS), lines(RECORDS).replace("0.5", "0.6"))
    assert reasons(result) == {"text": "values"}
    assert "over 9 bytes" in result.warnings[0]
