import pytest
from helpers import reasons, sole

import reprokit


def tree(x):
    return {"fields": {"T": x, "deep": {"T": x}}, "T": x, "a/b": x, "[x]": x}


EVERY = {"fields/T", "fields/deep/T", "T", "a/b", "[x]"}


@pytest.mark.parametrize(
    ("glob", "hidden"),
    [
        ("T", {"fields/T", "fields/deep/T", "T"}),
        ("/T", {"T"}),
        ("fields", {"fields/T", "fields/deep/T"}),
        ("fields/", {"fields/T", "fields/deep/T"}),
        ("deep/T", {"fields/deep/T"}),
        ("/deep/T", set()),
        ("/*/T", {"fields/T"}),
        ("/fields/**/T", {"fields/T", "fields/deep/T"}),
        ("fields/**", {"fields/T", "fields/deep/T"}),
        ("d??[op]", {"fields/deep/T"}),
        ("field", set()),
        ("t", set()),
        ("a/b", {"a/b"}),
        ("[x]", {"[x]"}),
    ],
)
def test_globs(glob, hidden):
    result = reprokit.diff(tree(1.0), tree(2.0), ignore=glob)
    assert set(reasons(result)) == EVERY - hidden
    assert bool(result.warnings) == (not hidden)


def test_later_rules_override_key_by_key():
    rules = [
        {"rtol": 0.6, "atol": 1e-9},
        {"match": "fields", "rtol": 0},
        {"match": "deep", "atol": 1},
    ]
    assert set(reasons(reprokit.diff(tree(1.0), tree(2.0), rules=rules))) == {"fields/T"}


def test_a_rule_for_one_place_overrides_an_option():
    result = reprokit.diff(tree(1.0), tree(2.0), rtol=1, rules=[{"match": "/T", "bitwise": True}])
    assert set(reasons(result)) == {"T"}


def test_null_takes_a_key_back():
    result = reprokit.diff(tree(1.0), tree(2.0), rules=[{"rtol": 1}, {"match": "/T", "rtol": None}])
    assert set(reasons(result)) == {"T"}


def test_a_later_rule_can_bring_back_part_of_what_is_ignored():
    rules = [{"match": "fields", "ignore": "noise"}, {"match": "deep", "ignore": False}]
    assert set(reasons(reprokit.diff(tree(1.0), tree(2.0), rules=rules))) == EVERY - {"fields/T"}


def test_what_is_ignored_is_listed_with_its_reason_even_on_one_side():
    result = reprokit.diff({"x": 1, "t": 2}, {"x": 1}, rules=[{"match": "t", "ignore": "a timing"}])
    finding = sole(result)
    assert (result.verdict, finding.verdict, finding.message) == (
        "identical",
        "ignored",
        "a timing",
    )


def test_only_shows_figures_and_lists_the_rest_once():
    result = reprokit.diff(
        {"x": 1.0, "rest": {"a": 1, "b": 2}}, {"x": 1.0, "rest": {"a": 5}}, only="x"
    )
    assert [(f.path, f.verdict) for f in result.findings] == [
        ("rest", "ignored"),
        ("x", "identical"),
    ]
    assert result.findings[1].max_abs == 0


def test_only_sees_what_is_missing_below_a_missing_group():
    result = reprokit.diff({"x": 1, "g": {"x": 1}}, {"x": 1}, only="x")
    assert reasons(result) == {"g/x": "only_in_reference"}


@pytest.mark.parametrize(
    "options", [{"only": ["T", "TT"]}, {"ignore": "*"}, {"key": "id"}, {"only": "T", "ignore": "T"}]
)
def test_a_rule_that_leaves_the_question_open_is_an_error(options):
    assert reprokit.diff(tree(1.0), tree(1.0), **options).verdict == "error"


def test_a_difference_outranks_an_error_and_both_are_listed():
    result = reprokit.diff({"T": 1}, {"T": 2}, only=["T", "TT"])
    assert (result.verdict, result.errors, len(result.findings)) == ("different", 1, 2)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"rtoll": 1}], "did you mean 'rtol'"),
        ([{"rtol": 1}, {"atol": -1}], "rule 2: atol is -1"),
        ([{"rtol": float("nan")}], "finite"),
        ([{"atol": "inf"}], "finite"),
        ([{"rtol": True}], "number"),
        ([{"rtol": "1,5"}], "such as 1e-9"),
        ([{"ulp": 1.5}], "whole number"),
        ([{"bitwise": "maybe"}], "true or false"),
        ([{"ignore_lines": "("}], "regular expression"),
        ([{"ignore_text": "("}], "regular expression"),
        ([{"extract": "E = (.*)"}], "a named group"),
        ([{"extract": {"pattern": "(?P<e>.)", "first": True}}], "the keys pattern and last"),
        ([{"match": "T"}], "sets nothing"),
        ([{"match": None, "ignore": "x"}], "match is None"),
        ([{"match": [], "ignore": "x"}], "at least one"),
        ([{"reader": "hdf"}], "did you mean 'hdf5'"),
        ([{"when": "ranks", "rtol": 1}], "only in an audit"),
        ({"rtol": 1}, "must be a list"),
        (["rtol"], "keys with values"),
    ],
)
def test_bad_rules_are_refused_with_the_fix(rules, message):
    with pytest.raises(reprokit.UsageError, match=message):
        reprokit.diff(1, 1, rules=rules)


