import bz2
import gzip
import io
import lzma
import tempfile

import h5py
import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff

CODECS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}

each_codec = pytest.mark.parametrize("suffix", CODECS)


def written(path, content):
    path.write_bytes(content)
    return path


def as_hdf5(values):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["v"] = values
    return buffer.getvalue()


@each_codec
def test_the_content_is_compared(tmp_path, suffix):
    values = np.zeros(300_000)
    packed = written(tmp_path / "unnamed", CODECS[suffix](as_hdf5(values)))
    assert diff(packed, {"v": values}).verdict == "identical"
    values[-1] = 1
    finding = sole(diff(packed, {"v": values}))
    assert (finding.path, finding.max_abs_index) == ("v", (299_999,))


@each_codec
def test_the_inner_name_chooses_the_reader(tmp_path, suffix):
    packed = written(tmp_path / f"a.json{suffix}".upper(), CODECS[suffix](b'{"v": 1.5}'))
    assert diff(packed, {"v": 1.5}).verdict == "identical"
    assert diff(f"{packed}::/v", 1.5).verdict == "identical"


def test_time_stamps_and_layers_do_not_count(tmp_path):
    reference = written(tmp_path / "r.gz", gzip.compress(b"x is 1\n", mtime=1))
    candidate = written(tmp_path / "c.gz.xz", lzma.compress(gzip.compress(b"x is 1\n", mtime=2)))
    assert diff(reference, candidate).verdict == "identical"
    assert diff(reference, candidate, reader="bytes").verdict == "different"


@each_codec
def test_every_stream_is_read(tmp_path, suffix):
    streams = CODECS[suffix](b'{"v": ') + b"\0" * 4 + CODECS[suffix](b"2}") + b"\0" * 4
    assert diff(written(tmp_path / f"a.json{suffix}", streams), {"v": 2}).verdict == "identical"


@each_codec
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-5],
        lambda data: data[:1],
        lambda data: b"",
        lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
        lambda data: data + b"?" + data[1:],
    ],
    ids=["cut", "cut in the magic", "empty", "a bit flipped", "a later stream"],
)
def test_damage_is_an_error_on_both_sides_too(tmp_path, suffix, damage):
    content = CODECS[suffix](str(list(range(500))).encode())
    path = written(tmp_path / f"a.txt{suffix}", damage(content))
    assert reasons(result := diff(path, path)) == {".": "unreadable"}
    assert "damaged" in sole(result).message


def test_endless_layers_are_refused(tmp_path):
    content = b"1\n"
    for _ in range(6):
        content = gzip.compress(content)
    path = written(tmp_path / "a", content)
    assert "times over" in sole(diff(path, path)).message


def test_scratch_files_are_removed(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    good = written(tmp_path / "good.gz", gzip.compress(as_hdf5([1])))
    assert diff(good, written(tmp_path / "bad.gz", good.read_bytes()[:-9])).verdict == "error"
    assert not list(scratch.iterdir())
