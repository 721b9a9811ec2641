"""Results are read from JSON into records, and written back key for key."""

import json
import math

import numpy as np
import pytest
from helpers import ROOT, sole

import reprokit
from reprokit.report import results

SAMPLES = sorted((ROOT / "tests/stored/reports").glob("*.json"))
RAMP = np.arange(1.0, 13).reshape(3, 4)


def stored(kind):
    return json.loads((ROOT / f"tests/stored/reports/{kind}.json").read_text())


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_result_is_written_as_it_was_read(path):
    read = json.loads(path.read_text())
    read.pop("order", None)  # the workflow's own stamp
    assert json.dumps(results.from_json(read).to_json()) == json.dumps(read)


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (RAMP, RAMP[::-1]),
        (RAMP, -RAMP),
        (RAMP, np.nextafter(RAMP, 99)),
        (RAMP, np.where(RAMP > 8, np.nan, RAMP)),
        (RAMP * 0, RAMP),
        (RAMP * 1j, RAMP),
        (1, 2**1010),
        (np.array([None, "a"]), np.array(["b", None])),
        ({"\udc80": "1"}, {"\udc80": "nan\udc80"}),
    ],
)
def test_a_new_result_is_too(reference, candidate):
    text = json.dumps(reprokit.diff([reference], [candidate]).to_json(), allow_nan=False)
    assert json.dumps(results.from_json(json.loads(text)).to_json()) == text


def test_a_number_that_json_cannot_hold_is_a_number_again():
    written = sole(reprokit.diff(RAMP * 0, RAMP)).to_json()
    assert written["scaled"] == "inf"
    assert reprokit.Finding.from_json(written).scaled == math.inf


def test_a_value_of_the_wrong_type_is_refused_with_its_place():
    damaged = stored("audit")
    damaged["runs"][0]["asked"]["ranks"] = "many"
    with pytest.raises(ValueError, match=r"runs\[0\]\.asked\.ranks"):
        results.from_json(damaged)


def test_the_evidence_of_a_finding_also_reads_as_mappings():
    finding = sole(reprokit.diff(RAMP, RAMP + (RAMP == 5)))
    assert finding.histogram == {"zero": 11, "bins": [(0, 1)], "infinite": 0}
    assert dict(finding.clues) == {"elements": 1}
    assert ("bands" in finding.clues, finding.clues.get("bands")) == (False, None)
    assert finding.picture["through"] == finding.picture.through == (1, 0)


@pytest.mark.parametrize(
    ("varies", "role"),
    [
        ({"ranks": 2}, "vary"),
        ({"ranks": 2, "repeat": 2}, "repeat"),
        ({"restart": 3}, "restart"),
        ({"golden": True}, "golden"),
    ],
)
def test_the_role_of_a_comparison(varies, role):
    assert results.ComparisonSides(varies=varies, against={}).role is results.Role(role)
