"""Empty cells, strings and tolerances in files of printed numbers."""

import json

import numpy as np
import pytest
from formats.written import differ, refusal, write
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit
from reprokit.core.numerics.kernel import measure
from reprokit.core.rules import Settings


def test_a_quoted_empty_cell_is_a_missing_value(tmp_path):
    diff = differ(tmp_path, ".csv")
    assert diff('e\n1.5\n""\n2.5\n', "e\n1.5\nNA\n2.5\n").verdict == "identical"
    assert reasons(diff('e\n1.5\n""\n2.5\n', 'e\n1.5\n2.5\n""\n')) == {"e": "mask"}
    assert reasons(diff('e\n1.5\n""\n', "e\n1.5\n")) == {"e": "shape"}


@pytest.mark.parametrize(
    ("header", "first", "last", "empty"),
    [
        ("a,b\n", "1.5,2.5\n", "3.5,4.5\n", ",\n"),
        ("a,b\n", "1.5,2.5\n", "3.5,4.5\n", '"",""\n'),
        ("a\tb\n", "1.5\t2.5\n", "3.5\t4.5\n", "\t\n"),
    ],
)
def test_a_row_of_empty_cells_on_one_side_is_an_error(tmp_path, header, first, last, empty):
    diff = differ(tmp_path, ".csv")
    plain, inside = header + first + last, header + first + empty + last
    message = refusal(diff(plain, inside))
    assert "line 3 of the candidate" in message
    assert "missing values, or a spreadsheet's blank row" in message
    assert "line 2 of the reference" in refusal(diff(header + empty + first + last, inside))
    assert refusal(diff(inside, header + first + empty * 2 + last))
    assert refusal(diff(plain, inside, only="a", key="a"))
    assert diff(inside).verdict == "identical"
    assert diff(plain, empty + plain + empty * 2).verdict == "identical"
    assert diff(plain, inside, ignore_lines=r'^[,"\s]*$').verdict == "identical"
    assert reasons(diff(inside, inside.replace("3.5", "3.6"))) == {"a": "values"}


def test_blank_lines_in_one_column_may_be_added_but_not_moved(tmp_path):
    diff = differ(tmp_path, ".csv")
    result = diff("a\n1.5\n2.5\n3.5\n", "a\n1.5\n\n2.5\n3.5\n\n")
    assert (result.verdict, sole(result).message) == ("identical", "1 row with nothing in any cell")
    assert "missing values" in refusal(diff("a\n1.5\n\n2.5\n3.5\n", "a\n1.5\n2.5\n\n3.5\n"))


def test_a_row_of_empty_cells_far_down_a_table(tmp_path):
    rows = [f"{i}.5,2.5\n" for i in range(2000)]
    sides = ("a,b\n" + "".join([*rows[:i], ",\n", *rows[i:]]) for i in (1500, 1501))
    assert "line 1502 of the reference" in refusal(differ(tmp_path, ".csv")(*sides))


@pytest.mark.parametrize(
    "text",
    [
        "gene\tA\tB\ng1\t{}\n",
        "gene\tA\tB\ng0\t1\t2\ng1\t{}\ng2\t3\t4\n",
        "1\t{}\n2\t3\t4\n",
        "name\tnote\tA\tB\nx\tnot known yet\t{}",
        "n\tA\tB\n" + "1\t2\t3\n" * 100 + "4\t{}\n" + "1\t2\t3\n" * 100,
    ],
)
def test_an_empty_cell_between_tabs_keeps_its_column(tmp_path, text):
    diff = differ(tmp_path, ".txt")
    assert diff(text.format("\t7"), text.format("7\t")).verdict == "different"
    result = diff(text.format("\t7"), text.format(" \t 7"))
    assert (result.verdict, result.warnings) == ("identical", [])


def test_an_empty_cell_between_tabs_is_masked_in_its_table(tmp_path):
    text = "n\tA\tB\n1\t2\t3\n4\t{}\t6\n7\t8\t9\n"
    finding = sole(differ(tmp_path, ".txt")(text.format(""), text.format(5)))
    assert (finding.path, finding.reason, finding.worst[0].label) == ("A", "mask", "line 3")


@pytest.mark.parametrize(
    "text",
    ["\tenergy 1.5\n\tforce 2.5\n", "dt\t\t1.5\nlonger name\t2.5\n", "a\tb\n1\t\t2\t\n3\t\t4\t\n"],
)
def test_tabs_that_only_align_are_padding(tmp_path, text):
    assert differ(tmp_path, ".txt")(text, text.replace("\t", "  ")).verdict == "identical"


@pytest.mark.parametrize("suffix", [".jsonl", ".ndjson"])
@pytest.mark.parametrize(
    "strings", [("3.1", "3.10"), ("007", "7"), ("a b", "a  b"), ('say "1e3"', 'say "1000.0"')]
)
def test_strings_in_json_lines_match_as_written(tmp_path, suffix, strings):
    def lines(string, loss=0.5):
        return f'{{"step": 1}}\n{json.dumps({"v": string, "loss": loss})}\n'

    diff = differ(tmp_path, suffix)
    assert sole(diff(*map(lines, strings), atol=1)).worst[0].label == "line 2"
    assert diff(lines(strings[0]), lines(strings[0], 0.6), atol=1).verdict == "close"


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "norm {}\n"),
        (".txt", "step norm\n" + "1 {0}\n" * 100),
        (".csv", "norm,n\n{},1\nNA,2\n"),
        (".csv", "norm\n{}\n0.1234567890123456789012345\n"),
        (".json", '{{"norm": {0}, "all": [{0}, 1.5]}}'),
        (".yaml", "norm: {}\n"),
    ],
)
def test_printed_numbers_exactly_one_tolerance_apart_pass(tmp_path, suffix, text):
    def verdict(one, other, **limit):
        return differ(tmp_path, suffix)(text.format(one), text.format(other), **limit).verdict

    assert verdict("0.007812", "0.007813", atol=1e-6) == "close"
    assert verdict("0.007812", "0.007814", atol=1e-6) == "different"
    assert verdict("0.007812", "0.00781300000000001", atol=1e-6) == "different"
    assert verdict("1.0", "0.99", rtol=0.01) == "close"
    assert verdict("1.0", "0.989999999999999", rtol=0.01) == "different"
    assert verdict("0.007812", "0.007813", atol=1e-6, bitwise=True) == "different"


def test_binary_numbers_are_judged_as_they_are(tmp_path):
    one, other = np.array([0.007812]), np.array([0.007813])
    assert reprokit.diff(one, other, atol=1e-6).verdict == "different"
    printed = write(tmp_path, "[0.007812]", ".json")
    assert reprokit.diff(printed, other, atol=1e-6).verdict == "different"


@given(st.integers(-(10**13), 10**13), st.integers(1, 40), st.integers(1, 9), st.integers(-1, 1))
def test_the_last_printed_digit_decides(digits, places, allowed, excess):
    r, c, atol = (float(f"{n}e-{places}") for n in (digits, digits + allowed + excess, allowed))
    found = measure(np.array([r]), np.array([c]), Settings(atol=atol), printed=True)
    assert found.mismatches == (excess > 0)


def test_zeros_after_the_smallest_float_do_not_count(tmp_path):
    assert differ(tmp_path, ".json")("[5e-324]", "[5.0e-324]").verdict == "identical"
