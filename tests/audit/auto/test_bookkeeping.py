"""Which values of a log are set aside, given what each of six runs printed."""

import re
from datetime import datetime

import pytest

from reprokit.audit.auto.logs import Log
from reprokit.audit.auto.tokens import Splitter
from reprokit.audit.auto.witnesses import Witness
from reprokit.core.noise.controls import ControlKind
from reprokit.report.results import DecisionKind

START = datetime(2026, 3, 14, 9, 26, 10).timestamp()
RUNS = [("serial", None)] * 2 + [("parallel", None)] * 2
RUNS += [(way, ControlKind.ROUNDING) for way in ("up", "down")]

# What a value is in the baseline and its repeat, in the candidate and its repeat, and in controls.
ERRATIC = [0.312345, 0.351234, 0.212345, 0.254321, 0.334567, 0.301234]
RACE = [0.312345, 0.312345, 0.212345, 0.254321, 0.312345, 0.312345]
FAULT = [0.31, 0.31, 0.21, 0.21, 0.31, 0.31]


def rulings(template, values):
    log = Log(Splitter({"node7", "node8"}))
    for (layout, control), value, took in zip(RUNS, values, ERRATIC, strict=True):
        ranks = 2 if layout == "parallel" else 1
        witness = Witness(layout, control, ranks, 1, START, START + 2, (), frozenset())
        log.add(witness, enumerate(template.format(value, took=took).splitlines()))
    return list(log.rulings())


def set_aside(template, values, line=None):
    """Return what the expressions for bookkeeping capture, in the baseline's lines or in this."""
    found = (
        re.search(ruling.expression, text)
        for ruling in rulings(template, values)
        if ruling.kind is DecisionKind.BOOKKEEPING
        for text in (line or template.format(values[0], took=ERRATIC[0])).splitlines()
    )
    return [group for match in found if match for group in match.groups()]


OF_THE_RUN = [
    "wall time {}",
    "CPU time: {}      seconds",
    "solve: {} s",
    "KMeans done in {}s",
    "fit_time = {}",
    "Simulation took {} milliseconds",
    "Time per step: {} s",
    "{}ms/step - loss: 0.5",
    "Timings\nassembly {}",
    "{} timesteps/s",
    "Maximum program size = {} MB",
]
OF_THE_MODEL = [
    "rise time {} ms",
    "first spike at {} ms",
    "time to failure {}",
    "simulation time {} s",
    "mean latency: {} ms",
    "wall contact time {} s",
    "wall heat loss {} %",
    "detector: {} counts/s",
    "mass imbalance = {}",
    "busy {} % of the time",
    "Model performance\naccuracy {}",
    "memory = {}",
    "max {} min 0.1",
]


@pytest.mark.parametrize("template", OF_THE_RUN)
def test_what_is_labelled_so_and_varies_in_the_baseline_too_is_set_aside(template):
    assert [text[:8] for text in set_aside(template, ERRATIC)] == ["0.312345"]


@pytest.mark.parametrize("values", [ERRATIC, RACE, FAULT])
@pytest.mark.parametrize("template", OF_THE_MODEL)
def test_a_result_with_a_unit_of_time_or_the_like_is_no_bookkeeping(template, values):
    assert not set_aside(template, values)


@pytest.mark.parametrize("template", OF_THE_RUN[:-1])
def test_a_value_that_the_baseline_repeats_is_a_race_whatever_its_label(template):
    assert not rulings(template, RACE)


@pytest.mark.parametrize("values", [RACE, FAULT])
@pytest.mark.parametrize(
    "template",
    [
        "elapsed {took} s, error {} %",
        "cpu {took} s, error {}",
        "reached {} s cpu {took} s",
        "step 1 ({} %) cpu {took} s",
        "cpu {took} s ({} %)",
    ],
)
def test_a_result_beside_a_timing_stays(template, values):
    assert set_aside(template, values) == ["0.312345 s"]


def test_a_simulated_time_is_not_set_aside_with_a_timing_in_the_same_words():
    assert not set_aside("time = 0.12345 s\ntime = 0.23456 s\ntime = {} s", ERRATIC)


def test_a_time_in_several_units_with_its_share_is_of_a_profile():
    found = set_aside("gradient ... 0 h, 0 min, {0} sec ({0}%)", ERRATIC)
    assert found == ["0 h, 0 min, 0.312345 sec", "0.312345%"]


def test_counts_under_one_label_are_in_doubt_together():
    (ruling,) = rulings("calls: 257 {} 12, atoms 3", [5, 5, 7, 8, 5, 5])
    assert ruling.example == "calls: [257] [5] [12], atoms 3"


def test_a_coarse_time_that_differs_by_layout_is_in_doubt():
    assert [ruling.kind for ruling in rulings("solve: {} s", FAULT)] == [DecisionKind.DOUBT]


def test_the_most_bytes_are_memory_even_where_they_agree():
    assert set_aside("maximum total bytes {}", [1024] * 6) == ["1024"]


def test_a_result_right_below_the_timings_stays():
    assert set_aside("Timings\nsolve {took}\nerror {}", [0, 0, 0.1, 0.1, 0, 0]) == ["0.312345"]


def test_a_clock_may_be_named_after_its_value():
    assert set_aside("forces : {0}s CPU {0}s WALL", ERRATIC) == ["0.312345s"] * 2


def test_the_example_marks_the_value_that_is_meant():
    (ruling,) = rulings("cycle 1 time {} heat -46.6", ERRATIC)
    assert (ruling.kind, ruling.example) == (
        DecisionKind.DOUBT,
        "cycle 1 time [0.312345] heat -46.6",
    )


@pytest.mark.parametrize(
    ("values", "later", "other"),
    [
        (["Mar 14"] * 6, "Apr 2", "errors 3"),
        (["2026-03-14"] * 6, "2027-11-02", "1 -2 -3"),
        (["03142609263D"] * 6, "04022710153D", "3 D 1"),
        (["node7", "node8"] * 3, "node12", "1.5"),
        ([f"at 0926{10 + x}" for x in ERRATIC], "at 101500.000", "at 1 2"),
        ([f"took {x} s" for x in ERRATIC], "took 9.5e-05 s", "took 3 steps"),
    ],
)
def test_an_expression_meets_its_line_in_a_later_run_and_no_other(values, later, other):
    assert set_aside("{}", values, later)
    assert not set_aside("{}", values, other)


def test_mebibytes_are_no_minutes():
    splitter = Splitter(())
    assert splitter.split("heap 900 KiB")[0] == splitter.split("heap 1.2 MiB")[0]
    assert not set_aside("total written: {} MiB", [x / 100 for x in ERRATIC])
