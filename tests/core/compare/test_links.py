"""Groups that links lead to along very many paths."""

import json

import h5py
import pytest
from helpers import reasons
from projects import Project

import reprokit
from reprokit.core.tree import Group, constant

DEPTH = 30


def objects(_path, value, depth=DEPTH, width=2):
    node = {"x": value}
    for _ in range(depth):
        node = dict.fromkeys("lrabcdefgh"[:width], node)
    return node


def wide_objects(path, value):
    return objects(path, value, depth=12, width=10)


def hard_links(path, value):
    with h5py.File(path, "w") as file:
        group = file.create_group("n0")
        group["x"] = value
        for level in range(1, DEPTH + 1):
            above = file.create_group(f"n{level}")
            above["l"] = above["r"] = group
            group = above
    return path


def symbolic_links(path, value):
    (path / "n0").mkdir(parents=True)
    (path / "n0/x").write_text(f"{value}\n")
    for level in range(1, DEPTH + 1):
        (path / f"n{level}").mkdir()
        for name in "lr":
            (path / f"n{level}" / name).symlink_to(f"../n{level - 1}")
    return path


@pytest.mark.parametrize("make", [objects, wide_objects, hard_links, symbolic_links])
def test_they_get_an_answer(make, tmp_path):
    reference = make(tmp_path / "r", 1.5)
    same = reprokit.diff(reference, make(tmp_path / "same", 1.5))
    assert same.verdict == "identical"
    assert any("and compared there" in finding.message for finding in same.findings)
    assert reprokit.diff(reference, make(tmp_path / "other", 2.5)).verdict == "different"


def test_a_path_with_rules_of_its_own_is_walked():
    last = "/".join("r" * DEPTH) + "/x"
    rules = [{"rtol": 1}, {"match": f"/{last}", "rtol": 0}]
    result = reprokit.diff(objects(None, 1.5), objects(None, 2.5), rules=rules)
    assert reasons(result) == {last: "values"}


def test_a_path_that_leads_elsewhere_on_one_side_is_walked():
    sound = objects(None, 1.5)
    result = reprokit.diff({"a": sound, "b": sound}, {"a": sound, "b": objects(None, 2.5)})
    assert {path[0] for path in reasons(result)} == {"b"}


def test_a_group_under_another_key_is_walked_again():
    shared = {"x": [0.5, 1.5], "tangle": objects(None, 1.5)}
    reference = {name: {"id": [1, 2], "data": shared} for name in "ab"}
    candidate = reference | {"b": {"id": [2, 1], "data": shared}}
    assert reasons(reprokit.diff(reference, candidate, key="id")) == {"b/data/x": "values"}


def test_a_cycle_on_one_side_does_not_end_the_walk_of_the_other():
    ring = {"x": 1}
    ring["next"] = ring
    inner = Group(children={"x": constant("int64", 2)})
    chain = Group(children={"x": constant("int64", 1), "next": inner})
    assert "next/x" in reasons(reprokit.diff(chain, ring))


def test_the_result_does_not_depend_on_the_jobs(tmp_path):
    project = Project(tmp_path)
    sides = hard_links(tmp_path / "r.h5", 1.5), hard_links(tmp_path / "c.h5", 2.5)
    for jobs in "13":
        assert (
            project.run("reprokit", "diff", *sides, "--jobs", jobs, "--json", f"{jobs}.json") == 1
        )
    one, three = (json.loads((project / f"{jobs}.json").read_text()) for jobs in "13")
    assert one == three
