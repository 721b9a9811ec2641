import numpy as np
import pytest
from helpers import sole

import reprokit
from reprokit.core import blocks

VECTORS = np.random.default_rng(0).standard_normal((6, 4))
FLIPS = np.array([1, -1, -1, 1])


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300, 1 + 2j])
@pytest.mark.parametrize("block_size", [3, 1000])
def test_whole_vectors_may_flip(scale, block_size, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", block_size)
    found = sole(reprokit.diff(VECTORS * scale, VECTORS * scale * FLIPS, sign_axis=0))
    assert (found.verdict, found.message[:21]) == ("close", "with 2 of its vectors")
    assert reprokit.diff(VECTORS.T * scale, (VECTORS * scale * FLIPS).T, sign_axis=-1).passed
    assert not reprokit.diff(VECTORS * scale, VECTORS * scale * FLIPS, sign_axis=1).passed


def test_one_flipped_element_is_found_in_a_flipped_vector():
    candidate = VECTORS * FLIPS
    candidate[4, 1] *= -1
    found = sole(reprokit.diff(VECTORS, candidate, sign_axis=0))
    assert (found.verdict, found.mismatches, found.max_abs_index) == ("different", 1, (4, 1))


@pytest.mark.parametrize(
    ("reference", "candidate", "rules"),
    [
        (VECTORS, -VECTORS, {"bitwise": True}),
        (1.0, -1.0, {}),
        (np.int8([-128, 100, 100]), np.int8([-128, -100, -100]), {}),
        ([1.0, np.nan], [-1.0, 2.0], {}),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.array([-1.0, -2.0]), {}),
    ],
)
def test_what_no_flip_excuses(reference, candidate, rules):
    assert reprokit.diff(reference, candidate, sign_axis=0, **rules).verdict == "different"
