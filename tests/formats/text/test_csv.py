import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from formats.written import differ, refusal, write
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit

CLEAN = "id,name,x\n1,café,1.5\n2,b,-1234.25\n3,c,2.125\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Latin-1": CLEAN.encode("latin-1"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1234", "1.234"),
    "quoted commas": "".join(f'"{line}"\n' for line in GERMAN.replace(";", '";"').split()),
    "bars": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "blank rows": "\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n,,\n",
    "title": "Results, first run\n\n" + CLEAN,
    "wide title": "Results, run A, final\n" + CLEAN,
    "padded titles": "Results;;\nRun;7;\n;;\n" + GERMAN,
    "titles with commas": "Results, run A, final\nLab, room B, desk\nx, y, z\n" + GERMAN,
    "title with semicolons": "Results; run A; final\n" + GERMAN,
    "title with numbers": "Run,7,2024\n" + CLEAN,
    "comments": "# made by hand\n# on Monday\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "hint": "sep=;\n" + GERMAN,
    "no last line break": CLEAN.rstrip(),
    "blanks": CLEAN.replace(",", " "),
}


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".csv")


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("suffix", [".CSV", ".tsv"])
def test_files_as_people_save_them(tmp_path, content, suffix):
    saved = write(tmp_path, content, suffix)
    assert reprokit.diff(write(tmp_path, CLEAN, ".csv"), saved).verdict == "identical"
    faulty = write(tmp_path, CLEAN.replace("2.125", "2.25"), ".csv")
    result = reprokit.diff(saved, faulty)
    assert reasons(result) == {"x": "values"}
    assert [f.max_abs for f in result.findings if f.path == "x"] == [0.125]


def test_a_cell_is_found_by_its_line(diff):
    text = 'Title\n\nnote,x\n"two\nlines",1.5\n\nlast,2.5\n'
    assert sole(diff(text, text.replace("2.5", "3.5"))).worst[0].label == "line 7"
    assert sole(diff(text, text.replace("lines", "rows"))).worst[0].label == "line 4"


def test_pandas_files_hold_their_frame(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"n": [1, 2], "x": [0.1, 1e-300], "ok": [True, False], "s": ['a, "b"', "c\nd"]}
    )
    for options in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t"}):
        frame.to_csv(tmp_path / "a.csv", index=False, **options)
        assert reprokit.diff(tmp_path / "a.csv", frame).verdict == "identical"


def test_rows_are_matched_on_a_key(diff):
    assert diff("id,x\n1,.5\n2a,.7\n", "x,id\n.7,2a\n.5,1\n", key="id").verdict == "identical"
    assert reasons(diff("id,x\n1,.5\n2,.7\n", "id,x\n2,.5\n1,.7\n", key="id")) == {"x": "values"}


@pytest.mark.parametrize(
    ("reference", "candidate", "found"),
    [
        ("a,b\n1,2.5\n3,4.5", "a,b\n1,\n3,4.5", {"b": "mask"}),
        ("a,b\n1,2.5", "a,b\n1,nan", {"b": "values"}),
        ("a,b\n1,2.5\n2,lost", "a,b\n1,2.5\n2,failed", {"b/words": "values"}),
        ("a,b\n100,2.5", "a,b\n101,2.5", {"a": "values"}),
        ("a,b\n007,2.5", "a,b\n07,2.5", {"a": "values"}),
        ("a,b\nNA,1", "a,b\nNone,1", {"a": "values"}),
        ('a,b\n"1,5",0\n"1,2,3",0', 'a,b\n"1,50",0\n"1,2,3",0', {"a": "values"}),
        ("a,a\n1,2", "a,a\n1,3", {"a (column 2)": "values"}),
        (",a\n1,2", ",a\n5,2", {"column 1": "values"}),
        ("1,2\n3,4", "1,5\n3,4", {"column 2": "values"}),
        ("a,b\nm,s\n1,2", "a,b\nm,h\n1,2", {"b/words": "values"}),
        ("Run A\na,b\n1,2", "Run B\na,b\n1,2", {"@title": "text"}),
        ("a,b\n1,2\nconverged\n", "a,b\n1,2\ndiverged\n", {"(text)": "text"}),
        ("a,b\n1,2\n", "a,b\n1,2\n# diverged\n", {"(text)": "only_in_candidate"}),
        ("p,1,\nq,2,3\nr,4,5", "q,2,3\nr,4,5", {"(text)": "only_in_reference"}),
        (
            "07\n08\n10\n11",
            "08\n10\n11",
            {"column 1": "only_in_reference", "08": "only_in_candidate"},
        ),
        ("s\na\nb\n7\nc\nd", "s\nz\nb\n7\nc\nd", {"s": "values"}),
        ("a,b\n1,2", "a,b\n1,2\n1,2", {"a": "shape", "b": "shape"}),
        ("a,b\n", "a,c\n", {"b": "only_in_reference", "c": "only_in_candidate"}),
    ],
)
def test_no_tolerance_excuses(diff, reference, candidate, found):
    assert reasons(diff(reference, candidate, atol=1e9)) == found


