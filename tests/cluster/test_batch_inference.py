"""The output shards of `recommend --all-users`. The worker function runs in this process."""

import contextlib
import errno

import pyarrow.parquet as pq
import pytest

import footfall
from cluster import batch_inference
from footfall_core.errors import FootfallError, OutputError
from footfall_core.progress import ignore_progress
from footfall_core.storage.path import StoragePath
from tests.helpers.logs import FORMAT_1
from trainers.distributed import DistributedContext


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    def run_in_process(function, *_):
        return function(DistributedContext.single_process("cpu"), ignore_progress)

    monkeypatch.setattr(batch_inference, "run_on_workers", run_in_process)


def write_recommendations(directory):
    footfall.recommend(
        FORMAT_1 / "sasrec+bar",
        all_users=True,
        k=1,
        dataset=FORMAT_1 / "dataset",
        out=directory / "top.parquet",
        workers=2,
    )


def fail_output_commit(directory):
    """Run the job with a disk that fills as the output is committed, and return its shard directory."""
    open_atomic = StoragePath.open_atomic

    @contextlib.contextmanager
    def open_on_full_disk(path):
        with open_atomic(path) as stream:
            yield stream
            if path.name == "top.parquet":
                raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoragePath, "open_atomic", open_on_full_disk)
        with pytest.raises((OSError, FootfallError), match="No space left"):
            write_recommendations(directory)
    (shard_directory,) = directory.glob("top.parquet.parts/*")
    return shard_directory


def test_recommend_all_keeps_existing_parent_directory(tmp_path):
    (tmp_path / "top.parquet.parts").mkdir()
    write_recommendations(tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["top.parquet", "top.parquet.parts"]


def test_recommend_all_keeps_shards_until_output_is_committed(tmp_path):
    shard_directory = fail_output_commit(tmp_path)
    assert sum(len(pq.read_table(path)) for path in shard_directory.glob("*.parquet")) == 40
    write_recommendations(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["top.parquet"]


def test_recommend_all_deletes_only_recorded_files(tmp_path):
    shard_directory = fail_output_commit(tmp_path)
    user_files = {shard_directory / "999999.parquet", shard_directory.parent / "notes.txt"}
    for path in user_files:
        path.write_text("user data")
    write_recommendations(tmp_path)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*user_files, tmp_path / "top.parquet"}


def test_recommend_all_deletes_temporary_file_of_killed_worker(tmp_path):
    shard_directory = fail_output_commit(tmp_path)
    (shard_directory / f".000000.parquet.{'0' * 32}.tmp").write_bytes(b"PAR1")
    write_recommendations(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["top.parquet"]


def test_recommend_all_rejects_shard_directory_without_record(tmp_path):
    shard_directory = fail_output_commit(tmp_path)
    (shard_directory / "parts.json").unlink()
    with pytest.raises(OutputError, match="contains other files"):
        write_recommendations(tmp_path)
    assert (shard_directory / "000000.parquet").exists()
