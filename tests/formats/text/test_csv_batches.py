"""Rows with words that are read many at a time, against the same rows read one by one."""

import json
import os
import random
from unittest import mock

import pytest
from formats.written import write

import reprokit
from reprokit.core.numerics import extension
from reprokit.formats.text import csv, csv_batches
from reprokit.formats.text.table import Table

SEEDS = int(os.environ.get("MUTATION_SEEDS", 40))
COLUMNS = [
    *(["{i}"], ["{f:.16e}"], ["{f:.3f}"], ["{f!r}", "{f!r}", "", "NA"], ["{f:g}", "nan", "{i}"]),
    *(["p{i}"], ['"a, {i}"', "µm", " b "], ["true", "False"], ["00{i}"], ['"{i},5"'], ["", "x"]),
]
ODD_CELLS = ["word", "", "1e-400", "0.12345678901234567890123", '"two\nlines"', "e\u0301", '5"']
ODD_LINES = ["", "  ", "# note", "done", "{header}", "{empty}", "{row}{gap}", '"open', "\0"]
RULES = [
    *({}, {"rtol": 1e-9}, {"only": "*"}, {"unordered": True}, {"ignore_lines": "7$"}),
    *({"ignore_text": r"p(\d+)"}, {"key": "c0", "rtol": 1e-9}),
]


def table(seed, error):
    """A file with columns of several kinds, and a few odd cells and lines."""
    chance = random.Random(seed)
    gap, ending = chance.choice(",,;\t"), chance.choice(["\n", "\n", "\r\n"])
    columns = chance.choices(COLUMNS, k=chance.randint(2, 4))
    header = gap.join(f"c{i}" for i in range(len(columns)))
    lines = [header]
    for i in range(250):
        value = chance.uniform(1, 900) * (1 + error * (chance.random() < 0.1))
        cells = [chance.choice(forms).format(i=i, f=value) for forms in columns]
        if chance.random() < 0.004:
            cells[-1] = chance.choice(ODD_CELLS)
        lines.append(gap.join(cells))
        if chance.random() < 0.004:
            parts = {"header": header, "empty": gap * (len(cells) - 1), "row": lines[-1]}
            lines.append(chance.choice(ODD_LINES).format(gap=gap, **parts))
    return ending.join([*lines, ""])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_table_gives_the_same_result_either_way(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(csv, "SAMPLED_LINES", 10)
    paths = [write(tmp_path, table(seed, error), ".csv") for error in (0, 1e-3 ** (seed % 6))]
    rules = RULES[seed % len(RULES)]
    with mock.patch.multiple(csv_batches, FIRST_BYTES=600, MOST_BYTES=3000):
        in_bulk = json.dumps(reprokit.diff(*paths, **rules).to_json())
    monkeypatch.setattr(extension, "enabled", False)
    monkeypatch.setattr(csv_batches.Batches, "move_to", lambda *_: None)
    assert in_bulk == json.dumps(reprokit.diff(*paths, **rules).to_json())


def test_nearly_all_rows_are_read_in_bulk_and_a_fault_keeps_its_line(tmp_path):
    text = "id,tag,e\n" + "".join(f'{i},"p {i}",{i}.25\n' for i in range(20_000))
    paths = [write(tmp_path, side, ".csv") for side in (text, text.replace("p 12345", "q"))]
    with mock.patch.object(Table, "append", autospec=True, side_effect=Table.append) as slow:
        (finding,) = reprokit.diff(*paths).findings
    assert (finding.path, finding.worst[0].label) == ("tag", "line 12347")
    assert slow.call_count < 1000
    cut_short = write(tmp_path, text.replace('"p 12345",', ""), ".csv")
    assert reprokit.diff(cut_short, cut_short).verdict == "error"