def test_numbers_among_words_and_gaps_are_judged(diff):
    text = "name,value\nmethod,cg\ntime,1.50\nlimit,NA\nrest,\n"
    assert diff(text, text.replace("1.50", "1.51"), rtol=0.01).verdict == "close"


def test_what_is_not_compared_is_listed(diff):
    result = diff("Results\n" + CLEAN + ",,\n", CLEAN)
    assert [(f.path, f.verdict) for f in result.findings] == [
        (".", "ignored"),
        ("@title", "ignored"),
    ]
    assert "1 line set aside" in sole(diff(CLEAN, CLEAN + "x,y\n", ignore_lines="^x")).message


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a;x\n1;1,234\n", 1.234),
        ("a,x\n1,1.234\n", 1.234),
        ("a\tx\n0,5\t1,234\n", 1.234),
        ("a;x\n0,5;1.234\n", 1234),
        ('a,x\n0.5,"1,234"\n', 1234),
        ('a,x\n1,"1,234,567"\n', 1234567),
        ("a;x\n1;1\u202f234,5\n", 1234.5),
        ("a;x\n1;\u22121,5E-03\n", -1.5e-3),
        ("x\n1,25\n", 1.25),
    ],
)
def test_the_decimal_mark_is_told_from_the_file(tmp_path, text, value):
    path = write(tmp_path, text, ".csv")
    assert reprokit.diff(f"{path}::/x", np.array([value])).verdict == "identical"


@pytest.mark.parametrize("text", ["a\tx\n1\t1,234\n", 'a,x\n1,"1,234"\n', "x\n1,234\n"])
def test_a_number_with_two_readings_gets_a_message(diff, text):
    assert "'1,234' in line 2 may be 1.234 or 1234" in refusal(diff(text))


@pytest.mark.parametrize("text", ["a;x\n1;1.234\n", "x\n1,5\n2,5\n"])
def test_the_likelier_of_two_readings_gets_a_warning(diff, text):
    assert "read as" in diff(text).warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n4,5", "line 3 has 2 cells"),
        ("a,b,c\nx,2,3\ny", "line 3 has 1 cell"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 names 2 columns"),
        ('a,b\n1,2\n3,"cut sh', "quote in line 3"),
        ("a,b\n1,2\n\0\0\0\0", "zero byte"),
        ("", "nothing was compared"),
    ],
)
def test_a_broken_file_is_an_error(diff, text, message):
    assert message in refusal(diff(text))


def test_limits(diff, monkeypatch):
    assert diff("a,b\n1," + "x" * 200_000).verdict == "identical"
    monkeypatch.setattr("reprokit.formats.text.csv.MOST_COLUMNS", 2)
    assert "over 2 columns" in refusal(diff(CLEAN))


def test_late_rows_decide_a_column_too(diff, monkeypatch):
    monkeypatch.setattr("reprokit.formats.text.table.CHARACTERS_HELD", 500)
    rows = "i\tx\n" + "1\t1,250\n" * 300
    clean = rows.replace(",", ".").replace("\t", ",")
    assert diff(rows + "2\t0,5\n3\t\n", clean + "2,0.5\n3,\n").verdict == "identical"
    assert sole(diff(rows + "2\t0,5\n", clean + "2,0.6\n")).worst[0].label == "line 302"


WORDS = st.text('ab,;"é\n ', min_size=1, max_size=5).map(lambda word: f"w{word}w")
ROWS = st.lists(
    st.tuples(st.integers(), st.floats(allow_nan=False), WORDS).map(list), min_size=1, max_size=5
)


def saved(folder, rows, delimiter):
    file = io.StringIO()
    comma = delimiter == ";"
    body = [[n, repr(x).replace(".", ",") if comma else x, word] for n, x, word in rows]
    csv.writer(file, delimiter=delimiter).writerows([["n", "x", "word"], *body])
    return write(Path(folder), file.getvalue(), ".csv")


@given(ROWS, st.sampled_from(",;\t"), st.data())
def test_a_written_table_reads_back_and_any_changed_cell_is_found(rows, delimiter, data):
    columns = dict(zip(["n", "x", "word"], map(list, zip(*rows, strict=True)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        reference = saved(folder, rows, delimiter)
        assert reprokit.diff(reference, columns).verdict == "identical"
        row, column = data.draw(st.sampled_from(rows)), data.draw(st.integers(0, 2))
        row[column] = [row[0] + 1, 2.5 if row[1] == 1.5 else 1.5, row[2] + "z"][column]
        result = reprokit.diff(reference, saved(folder, rows, ","))
        assert reasons(result) == {list(columns)[column]: "values"}
