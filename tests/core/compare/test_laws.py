"""The kernel against a plain element-by-element oracle, and the laws of merging."""

import math
from collections import Counter
from fractions import Fraction
from functools import reduce
from operator import add
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import reprokit
from reprokit.core import blocks
from reprokit.core.numerics.histogram import count_by_size
from reprokit.core.numerics.kernel import measure
from reprokit.core.rules import Settings

FLOATS = [np.float16, np.float32, np.float64, np.longdouble]
INTEGERS = [np.int8, np.uint8, np.int32, np.int64, np.uint64]
LIMITS = st.sampled_from([None, 0.0, 1e-300, 1.1e-15, 1.1e-7, 0.013, 0.7, 1.9, 3e10])


@st.composite
def pairs(draw, dtypes=(*FLOATS, *INTEGERS)):
    """Two arrays whose elements are equal, a few steps apart, or unrelated."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(npst.array_shapes(min_dims=0, max_dims=3, max_side=4))
    source = np.dtype(float) if dtype == np.longdouble else dtype
    reference, other = (draw(npst.arrays(source, shape)).astype(dtype) for _ in range(2))
    candidate = reference.copy()
    for index in np.ndindex(shape):
        steps = draw(st.sampled_from([0, 0, 1, -1, 3, None]))
        if steps is None:
            candidate[index] = other[index]
        elif dtype.kind == "f":
            for _ in range(abs(steps)):
                with np.errstate(all="ignore"):
                    candidate[index] = np.nextafter(candidate[index], dtype.type(steps * np.inf))
        elif dtype.kind == "c":
            with np.errstate(all="ignore"):
                candidate[index] += steps * 1e-6j
        else:
            candidate[index] ^= dtype.type(abs(steps))
    return reference, candidate


RULES = st.fixed_dictionaries(
    {
        "atol": LIMITS,
        "rtol": LIMITS,
        "scaled": LIMITS,
        "ulp": st.sampled_from([None, 0, 1, 2, 3]),
        "integers": st.booleans(),
    }
)


def exact(x):
    return Fraction(*x.as_integer_ratio()) if isinstance(x, np.floating) else Fraction(int(x))


def within(error, limit):
    assume(
        not limit or error == 0 or abs(error / limit - 1) > 1e-12
    )  # rounding may fall either way
    return error <= limit


def steps_reach(r, c, steps):
    if not isinstance(r, np.floating):
        return abs(int(r) - int(c)) <= steps
    for _ in range(steps):
        with np.errstate(all="ignore"):
            r = np.nextafter(r, c)
    return r == c


def passes(r, c, rules, scale):
    if not (np.isfinite(r) and np.isfinite(c)):
        return r == c or (np.isnan(r) and np.isnan(c))
    if r == c:
        return True
    if isinstance(r, np.integer) and not rules["integers"]:
        return False
    error, size = abs(exact(c) - exact(r)), max(abs(exact(r)), abs(exact(c)))
    limit = {name: Fraction(rules[name] or 0) for name in ("atol", "rtol", "scaled")}
    # Errors are float64: one outside its range is rounded up, and so judged more strictly.
    assume(not rules["scaled"] or Fraction(1e-300) < error < Fraction(1e308))
    return (
        within(error, limit["atol"])
        or within(error, limit["rtol"] * size)
        or within(error, limit["scaled"] * scale)
        or steps_reach(r, c, rules["ulp"] or 0)
    )


@given(pairs(), RULES, st.integers(1, 70))
def test_mismatches_are_those_of_the_oracle(pair, rules, block_size):
    reference, candidate = pair
    scale = max((abs(exact(r)) for r in reference.flat if np.isfinite(r)), default=0)
    failing = [
        index
        for index in np.ndindex(reference.shape)
        if not passes(reference[index], candidate[index], rules, scale)
    ]
    with mock.patch.object(blocks, "BLOCK_SIZE", block_size):
        result = reprokit.diff(reference, candidate, **rules)
    assert result.passed == (not failing)
    if failing:
        (finding,) = result.findings
        assert finding.mismatches == len(failing)
        worst = finding.worst[0]
        assert worst.index in failing
        assert np.array_equal(worst.candidate, candidate[worst.index], equal_nan=True)


@given(pairs((np.float16, np.float32, np.float64, np.int64)))
def test_figures_are_those_of_the_oracle(pair):
    reference, candidate = (np.nan_to_num(side).ravel() for side in pair)
    errors = [abs(exact(c) - exact(r)) for r, c in zip(reference, candidate, strict=True)]
    assume(0 < max(errors) < Fraction(1e308))
    found = measure(reference, candidate, Settings())
    assert found.max_abs == float(max(errors))
    assert found.max_abs_index == ([float(e) for e in errors].index(found.max_abs),)
    for squares, values in [
        (found.error_squares, errors),
        (found.reference_squares, map(exact, reference)),
        (found.candidate_squares, map(exact, candidate)),
    ]:
        total = sum(value**2 for value in values)
        assert abs(squares - total) <= total / 10**14
    assert found.histogram.total() == sum(error > 0 for error in errors)


@given(pairs((np.float64, np.complex64, np.int64)), RULES, st.data())
def test_parts_merge_alike_in_any_order(pair, rules, data):
    reference, candidate = (side.ravel() for side in pair)
    settings = Settings(**rules)
    parts = [
        measure(reference[i : i + 2], candidate[i : i + 2], settings).located(
            lambda index, i=i: ((index[0] + i,), None)
        )
        for i in range(0, len(reference), 2)
    ]
    forward = reduce(add, parts)
    assert repr(forward.worst) == repr(measure(reference, candidate, settings).worst)
    shuffled = reduce(lambda a, b: b + a, data.draw(st.permutations(parts)))
    assert forward == shuffled


@given(pairs((*FLOATS, np.complex128, np.int64)))
def test_each_suggested_tolerance_passes_and_a_smaller_one_does_not(pair):
    for finding in reprokit.diff(*pair).findings:
        limits = dict(finding.would_pass)
        integers = limits.pop("integers", False)
        for name, limit in limits.items():
            assert reprokit.diff(*pair, integers=integers, **{name: limit}).passed
            if limit > 1e-300:
                smaller = limit // 2 if name == "ulp" else limit * 0.999
                assert not reprokit.diff(*pair, integers=integers, **{name: smaller}).passed


@given(pairs(), RULES)
def test_symmetric_rules_are_symmetric(pair, rules):
    rules["scaled"] = None
    assert reprokit.diff(*pair, **rules).verdict == reprokit.diff(*pair[::-1], **rules).verdict


@given(npst.arrays(npst.nested_dtypes(max_leaves=4), npst.array_shapes(min_dims=0, max_side=3)))
def test_anything_is_identical_to_its_copy(values):
    assert reprokit.diff(values, values.copy(), bitwise=True).verdict == "identical"


@given(pairs((np.float64, np.int64)), RULES)
def test_python_numbers_are_judged_as_numpy_ones_are(pair, rules):
    reference, candidate = (side.ravel() for side in pair)
    fast = measure(reference, candidate, Settings(**rules))
    slow = measure(reference.astype(object), candidate.astype(object), Settings(**rules))
    assert (slow.mismatches, slow.max_abs, slow.max_ulp) == (
        fast.mismatches,
        fast.max_abs,
        fast.max_ulp,
    )


@given(st.floats(min_value=1e-315, allow_infinity=False))
def test_an_error_falls_in_the_nearest_bin(error):
    position = 5 * math.log10(error)
    assume(abs(position % 1 - 0.5) > 1e-6)
    assert count_by_size(np.array([error])) == Counter([round(position)])


@given(npst.array_shapes(min_dims=0, min_side=0, max_dims=4), st.integers(1, 50))
def test_the_grid_covers_an_array_once_and_in_order(shape, size):
    values = np.arange(math.prod(shape)).reshape(shape)
    seen = []
    for block in blocks.grid(shape, size):
        assert block.stop - block.start <= size
        assert list(values[block.slices].flat) == list(range(block.start, block.stop))
        seen += range(block.start, block.stop)
    assert seen == list(range(values.size))


@pytest.mark.parametrize("position", [0, blocks.BLOCK_SIZE - 1, blocks.BLOCK_SIZE, 399_999])
def test_one_step_in_one_element_of_many_is_found(position):
    reference = np.random.default_rng(1).normal(size=(400, 1000))
    candidate = reference.copy()
    candidate.flat[position] = np.nextafter(candidate.flat[position], np.inf)
    (finding,) = reprokit.diff(reference, candidate).findings
    assert (finding.mismatches, finding.max_ulp) == (1, 1)
    assert finding.max_abs_index == divmod(position, 1000)
