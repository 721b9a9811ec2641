"""The statistics of runs that can never match."""

import numpy as np
import pytest
from helpers import reasons

from reprokit import formats
from reprokit.core.ensemble import judging, testing
from reprokit.core.ensemble.reducing import Reducer
from reprokit.core.ensemble.summary import QUANTILES
from reprokit.core.objects import to_tree
from reprokit.core.rules import parse_rules


def run(member, change=None, rules=()):
    chance, reducer = np.random.default_rng(member), Reducer(parse_rules(list(rules)))
    energy = 100 + chance.normal()
    for round in range(5):
        state = {
            "u": chance.normal(size=200),
            "energy": energy * (1 + 1e-16 * chance.normal()),
            "mass": 7.5,
            "unit": "kg",
        }
        reducer.add(to_tree(state | (change(state, round) if change else {})), str(round), None)
    return reducer.summaries()


def judged(change=None, rules=(), members=20):
    baseline = [run(member, None, rules) for member in range(members)]
    return judging.judge(baseline, [run(100 + i, change, rules) for i in range(3)], 0.01)


def test_other_seeds_pass_and_the_pass_says_what_it_would_have_seen():
    result, figures = judged(lambda state, _: {"mass": 7.5 * (1 + 1e-14)})
    assert result.verdict == "close"
    assert figures.limit < figures.sees < 5


@pytest.mark.parametrize(
    ("change", "variable", "statistics"),
    [
        (lambda state, _: {"u": state["u"] + 0.2}, "u", {"mean", "median"}),
        (lambda state, _: {"u": state["u"] * 1.2}, "u", {"spread"}),
        (lambda state, _: {"u": np.sign(state["u"]) * 1.001}, "u", set(QUANTILES)),
        (lambda state, i: {"energy": state["energy"] - 1e-8 * i}, "energy", {"drift"}),
        (lambda state, _: {"mass": 7.5 + 1e-9}, "mass", {"mean"}),
    ],
    ids=["shift", "width", "distribution", "leak", "constant"],
)
def test_a_fault_is_found_in_its_variable(change, variable, statistics):
    result, figures = judged(change)
    assert reasons(result) == {variable: "ensemble"}
    assert figures.variables[0].variable == variable
    assert figures.variables[0].statistic in statistics


@pytest.mark.parametrize(
    ("name", "value"),
    [("u", np.ones(199)), ("u", np.append(np.ones(199), np.nan)), ("unit", "g"), ("more", 1.0)],
    ids=["shape", "NaN", "word", "name"],
)
def test_shapes_names_and_nans_must_agree_in_every_round(name, value):
    result, _ = judged(lambda state, round: {name: value} if round == 3 else {})
    assert (result.verdict, reasons(result)) == ("different", {name: "shape"})


def test_an_infinity_does_not_pass_for_a_nan():
    members = [run(member, lambda *_: {"gap": np.nan}) for member in range(20)]
    result, _ = judging.judge(members, [run(30, lambda *_: {"gap": np.inf})], 0.01)
    assert reasons(result) == {"gap": "shape"}


def test_one_wild_candidate_is_enough():
    members, candidates = [run(i) for i in range(20)], [run(100), run(101)]
    wild = run(102, lambda state, _: {"u": state["u"] + 50})
    assert reasons(judging.judge(members, [*candidates, wild], 0.01)[0]) == {"u": "ensemble"}


@pytest.mark.parametrize("rule", [{"match": "u", "ignore": True}, {"only": "energy"}, {"atol": 1}])
def test_rules_apply(rule):
    assert judged(lambda state, _: {"u": state["u"] + 0.3}, [rule])[0].verdict == "close"


def test_too_few_members_are_an_error_that_says_how_many_are_needed():
    result, _ = judged(members=4)
    needed = int(result.findings[-1].message.split("at least ")[1].split()[0])
    verdicts = [judged(members=count)[0].verdict for count in (needed - 1, needed)]
    assert [result.verdict, *verdicts] == ["error", "error", "close"]


def test_members_that_do_not_differ_are_an_error():
    result, _ = judging.judge([run(1)] * 20, [run(1)] * 3, 0.01)
    assert (result.verdict, "{member}" in result.findings[0].message) == ("error", True)


def test_each_number_of_a_log_is_a_variable(tmp_path):
    def log(member, bias=0.0, retries=1):
        pi, error = np.random.default_rng(member).normal([3.14 + bias, 0.01], [0.01, 0.001])
        text = f"pi is {pi:.8f}\nits error is {error:.8f} or so\n"
        (tmp_path / "log").write_text(text + "trying again\n" * retries)
        reducer = Reducer(())
        reducer.add(formats.locate(str(tmp_path / "log")), "final", None)
        return reducer.summaries()

    members = [log(member) for member in range(20)]
    assert judging.judge(members, [log(30 + i) for i in range(3)], 0.01)[0].verdict == "close"
    biased, _ = judging.judge(members, [log(30 + i, 0.05) for i in range(3)], 0.01)
    assert reasons(biased) == {'text, number 1 of "pi is#"': "ensemble"}
    retried, _ = judging.judge(members, [log(30 + i, retries=9) for i in range(3)], 0.01)
    assert reasons(retried) == {'text, count of "trying again"': "ensemble"}


@pytest.mark.parametrize("draw", ["normal", "exponential"])
def test_false_alarms_keep_to_the_rate_and_the_stated_shift_is_found(draw):
    chance, zeros, alarms, found = np.random.default_rng(0), np.zeros(12), 0, 0
    for _ in range(300):
        members, candidates = np.split(getattr(chance, draw)(size=(23, 12)), [20])
        outcome = testing.judge(members, candidates, zeros, zeros, 0.05)
        alarms += outcome.fails.any()
        candidates[:, 0] += outcome.sees
        found += testing.judge(members, candidates, zeros, zeros, 0.05).fails[0]
    assert alarms <= 22  # 15 on average, at the most
    assert found >= 260
