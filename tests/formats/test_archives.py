"""zip and tar."""

import io
import stat
import tarfile
import tempfile
import warnings
import zipfile

import pytest
from formats.written import differ, refusal
from helpers import reasons

from reprokit.formats.io import effort

FILES = [("run/a.csv", "x\n1.5\n"), ("run/log", "done\n")]


def zipped(files, time=1, links=()):
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w") as archive,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, content in (*files, *links):
            info = zipfile.ZipInfo(name, (2026, 1, 2, time, 0, 0))
            info.external_attr = (stat.S_IFLNK if (name, content) in links else stat.S_IFREG) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def tarred(files, time=1, links=(), mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
        for name, content in files:
            data, info = (
                content.encode() if isinstance(content, str) else content,
                tarfile.TarInfo(name),
            )
            info.size, info.mtime = len(data), time
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


every_kind = pytest.mark.parametrize("pack", [zipped, tarred])


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, "")


@every_kind
def test_members_are_read_by_their_own_readers(diff, pack):
    assert diff(zipped(FILES), pack(FILES[::-1], time=2)).verdict == "identical"
    near = pack([("run/a.csv", "x\n1.5001\n"), FILES[1]])
    assert reasons(diff(pack(FILES), near)) == {"run/a.csv/x": "values"}
    assert diff(pack(FILES), near, rules=[{"match": "*.csv", "rtol": 1e-3}]).verdict == "close"
    assert reasons(diff(pack(FILES), pack(FILES[:1]))) == {"run/log": "only_in_reference"}


def test_an_archive_in_an_archive(diff):
    one, other = (zipped([("in.tgz", tarred([("a", text)]))]) for text in ("yes", "no"))
    assert reasons(diff(one, other, reader="zip")) == {"in.tgz/a/text": "text"}


@every_kind
def test_nothing_is_written_outside_the_temporary_folder(tmp_path, monkeypatch, diff, pack):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    names = ["../up", f"{scratch}/absolute", "link/through"]
    one, other = (pack([(x, text) for x in names], links=[("link", str(scratch))]) for text in "ab")
    assert len(reasons(diff(one, other))) == len(names)
    assert list(scratch.iterdir()) == []


@every_kind
def test_a_link_counts_by_its_target(diff, pack):
    one, other = (pack(FILES, links=[("latest", target)]) for target in ("run", "old"))
    assert list(reasons(diff(one, other))) == ["(links and devices)/latest"]


@every_kind
def test_a_member_is_not_hidden_by_a_later_one_of_its_name(diff, pack):
    one, other = (pack([("a", text), ("./a", "last")]) for text in ("yes", "no"))
    assert "the same name" in refusal(diff(one, other))


@pytest.mark.parametrize("length", [700, 1024, 2048])
def test_a_tar_that_is_cut_short_is_an_error(diff, length):
    assert "cut short" in refusal(diff(tarred(FILES, mode="w")[:length]))


def test_a_wrong_checksum_in_a_zip_is_an_error(diff):
    content = zipped(FILES)
    assert "damaged" in refusal(diff(content[:41] + b"\xff" + content[42:]))


def test_an_archive_out_of_all_proportion_is_refused(diff, monkeypatch):
    monkeypatch.setattr(effort, "FREE", 0)
    monkeypatch.setattr(effort, "PER_BYTE", 10)
    content = zipped([("zeros", bytes(100_000))])
    assert "proportion" in refusal(diff(content))
    assert diff(content, reader="zip").passed
