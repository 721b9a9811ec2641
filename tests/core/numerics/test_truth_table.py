"""What each rule makes of each awkward pair of values."""

import json
from decimal import Decimal

import numpy as np
import pytest
from helpers import sole
from numpy import inf, nan

import reprokit

MAX = np.finfo(float).max
TINY = 5e-324
LONG = np.longdouble
LONG_STEP = np.nextafter(LONG(1), LONG(2))
OTHER_NAN = np.uint64([0x7FF8000000000001]).view(float)
LOOSE = {"atol": 1e300, "rtol": 10, "ulp": 2**62, "scaled": 10, "integers": True}


def masked(values, mask):
    return np.ma.array(values, mask=mask)


TABLE = {
    "equal": ([1.0], [1.0], {}, "identical"),
    "one step, no rule": ([1.0], [1 + 2**-52], {}, "different"),
    "nan, nan": ([nan], [nan], {}, "identical"),
    "nan payloads": ([nan], OTHER_NAN, {}, "close"),
    "nan payloads, bitwise": ([nan], OTHER_NAN, {"bitwise": True}, "different"),
    "nan, number": ([nan], [1.0], LOOSE, "different"),
    "number, nan": ([1.0], [nan], LOOSE, "different"),
    "nan under l2": ([1.0, 1.0], [1.0, nan], {"l2": 10}, "different"),
    "nan under energy": ([1.0, 0.0], [1.0, nan], {"log_energy_ratio": 10}, "different"),
    "nan, inf": ([nan], [inf], LOOSE, "different"),
    "inf, inf": ([inf, 1.0], [inf, 1.1], {"rtol": 0.1}, "close"),
    "inf, -inf": ([inf], [-inf], LOOSE, "different"),
    "inf, largest": ([inf], [MAX], LOOSE, "different"),
    "inf is no scale": ([inf, 1.0], [inf, 2.0], {"scaled": 0.5}, "different"),
    "inf is no norm": ([inf, 1.0], [inf, 2.0], {"l2": 0.5}, "different"),
    "zeros": ([0.0], [-0.0], {}, "close"),
    "zeros, bitwise": ([0.0], [-0.0], {"bitwise": True}, "different"),
    "bitwise outranks": ([1.0], [1.1], {"bitwise": True, "rtol": 1}, "different"),
    "no hidden floor": ([1e-300], [2e-300], {"rtol": 1e-6}, "different"),
    "on the limit": ([1.0], [1.25], {"rtol": 0.2}, "close"),
    "atol is not added": ([1.0], [1.25], {"rtol": 0.15, "atol": 0.15}, "different"),
    "either tolerance": ([0.0, 1e9], [1e-13, 1e9 + 0.5], {"rtol": 1e-9, "atol": 1e-12}, "close"),
    "overflow": ([MAX], [-MAX], {"rtol": 1.9}, "different"),
    "overflow, excused": ([MAX], [-MAX], {"rtol": 2}, "close"),
    "overflow, atol": ([MAX], [-MAX], {"atol": MAX}, "different"),
    "overflow, l2": ([MAX, MAX], [MAX, -MAX], {"l2": 1.42}, "close"),
    "overflow, l2 short": ([MAX, MAX], [MAX, -MAX], {"l2": 1.41}, "different"),
    "denormals": ([TINY], [2 * TINY], {"rtol": 0.4}, "different"),
    "denormal, zero": ([0.0], [TINY], {}, "different"),
    "denormal beside a giant": ([MAX, 0.0], [MAX, TINY], {"l2": 0}, "different"),
    "denormals, l2": ([TINY], [2 * TINY], {"l2": 0.9}, "different"),
    "steps over zero": ([-TINY], [TINY], {"ulp": 2}, "close"),
    "steps over zero, short": ([-TINY], [TINY], {"ulp": 1}, "different"),
    "steps over a binade": ([2 - 2**-52], [2 + 2**-51], {"ulp": 2}, "close"),
    "trough": ([1e-9, 100.0], [3e-9, 100.0], {"scaled": 1e-9}, "close"),
    "scale is the reference's": ([1.0, 1.0], [1.0, 100.0], {"scaled": 1}, "different"),
    "scale of zeros": ([0.0], [TINY], {"scaled": 10}, "different"),
    "l2 alone": ([0.0, 1.0], [1e-3, 1.0], {"l2": 1e-2}, "close"),
    "l2 and rtol": ([0.0, 1.0], [1e-3, 1.0], {"l2": 1e-2, "rtol": 0.1}, "different"),
    "rtol and l2": ([1.0], [1.05], {"l2": 1e-2, "rtol": 0.1}, "different"),
    "l2 of zeros": ([0.0], [1e-300], {"l2": 1}, "different"),
    "energy of zeros": ([0.0], [0.0], {"log_energy_ratio": 0.01}, "identical"),
    "energy from zero": ([0.0], [1e-200], {"log_energy_ratio": 100}, "different"),
    "energy ignores order": ([1.0, 2.0], [2.0, 1.0], {"log_energy_ratio": 0}, "close"),
    "energy, huge": ([1e200], [2e200], {"log_energy_ratio": 0.01}, "different"),
    "energy, small": ([2e-200], [1e-200], {"log_energy_ratio": 0.01}, "different"),
    "energy, float32": (
        np.float32([4096] + [1] * 10**6),
        np.float32([4096] + [0] * 10**6),
        {"log_energy_ratio": 0.01},
        "different",
    ),
    "2^53": ([2**53], [2**53 + 1], {"rtol": 1e-6}, "different"),
    "2^53, allowed": ([2**53], [2**53 + 1], {"atol": 1, "integers": True}, "close"),
    "2^53, short": ([2**53], [2**53 + 1], {"atol": 0.5, "integers": True}, "different"),
    "integers under l2": ([100, 1], [100, 2], {"l2": 1}, "different"),
    "int64 ends": ([-(2**63)], [2**63 - 1], {"atol": 1e19, "integers": True}, "different"),
    "unsigned wrap": (np.uint8([2]), np.uint8([1]), {"atol": 1, "integers": True}, "close"),
    "int64, uint64": ([2**62], np.uint64([2**62 + 1]), {"any_dtype": True}, "different"),
    "-1, uint64": ([-1], np.uint64([2**64 - 1]), {"any_dtype": True}, "different"),
    "int64, float": ([2**53 + 1], [2.0**53], {"any_dtype": True}, "different"),
    "beyond 64 bits": ([10**400], [10**400 + 1], {"rtol": 1}, "different"),
    "booleans": ([True], [False], LOOSE, "different"),
    "boolean, integer": ([True], [1], {"any_dtype": True}, "different"),
    "complex": ([3 + 4j], [3.3 + 4.4j], {"atol": 0.51}, "close"),
    "complex, by modulus": ([3 + 4j], [3.3 + 4.4j], {"atol": 0.45}, "different"),
    "conjugate": ([3 + 4j], [3 - 4j], {"rtol": 1}, "different"),
    "complex beside nan": ([complex(nan, 1)], [complex(nan, 2)], {"atol": 0.5}, "different"),
    "complex nan moved": ([complex(nan, 1)], [complex(1, nan)], LOOSE, "different"),
    "complex overflow": ([complex(MAX, MAX)], [complex(MAX, MAX / 2)], {"rtol": 0.1}, "different"),
    "float16 step": (np.float16([1]), np.float16([1.001]), {"ulp": 1}, "close"),
    "float16 steps": (np.float16([1]), np.float16([1.002]), {"ulp": 1}, "different"),
    "float16 overflow": (np.float16([6e4]), np.float16([-6e4]), {"atol": 1.2e5}, "close"),
    "long double": (LONG([1]), np.array([LONG_STEP]), {}, "different"),
    "long double step": (LONG([1]), np.array([LONG_STEP]), {"ulp": 1}, "close"),
    "long double, tiniest": (LONG([0]), np.nextafter(LONG([0]), 1), {"rtol": 0.9}, "different"),
    "decimals": ([Decimal("1e-400")], [Decimal("2e-400")], {"ulp": 4}, "different"),
    "width": (np.float32([1]), [1.0], {"rtol": 1}, "different"),
    "width allowed": (np.float32([1]), [1.0], {"any_dtype": True}, "close"),
    "width, by value": (np.float32([0.1]), [0.1], {"any_dtype": True}, "different"),
    "width, coarser steps": (np.float32([0.1]), [0.1], {"any_dtype": True, "ulp": 1}, "close"),
    "width, out of range": (np.float32([3.4e38]), [1e300], LOOSE | {"any_dtype": True}, "close"),
    "width, no steps": (
        np.float32([3.4e38]),
        [1e300],
        {"any_dtype": 1 > 0, "ulp": 10**6},
        "different",
    ),
    "width, bitwise": (np.float32([1]), [1.0], {"any_dtype": True, "bitwise": True}, "different"),
    "byte order": (np.array([1.5], ">f8"), np.array([1.5], "<f8"), {"bitwise": True}, "identical"),
    "string padding": (np.array([b"ab"], "S8"), np.array(["ab"]), {}, "identical"),
    "strings": (["1.0"], ["1.00"], LOOSE, "different"),
    "times": (np.array([1], "M8[s]"), np.array([2], "M8[s]"), LOOSE, "different"),
    "not a time": (np.array(["NaT"], "M8[s]"), np.array(["NaT"], "M8[s]"), {}, "identical"),
    "under both masks": (masked([1.0, 2.0], [0, 1]), masked([1.0, 9.0], [0, 1]), {}, "identical"),
    "one mask": (masked([1.0, 2.0], [0, 1]), [1.0, 2.0], LOOSE, "different"),
    "mask, nan": (masked([nan], [1]), [nan], LOOSE, "different"),
    "mask is no scale": (
        masked([1e30, 1.0], [1, 0]),
        masked([1e30, 2.0], [1, 0]),
        {"scaled": 0.1},
        "different",
    ),
    "empty": (np.zeros((0, 3)), np.zeros((0, 3)), {}, "identical"),
    "empty, other shape": (np.zeros((0, 3)), np.zeros((3, 0)), {}, "different"),
    "empty, one": (np.zeros(0), [0.0], {}, "different"),
    "no broadcasting": (np.float64(1), [1.0], {}, "different"),
}


