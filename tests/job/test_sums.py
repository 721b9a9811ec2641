import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprokit import UsageError, job
from reprokit.core.numerics import extension

finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(finite, max_size=40), st.randoms())
def test_the_order_does_not_show(values, random):
    shuffled = random.sample(values, len(values))
    assert job.sum(shuffled).hex() == job.sum(values).hex()


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=40))
def test_the_error_is_within_the_documented_bound(values):
    exact, total = sum(map(Fraction, values)), job.sum(values)
    bound = len(values) * Fraction(max(map(abs, values))) / 2**94 + Fraction(math.ulp(total))
    assert abs(Fraction(total) - exact) <= bound


@pytest.mark.skipif(not extension.enabled, reason="needs the C extension")
@given(st.lists(st.floats(), max_size=40), st.sampled_from([1, 3000]))
def test_c_and_numpy_give_the_same_bits(values, copies):
    values = np.tile(values, copies)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extension, "enabled", False)
        expected = job.sum(values)
    assert job.sum(values).hex() == expected.hex()


def test_many_blocks_that_cancel():
    values = np.random.default_rng(0).normal(size=200_001) * np.logspace(-3, 3, 200_001)
    assert job.sum(values) == math.fsum(values) == job.sum(values[::-1])
    assert job.sum(np.concatenate([values, [0.25], -values])) == 0.25
    assert job.sum(np.full(100_000, -1.9999999999999998)) == math.fsum(
        [-1.9999999999999998] * 10**5
    )


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([1e16, 1, -1e16, 1], 2.0),
        ([], 0.0),
        ([5e-324, 5e-324], 1e-323),
        ([1e308, 1e308, -1e308], 1e308),
        ([1e308, 1e308], math.inf),
        ([1, -math.inf], -math.inf),
        ([math.inf, -math.inf], math.nan),
        ([1, math.nan, math.inf], math.nan),
        (np.float32([2**24, 1, 1]), 2.0**24 + 2),
        (np.array([2**63 - 1] * 3), 3 * (2**63 - 1)),
        (np.uint64([2**64 - 1] * 2), 2**65 - 2),
        ([True, True], 2),
        ([1e16 + 1j, 1, -1e16], 1 + 1j),
        (np.ma.array([1.0, 5.0], mask=[False, True]), 1.0),
    ],
)
def test_odd_values(values, total):
    assert repr(job.sum(values)) == repr(total)


def test_dot_conjugates_the_left_side():
    assert job.dot([1j, 2], [1j, 3j]) == np.vdot([1j, 2], [1j, 3j])
    assert job.dot([1e8, 1, 1e8], [1e8, 1, -1e8]) == 1


def test_what_cannot_be_summed_is_refused():
    with pytest.raises(UsageError, match="cannot sum"):
        job.sum(["1"])
    with pytest.raises(UsageError, match="split both arrays"):
        job.dot([1.0], [1.0, 2.0])
