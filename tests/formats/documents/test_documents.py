"""JSON, YAML and TOML, and YAML as settings."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from formats.written import differ, refusal, write
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit
from reprokit.core.errors import UsageError
from reprokit.formats.documents.document import DEEPEST
from reprokit.formats.documents.yaml import dump_settings, load_settings

TEXTS = {
    ".json": '{"name": "café",\n "run": {"dt": 1e-6, "steps": 10, "done": true},\n'
    ' "u": [[1.5, 2], [3, 4]]}\n',
    ".yaml": "name: café\nrun: {dt: 1e-6, steps: 10, done: true}\nu:\n- [1.5, 2]\n- [3, 4]\n",
    ".toml": 'name = "café"\nu = [[1.5, 2], [3, 4]]\n[run]\ndt = 1e-6\nsteps = 10\ndone = true\n',
}
every_format = pytest.mark.parametrize("suffix", TEXTS)


def holding(value, suffix):
    return {".json": f'{{"x": {value}}}', ".yaml": f"x: {value}", ".toml": f"x = {value}"}[suffix]


@every_format
def test_all_hold_the_same_values(tmp_path, suffix):
    run = {"dt": 1e-6, "steps": 10, "done": True}
    values = {"name": "café", "run": run, "u": np.array([[1.5, 2], [3, 4]])}
    result = reprokit.diff(write(tmp_path, TEXTS[suffix], suffix), values)
    assert (result.verdict, result.compared) == ("identical", 5)


@every_format
@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("1e-6", "2e-6", {"run/dt": "values"}),
        ("1e-6", "1.01e-6", {}),
        ("10", "11", {"run/steps": "values"}),
        ("10", '"10"', {"run/steps": "dtype"}),
        ("true", "1", {"run/done": "dtype"}),
        ("café", "cafe", {"name": "values"}),
        (", 4]", ", 4, 5]", {"u": "kind"}),
    ],
)
def test_faults_are_found(tmp_path, suffix, old, new, found):
    text = TEXTS[suffix]
    assert reasons(differ(tmp_path, suffix)(text, text.replace(old, new), rtol=0.2)) == found


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16", "utf-32"])
def test_how_it_was_saved_does_not_count(tmp_path, suffix, encoding):
    saved = write(tmp_path, TEXTS[suffix].replace("\n", "\r\n").encode(encoding), suffix.upper())
    assert reprokit.diff(write(tmp_path, TEXTS[suffix], suffix), saved).verdict == "identical"


@every_format
@pytest.mark.parametrize(
    "pair",
    [
        (2**53, 2**53 + 1),
        (10**40, 10**40 + 1),
        ("1e400", "2e400"),
        ("1e-400", "2e-400"),
        ("1e99999", "2e99999"),
        ("0.10000000000000000001", "0.10000000000000000002"),
    ],
)
def test_no_digit_is_lost(tmp_path, suffix, pair):
    diff = differ(tmp_path, suffix)
    assert diff(*(holding(value, suffix) for value in pair)).verdict == "different"
    assert diff(*(holding(f"[0.5, {value}]", suffix) for value in pair)).verdict == "different"


@pytest.mark.parametrize(("suffix", "nan"), [(".json", "NaN"), (".yaml", ".nan"), (".toml", "nan")])
def test_nan_meets_only_nan(tmp_path, suffix, nan):
    diff = differ(tmp_path, suffix)
    assert diff(holding(nan, suffix), holding(1.0, suffix), atol=1e9).verdict == "different"
    assert "NaN on both sides" in diff(holding(nan, suffix)).warnings[0]


@every_format
def test_a_file_cut_short_is_an_error(tmp_path, suffix):
    assert "not valid" in refusal(differ(tmp_path, suffix)(TEXTS[suffix].partition("4]")[0]))


@pytest.mark.parametrize(
    ("suffix", "text"),
    [(".json", '{"a": 1, "a": 2}'), (".yaml", "a: 1\na: 2"), (".toml", "a = 1\na = 2")],
)
def test_a_repeated_key_is_an_error(tmp_path, suffix, text):
    assert refusal(differ(tmp_path, suffix)(text))


@every_format
def test_nesting_has_a_limit(tmp_path, suffix):
    def nested(depth):
        return holding('["a", ' * depth + "1" + "]" * depth, suffix)

    diff = differ(tmp_path, suffix)
    assert diff(nested(DEEPEST - 1)).verdict == "identical"
    for depth in (DEEPEST, 100_000):
        assert f"more than {DEEPEST} levels" in refusal(diff(nested(depth)))


def test_a_dotted_key_counts_as_nesting(tmp_path):
    assert "levels" in refusal(differ(tmp_path, ".toml")("a." * 100_000 + "a = 1"))


def test_toml_dates_and_underscores(tmp_path):
    diff = differ(tmp_path, ".toml")
    result = diff("x = 1_000.5\nt = 2020-01-01", "x = 1000.5\nt = 2020-01-02")
    assert reasons(result) == {"t": "values"}


def test_a_document_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("reprokit.formats.text.text_files.LARGEST_DOCUMENT", 10)
    assert "reader: text" in refusal(differ(tmp_path, ".json")(TEXTS[".json"]))


def test_yaml_aliases_are_followed_up_to_a_limit(tmp_path):
    diff = differ(tmp_path, ".yaml")
    merged = "a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}"
    assert diff(merged, "a: {x: 1, y: 2}\nb: {x: 1, y: 3}").verdict == "identical"
    levels = [f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 30}]" for i in range(20)]
    assert "aliases" in refusal(diff("\n".join(["a0: &a0 [1]", *levels])))
    assert "complete anchor" in refusal(diff("a: &a [*a]"))


def test_yaml_tags_are_compared_and_never_run(tmp_path):
    diff = differ(tmp_path, ".yaml")
    call = f"x: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]"
    assert diff(call).verdict == "identical"
    assert not (tmp_path / "made").exists()
    assert sole(diff("x: !metre 1", "x: !foot 1")).reason == "kind"
    assert diff("!a k: 1", "!b k: 1").verdict == "different"


def test_every_yaml_document_counts(tmp_path):
    result = differ(tmp_path, ".yaml")("a: 1\n---\na: 2", "a: 1\n---\na: 3")
    assert reasons(result) == {"1/a": "values"}


@pytest.mark.parametrize("pair", [("no", "false"), ("1:30", "90"), ("'1'", "1"), ("''", "null")])
def test_yaml_scalars_are_not_confused(tmp_path, pair):
    assert differ(tmp_path, ".yaml")(*(f"x: {value}" for value in pair)).verdict == "different"


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab é:#'", max_size=4)
DOCUMENTS = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=8,
)


@given(DOCUMENTS)
def test_json_and_yaml_of_one_value_agree(value):
    document = {"value": value, "version": 1}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        as_json = write(folder, json.dumps(document), ".json")
        as_yaml = write(folder, yaml.safe_dump(document), ".yaml")
        assert reprokit.diff(as_json, as_yaml).verdict == "identical"


def settings(folder, content):
    return load_settings(write(folder, content, ".yaml"))


def test_settings_keep_the_spelling_of_numbers(tmp_path):
    loaded = settings(tmp_path, "python: &all [3.10, 007, 1e-9, no]\n2: *all\nflag: true")
    assert loaded == {"python": [3.1, 7, 1e-9, "no"], "2": [3.1, 7, 1e-9, "no"], "flag": True}
    assert list(map(str, loaded["2"])) == ["3.10", "007", "1e-9", "no"]
    assert loaded["2"] is not loaded["python"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_settings_as_people_save_them(tmp_path, encoding):
    content = "---\r\n# why\r\n\r\n- ignore: “été” costs 5 €  \r\n...\r\n".encode(encoding)
    assert settings(tmp_path, content) == [{"ignore": "“été” costs 5 €"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("a:\n\tb: 1", "line 2.*indent with spaces"),
        ("a:\xa01\nb: 2", "at line 2, 'b: 2'"),
        ("a: 1\nb:\xa02\nc: 3", "line 2, 'b:<no-break space>2'"),
        ("match: *.txt", "in quotes"),
        ("command: {launcher} run", "in quotes"),
        ("# nothing", "is empty"),
        ("a: 1\n---\nb: 2", "several documents"),
    ],
)
def test_bad_settings_name_the_fix(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        settings(tmp_path, text)


def test_missing_settings_are_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        load_settings(tmp_path / "absent.yaml")


def test_dumped_settings_load_equal_and_numbers_keep_their_spelling(tmp_path):
    numbers = ["3.10", "1e-6", "007", "+5", "-.5", "1.", "1E+400", "9" * 40]
    text = (
        f"numbers: &n [{', '.join(numbers)}]\n"
        "again: *n\n"
        "texts: ['3.10', '1e-6', 'true', 'null', '', no, 0x10, 12:30, 2024-01-02, '{x}', é😀]\n"
        "others: [true, false, null, {}, [], !mine [1], !mine 2]\n"
        "3.10: {'<<': a, b: \"two\\nlines \"}\n"
    )
    (tmp_path / "a.yaml").write_text(text)
    settings = load_settings(tmp_path / "a.yaml")
    (tmp_path / "b.yaml").write_text(dump_settings(settings))
    again = load_settings(tmp_path / "b.yaml")
    assert again == settings
    assert list(again) == list(settings)
    assert [str(number) for number in again["numbers"]] == numbers


@given(st.dictionaries(st.text(), st.lists(st.text()), min_size=1))
def test_any_text_in_dumped_settings_stays_the_same_text(settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "settings.yaml")
        path.write_text(dump_settings(settings))
        assert load_settings(path) == settings
