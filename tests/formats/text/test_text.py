import io
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from formats.written import differ, peak_memory, refusal, write
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit
from reprokit.formats.text import numerals

DUMP = """ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
3
ITEM: BOX BOUNDS pp pp pp
0.0 9.5
0.0 9.5
0.0 9.5
ITEM: ATOMS id element x vx
"""
ATOMS = ["1 Ar 0.5 -1.25\n", "2 Ne 1.5 2.75\n", "3 Ar 2.5 0.125\n"]
THERMO = ["Step Temp Press\n", *(f"{step}00 {step}.5 -{step}.25\n" for step in range(1, 9))]
LOG = [f"iteration {i}: residual = {0.5**i:.6e}\n" for i in range(30)]


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".txt")


def inserted(lines, position, line):
    return "".join([*lines[:position], line, *lines[position:]])


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("e=1.0D+05", "e=100000.0"),
        ("x 3.14-114", "x 3.14e-114"),
        ("x -0.314+101", "x -3.14E100"),
        ("-1.50E+00-2.50E+00", "-1.5 -2.5"),
        ("1.50E+002.50E+013.50E+00", "1.5 25.0 3.5"),
        ("T =   9.5 K", "T =9.50\tK  "),
        ("x NaN Infinity -inf", "x nan inf -Inf"),
        ("a\n\n\nb", "a\r\nb\r\n"),
    ],
)
def test_spelling_and_padding_do_not_count(diff, reference, candidate):
    assert diff(reference, candidate).verdict == "identical"


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("converged 1.0", "diverged 1.0"),
        ("a b", "ab"),
        ("e = 1.0", "e = NaN"),
        ("e = 1.0", "e = *****"),
        ("e = NaN", "e = *****"),
        ("e = inf", "e = -inf"),
        ("e = 1.0", "e = 1.0 2.0"),
        ("steps 1000", "steps 1001"),
        ("id 9007199254740992", "id 9007199254740993"),
        ("version 1.10.1", "version 1.11.1"),
        ("from 1.5-100 Hz", "from 1.5-200 Hz"),
        ("from 12.25-100 Hz", "from 12.25-200 Hz"),
        ("x " + "1" * 5000, "x " + "1" * 4999 + "2"),
        ("one\ntwo", "two\none"),
        ("WARNING: odd\nx\n1\n2\n", "x\nWARNING: odd\n1\n2\n"),
        ("", "word"),
    ],
    ids=lambda text: text[:20],
)
def test_no_tolerance_excuses(diff, reference, candidate):
    assert diff(reference, candidate, rtol=0.5, atol=1e9).verdict == "different"


def test_a_number_is_judged_and_found_by_its_line(diff):
    sides = "start\n\ne = 1.0, p = 2.0\n", "start\ne = 1.0, p = 2.001\n"
    assert diff(*sides, rtol=1e-3).verdict == "close"
    finding = sole(diff(*sides, rtol=1e-4))
    assert (finding.path, finding.worst[0].label) == ("text", "line 3 against 2, number 2")


@pytest.mark.parametrize("rule", ["scaled", "l2", "log_energy_ratio"])
@pytest.mark.parametrize("title", ["", "Final results\n", "# Final results\n"])
def test_a_large_number_does_not_excuse_another(diff, rule, title):
    sides = (f"{title}energy 1e9\nresidual {value}\n" for value in ("1e-9", "1e-3"))
    assert diff(*sides, **{rule: 1e-6}).verdict == "different"


def test_a_dump_has_named_columns(diff):
    reference = DUMP + "".join(ATOMS)
    finding = sole(diff(reference, reference.replace("2.75", "2.5")))
    assert (finding.path, finding.max_abs_index) == ("vx", (1,))
    assert finding.worst[0].label == "line 11"
    assert reasons(diff(reference, reference.replace("Ne", "Xe"))) == {"element": "values"}
    assert reasons(diff(reference, reference.replace("9.5", "9"))) == {"table 1/column 2": "values"}


def test_rows_are_matched_on_a_key(diff):
    reference, shuffled = DUMP + "".join(ATOMS), DUMP + "".join(ATOMS[::-1])
    assert diff(reference, shuffled).verdict == "different"
    assert diff(reference * 2, shuffled * 2, key="id").verdict == "identical"
    finding = sole(diff(reference, shuffled.replace("0.125", "0.25"), key="id"))
    assert finding.worst[0].label == "id=3, line 12"


