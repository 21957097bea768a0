"""The files that a commit deletes, and concurrent commits. No test here starts Spark."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from footfall_core.dataset.manifest import Manifest, Shard
from footfall_core.errors import FootfallError, LeaseHeldError, OutputError, StorageFullError
from footfall_core.storage import lease
from footfall_core.storage.integrity import read_verified
from footfall_core.storage.path import StoragePath
from spark_jobs.committer import DatasetCommitter
from tests.helpers.faults import limit_file_size, read_tree
from tests.helpers.logs import FORMAT_1, open_dataset
from tests.helpers.processes import REPOSITORY_ROOT

MANIFEST = Manifest.model_validate_json((FORMAT_1 / "dataset/manifest.json").read_text())
OLD_DATA_DIRECTORY = MANIFEST.shards[0].name.partition("/")[0]


@pytest.fixture(autouse=True)
def short_heartbeat_interval(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)


@pytest.fixture
def dataset_directory(tmp_path):
    return shutil.copytree(FORMAT_1 / "dataset", tmp_path / "dataset")


def create_committer(uri, overwrite):
    return DatasetCommitter(StoragePath.from_uri(uri), overwrite)


def write_data_files(committer, data):
    """Write one shard and one item file that both contain `data`, and return their manifest."""
    shard_file = committer.write_file("sequences-00000.parquet", data)
    item_file = committer.write_file("items-00000.parquet", data)
    shard = Shard(**shard_file.model_dump(), sequences=[1], targets=[1])
    return MANIFEST.model_copy(update={"shards": [shard], "item_files": [item_file]})


def write_dataset(committer, data=b"new"):
    with committer.open_transaction():
        committer.commit(write_data_files(committer, data))


def assert_only_dataset(uri, expected_data, other_files=()):
    dataset = open_dataset(uri)
    files = [*dataset.manifest.shards, *dataset.manifest.item_files]
    assert [read_verified(dataset.directory, file) for file in files] == [expected_data] * 2
    expected_names = ["manifest.json", *(file.name for file in files), *other_files]
    expected_paths = {(dataset.directory / name).path for name in expected_names}
    assert set(dataset.directory.fs.find(dataset.directory.path)) == expected_paths


@pytest.mark.parametrize("name", ["data-202701080900", "staging-202701080900"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_committer_rejects_unclaimed_directory_with_job_name(tmp_path, name, overwrite):
    (tmp_path / name).mkdir()
    (tmp_path / name / "events.csv").write_text("raw log")
    with pytest.raises(OutputError, match=f"contains other files, such as {name}"):
        write_dataset(create_committer(tmp_path, overwrite))
    assert read_tree(tmp_path) == {name: None, f"{name}/events.csv": b"raw log"}


@pytest.mark.parametrize("storage_fixture", ["tmp_path", "s3_uri"])
def test_overwrite_deletes_only_manifest_files(request, storage_fixture):
    uri = request.getfixturevalue(storage_fixture)
    directory = StoragePath.from_uri(uri)
    for name, data in read_tree(FORMAT_1 / "dataset").items():
        if data:
            (directory / name).write(data)
    user_files = ["data-202701080900/events.csv", f"{OLD_DATA_DIRECTORY}/items-00009.parquet"]
    for name in user_files:
        (directory / name).write(b"user data")
    write_dataset(create_committer(uri, overwrite=True))
    assert_only_dataset(uri, b"new", user_files)


def test_overwrite_deletes_nothing_outside_output_directory(dataset_directory, tmp_path):
    shutil.move(dataset_directory / OLD_DATA_DIRECTORY, tmp_path / "shared")
    (dataset_directory / OLD_DATA_DIRECTORY).symlink_to(tmp_path / "shared")
    (tmp_path / "shared/notes.txt").write_text("user data")
    manifest = MANIFEST.model_dump()
    manifest["bad_row_files"] = [{"name": "../shared/notes.txt", "size": 9, "sha256": ""}]
    (dataset_directory / "manifest.json").write_text(json.dumps(manifest))
    expected_tree = read_tree(tmp_path / "shared")
    write_dataset(create_committer(dataset_directory, overwrite=True))
    assert read_tree(tmp_path / "shared") == expected_tree


def test_commit_deletes_killed_job_files_and_keeps_user_file(tmp_path):
    script = f"""
import os
from footfall_core.storage.path import StoragePath
from spark_jobs.committer import DatasetCommitter
committer = DatasetCommitter(StoragePath.from_uri({str(tmp_path)!r}), overwrite=False)
with committer.open_transaction():
    (committer.staging_directory / "log/unpacked-0").write(b"partial")
    name = committer.write_file("items-00000.parquet", b"partial").name
    with (committer.output_directory / name.replace("items", "sequences")).open_atomic():
        os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, check=True)
    (data_directory,) = tmp_path.glob("data-*")
    (data_directory / "notes.txt").write_text("user data")
    write_dataset(create_committer(tmp_path, overwrite=False))
    assert_only_dataset(tmp_path, b"new", [f"{data_directory.name}/notes.txt"])


@pytest.mark.parametrize("storage_fixture", ["tmp_path", "s3_uri"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_committer_rejects_second_job_while_first_writes(request, storage_fixture, overwrite):
    uri = f"{request.getfixturevalue(storage_fixture)}/dataset"
    if overwrite:
        write_dataset(create_committer(uri, overwrite=False), b"old")
    first_committer = create_committer(uri, overwrite)
    with first_committer.open_transaction():
        manifest = write_data_files(first_committer, b"first")
        with pytest.raises(LeaseHeldError, match="Another job is writing"):
            write_dataset(create_committer(uri, overwrite), b"second")
        first_committer.commit(manifest)
    assert_only_dataset(uri, b"first")


@pytest.mark.parametrize("overwrite", [False, True])
def test_exactly_one_concurrent_job_commits(tmp_path, overwrite):
    barrier = threading.Barrier(4)

    def run_job(data):
        committer = create_committer(tmp_path, overwrite)
        barrier.wait()
        write_dataset(committer, data)

    with ThreadPoolExecutor(4) as pool:
        futures = {data: pool.submit(run_job, data) for data in (b"a", b"b", b"c", b"d")}
    (committed_data,) = [data for data, future in futures.items() if future.exception() is None]
    assert sum("Another job" in str(future.exception()) for future in futures.values()) == 3
    assert_only_dataset(tmp_path, committed_data)


def test_commit_rejects_job_whose_lease_expired(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 1000)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
    stalled_committer = create_committer(tmp_path, overwrite=True)
    with stalled_committer.open_transaction():
        write_dataset(create_committer(tmp_path, overwrite=True), b"successor")
        with pytest.raises(FootfallError, match="Another job"):
            stalled_committer.commit(write_data_files(stalled_committer, b"stalled"))
    assert_only_dataset(tmp_path, b"successor")


def test_commit_on_full_disk_leaves_old_dataset_only(dataset_directory):
    expected_tree = read_tree(dataset_directory)
    with pytest.raises(StorageFullError, match=r"manifest.json.*Free disk space"), limit_file_size(500):
        write_dataset(create_committer(dataset_directory, overwrite=True))
    assert read_tree(dataset_directory) == expected_tree
