"""Writing, reading and deleting checkpoints."""

import shutil

import pytest
import torch

from footfall_core.errors import CorruptionError
from footfall_core.storage.path import StoragePath
from tests.helpers.run_files import read_files
from trainers.distributed import DistributedContext
from trainers.embeddings.sharding import LocalShards
from trainers.runs import checkpoints
from trainers.runs.checkpoints import CheckpointStore
from trainers.runs.records import TrainerState


@pytest.fixture
def store(tmp_path):
    return CheckpointStore(StoragePath.from_uri(tmp_path))


def write_table(store, step, table):
    groups = {"weights": {"table": LocalShards(table)}}
    return store.write(step, groups, DistributedContext.single_process("cpu"))


def test_store_splits_large_tensor_and_loads_row_ranges(store, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_FILE_BYTES", 100)
    table = torch.randn(50, 4)
    files = write_table(store, 7, table)
    assert len(files) == 9
    assert store.list_steps() == []
    store.commit(TrainerState(step=7), files)
    shards = LocalShards(torch.empty(20, 4), [range(13, 18), range(30, 45)])
    store.load(7, {"table": shards})
    assert torch.equal(shards.values, torch.cat([table[13:18], table[30:45]]))
    with pytest.raises(CorruptionError, match="lacks table"):
        store.load(7, {"table": LocalShards(torch.empty(51, 4))})


def test_delete_all_except_keeps_unlisted_files(store, tmp_path):
    for step in (1, 2, 3):
        store.commit(TrainerState(step=step), write_table(store, step, torch.ones(2, 4)))
    (uncommitted_file,) = write_table(store, 4, torch.ones(2, 4))
    (tmp_path / f"0000000004/.{uncommitted_file.name}.{'0' * 32}.tmp").write_text("an interrupted write")
    shutil.copytree(tmp_path / "0000000001", tmp_path / "2027010812")
    user_files = ["0000000002/notes.txt", "2027/notes.txt", "0000000009/weights-000-0000.safetensors", "7"]
    for name in user_files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("user data")
    expected = {tmp_path / name for name in user_files}
    expected |= {*read_files(tmp_path / "0000000003"), *read_files(tmp_path / "2027010812")}
    store.delete_all_except({3})
    assert set(read_files(tmp_path)) == expected
    assert store.list_steps() == [3]
    assert not (tmp_path / "0000000004").exists()
