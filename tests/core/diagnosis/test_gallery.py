"""Real computations whose faults are known. `pytest -s` prints the table in docs/diagnosis.md."""

import subprocess
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from computations import (
    adaptive,
    cg,
    deposit,
    heat,
    lorenz,
    modes,
    particles,
    power_iteration,
    sampler,
)
from helpers import ROOT, needs

import reprokit
from reprokit.audit.compare.summary import summarise
from reprokit.audit.outputs.rounds import Round
from reprokit.audit.verdict.diagnosis import explain
from reprokit.core.result import Result
from reprokit.report.results import ComparisonResult, ComparisonSides

single = partial(heat, dtype=np.float32)
long_lorenz = partial(lorenz, rounds=40)


@dataclass(frozen=True)
class Case:
    kind: str
    round: int | None
    program: object
    reference: dict
    candidate: dict
    where: str = ""
    replay: bool = False


def harmless(program, reference=None, kind="rounding", replay=False, **candidate):
    return Case(kind, None, program, reference or {}, candidate, replay=replay)


def fault(round, program, kind="jump", where="", replay=False, **candidate):
    return Case(kind, round, program, {}, candidate, where, replay)


HARMLESS = {
    "heat, summation order": harmless(heat, ranks=3),
    "heat in float32, summation order": harmless(single, ranks=3),
    "sampler, summation order": harmless(sampler, ranks=5),
    "Lorenz, terms expanded": harmless(lorenz, order="expanded"),
    "Lorenz, FMA": harmless(lorenz, order="fma"),
    "Lorenz, FMA, until the runs part": harmless(long_lorenz, order="fma"),
    "Lorenz, FMA, replayed": harmless(long_lorenz, order="fma", replay=True),
    "CG on 2 ranks": harmless(cg, ranks=2),
    "CG on 7 ranks": harmless(cg, ranks=7),
    "OpenBLAS threads": harmless(
        partial(power_iteration, dtype=np.float64), {"threads": 1}, threads=2
    ),
    "OpenBLAS threads, float32": harmless(
        partial(power_iteration, dtype=np.float32), {"threads": 1}, threads=2
    ),
    "eigenvectors from another driver": harmless(modes, {"driver": "ev"}, "sign", driver="evr"),
    "particles in the ranks' order": harmless(particles, kind="reordered", ranks=3),
}
SEAMS = "the seams between the ranks' blocks"
FAULTS = {
    "stale halo": fault(1, heat, where=SEAMS, ranks=2, fault="stale halo"),
    "stale halo, late": fault(6, heat, where=SEAMS, ranks=3, fault="stale halo", since=6),
    "stale halo in float32": fault(4, single, where=SEAMS, ranks=2, fault="stale halo", since=4),
    "float32 temporary": fault(1, heat, ranks=2, fault="float32"),
    "float32 temporary, late": fault(5, heat, ranks=2, fault="float32", since=5),
    "constant off by 1e-3": fault(1, heat, ranks=2, fault="constant", size=1e-3),
    "constant off by 1e-6, late": fault(5, heat, ranks=2, fault="constant", size=1e-6, since=5),
    "constant off by 1e-9": fault(1, heat, ranks=2, fault="constant", size=1e-9),
    "constant off by 1e-9, late": fault(5, heat, ranks=2, fault="constant", size=1e-9, since=5),
    "constant off by 1e-3 in float32": fault(1, single, ranks=2, fault="constant", size=1e-3),
    "uninitialised cell": fault(3, heat, ranks=2, fault="uninitialised", since=3),
    "uninitialised cell of 1e-9": fault(
        3, heat, ranks=2, fault="uninitialised", since=3, size=1e-9
    ),
    "uninitialised cell of NaN": fault(
        3, heat, "nonfinite", ranks=2, fault="uninitialised", since=3, size=np.nan
    ),
    "stream per rank": fault(1, sampler, ranks=2, streams="rank"),
    "stream per rank, late": fault(4, sampler, ranks=3, streams="rank", since=4),
    "stream seeded by the clock": fault(2, sampler, "nondeterministic", streams="clock", since=2),
    "race": fault(1, deposit, "nondeterministic", threads=4),
    "Lorenz, constant off by 1e-9": fault(1, lorenz, order="fma", rho=28 + 28e-9),
    "Lorenz, constant off by 1e-9, late": fault(4, lorenz, order="fma", rho=28 + 28e-9, since=4),
    "Lorenz, float32 temporary, late": fault(4, lorenz, order="fma", narrow=True, since=4),
    "Lorenz, constant off by 1e-9 after the runs part, replayed": fault(
        38, long_lorenz, order="fma", rho=28 + 28e-9, since=38, replay=True
    ),
    "CG, float32 dot product": fault(1, cg, ranks=2, narrow=True),
    "particles lost at a seam": fault(3, particles, "structure", lose=True),
    "time step without a reduction": fault(4, adaptive, "structure", ranks=2),
}
GALLERY = HARMLESS | FAULTS


