"""`diff` with controls that exist already."""

import numpy as np
import pytest
from helpers import check_result, reasons, sole
from projects import Project

import reprokit

SIZES = np.geomspace(1e-6, 1e9, 600)


def noisy(values, seed, share=1e-10):
    return values * (1 + share * np.random.default_rng(seed).uniform(-1, 1, np.shape(values)))


def judged(candidate, reference=SIZES, controls=None, **options):
    controls = controls or [noisy(reference, 1), noisy(reference, 2)]
    return reprokit.diff(reference, candidate, controls=controls, **{"noise": True} | options)


def test_what_is_within_the_noise_passes_and_says_how_far():
    finding = sole(judged(noisy(SIZES, 3)))
    assert (finding.verdict, finding.noise.status) == ("close", "measured")
    assert 0 < finding.noise.times < 2
    assert "its own noise" in finding.message


@pytest.mark.parametrize("index", [0, 300, 599])
def test_a_fault_is_seen_in_values_of_any_size(index):
    candidate = noisy(SIZES, 3)
    candidate[index] *= 1 + 1e-5
    finding = sole(judged(candidate))
    assert (finding.verdict, finding.mismatches) == ("different", 1)
    assert finding.worst[0].index == (index,)


def test_the_factor_says_how_many_times_the_noise():
    ones = np.ones(100)
    verdicts = [judged(noisy(ones, 3, 5e-9), ones, noise=x).verdict for x in (True, 100)]
    assert verdicts == ["different", "close"]


def test_the_noise_of_one_variable_does_not_excuse_another():
    def state(seed, share):
        return {"loud": noisy(np.ones(50), seed, 1e-6), "quiet": noisy(np.ones(50), seed, share)}

    result = judged(state(3, 1e-7), state(0, 0), [state(1, 1e-14)])
    assert reasons(result) == {"quiet": "values"}


@pytest.mark.parametrize(
    "control",
    [SIZES.copy(), noisy(SIZES, 1)[1:], np.where(SIZES > 1, np.nan, noisy(SIZES, 1)), {"u": SIZES}],
    ids=["no effect", "another shape", "NaN", "another kind"],
)
def test_a_control_of_no_use_gives_no_tolerance(control):
    result = judged(noisy(SIZES, 3, 1e-15), controls=[control])
    assert result.verdict == "different"
    assert "`noise` gives it no tolerance" in sole(result).message
    assert any("the control 1 gives no tolerance" in warning for warning in result.warnings)


def test_noise_that_has_swallowed_a_variable_is_an_error():
    reference, control, candidate = np.random.default_rng(0).normal(size=(3, 100))
    finding = sole(judged(candidate, reference, [control]))
    assert (finding.verdict, finding.reason) == ("error", "swallowed")
    assert "replay" in finding.message


def test_a_residual_passes_while_it_stays_of_its_size():
    def state(seed, size=1e-15):
        return {"u": noisy(SIZES, seed), "div": size * np.random.default_rng(seed).normal(size=50)}

    assert judged(state(3), state(0), [state(1)]).verdict == "close"
    assert reasons(judged(state(3, 1e-9), state(0), [state(1)])) == {"div": "values"}


@pytest.mark.parametrize(
    ("fault", "options"),
    [({"n": 8}, {}), ({"u": np.full(600, np.nan)}, {}), ({}, {"bitwise": True})],
    ids=["integer", "NaN", "bitwise"],
)
def test_what_no_noise_excuses(fault, options):
    control, candidate = {"n": 8, "u": noisy(SIZES, 1)}, {"n": 7, "u": noisy(SIZES, 3)}
    assert judged(candidate, {"n": 7, "u": SIZES}, [control]).passed
    result = judged(candidate | fault, {"n": 7, "u": SIZES}, [control], **options)
    assert result.verdict == "different"


def test_without_the_rule_controls_only_explain():
    result = judged(noisy(SIZES, 3), noise=False).diagnosed()
    assert (result.verdict, result.diagnosis.kind) == ("different", "harmless")


