"""What is read past HDF5's library must be what the library would give."""

import os
import sys

import h5py
import numpy as np
import pytest
from helpers import reasons, sole

import reprokit
from reprokit.core.numerics import extension

SHAPE = (6, 300, 250)
GZIP = {"compression": "gzip", "compression_opts": 1}


@pytest.fixture
def values():
    return np.random.default_rng(1).normal(size=SHAPE).round(1)


def against(path, values, **options):
    return reprokit.diff(f"{path}::/u", values, **options)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "i2"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        GZIP | {"chunks": (1, 300, 250), "shuffle": True},
        GZIP | {"chunks": (4, 70, 90), "shuffle": True},
        GZIP | {"chunks": (1, 77, 250)},
        GZIP | {"chunks": (2, 150, 250), "shuffle": True, "fletcher32": True},
    ],
)
def test_every_element_comes_from_its_place(tmp_path, values, layout, dtype):
    values = (values * 10).astype(dtype)
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=1024) as file:
        file.create_dataset("u", data=values, **layout)
    assert against(path, values, jobs=3).verdict == "identical"
    values[5, 299, 249] += 1
    assert sole(against(path, values)).max_abs_index == (5, 299, 249)


def test_without_libdeflate_and_the_extension(tmp_path, values, monkeypatch):
    monkeypatch.setitem(sys.modules, "deflate", None)
    monkeypatch.setattr(extension, "enabled", False)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", data=values, chunks=(1, 100, 250), shuffle=True, **GZIP)
    assert against(path, values).verdict == "identical"


def test_absent_unfiltered_and_damaged_chunks(tmp_path, values):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        u = file.create_dataset("u", SHAPE, "f8", chunks=(1, 300, 250), fillvalue=7, **GZIP)
        u[:4] = values[:4]
        u.id.write_direct_chunk((4, 0, 0), values[4].tobytes(), filter_mask=1)
        third = u.id.get_chunk_info(2)
    values[5] = 7
    assert against(path, values).verdict == "identical"
    with path.open("r+b") as file:
        file.seek(third.byte_offset + third.size - 2)  # the checksum
        file.write(b"\xa5\x5a")
    assert reasons(reprokit.diff(path, path)) == {"u": "unreadable"}


@pytest.mark.parametrize("size", [5, 500_000])
def test_unwritten_and_unflushed_values(tmp_path, size):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("u", size, "f8", fillvalue=3)
    assert reprokit.diff(path, {"u": np.full(size, 3.0)}).verdict == "identical"
    with h5py.File(path, "r+") as file:
        file["u"][:] = 3
    twin = tmp_path / "b.h5"
    twin.write_bytes(path.read_bytes())
    with h5py.File(path, "r+") as file:
        (u := file["u"])[2] = 4
        assert sole(reprokit.diff(path, twin)).max_abs_index == (2,)
        del u


def test_a_file_that_is_cut_while_it_is_read(tmp_path, values):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["u"] = values

    class Cutting:
        pass

    reprokit.register(Cutting, lambda _: os.truncate(path, 2_500_000) or values)
    result = reprokit.diff(path, {"u": Cutting()})
    assert "cut short" in sole(result).message


def test_small_datasets_are_judged_as_any_others(tmp_path):
    one = np.arange(1.0, 7)
    changes = {
        "value": one + (one == 4) * 1e-3,
        "shape": one.reshape(2, 3),
        "dtype": one.view("i8"),
        "order": one.astype(">f8"),
        "bytes": one.view(">f8"),
        "sign": -0.0,
    }
    for name in "ab":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            for i in range(150):
                file[f"same{i}"] = one * i
            for change, other in changes.items():
                file[change] = other if name == "b" else 0.0 if change == "sign" else one
            file["nan"], file["units"], file["ignored"] = [1, np.nan], one, one
            file["link"] = h5py.SoftLink("/same0") if name == "b" else one * 0
            if name == "b":
                file["units"].attrs["of"] = "m"
    result = reprokit.diff(tmp_path / "a.h5", tmp_path / "b.h5", ignore="ignored")
    assert {f.path: f.reason for f in result.findings} == {
        **dict.fromkeys(["value", "bytes", "sign"], "values"),
        "shape": "shape",
        "dtype": "dtype",
        "link": "shape",
        "ignored": "ignored",
        "units@of": "only_in_candidate",
    }
    assert (result.compared, result.warnings) == (159, ["nan: NaN on both sides in 1 of 2 values"])
    shown = reprokit.diff(tmp_path / "a.h5", tmp_path / "b.h5", only="same7")
    assert [f.path for f in shown.findings if f.verdict == "identical"] == ["same7"]