@pytest.mark.parametrize(
    "header", ["t u", "# t u", "%  t\tu", "t u\n---- --", "t u\nWARNING: dt is large"]
)
def test_headers_name_columns(diff, header):
    result = diff(f"{header}\n0 1.5\n1 2.5\n", f"{header}\n0 1.5\n1 3.5\n")
    assert reasons(result) == {"u": "values"}


def test_a_table_meets_other_formats(tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 2))
    np.savetxt(tmp_path / "a.dat", values, header="x y")
    result = reprokit.diff(tmp_path / "a.dat", {"x": values[:, 0], "y": values[:, 1]})
    assert result.verdict == "identical"


def test_stars_in_a_table_are_cells_with_no_value(diff):
    reference = "".join(THERMO)
    overflowed = reference.replace("300 3.5", "300********")
    finding = sole(diff(reference, overflowed, atol=1e99))
    assert (finding.path, finding.reason, finding.worst[0].label) == ("Temp", "mask", "line 4")
    assert diff(reference.replace("3.5", "nan"), overflowed).verdict == "different"
    assert "line 4 has stars" in diff(overflowed).warnings[0]


@pytest.mark.parametrize("line", ["WARNING: 3 atoms lost\n", "rebuilding lists\n", "a b c\n"])
@pytest.mark.parametrize("lines", [LOG, THERMO, THERMO[1:]], ids=["log", "named", "unnamed"])
def test_an_added_line_is_the_only_difference(diff, lines, line):
    end = "done\n"
    finding = sole(diff("".join(lines) + end, inserted(lines, 4, line) + end))
    assert (finding.path, finding.mismatches) == ("text", 1)
    assert finding.worst[0].label == "line 5 of the candidate"


def test_a_line_added_among_its_like_is_the_only_difference(diff):
    finding = sole(diff("".join(LOG), inserted(LOG, 4, "iteration 3: residual = 7.0\n")))
    assert (finding.mismatches, finding.worst[0].label) == (1, "line 5 of the candidate")


def test_where_a_line_stands_in_a_table_counts(diff):
    sides = (inserted(THERMO, position, "WARNING: lost atoms\n") for position in (3, 4))
    assert reasons(diff(*sides)) == {"text": "text"}


@pytest.mark.parametrize("between", ["The forces on all atoms are:", "# forces", "n fx"])
def test_two_tables_are_not_taken_for_one(diff, between):
    sides = (f"n x\n1 1e9\n2 2e9\n{between}\n1 1e-3\n2 {force}\n" for force in ("1e-3", "5e-3"))
    assert sole(diff(*sides, scaled=1e-6)).path.startswith("table 2/")


def test_an_added_row_is_a_difference_of_shape(diff):
    assert set(reasons(diff("".join(THERMO), "".join(THERMO[:-1]))).values()) == {"shape"}


def test_ignored_lines_are_listed(diff):
    result = diff("E 1.5\nWall time 3 s\n", "E 1.5\nWall time 9 s\n", ignore_lines="^Wall")
    assert result.verdict == "identical"
    assert "1 line set aside" in sole(result).message
    assert diff("a\n", "b\n", ignore_lines=".").verdict == "error"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_how_it_was_saved_does_not_count(diff, encoding, ending):
    text = "Température moyenne (€) du premier essai\n" + "".join(THERMO)
    assert diff(text, text.replace("\n", ending).encode(encoding)).verdict == "identical"


def test_composed_accents_equal_precomposed_ones(diff):
    assert diff("caf\xe9 1.5", "cafe\u0301 1.5").verdict == "identical"


def test_a_few_zero_bytes_leave_it_text(diff):
    sides = (f"{''.join(LOG)}name: \0\0\0\0 e = {e}\n" for e in (1.0, 1.001))
    assert diff(*sides, rtol=0.01).verdict == "close"


def test_binary_data_after_a_long_header_is_compared_as_bytes(diff):
    sides = [b"a long header\n" * 1000 + bytes([1, blank, 2]) for blank in (9, 32)]
    assert sole(diff(*sides)).worst[0].index == (14_001,)


def test_a_file_cut_short_is_an_error(diff):
    assert "middle of a row, at line 9" in refusal(diff("".join(THERMO)[:-8]))
    assert "at line 3" in refusal(diff("1 2 3\n4 5 6\n7 8", unordered=True))
    assert "cut short" in refusal(diff("".join(THERMO).encode("utf-16")[:-1]))


def test_a_line_too_long_is_refused(diff):
    assert "reader: bytes" in refusal(diff("a" * (1 << 24) + "a\n"))