def test_controls_are_aligned_as_the_candidate_is():
    def rows(seed):
        order = np.random.default_rng(seed).permutation(600)
        return {"id": order, "x": noisy(SIZES, seed)[order]}

    assert judged(rows(3), rows(0), [rows(1)], key="id").verdict == "close"
    faulty = rows(3)
    faulty["x"][5] *= 1.001
    assert reasons(judged(faulty, rows(0), [rows(1)], key="id")) == {"x": "values"}


def test_each_number_of_a_log_has_its_own_noise(tmp_path):
    def log(name, seed, loud=1e-6, quiet=1e-13):
        pairs = zip(*(noisy(np.ones(20), seed, x).tolist() for x in (loud, quiet)), strict=True)
        (tmp_path / name).write_text("".join(f"flux {x!r}\nmass {y!r} kg\n" for x, y in pairs))
        return tmp_path / name

    reference, controls = log("r", 0), [log("k", 1)]
    assert judged(log("c", 3), reference, controls).verdict == "close"
    finding = sole(judged(log("c", 3, quiet=1e-8), reference, controls))
    assert (finding.verdict, finding.worst[0].line[:4]) == ("different", "mass")


def test_any_number_of_threads_gives_the_same_result():
    large = np.resize(SIZES, 1_200_000)
    candidate, controls = noisy(large, 3), [noisy(large, 1)]
    candidate[1_000_001] *= 1.001
    one, other = (judged(candidate, large, controls, jobs=n).to_json() for n in (1, 3))
    assert one == other
    assert one["findings"][0]["worst"][0]["index"] == [1_000_001]


@pytest.mark.parametrize(
    ("controls", "said"),
    [([], "needs control runs"), (["nowhere.npy"], "does not exist"), (SIZES, "must be a list")],
)
def test_controls_that_cannot_be_used_are_refused(controls, said):
    with pytest.raises(reprokit.UsageError, match=said):
        reprokit.diff(SIZES, SIZES, controls=controls, noise=True)


def test_the_command_takes_controls_but_not_the_candidate_as_one(tmp_path):
    project = Project(tmp_path)
    for seed, name in enumerate("rkc"):
        np.save(project / f"{name}.npy", noisy(SIZES, seed))
    line = ["reprokit", "diff", "r.npy", "c.npy", "--noise", "true", "--control"]
    assert project.run(*line, "k.npy", "--json", "out.json") == 0
    assert check_result(project / "out.json")["diagnosis"]["control"] == "k.npy"
    assert project.run(*line, "./c.npy") == 2
    assert "would count as noise" in project.last.stderr


def test_one_noisy_variable_among_many_does_not_loosen_the_fixed_rules_of_all():
    def state(seed):
        return {f"u{i}": noisy(np.ones(50), seed, 1e-13 if i else 1e-5) for i in range(12)}

    diagnosis = judged(state(3), state(0), [state(1)]).diagnosed().diagnosis
    rules = diagnosis.to_json()["rules"]
    assert reprokit.diff(state(0), state(3), rules=rules).passed
    faulty = state(3) | {"u5": state(3)["u5"] * (1 + 1e-9)}
    assert reasons(reprokit.diff(state(0), faulty, rules=rules)) == {"u5": "values"}


@pytest.mark.parametrize(
    ("mass", "verdict"),
    [("100000.1", "close"), ("99999.0", "different"), ("100001.0", "different")],
)
def test_a_last_printed_digit_may_flip_but_no_particle_is_lost(tmp_path, mass, verdict):
    for name, energy, total in (("r", 1, "100000.0"), ("c", 1, mass), ("k", 1 + 7e-12, "100000.0")):
        (tmp_path / f"{name}.log").write_text(f"energy {energy:.15f}\ntotal mass is {total}\n")
    result = judged(tmp_path / "c.log", tmp_path / "r.log", [tmp_path / "k.log"])
    assert result.verdict == verdict
