"""The rules `where` and `period`."""

import numpy as np
import pytest
from helpers import reasons, sole

import reprokit

WET = np.array([[1, 1, 0], [0, 1, 1]])
RULES = [{"match": "T", "where": "wet"}]


def ocean(at=None, wet=WET):
    field = np.arange(24.0).reshape(4, 2, 3)
    if at:
        field[at] = np.nan
    return {"wet": wet, "T": field}


def test_only_the_cells_of_the_mask_count_and_the_others_are_listed():
    result = reprokit.diff(ocean(), ocean((3, 0, 2)), rules=RULES)
    assert (result.verdict, sole(result).verdict) == ("identical", "ignored")
    assert "2 of 6 cells" in sole(result).message
    assert not reprokit.diff(ocean(), ocean((3, 1, 2)), rules=RULES).passed


def test_the_mask_is_the_references_and_is_compared_whole():
    result = reprokit.diff(ocean(), ocean((0, 0, 0), wet=0 * WET), where="wet")
    assert reasons(result).keys() == {"wet", "T"}


@pytest.mark.parametrize("wet", [0 * WET, np.ones(5)], ids=["all dry", "another shape"])
def test_a_mask_that_cannot_be_used_is_an_error(wet):
    assert reprokit.diff(ocean(wet=wet), ocean(wet=wet), rules=RULES).verdict == "error"


def test_the_mask_follows_a_key():
    def rows(order, spoilt):
        table = {"id": np.arange(3), "wet": np.array([1, 0, 1]), "T": np.arange(3.0)}
        table["T"][spoilt] = 9
        return {name: column[order] for name, column in table.items()}

    rules = [{"key": "id"}, *RULES]
    for spoilt, passes in (([1], True), ([0], False), ([2], False)):
        result = reprokit.diff(rows([1, 2, 0], []), rows([2, 0, 1], spoilt), rules=rules)
        assert result.passed == passes


def test_values_are_compared_modulo_the_period():
    angles = np.array([1e-13, 180.0, 359.0])
    turned = angles + np.array([360 - 2e-13, -720, 0])
    assert reprokit.diff(angles, turned, period=360, atol=1e-9).verdict == "close"
    assert sole(reprokit.diff(angles, angles - 360, period=360, atol=1e-9)).verdict == "close"
    assert sole(reprokit.diff(angles, turned + 1, period=360, atol=1e-9)).max_abs == pytest.approx(
        1
    )


@pytest.mark.parametrize("pair", [(10, 370), (0.0, 1e36), (0.0, np.inf), (0.0, np.nan)], ids=str)
def test_a_period_excuses_no_count_fill_value_or_nan(pair):
    assert not reprokit.diff(*map(np.array, pair), period=360).passed


def test_integers_have_a_period_if_the_rules_say_so():
    assert reprokit.diff(np.array([359]), np.array([-1]), period=360, integers=True).passed
