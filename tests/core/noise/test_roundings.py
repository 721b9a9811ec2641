"""What the runs that round up and down allow, and what they do not."""

import numpy as np
import pytest

from reprokit import formats
from reprokit.core.compare.comparer import Comparer
from reprokit.core.noise.controls import Control, ControlKind
from reprokit.core.noise.model import NoiseModel
from reprokit.core.rules import parse_rules

CONTROLS = [Control(name, ControlKind.ROUNDING) for name in ("up", "down")]
BIASED, UNBIASED = (1.001e-9, -1e-9), (1e-9, 1e-9)


@pytest.mark.parametrize(
    ("deviations", "error", "passes"),
    [
        ([BIASED, BIASED], 1e-12, True),
        ([BIASED, BIASED], 1e-9, False),
        ([UNBIASED, BIASED], 1e-9, True),
        ([(1e-3, 1e-3), BIASED], 1e-7, False),
        ([UNBIASED, (1e-3, 1e-9)], 1e-7, False),
    ],
    ids=[
        "within what the bias leaves",
        "a bias excuses nothing",
        "a mean that vanishes by chance",
        "an earlier round excuses no more than this one shows",
        "an accident in one control",
    ],
)
def test_the_last_round(tmp_path, deviations, error, passes):
    def state(shift):
        path = tmp_path / f"{shift}" / "u.npy"
        path.parent.mkdir(exist_ok=True)
        np.save(path, np.full(20, 1.5 + shift))
        return formats.locate(str(path))

    comparer = Comparer(parse_rules([{"noise": True}]))
    surveys = [
        comparer.survey(state(0), dict(zip(CONTROLS, map(state, pair), strict=True)))
        for pair in deviations
    ]
    noise = NoiseModel(CONTROLS, surveys).in_round(1)
    assert comparer.compare(state(0), state(error), noise=noise).passed is passes