def test_rows_past_the_limits_are_still_compared(diff, monkeypatch):
    monkeypatch.setattr("reprokit.formats.text.logs.MOST_TABLES", 1)
    monkeypatch.setattr("reprokit.formats.text.log_rows.MOST_COLUMNS", 2)
    text = "a b\n1 2\nc d\n3 4\ne f g\n5 6 7\n"
    for number in "47":
        assert reasons(diff(text, text.replace(number, "9"))) == {"text": "values"}


def test_pieces_of_a_column_join_up(diff, monkeypatch):
    monkeypatch.setattr("reprokit.formats.text.table.CHARACTERS_HELD", 50)
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 3)
    cells = [*range(9), "***", 2**53 + 1, 0.5, *range(5)]
    text = "i v\n" + "".join(f"{i} {cell}\n\n" for i, cell in enumerate(cells))
    finding = sole(diff(text, text.replace(str(2**53 + 1), str(2**53))))
    assert (finding.max_abs, finding.worst[0].label) == (1, "line 22")


@pytest.mark.parametrize("line", ["{0} {0}.5 0.25\n", "step {0} has e = {0}.5\n"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, line):
    for name in (
        "formats.text.table.CHARACTERS_HELD",
        "formats.text.prose._CHARACTERS_HELD",
        "formats.text.stretches.FIRST_BYTES",
        "formats.text.stretches.MOST_BYTES",
        "core.align.lines._CHARACTERS_HELD",
        "core.spool.IN_MEMORY",
    ):
        monkeypatch.setattr(f"reprokit.{name}", 5000)
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 200)

    def peak(count):
        path = write(tmp_path, "".join(map(line.format, range(count))), ".txt")
        result, size = peak_memory(reprokit.diff, path, path)
        assert result.verdict == "identical"
        return size

    peak(10)
    assert peak(4800) < 1.7 * peak(1200)


@given(st.floats(), st.sampled_from(["{!r}", "{:.17g}", "{:.18e}", "{:.30E}", "{:+.16e}"]))
def test_a_printed_double_reads_back(value, style):
    token = style.format(value)
    for found in (numerals.parse(token), numerals.parse_column([token, "0.5"])[0][0]):
        assert float(found) == value or (np.isnan(value) and np.isnan(found))
    assert numerals.IN_TEXT.findall(f"x={token},") == [token]


@given(st.integers(10**20, 10**30), st.integers(-500, 500))
def test_long_numbers_stay_apart(digits, exponent):
    one, other = (numerals.parse(f"{n}e{exponent}") for n in (digits, digits + 1))
    assert Decimal(one) != Decimal(other)


TOKENS = st.sampled_from(["1", "2", "-3.5", "4e2", "nan", "***", "a", "b", "X:", "#", "WARNING"])
TEXTS = st.lists(st.lists(TOKENS, min_size=1, max_size=3), min_size=1, max_size=7)


@given(TEXTS, st.data())
def test_any_changed_word_or_number_is_found(lines, data):
    def spelt():
        return "".join(" ".join(line) + "\n" for line in lines)

    with tempfile.TemporaryDirectory() as folder:
        diff, before = differ(Path(folder), ".txt"), spelt()
        assert diff(before).verdict == "identical"
        line = data.draw(st.sampled_from(lines))
        line[data.draw(st.integers(0, len(line) - 1))] = data.draw(st.sampled_from(["7", "z"]))
        assert diff(before, spelt()).verdict == "different"


def test_fortran_style_columns_from_numpy(diff):
    values = np.array([[-1.5, -2.5e-3], [-3.5, -4.5e8]])
    tight, wide = io.StringIO(), io.StringIO()
    np.savetxt(tight, values, "%.3E", delimiter="")
    np.savetxt(wide, values, "%20.10f")
    assert diff(tight.getvalue().replace("E", "D"), wide.getvalue()).verdict == "identical"


@pytest.mark.parametrize("sides", [("empty", "other"), ("other", "empty")])
@pytest.mark.parametrize(
    ("text", "passes"),
    [("INFO: slow\n", True), ("INFO: slow\nfailed\n", False), ("INFO: slow\n1 2\n3 4\n", False)],
)
def test_an_empty_log_equals_one_whose_lines_are_all_set_aside(tmp_path, sides, text, passes):
    for name, log in (("empty", ""), ("other", text)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "errors.log").write_text(log)
        (tmp_path / name / "result.txt").write_text("energy 1.5\n")
    result = reprokit.diff(*(tmp_path / name for name in sides), ignore_lines="^INFO")
    assert result.passed == passes
