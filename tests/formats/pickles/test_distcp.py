"""Folders of `torch.distributed.checkpoint`: the partition does not count, and every piece does."""

import pickle

import pytest
from helpers import reasons

import reprokit
from reprokit.formats import registry

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def save(folder, state):
    pytest.importorskip("torch.distributed.checkpoint").save(state, checkpoint_id=folder)
    return folder


def save_in_pieces(folder, tensor, boxes):
    """Save each box as a tensor, and then describe them all as the pieces of one named `w`."""
    from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex

    save(folder, {str(i): tensor[box].clone() for i, box in enumerate(boxes)})
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    corners = [type(tensor.shape)(part.start for part in box) for box in boxes]
    whole = metadata.state_dict_metadata["0"]
    whole.size = tensor.shape
    whole.chunks = [
        ChunkStorageMetadata(c, tensor[box].shape) for c, box in zip(corners, boxes, strict=True)
    ]
    metadata.state_dict_metadata, metadata.planner_data = {"w": whole}, None
    metadata.storage_data = {
        MetadataIndex("w", corners[int(index.fqn)]): where
        for index, where in metadata.storage_data.items()
    }
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    return folder


def tiles(rows, columns):
    return [(slice(*row), slice(*column)) for row in rows for column in columns]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_pieces_are_joined_and_a_fault_has_its_index_in_the_whole(torch, tmp_path, dtype):
    w = (torch.arange(700 * 500) % 251).reshape(700, 500).to(getattr(torch, dtype))
    boxes = tiles([(0, 300), (300, 700), (700, 700)], [(0, 123), (123, 500)])
    one = save(tmp_path / "one", {"w": w})
    assert reprokit.diff(one, save_in_pieces(tmp_path / "six", w, boxes)).verdict == "identical"
    w[650, 124] = -1
    result = reprokit.diff(one, save_in_pieces(tmp_path / "bad", w, boxes))
    assert [(f.path, f.max_abs_index) for f in result.findings if f.verdict.failed] == [
        ("w", (650, 124))
    ]


@pytest.mark.parametrize("rows", [[(0, 2)], [(0, 2), (1, 3)], [(0, 3), (2, 4)]])
def test_pieces_that_do_not_fill_the_tensor_once_are_an_error(torch, tmp_path, rows):
    folder = save_in_pieces(tmp_path / "a", torch.ones(4, 2), tiles(rows, [(0, 2)]))
    assert reprokit.diff(folder, folder).verdict == "error"


def test_the_state_is_nested_as_in_a_file_of_torch_save(torch, tmp_path):
    def state(rate):
        groups = [{"lr": rate, "betas": (0.9, 0.99), "step": torch.tensor(3.0)}]
        return {"model": {"0.weight": torch.ones(2)}, "groups": groups, "epoch": 2}

    torch.save(state(0.1), tmp_path / "a.pt")
    assert reprokit.diff(tmp_path / "a.pt", save(tmp_path / "a", state(0.1))).passed
    result = reprokit.diff(tmp_path / "a", save(tmp_path / "b", state(0.2)), ignore="storage_meta")
    assert [f.path for f in result.findings if f.verdict.failed] == ["groups/0/lr"]


def test_every_shard_and_every_piece_of_one_counts(torch, tmp_path):
    a, b = (
        save(tmp_path / str(x), {"a": torch.full((4,), x), "b": torch.ones(4)}) for x in (0.0, 9.0)
    )
    assert not reprokit.diff(a / "__0_0.distcp", b / "__0_0.distcp").passed
    assert [*reasons(reprokit.diff(a, b, only="a"))] == ["a"]
    (a / "__0_0.distcp").rename(a / "__1_0.distcp")
    assert "the shard __0_0.distcp is missing" in str(reprokit.Mismatch(reprokit.diff(a, a)))
    assert registry.recognise(b, readers=3) is None


def test_another_folder_with_a_file_of_that_name_stays_a_folder(tmp_path):
    (tmp_path / ".metadata").write_text("version 1\n")
    assert registry.recognise(tmp_path) is None
