"""joblib's files: read like pickles, in each compression, and never run."""

import os
import pickle
import zlib

import numpy as np
import pytest
from helpers import reasons

import reprokit
from reprokit.formats import registry

joblib = pytest.importorskip("joblib")


class Model:
    def __init__(self, factor=1.0):
        self.coef_ = np.asfortranarray(np.arange(1.0, 7).reshape(2, 3)) * [1, factor, 1]
        self.large = np.arange(200_000.0)
        self.nodes = np.array([(1, 2.5)], [("left", ">i4"), ("value", "f8")])
        self.trees = np.array([{"depth": np.ones(2)}, "leaf"], object)
        self.others = np.array(3.0), np.empty((0, 2)), np.array(["a", "bc"]), np.ma.array([1.0])


@pytest.mark.parametrize(
    "compress", [0, 3, *((name, 1) for name in ("zlib", "gzip", "bz2", "xz", "lzma", "lz4"))]
)
def test_values_meet_those_of_a_pickle_and_a_fault_is_placed(tmp_path, compress):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Model()))

    def against(factor, name):
        joblib.dump(Model(factor), tmp_path / name, compress=compress)
        return reprokit.diff(tmp_path / "model.pkl", tmp_path / name, rtol=1e-9)

    assert against(1 + 1e-13, "a.joblib").verdict == "close"
    assert [*reasons(against(1.001, "no suffix"))] == ["coef_"]


@pytest.mark.parametrize("protocol", [2, 3, 5])
@pytest.mark.parametrize("compress", [0, 3])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, compress, protocol):
    path = tmp_path / "a.joblib"
    joblib.dump(np.arange(99.0), path, compress=compress, protocol=protocol)
    assert reprokit.diff(path, np.arange(99.0)).passed
    path.write_bytes(path.read_bytes()[:-9])
    assert reprokit.diff(path, path).verdict == "error"


def test_nothing_in_it_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = tmp_path / "a.joblib"
    joblib.dump([MakesAFolder(), np.array([MakesAFolder()])], path, compress=3)
    assert reprokit.diff(path, path).passed
    assert not (tmp_path / "made").exists()


def test_other_compressed_data_and_earlier_fingerprints_stay_bytes(tmp_path):
    (tmp_path / "a").write_bytes(zlib.compress(bytes(range(256))))
    joblib.dump(np.arange(99.0), tmp_path / "b.joblib", compress=3)
    assert registry.recognise(tmp_path / "a") is registry.BUILT_IN["bytes"]
    assert registry.recognise(tmp_path / "b.joblib", readers=3) is registry.BUILT_IN["bytes"]
