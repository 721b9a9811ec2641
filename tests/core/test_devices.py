import numpy as np
import pytest
from helpers import sole

import reprokit


def strict(values):
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(values, dtype=xp.float32, device=xp.Device("device1"))


def jax(values):
    return pytest.importorskip("jax.numpy").asarray(values, dtype="float32")


def torch(values):
    return pytest.importorskip("torch").tensor(values, requires_grad=True)


@pytest.mark.parametrize("make", [strict, jax, torch])
def test_arrays_of_other_libraries_are_leaves(make):
    reference = {"y": np.float32([[1, 2], [3, 4]])}
    assert reprokit.diff(reference, {"y": make([[1.0, 2.0], [3.0, 4.0]])}).verdict == "identical"
    finding = sole(reprokit.diff(reference, {"y": make([[1.0, 2.0], [3.5, 4.0]])}))
    assert (finding.path, finding.max_abs_index) == ("y", (1, 0))


def test_bfloat16_is_a_type_of_its_own_in_every_library():
    one, other = torch([1.0, 2.0]).bfloat16(), jax([1.0, 2.0]).astype("bfloat16")
    assert reprokit.diff(one, other).verdict == "identical"
    assert sole(reprokit.diff(one, other * 2)).max_abs == 2
    assert sole(reprokit.diff(one, torch([1.0, 2.0]))).reason == "dtype"


def test_a_lazily_conjugated_tensor_is_compared_by_its_values():
    values = torch([1 + 2j])
    assert reprokit.diff(values, values.conj()).verdict == "different"


def test_a_tensor_without_data_is_an_error():
    ghost = pytest.importorskip("torch").empty(3, device="meta")
    assert reprokit.diff(ghost, ghost).verdict == "error"


@pytest.mark.gpu
def test_a_tensor_on_a_real_gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU that torch can use")
    values = torch([1.0, 2.0])
    assert reprokit.diff(values, values.cuda()).verdict == "identical"
    assert sole(reprokit.diff(values, values.cuda() * 2)).max_abs_index == (1,)
