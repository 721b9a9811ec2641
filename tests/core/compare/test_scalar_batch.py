"""Trees of plain values that are measured in one batch, against the walk through each leaf."""

import json
import math
import os
import pickle
import random
from unittest import mock

import pytest
from formats.written import write

import reprokit
from reprokit.core.compare import scalar_batch, walk
from reprokit.core.numerics import extension
from reprokit.core.result import Postponed
from reprokit.report import terminal

pytestmark = pytest.mark.skipif(not extension.enabled, reason="needs the C extension")

SEEDS = int(os.environ.get("MUTATION_SEEDS", 60))
SCALARS = [0, 7, 2**70, True, None, "a", "took 5 s", 0.0, -0.0, 1.0, 1e300, math.nan, math.inf]
RULES = [
    *([], [{"rtol": 1e-9}], [{"rtol": 1e-9}], [{"ulp": 2}], [{"scaled": 1e-15}], [{"l2": 1e-9}]),
    [{"rtol": 1e-9}, {"match": "e", "rtol": 0}, {"match": "/1/*", "atol": 1, "integers": True}],
    [{"rtol": 1e-9}, {"match": "tag", "ignore": "varies"}, {"match": "state", "bitwise": True}],
    [{"rtol": 1e-9, "ignore_text": r"took (\d+)"}],
    [{"rtol": 1e-9}, {"match": "2", "only": "e"}],
    [{"rtol": 1e-9}, {"match": "state", "unordered": True}],
]


def made_up(chance, depth):
    """A tree of records, lists and scalars."""
    count = chance.randint(0, 4)
    match chance.choice(["record", "record", "list"] * depth + ["float", "scalar", "array"]):
        case "record":
            names = chance.sample(["e", "tag", "state", "a/e", "2", "10"], count)
            return {name: made_up(chance, depth - 1) for name in names}
        case "list":
            return [made_up(chance, depth - 1) for _ in range(count)]
        case "float":
            return chance.choice([chance.uniform(-9, 9), round(chance.uniform(-9, 9), 3)])
        case "scalar":
            return chance.choice(SCALARS)
    row = [chance.uniform(-9, 9) for _ in range(count)]
    return chance.choice([row, [row, row[::-1]], [chance.choice(SCALARS)] * count, [0, *row]])


def changed(value, chance, faults):
    """A copy with rounding errors, in which each part is replaced with the probability `faults`."""
    if chance.random() < faults:
        return value * 1.001 if type(value) is float else made_up(chance, 1)
    if type(value) is dict:
        return {name: changed(item, chance, faults) for name, item in value.items()}
    if type(value) is list:
        return [changed(item, chance, faults) for item in value]
    return value * (1 + chance.choice([0, 2e-16, 1e-15])) if type(value) is float else value


def outcome(reference, candidate, **rules):
    result = reprokit.diff(reference, candidate, **rules)
    on_screen = result.abridged(terminal.FINDINGS_SHOWN)
    return on_screen.diagnosis, json.dumps(result.to_json()), result.values


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_tree_gives_the_same_result_either_way(tmp_path, seed):
    chance = random.Random(seed)
    reference = [{"state": made_up(chance, 3), "e": made_up(chance, 2)} for _ in range(4)]
    sides = [reference, *(changed(reference, chance, x) for x in (chance.choice([0, 0.05]), 0))]
    if seed % 3:
        sides = [write(tmp_path, json.dumps(side), ".json") for side in sides]
    options = {"rules": chance.choice(RULES)}
    if seed % 10 == 1:
        options |= {"noise": 10, "controls": sides[2:]}
    in_batch = outcome(*sides[:2], **options)
    with mock.patch.object(scalar_batch, "collect", return_value=None):
        assert in_batch == outcome(*sides[:2], **options)


@pytest.fixture
def records(tmp_path):
    def file(error, fault=0):
        listed = [
            {"id": i, "time": error, "e": i + 1.1 + error, "cell": [[1.5 + error]], "ids": [i]}
            for i in range(20)
        ]
        listed[13]["e"] += fault
        return write(tmp_path, json.dumps(listed), ".json")

    return file


def test_only_a_fault_among_json_records_is_left_to_the_walk(records):
    with mock.patch.object(walk, "compare_leaves", wraps=walk.compare_leaves) as walked:
        result = reprokit.diff(records(0.0), records(1e-14, fault=0.5), rtol=1e-9, ignore="time")
    failing = [finding.path for finding in result.findings if finding.verdict == "different"]
    assert (failing, walked.call_count, result.compared) == (["13/e"], 1, 80)


def test_findings_come_from_a_worker_as_they_were(records):
    result = reprokit.diff(records(0.0), records(1e-14), rtol=1e-9, ignore="time")
    with mock.patch.object(scalar_batch, "compare_leaves") as worked_out:
        sent = pickle.loads(pickle.dumps(result))
    assert not worked_out.called
    assert Postponed in map(type, sent.findings)
    assert sent.to_json() == result.to_json()


def test_records_that_are_nested_too_deeply_are_an_error(tmp_path):
    path = write(tmp_path, '{"a": ' * 205 + "1.5" + "}" * 205, ".json")
    assert reprokit.diff(path, path).verdict == "error"
