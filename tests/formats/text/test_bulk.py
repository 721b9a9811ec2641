"""Rows that the C extension reads, against the same rows read in Python."""

import io
import json
import struct
from decimal import Decimal
from unittest import mock

import numpy as np
import pytest
from formats.written import write
from hypothesis import given, settings
from hypothesis import strategies as st

import reprokit
from reprokit.core.numerics import extension
from reprokit.formats.text import c_numerals, c_rows, numerals
from reprokit.formats.text.table import Table

pytestmark = pytest.mark.skipif(not extension.enabled, reason="needs the C extension")


def read(token):
    """The run of a column that holds only this, or None if it is left to Python."""
    return next(c_rows.runs(io.BytesIO(f"{token}\n".encode()), 0, 1, ""), None)


def check(token):
    if (alone := c_numerals.sped_up(lambda _: None)(token)) is not None:
        assert numerals.WHOLE.fullmatch(token)
        assert repr(alone) == repr(numerals.parse(token))
    if (run := read(token)) is None:
        return False
    assert numerals.WHOLE.fullmatch(token)
    value = numerals.parse(token)
    assert not isinstance(value, Decimal)
    assert struct.pack("d", run.columns[0, 0]) == struct.pack("d", value)
    assert run.columns[0, 0] == value or value != value
    assert run.digits == [numerals.most_digits([token])]
    assert bool(run.marks[0] & c_numerals.FRACTION) == isinstance(value, float)
    return True


@settings(max_examples=max(500, settings().max_examples))
@given(
    st.from_regex(r"[-+]?[0-9]{0,20}\.?[0-9]{0,20}([eEdD][-+]?[0-9]{0,5})?", fullmatch=True)
    | st.text("0123456789.-+eEdnaif", min_size=1, max_size=8)
)
def test_a_numeral_is_read_as_python_reads_it_or_not_at_all(token):
    check(token)


@pytest.mark.parametrize("layout", ["{!r}", "{:.16e}", "{:.17e}", "{:.18e}", "{:.6E}", "{:.15g}"])
def test_printed_doubles_of_every_size_are_read(layout):
    bits = np.random.default_rng(1).integers(2**53, 2045 << 52, 4000)
    taken = [check(layout.format(value)) for value in bits.view(float).tolist()]
    assert sum(taken) > 0.99 * len(taken)


def test_ties_and_edges():
    for power in range(-330, 312):
        for digits in ("1", "1.00000000000000000", "9.999999999999999999", "2.2250738585072014"):
            check(f"{digits}e{power}")
    for whole in range(2**53 - 2, 2**53 + 6):
        for token in (f"{whole}", f"{whole}.0", f"{whole}e0", f"{whole * 10 + 1}e-1"):
            check(token)
    assert all(map(check, ["-0", "0e9999", "-0.0", "nan", "-Inf", "1.5D+03", "+.5", "5.", "007"]))
    lossy = ["0.1000000000000000001", "9007199254740993", "1e-320", "1e400", "3.14-114", "1e"]
    assert not any(map(read, lossy))


ODD_LINES = [
    *("", "# note", "WARNING: slow", "step x y", "1 2", "5 nan 1", "5 1e-400 ***", "5 2.5-3.5"),
    *("007 1.234 2", "1 word 3", "1 0.12345678901234567890123 3", '1 "2,5" 3', "1 2 3 ", "é"),
]


@settings(max_examples=max(150, settings().max_examples))
@given(
    suffix_and_gap=st.sampled_from([(".txt", " "), (".txt", "\t "), (".csv", ","), (".csv", ";")]),
    ending=st.sampled_from(["\n", "\n", "\r\n", "\r"]),
    head=st.sampled_from(["", "step x y", "\ufeffstep x y"]),
    layout=st.sampled_from(["{:.3f}", "{:.16e}", "{:g}", "{:.0f}"]),
    odd=st.dictionaries(st.integers(0, 699), st.sampled_from(ODD_LINES), max_size=3),
    fault=st.integers(0, 699),
    jobs=st.sampled_from([1, 3]),
)
@pytest.mark.slow
def test_a_file_gives_the_same_result_either_way(
    tmp_path_factory, suffix_and_gap, ending, head, layout, odd, fault, jobs
):
    (suffix, gap), folder = suffix_and_gap, tmp_path_factory.getbasetemp()
    table = np.random.default_rng(1).uniform(1, 900, (700, 2))
    paths = []
    for shift in (0, 2):
        table[fault, 1] += shift
        rows = [f"{i} {layout.format(x)} {layout.format(y)}" for i, (x, y) in enumerate(table)]
        lines = [head, *(odd.get(i, row) for i, row in enumerate(rows))][not head :]
        paths.append(write(folder, (ending.join(lines) + ending).replace(" ", gap), suffix))
    with mock.patch.multiple(c_rows, FIRST_BYTES=2000, MOST_BYTES=9000):
        result = reprokit.diff(*paths, only="*", jobs=jobs)
    with mock.patch.object(extension, "enabled", False):
        twin = reprokit.diff(*paths, only="*")
    assert json.dumps(result.to_json()) == json.dumps(twin.to_json())
    assert not result.passed or fault in odd


@pytest.mark.parametrize(("suffix", "gap"), [(".txt", " "), (".csv", ",")])
def test_nearly_all_rows_are_read_in_bulk_and_a_fault_keeps_its_line(tmp_path, suffix, gap):
    table = np.random.default_rng(1).normal(size=(30_000, 4))
    paths = [tmp_path / f"{side}{suffix}" for side in "ab"]
    for path in paths:
        np.savetxt(path, table, delimiter=gap)
        table[23_456, 2] += 1e-9
    with mock.patch.object(Table, "append", autospec=True, side_effect=Table.append) as slow:
        (finding,) = reprokit.diff(*paths, rtol=1e-12).findings
    assert (finding.path, finding.worst[0].label) == ("column 3", "line 23457")
    assert 0 < slow.call_count < len(table) / 20
    paths[1].write_bytes(paths[0].read_bytes()[:-30])
    assert reprokit.diff(*paths).verdict == "error"