def test_a_mistyped_option_is_refused_even_if_none():
    with pytest.raises(reprokit.UsageError, match="rtoll"):
        reprokit.diff(1, 1, rtoll=None)


def test_only_is_unmet_where_nothing_was_compared_under_it():
    sides = [{"a": {"p": n}, "b": {"T": 1}, "empty": {}} for n in (1, 2)]
    for rules in (
        [{"only": ["T", "p"]}, {"match": "p", "ignore": "noise"}],
        [{"only": ["T", "empty"]}],
        [{"only": "p"}, {"only": "T"}],
        [{"match": "a", "only": "T"}],
        [{"match": "a", "only": "T"}, {"match": "b", "only": "T"}],
    ):
        result = reprokit.diff(*sides, rules=rules)
        assert reasons(result) == {".": "unmet_rule"}
        assert "nothing that was compared" in result.findings[-1].message


NAMES = ["time", "dE/time", "time/step", "/net/layer.0/bias", "me@time"]


def named(x):
    return dict.fromkeys(NAMES, x) | {"other": 1}


def failing(result):
    return {name for name in NAMES if name in reasons(result)}


@pytest.mark.parametrize(
    ("glob", "hidden"),
    [
        ("time", {"time"}),
        ("**/time", {"time"}),
        ("dE", set()),
        ("layer.0", set()),
        ("@time", set()),
        ("dE/time", {"dE/time"}),
        ("dE/*", {"dE/time"}),
        ("/net/layer.0/bias", {"/net/layer.0/bias"}),
        ("net/**", {"/net/layer.0/bias"}),
        ("*layer.0*", {"/net/layer.0/bias"}),
        ("me@time", {"me@time"}),
        ("*time", {"time", "dE/time", "me@time"}),
    ],
)
def test_part_of_a_name_sets_nothing_aside(glob, hidden):
    result = reprokit.diff(named(1.0), named(2.0), ignore=glob)
    assert failing(result) == set(NAMES) - hidden
    assert ["only part of a name" in text for text in result.warnings] == ([] if hidden else [True])


def test_part_of_a_name_selects_it():
    assert failing(reprokit.diff(named(1.0), named(2.0), only="layer.0")) == {"/net/layer.0/bias"}
    rules = [{"match": "net*", "ignore": "noise"}, {"match": "bias", "ignore": False}]
    assert failing(reprokit.diff(named(1.0), named(2.0), rules=rules)) == set(NAMES)


@pytest.mark.parametrize("strict", [{"rtol": 0.1}, {"rtol": None}, {"bitwise": True}, {"l2": 0.1}])
def test_part_of_a_name_makes_the_rules_stricter(strict):
    rules = [{"rtol": 1}, {"match": "layer.0", **strict}]
    assert failing(reprokit.diff(named(1.0), named(2.0), rules=rules)) == {"/net/layer.0/bias"}


def test_a_tolerance_follows_the_start_of_a_path_but_no_part_of_a_column_name(tmp_path):
    rules = [{"match": ["time", "net"], "rtol": 1}]
    assert failing(reprokit.diff(named(1.0), named(2.0), rules=rules)) == {"dE/time", "me@time"}
    for x in (1.5, 2.5):
        (tmp_path / f"{x}.csv").write_text(f"time,dE/time,time/step\n{x},{x},{x}\n")
    result = reprokit.diff(tmp_path / "1.5.csv", tmp_path / "2.5.csv", rules=rules)
    assert failing(result) == {"dE/time", "time/step"}


def test_lines_that_are_set_aside_are_listed_when_only_names_a_column(tmp_path):
    (table := tmp_path / "a.csv").write_text("x,y\n1.5,2.5\n7,7\n")
    result = reprokit.diff(table, table, only="x", ignore_lines="^7")
    assert any("ignore_lines" in finding.message for finding in result.findings)
