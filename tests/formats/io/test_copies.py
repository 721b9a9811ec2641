"""Files that are read in one go, or once for both sides, against the same files read as usual."""

import io
import json
import shutil
from unittest import mock

import numpy as np
import pytest
from formats.text import made_up_logs
from formats.written import write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import reprokit
from reprokit import formats
from reprokit.formats import npy
from reprokit.formats.io.copies import DeferredFile
from reprokit.formats.text import logs

TEXTS = {
    "run.log": made_up_logs.logs(3, count=60)[0][0].decode(errors="ignore"),
    "table.csv": "id,tag,e\n2,a,nan\n1,b,2.5\n",
    "records.json": '[{"id": 2, "e": NaN}, {"id": 1, "e": 2.5}]',
    "records.jsonl": '{"id": 2, "e": NaN}\n{"id": 1, "e": 2.5}\n',
    "run.xml": "<run><!-- note --><e>nan</e><e>2.5</e></run>",
    "cut.json": '{"e": [1.5, ',
    "cut.csv": "x,y,z\n1,2,3\n1,2,3\n4,5",
    "cut.txt": "x y\n" + "1 2\n" * 9 + "5",
}
RULES = [{}, {"only": "*"}, {"key": "id"}, {"unordered": True}, {"ignore_text": "b"}]


def outcome(*paths, **rules):
    result = reprokit.diff(*paths, **rules)
    return json.dumps(result.to_json()), result.values


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("rules", RULES)
def test_a_copy_gives_the_same_result_either_way(tmp_path, name, rules):
    paths = [write(tmp_path, TEXTS[name], name) for _ in "ab"]
    read_once = outcome(*paths, **rules)
    with mock.patch.object(DeferredFile, "is_copy_of", return_value=False):
        assert read_once == outcome(*paths, **rules)
    assert (reprokit.diff(*paths).verdict == "error") == name.startswith("cut")


def test_only_a_true_copy_is_not_read(tmp_path):
    text = "energy 1.5\n" * 30_000
    reference, copy, other = (write(tmp_path, text + end, ".log") for end in ("a\n", "a\n", "b\n"))
    with mock.patch.object(logs, "read", wraps=logs.read) as read:
        assert reprokit.diff(reference, copy).verdict == "identical"
    assert read.call_count == 1
    assert reprokit.diff(reference, other).verdict == "different"


def test_the_copy_of_an_index_leads_to_its_own_data(tmp_path):
    for side, value in (("a", 1.5), ("b", 2.5)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "all.visit").write_text("part.txt\n")
        (tmp_path / side / "part.txt").write_text(f"energy {value}\n")
    assert reprokit.diff(tmp_path / "a/all.visit", tmp_path / "b/all.visit").verdict == "different"


def saved(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


SMALL = arrays(
    st.sampled_from(["f8", "f8", "f4", "f2", ">f8", "i8", "u1", "?", "c16", "U2"]),
    array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3),
)
CHANGES = {
    "none": lambda data: data,
    "a bit": lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:],
    "cut short": lambda data: data[:-1],
    "twice": lambda data: data * 2,
    "order": lambda data: data.replace(b"False", b"True "),
}


@given(
    values=SMALL,
    changes=st.tuples(*[st.sampled_from(["none", "none", *CHANGES])] * 2),
    rules=st.sampled_from([{}, {"rtol": 1e-3}, {"only": "*"}, {"reader": "bytes"}]),
)
def test_a_small_npy_file_gives_the_same_result_either_way(
    tmp_path_factory, values, changes, rules
):
    folders = [tmp_path_factory.getbasetemp() / f"small-{side}" for side in "ab"]
    for folder, change in zip(folders, changes, strict=True):
        folder.mkdir(exist_ok=True)
        (folder / "u.npy").write_bytes(CHANGES[change](saved(values)))
    in_one_go = outcome(*folders, **rules)
    with mock.patch.object(npy, "small", return_value=None):
        assert in_one_go == outcome(*folders, **rules)


def test_small_npy_files_need_no_reader_unless_they_are_damaged(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(20):
        np.save(tmp_path / "a" / f"u{number}.npy", np.full(4, 1.5))
    (tmp_path / "a/cut.npy").write_bytes(saved(np.ones(4))[:-8])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    np.save(tmp_path / "b/u7.npy", [1.5, 1.5, 2.5, 1.5])
    with mock.patch.object(formats, "_read", wraps=formats._read) as read:
        result = reprokit.diff(tmp_path / "a", tmp_path / "b")
    found = [(finding.path, finding.verdict, finding.max_abs_index) for finding in result.findings]
    assert found == [("cut.npy", "error", None), ("u7.npy", "different", (2,))]
    assert (result.compared, read.call_count) == (20, 2)
