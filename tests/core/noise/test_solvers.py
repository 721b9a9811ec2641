"""Solvers that amplify rounding, judged by their own noise. `pytest -s` prints the evidence."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from reprokit import formats
from reprokit.core.compare.comparer import Comparer
from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.rounds import PlainRound
from reprokit.core.noise.controls import Control, ControlKind
from reprokit.core.noise.model import NoiseModel
from reprokit.core.rules import parse_rules
from reprokit.launch import rounding

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(rounding.problem()), reason=rounding.problem() or ""),
]
KINDS = {"harmless": "rounding", "fault": "jump", "subtle": "jump"}


def states(folder):
    paths = sorted(folder.iterdir(), key=lambda path: int(path.name.split(".")[1]))
    return [formats.locate(str(path)) for path in paths]


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """{(solver, mode): (whether it passes, its kind)}"""
    top = tmp_path_factory.mktemp("solvers")
    for direction, modes in ((None, ["base", *KINDS]), ("up", ["base"]), ("down", ["base"])):
        command = [sys.executable, Path(__file__).with_name("solvers.py"), top / str(direction)]
        env = rounding.variables(os.environ | {"OPENBLAS_NUM_THREADS": "1"}, direction)
        subprocess.run([*command, *modes], env=env, check=True)
    controls, found = [Control(name, ControlKind.ROUNDING) for name in ("up", "down")], {}
    for folder in sorted((top / "None/base").iterdir()):
        comparer, baseline = Comparer(parse_rules([{"noise": True}])), states(folder)
        rounded = zip(*(states(top / x.name / "base" / folder.name) for x in controls), strict=True)
        surveys = [
            comparer.survey(state, dict(zip(controls, others, strict=True)))
            for state, others in zip(baseline, rounded, strict=True)
        ]
        model = NoiseModel(controls, surveys)
        for mode in KINDS:
            pairs = enumerate(zip(baseline, states(top / "None" / mode / folder.name), strict=True))
            results = [comparer.compare(*pair, noise=model.in_round(i)) for i, pair in pairs]
            rounds = [PlainRound(i + 1, x.findings, None) for i, x in enumerate(results)]
            diagnosis = diagnose(rounds, ranks=3)
            found[folder.name, mode] = all(x.passed for x in results), diagnosis.kind
            print(folder.name, mode, *found[folder.name, mode], diagnosis.evidence)
    return found


def test_nearly_all_get_their_kind(judged):
    wrong = {case: kind for case, (_, kind) in judged.items() if kind != KINDS[case[1]]}
    assert len(judged) == 42
    assert len(wrong) <= 3, wrong


def test_hardly_a_fault_passes(judged):
    passing = [case for case, (passes, _) in judged.items() if passes and case[1] != "harmless"]
    assert len(passing) <= 2, passing
    assert [solver for solver, mode in passing if mode == "fault"] == []


def test_the_sound_ones_pass(judged):
    failing = [case for case, (passes, _) in judged.items() if not passes and case[1] == "harmless"]
    assert len(failing) <= 1, failing
