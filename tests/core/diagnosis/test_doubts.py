"""Numbers whose scale or printed digits could make a fault look like rounding."""

import numpy as np
import pytest

import reprokit
from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.diagnosis.rounds import PlainRound

FIELD = np.random.default_rng(0).uniform(1, 2, 50)
NOISY = np.nextafter(FIELD, 3)


def kind(reference, candidate):
    return reprokit.diff(reference, candidate).diagnosed().diagnosis.kind


def texts(folder, *contents):
    for side, content in zip("rc", contents, strict=True):
        (folder / side).write_text(content)
    return folder / "r", folder / "c"


@pytest.mark.parametrize(("reference", "expected"), [(np.float32, "rounding"), (float, "jump")])
def test_single_precision_is_known_in_text_that_prints_more_digits(tmp_path, reference, expected):
    np.savetxt(tmp_path / "r", FIELD.astype(reference), "%.15g")
    np.savetxt(tmp_path / "c", np.nextafter(FIELD.astype(np.float32), 2), "%.15g")
    assert kind(tmp_path / "r", tmp_path / "c") == expected


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        ("dt = 0.1", "dt = 0.2", "unknown"),
        ("101.1\n102.4\n103.3\n104.7", "101.2\n102.5\n103.4\n104.8", "unknown"),
        ("101.1\n102.4\n103.3\n104.7", "101.1\n102.5\n103.3\n104.7", "rounding"),
        ("x\n1.23456e+06\n1.23456e-03", "x\n1.23456e+06\n2.46912e-03", "unknown"),
        ("x\n1.23456e+00\n1.23456e-16", "x\n1.23456e+00\n2.46912e-16", "rounding"),
    ],
)
def test_printed_numbers(tmp_path, reference, candidate, expected):
    assert kind(*texts(tmp_path, reference, candidate)) == expected


@pytest.mark.parametrize(("field", "expected"), [(NOISY, "rounding"), (1.5 * FIELD, "unknown")])
def test_beside_a_fill_value(field, expected):
    assert kind(np.append(FIELD, 1e20), np.append(field, 1e20)) == expected


def test_a_short_number_does_not_hide_a_later_jump(tmp_path):
    flip = reprokit.diff(*texts(tmp_path, "residual 3.1e-15", "residual 3.2e-15"))
    fields = (reprokit.diff({"u": FIELD}, {"u": u}) for u in (NOISY, NOISY, 1.5 * FIELD))
    found = diagnose([PlainRound(i, (flip + u).findings) for i, u in enumerate(fields)])
    assert (found.kind, found.round) == ("jump", 2)


def of_logs(tmp_path, reference, candidate, ranks=1):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for path, text in zip(paths, (reference, candidate), strict=True):
        path.write_text(text)
    findings = reprokit.diff(*paths).findings
    return diagnose([PlainRound(None, findings)], ranks=ranks)


@pytest.mark.parametrize(("power", "kind"), [("e-14", "unknown"), ("e-3", "jump")])
def test_a_residual_in_a_log_is_named_and_is_no_proof_of_a_bug(tmp_path, power, kind):
    log = "energy = -15.83366710293847{}\nerror = 4.823319{}1234567" + power + "\n"
    found = of_logs(tmp_path, log.format(1, 723), log.format(9, 689))
    assert (found.kind, "at line 2: " in found.evidence) == (kind, True)


def test_a_log_that_names_its_ranks(tmp_path):
    found = of_logs(tmp_path, "<ndiag>1</ndiag>\n", "<ndiag>4</ndiag>\n", ranks=4)
    assert (found.kind, 'in "<ndiag>1</ndiag>"' in found.evidence) == ("structure", True)
