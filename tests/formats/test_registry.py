import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff
from reprokit.core.errors import UsageError
from reprokit.formats import registry

VALUES = {"v": np.array([1.0, 2.0])}

PLUGIN = """
from reprokit.core.objects import to_tree
from reprokit.formats.registry import Format

def read(path, settings, resources):
    return to_tree({"tally": len(path.read_bytes())})

TALLY = Format("tally_reader:read", (".tally",), (b"TALLY",))
ABSENT = Format(
    "tally_reader:read", (".absent",), marks=("absent.idx",), needs="no_such_module", extra="abs"
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def with_entry_points(*lines):
        site = tmp_path / "site"
        (record := site / "tally-1.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text("Name: tally\nVersion: 1\n")
        (record / "entry_points.txt").write_text("\n".join(["[reprokit.formats]", *lines]))
        (site / "tally_reader.py").write_text(PLUGIN)
        monkeypatch.syspath_prepend(site)
        registry._added.cache_clear()

    yield with_entry_points
    registry._added.cache_clear()
    sys.modules.pop("tally_reader", None)


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["state", "state.dat", "state.json", "state.npy"])
def test_content_comes_before_the_name(tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file.update(VALUES)
    assert diff(tmp_path / name, VALUES).verdict == "identical"


@pytest.mark.parametrize("size", [512, 1 << 15])
def test_hdf5_after_a_user_block(tmp_path, size):
    with h5py.File(tmp_path / "state.mat", "w", userblock_size=size) as file:
        file.update(VALUES)
    assert diff(tmp_path / "state.mat", VALUES).verdict == "identical"


def test_suffixes_in_upper_case(tmp_path):
    assert diff(written(tmp_path / "A.JSON", b'{"v": [1.0, 2.0]}'), VALUES).verdict == "identical"


@pytest.mark.parametrize("content", [b"", b"\0" * 600, b"Segmentation fault\n"])
@pytest.mark.parametrize("name", ["a.h5", "A.H5", "a.npy", "a.npz", "a.nc"])
def test_a_file_that_belies_its_name_is_an_error(tmp_path, name, content):
    path = written(tmp_path / name, content)
    assert reasons(diff(path, path)) == {".": "unreadable"}


def test_an_unknown_format_is_compared_as_bytes_and_says_so(tmp_path):
    reference = written(tmp_path / "r.xyz", b"\0\1\2\3")
    result = diff(reference, reference)
    assert result.verdict == "identical"
    assert "compared as bytes" in result.warnings[0]
    finding = sole(diff(reference, written(tmp_path / "c.xyz", b"\0\1\3\3"), atol=9, integers=True))
    assert (finding.verdict, finding.worst[0].index) == ("different", (2,))


def test_the_reader_rule(tmp_path):
    reference = written(tmp_path / "r/a.dat", b'{"a": 1, "b": 2}')
    candidate = written(tmp_path / "c/a.dat", b'{"b": 2, "a": 1}')
    assert diff(reference, candidate).verdict == "different"
    assert diff(reference.parent, candidate.parent, reader="json").verdict == "identical"
    assert diff(reference, reference, reader="bytes").warnings == []
    with pytest.raises(UsageError, match="did you mean 'hdf5'"):
        diff(reference, candidate, reader="hdf")


def test_another_package_adds_a_reader(tmp_path, install):
    install("tally = tally_reader:TALLY")
    assert diff(written(tmp_path / "a.tally", b"abc"), {"tally": 3}).passed
    assert diff(written(tmp_path / "b", b"TALLY!"), {"tally": 6}).passed
    assert diff(written(tmp_path / "c.txt", b"ab"), {"tally": 2}, reader="tally").passed
    assert reasons(diff(tmp_path / "a.tally", tmp_path / "b")) == {"tally": "values"}


@pytest.mark.parametrize("target", ["tally_reader:MISSPELT", "tally_reader:read"])
def test_a_broken_entry_point_is_named(tmp_path, install, target):
    install(f"tally = {target}")
    path = written(tmp_path / "a.tally", b"abc")
    finding = sole(diff(path, path))
    assert finding.verdict == "error"
    assert target in finding.message


@pytest.mark.parametrize("inner", ["", "absent.idx"], ids=["file", "folder"])
@pytest.mark.parametrize("other", [b"\0\2", b"\0\1\2"])
def test_without_its_library_only_equal_bytes_pass(tmp_path, install, inner, other):
    install("absent = tally_reader:ABSENT")
    reference, candidate = tmp_path / "r.absent", tmp_path / "c.absent"
    written(reference / inner, b"\0\1")
    written(candidate / inner, other)
    result = diff(reference, reference)
    assert result.verdict == "identical"
    assert "[abs]" in result.warnings[0]
    for pair in [(reference, candidate), (VALUES, candidate), (f"{reference}::/v", VALUES)]:
        finding = sole(diff(*pair))
        assert finding.verdict == "error"
        assert "[abs]" in finding.message


def test_no_library_is_imported_before_its_format_is_met(tmp_path):
    path = written(tmp_path / "a.xyz", b"\0\1" * 100)
    libraries = {"h5py", *(known.needs for known in registry.BUILT_IN.values())}
    code = "import sys, reprokit; assert reprokit.diff(*sys.argv[1:]).passed; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path, path], text=True)
    assert not libraries & set(modules.split())
