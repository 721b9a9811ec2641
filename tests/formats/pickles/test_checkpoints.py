"""torch and safetensors."""

import io
import json
import os
import pickle
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest
from formats.written import differ, peak_memory, refusal, write
from helpers import reasons, sole

import reprokit

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

GRID = torch.arange(24.0).reshape(2, 3, 4) / 7
TYPES = ["float64", "float32", "float16", "bfloat16", "int64", "int8", "uint16", "bool", "cfloat"]


def zipped(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def unzipped(value):
    return zipped(value, _use_new_zipfile_serialization=False)


SAVERS = {"zip": zipped, "old": unzipped, "pickle": pickle.dumps, "safetensors": safetensors.save}
every_saver = pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".bin")


@every_saver
def test_a_file_holds_what_was_saved(tmp_path, save):
    tensors = {name: (GRID * 9).to(getattr(torch, name)) for name in TYPES}
    tensors |= {"scalar": torch.tensor(1.5), "empty": torch.empty(0, 2), "big": torch.rand(30_000)}
    result = reprokit.diff(write(tmp_path, save(tensors), ".bin"), tensors)
    assert (result.verdict, result.compared) == ("identical", len(tensors))


@pytest.mark.parametrize("save", [zipped, unzipped, pickle.dumps])
def test_views_show_their_own_elements(tmp_path, monkeypatch, save):
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 5)
    views = [GRID.permute(2, 0, 1), GRID[1, 1:, ::2], GRID[0, 0].expand(3, 4)]
    views += [(GRID * 1j).conj(), (GRID * 1j).conj().imag, torch.nn.Parameter(GRID)]
    assert reprokit.diff(write(tmp_path, save(views), ".bin"), views).verdict == "identical"


@every_saver
def test_a_fault_in_bfloat16_is_found_and_judged(diff, save):
    reference = torch.ones(2, 3, dtype=torch.bfloat16)
    faulty = reference.clone()
    faulty[1, 2] += 2**-7
    sides = save({"w": reference}), save({"w": faulty})
    finding = sole(diff(*sides))
    assert (finding.path, finding.max_abs, finding.max_abs_index) == ("w", 2**-7, (1, 2))
    assert diff(*sides, rtol=0.01).verdict == "close"
    assert reasons(diff(sides[0], save({"w": reference.half()}))) == {"w": "dtype"}


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_must_have_the_same_bits(diff, name):
    one, other = ({"w": (GRID * n).to(getattr(torch, name))} for n in (1, 2))
    assert diff(zipped(one), safetensors.save(one)).verdict == "identical"
    assert diff(zipped(one), zipped(other), atol=1e9, integers=True).verdict == "different"


def test_a_training_checkpoint(diff):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def saved():
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "epoch": 3}
        return zipped(state | {"module": model})

    before = saved()
    assert diff(zipped(model.state_dict()), safetensors.save(model.state_dict())).passed
    model[0].bias.data[1] += 1
    optimiser.param_groups[0]["lr"] = 0.2
    assert set(reasons(diff(before, saved()))) == {
        "model/0.bias",
        "module/_modules/0/_parameters/bias",
        "optimiser/param_groups/0/lr",
    }


def test_sparse_tensors_are_compared_by_their_parts(diff):
    sides = [zipped(values.to_sparse()) for values in (GRID, GRID * 1.001)]
    assert [diff(*sides, rtol=rtol).verdict for rtol in (1e-2, 1e-6)] == ["close", "different"]


def test_metadata_is_compared(diff):
    sides = (safetensors.save({"w": GRID}, {"step": step}) for step in "12")
    assert reasons(diff(*sides)) == {"@step": "values"}


@every_saver
@pytest.mark.parametrize("kept", [0.5, 0.999])
def test_a_file_cut_short_is_an_error(diff, save, kept):
    content = save({"w": torch.ones(1000)})
    assert "cut short" in refusal(diff(content[: int(len(content) * kept)]))


def test_a_flipped_bit_is_an_error(diff):
    damaged = zipped({"w": GRID}).replace(GRID[1].numpy().tobytes(), bytes(48))
    assert "checksum" in refusal(diff(damaged))


def repacked(content, keep=lambda name: True):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
            for name in filter(keep, source.namelist()):
                target.writestr(name, source.read(name))
        return file.getvalue()


def test_a_repacked_archive(diff):
    content = zipped({"w": GRID.mT})
    assert diff(content, repacked(content)).verdict == "identical"
    assert "missing" in refusal(diff(repacked(content, lambda name: "/data/" not in name)))


@pytest.mark.parametrize(
    ("offsets", "shape"), [([0, 4], [1]), ([4, 8], [1]), ([0, 8], [1]), ([0, 8], [-2]), (0, [2])]
)
def test_a_header_that_does_not_account_for_every_byte_is_an_error(diff, offsets, shape):
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    assert "damaged" in refusal(diff(len(header).to_bytes(8, "little") + header + bytes(8)))


def test_a_program_is_compared_as_bytes(diff):
    def scripted():
        with warnings.catch_warnings(action="ignore"):
            return torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save_to_buffer()

    one = scripted()
    assert "as bytes" in diff(one).warnings[0]
    assert "state_dict" in refusal(diff(one, scripted()))


def test_a_tensor_expanded_without_end_is_refused(diff):
    assert "unexpanded" in refusal(diff(zipped(torch.ones(1).expand(10**12))))


class Effect:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_nothing_is_run_and_torch_is_not_needed(tmp_path):
    tensors = {"w": GRID.bfloat16()}
    paths = [
        write(tmp_path, zipped(tensors | {"effect": Effect()}), ".pt"),
        write(tmp_path, safetensors.save(tensors), ".safetensors"),
    ]
    program = (
        "import sys; sys.modules.update(torch=None, safetensors=None, ml_dtypes=None);"
        "import reprokit; print([reprokit.diff(p, p).verdict.value for p in sys.argv[1:]])"
    )
    command = [sys.executable, "-c", program, *paths]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert output.stdout.strip() == "['identical', 'identical']"
    assert not (tmp_path / "made").exists()


@every_saver
def test_a_large_tensor_is_streamed(tmp_path, save):
    path = write(tmp_path, save({"w": torch.from_numpy(np.ones(4_000_000))}), ".bin")
    result, peak = peak_memory(reprokit.diff, path, path)
    assert (result.verdict, result.values) == ("identical", 4_000_000)
    assert peak < 12e6
