"""The C kernel against its NumPy twin: the very same deviation, to the last bit."""

import json
import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reprokit
from reprokit.core.numerics import c_kernel, extension
from reprokit.core.numerics.kernel import measure
from reprokit.core.result import Postponed
from reprokit.core.rules import Settings
from reprokit.report import terminal

pytestmark = pytest.mark.skipif(not extension.enabled, reason="needs the C extension")

LIMITS = st.sampled_from([None, None, 0.0, 1e-320, 2.3e-16, 1e-12, 2.4e-7, 1e-3, 5.0])
RULES = st.fixed_dictionaries(
    {"atol": LIMITS, "rtol": LIMITS, "scaled": LIMITS, "l2": st.sampled_from([None, None, 0.1])}
    | {"ulp": st.sampled_from([None, None, 1, 3, 2**40]), "bitwise": st.sampled_from([0, 0, 0, 1])}
)
ODD = [0.0, -0.0, np.nan, np.inf, -np.inf, 5e-324, 1e-310, 1e-44, 1e-120, 1e120, 3e38, 1.0]


def in_numpy(function, *arguments, **options):
    with mock.patch.object(extension, "enabled", False):
        return function(*arguments, **options)


@st.composite
def long_pairs(draw):
    """Several strips of noise, in which a few places hold something else."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype, size = draw(st.sampled_from("fd")), draw(st.sampled_from([1, 3, 512, 513, 2047, 5000]))
    centre, decades = draw(st.sampled_from([0, 3, -300])), draw(st.sampled_from([0, 0, 3, 30]))
    r = (random.normal(centre, 1, size) * 10 ** random.uniform(-decades, 0, size)).astype(dtype)
    steps = random.integers(-(most := draw(st.sampled_from([1, 4, 10**6]))), most + 1, size)
    steps *= random.random(size) < draw(st.sampled_from([0, 0.001, 0.5, 1]))
    c = (r.view(whole := f"i{r.itemsize}") + steps.astype(whole)).view(dtype)
    places = st.integers(0, size - 1)
    with np.errstate(all="ignore"):
        for place, value, sides in draw(
            st.lists(st.tuples(places, st.sampled_from(ODD), st.integers(0, 3)), max_size=4)
        ):
            r[place] = value
            c[place] = [value, value, -value, c[place]][sides]
        for place, factor in draw(st.lists(st.tuples(places, st.floats(0.9, 1.1)), max_size=2)):
            c[place] *= factor
    return r, c


@settings(max_examples=max(600, settings().max_examples))
@given(long_pairs(), RULES, st.sampled_from([None, 1.0, 310.0]))
def test_both_kernels_give_the_same_bits(pair, rules, scale):
    arguments = *pair, Settings(**rules)
    twin = in_numpy(measure, *arguments, scale=scale, start=7)
    found = measure(*arguments, scale=scale, start=7)
    assert dict(found.histogram) == dict(twin.histogram)
    twin.histogram = found.histogram
    assert repr(found) == repr(twin)


@pytest.mark.parametrize("dtype", "fd")
def test_the_c_kernel_takes_noise_and_shared_nans_but_not_a_lone_one(dtype):
    r = np.linspace(-1, 1, 3001, dtype=dtype)
    c = r * np.array(1.0001, dtype)
    r[[5, 2000]] = c[[5, 2000]] = np.nan, -np.inf
    found = c_kernel.measure(r, c, Settings(rtol=1e-3))
    assert (found.shared_nans, found.differing, found.mismatches) == (1, 2998, 0)
    c[2999] = np.nan
    assert c_kernel.measure(r, c, Settings()) is None


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("rule", [{"rtol": 1e-4}, {"ulp": 4}, {"atol": 1e-3, "rtol": 1e-4}])
def test_a_fault_with_a_small_error_is_found_in_any_lane_behind_larger_errors(dtype, rule):
    r = np.full(4100, 1e12, dtype)
    r[1000:] = 1
    for place in (1024, 1025, 2046, 2047, 4096, 4099):
        c = np.nextafter(r, np.inf)
        c[place] = 1.01
        (finding,) = reprokit.diff(r, c, **rule).findings
        assert (finding.mismatches, finding.worst[0].index) == (1, (place,))


def test_views_and_other_byte_orders_are_compared_by_value():
    values = np.arange(1.0, 9001).reshape(90, 100)
    unaligned = np.frombuffer(b"x" + values.tobytes(), offset=1).reshape(90, 100)
    for twin in (unaligned, values.astype(">f8"), np.asfortranarray(values)):
        assert reprokit.diff(values[:, 7], twin[:, 7]).verdict == "identical"
        assert reprokit.diff(values, twin).verdict == "identical"
        assert reprokit.diff(values[:, 7], twin[:, 8]).verdict == "different"


FLOATS = st.sampled_from([1.5, -2e-9, 0.0, 7e200, np.nan, np.inf]) | st.floats(-9, 9)
PLAIN = st.recursive(
    FLOATS | st.integers(0, 3) | st.sampled_from(["a", True, None]) | st.lists(FLOATS, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["a", "b10", "b9", "time", 1]), inner, max_size=4)
    ),
    max_leaves=25,
)


def disturbed(value, random):
    if type(value) is dict:
        return {name: disturbed(item, random) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(disturbed(item, random) for item in value)
    if type(value) is float:
        return value * float(
            random.choice([1, 1 + 4e-16, 1 - 4e-16, 1 + 1e-14, 1 + 1e-14, -1, 1.1])
        )
    return value if random.random() < 0.9 else 2


@settings(max_examples=max(300, settings().max_examples))
@given(PLAIN, st.integers(0, 99), st.sampled_from([{}, {"rtol": 1e-9}, {"scaled": 1e-15}]))
def test_the_short_cut_through_plain_values_changes_nothing(value, seed, rules):
    sides = {"top": value}, {"top": disturbed(value, np.random.default_rng(seed))}
    result, twin = reprokit.diff(*sides, **rules), in_numpy(reprokit.diff, *sides, **rules)
    assert (json.dumps(result.to_json()), result.values) == (
        json.dumps(twin.to_json()),
        twin.values,
    )


@pytest.mark.parametrize("fault", [1, 1.001])
def test_a_screen_shows_the_same_without_the_postponed_findings(fault):
    rows = np.random.default_rng(1).uniform(1, 9, (2, 60, 3))
    rows[1] = np.nextafter(rows[0], 99)
    rows[1, 40, 0] *= fault
    sides = [[{"e": e, "state": rest} for e, *rest in side] for side in rows.tolist()]
    result = reprokit.diff(*sides, rtol=1e-9)
    sides[1][3]["state"][0] = 0.0
    assert sum(type(finding) is Postponed for finding in result.findings) >= 119
    abridged = result.abridged(terminal.FINDINGS_SHOWN)
    assert len(abridged.findings) <= 11
    assert terminal.as_text(abridged) == terminal.as_text(result.diagnosed())
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
    assert result.errors == 0
    assert max(finding.max_ulp for finding in result.findings if finding.path != "40/e") == 1
