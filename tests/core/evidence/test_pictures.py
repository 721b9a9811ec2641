"""The pictures of a failing array, against a plain search of every pixel."""

from base64 import b64decode

import numpy as np
import pytest
from helpers import sole

import reprokit
from reprokit.core.evidence.pictures import LEVELS


@pytest.mark.parametrize("block", [97, 1 << 18])
@pytest.mark.parametrize("shape", [(7,), (1000,), (1, 333, 1), (5, 150), (100, 3, 73)])
def test_each_pixel_shows_the_first_of_its_largest_errors(monkeypatch, shape, block):
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", block)
    random = np.random.default_rng(1)
    change = random.integers(-5, 6, shape) * 25.0
    change.flat[-1] = LEVELS // 2
    picture = sole(reprokit.diff(np.zeros(shape), change)).picture
    axes, size = picture["axes"], picture["size"]
    plane = change[tuple(slice(None) if a in axes else i for a, i in enumerate(picture["through"]))]
    expected = np.zeros(size)
    for index, value in np.ndenumerate(plane):
        pixel = tuple(np.multiply(index, size) // plane.shape)
        expected[pixel] = max(expected[pixel], value, key=abs)
    assert list(b64decode(picture["pixels"][2])) == list(expected.ravel() + LEVELS // 2)