def compared(reference, candidate, varies, against, **rules):
    rounds = {
        Round.parse(str(round)): reprokit.diff(*pair, **rules)
        for round, pair in enumerate(zip(reference, candidate, strict=True), 1)
    }
    sides = ComparisonSides(varies=varies, against=against)
    return ComparisonResult.of(sides, summarise(Result([], []), rounds, {}))


@cache
def diagnosis(name):
    """As an audit makes it: with a repeat of the candidate."""
    case = GALLERY[name]
    reference = list(case.program(**case.reference))
    settings = case.candidate | ({"starts": reference} if case.replay else {})
    candidate, again = (list(case.program(**settings)) for _ in range(2))
    found = compared(reference, candidate, {"v": 2}, {})
    found = replace(found, free_rounds=[] if case.replay else None)
    repeat = compared(candidate, again, {"v": 2, "repeat": 2}, {"v": 2})
    return explain(found, settings.get("ranks", 1), [found, repeat]).to_json()


@pytest.mark.parametrize("name", GALLERY)
def test_it_gets_its_kind_or_none(name):
    case, found = GALLERY[name], diagnosis(name)
    print(f"\n| {name} | {found['kind']} | {found['round']} | {found['evidence']}")
    # Where OpenBLAS or libm round alike both ways, there is nothing to explain.
    assert found["kind"] in (case.kind, "unknown", *["identical"] * (name in HARMLESS))
    if name in FAULTS:
        assert found["round"] == case.round
        assert case.where in found["evidence"]


def test_nine_in_ten_get_their_kind():
    right = [name for name, case in GALLERY.items() if diagnosis(name)["kind"] == case.kind]
    assert len(right) >= 0.9 * len(GALLERY), GALLERY.keys() - right


def test_chaos_is_given_its_rate_and_its_horizon():
    found = diagnosis("Lorenz, FMA, until the runs part")
    # Lorenz's largest Lyapunov exponent is 0.906, and a round lasts 1.5.
    assert np.log(found["rate"]) / 1.5 == pytest.approx(0.906, rel=0.25)
    assert 18 < found["horizon"] < 35
    assert "rules" not in found


@pytest.mark.parametrize("name", ["heat, summation order", "Lorenz, FMA"])
def test_the_suggested_rules_pass_with_their_margin_and_no_more(name):
    case = GALLERY[name]
    pairs = list(zip(case.program(), case.program(**case.candidate), strict=True))

    def passes(factor):
        rules = [
            {"match": rule["match"], "scaled": rule["scaled"] * factor}
            for rule in diagnosis(name)["rules"]
        ]
        return all(reprokit.diff(*pair, rules=rules).passed for pair in pairs)

    assert (passes(1 / 10), passes(1 / 12)) == (True, False)


def test_reordered_rows_are_given_their_key():
    assert "`key: id`" in diagnosis("particles in the ranks' order")["advice"]


def melt(folder, ranks, *options):
    folder.mkdir()
    (folder / "fcc.data").symlink_to(ROOT / "examples/lammps/fcc.data")
    command = ["mpiexec.openmpi", "--oversubscribe", "-n", str(ranks), "lmp", *options]
    deck = ["-in", ROOT / "examples/lammps/in.melt"]
    subprocess.run([*command, *deck], cwd=folder, check=True, capture_output=True)
    dumps = sorted(folder.glob("dump.*"), key=lambda path: int(path.name.split(".")[1]))
    return list(map(Path, dumps))


@needs("lmp", "mpiexec.openmpi")
@pytest.mark.parametrize(
    ("options", "rules", "kind", "step"),
    [
        ("-var until 1400", {"key": "id"}, "rounding", 0),
        ("-var loop local", {"key": "id"}, "jump", 0),
        ("-var heat 300", {"key": "id"}, "jump", 400),
        ("-var until 100", {}, "reordered", 0),
    ],
)
@pytest.mark.slow
def test_lammps(tmp_path, options, rules, kind, step):
    sides = (melt(tmp_path / str(ranks), ranks, *options.split()) for ranks in (1, 2))
    found = explain(compared(*sides, {"ranks": 2}, {}, **rules), 2, []).to_json()
    print(f"\n| LAMMPS {options} | {found['kind']} | {found['round']} | {found['evidence']}")
    assert (found["kind"], 100 * (found["round"] - 1)) == (kind, step)