@pytest.mark.parametrize("name", TABLE)
def test_verdict(name):
    reference, candidate, rules, verdict = TABLE[name]
    result = reprokit.diff(np.asanyarray(reference), np.asanyarray(candidate), **rules)
    assert result.verdict == verdict
    json.dumps(result.to_json(), allow_nan=False)


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_padding_of_long_doubles_is_not_compared(dtype):
    reference, candidate = np.ones(3, dtype), np.ones(3, dtype)
    if np.finfo(dtype).nmant == 63:
        candidate.view(np.uint8).reshape(-1, np.dtype(np.longdouble).itemsize)[:, 10:] ^= 0xFF
    assert reprokit.diff(reference, candidate, bitwise=True).verdict == "identical"


def test_shared_nans_are_a_warning():
    assert "NaN on both sides in 1 of 2" in reprokit.diff([nan, 1.0], [nan, 1.0]).warnings[0]


def test_nan_against_numbers_never_shows_a_small_error():
    finding = sole(reprokit.diff([1.0, 2.0], [nan, nan]))
    assert (finding.max_abs, finding.max_rel, finding.l2) == (inf, inf, inf)
    assert finding.would_pass == {}
    assert finding.histogram == {"zero": 0, "bins": [], "infinite": 2}


def test_a_lone_mask_is_named_and_placed():
    finding = sole(
        reprokit.diff(masked([1.0, 2.0, 3.0], [1, 0, 0]), masked([1.0, 2.5, 3.0], [1, 0, 1]))
    )
    assert finding.reason == "mask"
    assert [(s.index, s.candidate) for s in finding.worst] == [((2,), "masked"), ((1,), 2.5)]


def test_the_worst_value_is_a_failing_one_even_where_a_passing_one_is_larger():
    finding = sole(reprokit.diff([1e9, 1e-9], [1e9 + 1, 2e-9], rtol=1e-6))
    assert finding.max_abs_index == (0,)
    assert (finding.worst[0].index, finding.mismatches) == ((1,), 1)


def test_scaled_counts_only_what_it_does_not_excuse():
    assert sole(reprokit.diff([100.0, 0.0, 0.0], [100.0, 1e-9, 1.0], scaled=1e-6)).mismatches == 1
