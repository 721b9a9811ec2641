"""Lines of words and numbers that the C extension reads, against the same lines read in Python."""

import json
import os
from unittest import mock

import pytest
from formats.text import made_up_logs
from formats.written import hashes, write
from hypothesis import given, settings
from hypothesis import strategies as st

import reprokit
from reprokit.core.numerics import extension
from reprokit.formats.text import log_rows, prose, stretches
from reprokit.formats.text.c_lines import Scan, Trait

pytestmark = pytest.mark.skipif(not extension.enabled, reason="needs the C extension")

SEEDS = int(os.environ.get("MUTATION_SEEDS", 20))
PIECES = [
    *"0159..--++eEdD  \t_x=:#*(é",
    *("1.5", "25", "E+00", "-114", "nan", "inf", "inity", "***", "<empty>", "<ignored>", "\xa0"),
    *("warning", "INFO:", "ITEM: ", "0.1000000000000000001", "9007199254740993"),
]
lines = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(max_examples=max(300, settings().max_examples))
@given(lines)
def test_a_line_is_split_as_python_splits_it(text):
    written = [prose._Written(1, text, text, None)]
    (in_c, c_digits), (in_python, digits) = prose._split_in_c(written), prose._split(written)
    assert (repr(list(in_c)), c_digits) == (repr(list(in_python)), digits)


@settings(max_examples=max(300, settings().max_examples))
@given(lines)
def test_a_line_has_the_trait_of_all_that_it_is_to_a_table(text):
    scan, row = Scan(f"{text}\n".encode()), log_rows.split(1, f"{text}\n")
    traits = Trait(int(scan.traits[0]))
    if Trait.ODD in traits or not text.strip():
        assert Trait.ODD in traits or Trait.BLANK in traits
        return
    headers = list(filter(None, (log_rows.names_in(text, width) for width in range(1, 13))))
    facts = {
        Trait.ROW: bool(row.cells),
        Trait.MOSTLY_NUMBERS: 2 * sum(row.numeric) > len(row.cells),
        Trait.ONLY_NUMBERS: row.only_numbers,
        Trait.HEADER: bool(headers),
        Trait.TITLED: any(header.title.isupper() for header in headers),
        Trait.ASIDE: row.is_rule or row.is_message,
        Trait.RULE: row.is_rule,
    }
    assert [trait for trait, holds in facts.items() if holds and trait not in traits] == []
    assert Trait.BLANK not in traits
    assert not row.cells or scan.cells[0] == len(row.cells)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_logs_give_the_same_result_either_way(tmp_path, seed):
    files, rules = made_up_logs.logs(seed, count=120)
    reference, candidate, control = (write(tmp_path, file, ".log") for file in files)
    if seed % 3 == 0:
        rules = {**rules, "noise": 10, "controls": [control]}

    def outcome():
        return json.dumps(reprokit.diff(reference, candidate, **rules).to_json()), hashes(candidate)

    with mock.patch.multiple(stretches, FIRST_BYTES=500, MOST_BYTES=4000, FEWEST_LINES=2):
        in_bulk = outcome()
    with mock.patch.object(extension, "enabled", False):
        assert in_bulk == outcome()


@pytest.mark.parametrize("rules", [{}, {"ignore_lines": "halos"}, {"ignore_text": r"step (\d+)"}])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_nearly_all_lines_are_read_in_bulk_and_a_fault_keeps_its_line(tmp_path, rules, ending):
    step = "Time step {0} starts\nresidual = {1:.12e}, iterations 7\nenergy {1}\nExchanging halos\n"
    steps = [step.format(i, 1 / (i + 1)) for i in range(3000)]
    reference = write(tmp_path, "".join(steps).replace("\n", ending), ".log")
    steps[2345] = steps[2345].replace("iterations 7", "iterations 8")
    candidate = write(tmp_path, "".join(steps).replace("\n", ending), ".log")
    with mock.patch.object(log_rows, "split", wraps=log_rows.split) as slow:
        result = reprokit.diff(reference, candidate, rtol=1e-9, **rules)
    (finding,) = (finding for finding in result.findings if finding.verdict == "different")
    assert finding.worst[0].label == f"line {4 * 2345 + 2}, number 2"
    assert 0 < slow.call_count < 200


def test_a_log_that_is_cut_short_alike_on_both_sides_is_an_error(tmp_path):
    log = "".join(f"Time step {i} starts\n" for i in range(500)) + "t x\n1 2.5\n2 3.5\n3"
    paths = [write(tmp_path, log, ".log") for _ in "ab"]
    assert reprokit.diff(*paths).verdict == "error"
