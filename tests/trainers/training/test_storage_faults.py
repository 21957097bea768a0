"""Training through storage outages, and on a damaged dataset."""

import itertools
import json
import shutil
import threading
import time
from unittest.mock import Mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from footfall_core.errors import CorruptionError, StorageUnavailableError
from footfall_core.storage.path import StoragePath
from tests.helpers.sharded_runs import assert_runs_identical, train_sharded
from trainers.data.loader import WindowDataLoader
from trainers.runs.checkpoints import CheckpointStore

OUTAGE_SECONDS = 20


def test_streaming_from_s3_is_unchanged_by_outage(
    multi_behavior_dataset, s3_server, s3_uri, tmp_path, monkeypatch
):
    monkeypatch.setattr("trainers.data.loader.SHUFFLE_BUFFER_LABELS", 30)
    step_count = train_sharded(multi_behavior_dataset, tmp_path, epochs=1)["steps"]
    monkeypatch.setattr("footfall_core.dataset.reader.MAX_IN_MEMORY_BYTES", 0)
    filesystem = fsspec.filesystem("s3")
    filesystem.put(str(multi_behavior_dataset), f"{s3_uri}/data", recursive=True)
    outage_started = threading.Event()
    buffer_indices = itertools.count()
    original_convert = WindowDataLoader._to_training_sequences

    def run_outage():
        with s3_server.simulate_outage():
            outage_started.set()
            time.sleep(OUTAGE_SECONDS)

    def convert_and_start_outage(*arguments):
        if next(buffer_indices) == 30:
            threading.Thread(target=run_outage).start()
            outage_started.wait()
        return original_convert(*arguments)

    monkeypatch.setattr(WindowDataLoader, "_to_training_sequences", convert_and_start_outage)
    train_sharded(f"{s3_uri}/data", f"{s3_uri}/run", epochs=1, log_seconds=0)
    assert_runs_identical(f"{s3_uri}/run", tmp_path)
    records = [json.loads(line) for line in filesystem.cat(f"{s3_uri}/run/progress.jsonl").splitlines()]
    assert [record["step"] for record in records] == list(range(1, step_count + 1))
    assert sum(record["data_wait_seconds"] for record in records) > 0.75 * OUTAGE_SECONDS


def test_resume_reports_outage_and_keeps_checkpoints(multi_behavior_dataset, tmp_path, monkeypatch):
    train_sharded(multi_behavior_dataset, tmp_path, epochs=2)
    checkpoint_files = sorted(tmp_path.glob("checkpoints/*/*/*"))
    monkeypatch.setattr("footfall_core.storage.path.RETRY_TIMEOUT_SECONDS", 0.3)
    failing_read = Mock(side_effect=ConnectionError("refused"))
    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing_read)
    unavailable_file = StoragePath.from_uri("memory://run").with_retries()
    monkeypatch.setattr(CheckpointStore, "read_metadata", lambda *_: unavailable_file.read())
    with pytest.raises(StorageUnavailableError, match=r"refused.*run the same command again"):
        train_sharded(multi_behavior_dataset, tmp_path, epochs=3)
    assert failing_read.call_count > 1
    assert sorted(tmp_path.glob("checkpoints/*/*/*")) == checkpoint_files


def test_train_rejects_damaged_streamed_shard(multi_behavior_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("footfall_core.dataset.reader.MAX_IN_MEMORY_BYTES", 0)
    dataset_directory = shutil.copytree(multi_behavior_dataset, tmp_path / "data")
    (shard,) = dataset_directory.glob("data-*/sequences-*")
    shard.write_bytes(shard.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(CorruptionError, match=f"{shard.name} is damaged"):
        train_sharded(dataset_directory, tmp_path / "run")
