from unittest import mock

import numpy as np
import pytest
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit
from reprokit.core.align import join


def particles(order):
    order = np.array(order, dtype=int)
    return {
        "id": order + 100,
        "position": np.stack([order * 1.0, order * 2.0], axis=1),
        "fortran": np.stack([order + k / 16 for k in range(13)]),
        "masked": np.ma.array(order * 1.0, mask=order % 3 == 0),
        "momentum": {"x": order * 3.0},
        "name": [f"p{i}" for i in order],
        "history": [{"born": int(i)} for i in order],
        "box": np.arange(20.0),
    }


@given(st.permutations(range(12)), st.permutations(range(12)), st.integers(1, 40))
def test_rows_move_whole_in_any_order(one, other, window):
    with mock.patch.object(join, "WINDOW", window):
        assert reprokit.diff(particles(one), particles(other), key="id").verdict == "identical"


@pytest.mark.parametrize("name", ["position", "fortran", "masked", "momentum", "name", "history"])
def test_a_companion_that_was_not_sorted_is_found(name):
    reference, candidate = particles([0, 1, 2]), particles([2, 0, 1])
    candidate[name] = reference[name]
    result = reprokit.diff(reference, candidate, key="id")
    assert {path.split("/")[0] for path in reasons(result)} == {name}


def test_a_fault_is_placed_by_the_reference_row_and_its_key():
    candidate = particles([2, 0, 1])
    candidate["position"][0, 1] += 1
    worst = sole(reprokit.diff(particles([1, 2, 0]), candidate, key="id")).worst[0]
    assert (worst.index, worst.label, worst.reference, worst.candidate) == ((1, 1), "id=102", 4, 5)


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 2, 3], [0, 1, 1], [0, 1, 2, 2], [3, 4, 5]])
def test_a_key_that_is_missing_or_repeated_on_one_side_differs(order):
    result = reprokit.diff(particles([0, 1, 2]), particles(order), key="id")
    assert reasons(result) == {"id": "key"}


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=6),
    st.sampled_from([("i1", -128, 63), ("i8", -(2**31) - 2, 1), ("u8", 2**64 - 5, 1)])
    | st.sampled_from([("i4", -2, 1), (">i8", 2**31 - 3, 1), ("i8", 0, 2**32), ("u2", 0, 2)]),
    st.booleans(),
    st.randoms(),
)
def test_whole_numbers_of_any_size_pair_up_only_with_their_like(rows, layout, alike, random):
    dtype, first, step = layout
    one, other = map(list, zip(*rows, strict=True))
    other = random.sample(one, len(one)) if alike else other
    sides = [
        {"id": np.array([first + step * n for n in side], dtype), "x": np.array(side) + 0.5}
        for side in (one, other)
    ]
    expected = {} if sorted(one) == sorted(other) else {"id": "key"}
    assert reasons(reprokit.diff(*sides, key="id")) == expected


def test_no_rows_on_one_side_differs():
    result = reprokit.diff({"id": np.arange(2)}, {"id": np.arange(0)}, key="id")
    assert reasons(result) == {"id": "key"}


def test_keys_repeated_alike_are_paired_in_order_with_a_warning():
    result = reprokit.diff(particles([1, 1, 2]), particles([2, 1, 1]), key="id")
    assert result.verdict == "identical"
    assert "share a key" in result.warnings[0]


def test_large_keys_stay_exact_across_types():
    reference = {"id": np.int64([2**60, 2**60 + 1]), "x": [1.0, 2.0]}
    candidate = {"id": np.uint64([2**60 + 1, 2**60]), "x": [1.0, 2.0]}
    assert reasons(reprokit.diff(reference, candidate, key="id", any_dtype=True)) == {"x": "values"}


def test_several_columns_of_a_compound_make_a_key():
    rows = np.array([(0, "b", 1.0), (1, "a", 2.0), (0, "a", 3.0)], "i4,U1,f8")
    assert reprokit.diff(rows, rows[::-1], key=["f0", "f1"]).verdict == "identical"


def test_a_rule_can_keep_an_array_of_the_same_length_in_place():
    sides = [{"id": order, "grid": [5.0, 6.0]} for order in ([1, 2], [2, 1])]
    assert not reprokit.diff(*sides, key="id").passed
    assert reprokit.diff(*sides, rules=[{"key": "id"}, {"match": "grid", "key": None}]).passed


def test_a_key_on_one_side_only_differs():
    result = reprokit.diff({"id": [1], "x": [1]}, {"x": [1]}, key="id")
    assert reasons(result) == {"id": "only_in_reference"}
