"""The output directory after a prepare job succeeds, fails or is killed."""

import os
import shutil
import signal
import subprocess

import pytest

import footfall
from footfall_core.errors import FootfallError, OutputError
from spark_jobs import pipeline
from tests.helpers.faults import read_tree
from tests.helpers.logs import FORMAT_1, create_multi_behavior_log, read_sequences
from tests.helpers.processes import FOOTFALL_COMMAND, start_process, wait_until
from tests.helpers.spark import SHORT_LIVED_JVM_ENVIRONMENT


@pytest.fixture
def dataset_directory(tmp_path):
    return shutil.copytree(FORMAT_1 / "dataset", tmp_path / "dataset")


def test_prepare_rejects_occupied_output_without_modifying_it(dataset_directory, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/manifest.json").write_text('{"name": "my app"}')
    expected_tree = read_tree(tmp_path)
    log = create_multi_behavior_log(5)
    for output_path, message in (
        (tmp_path, "contains other files"),
        (tmp_path / "other", "does not describe"),
        (tmp_path / "other/manifest.json", "is a file"),
    ):
        with pytest.raises(FootfallError, match=message):
            footfall.prepare(log, out=output_path, overwrite=True)
    with pytest.raises(OutputError, match="--overwrite"):
        footfall.prepare(log, out=dataset_directory)
    assert read_tree(tmp_path) == expected_tree


@pytest.mark.usefixtures("spark")
def test_overwrite_keeps_old_dataset_until_commit(dataset_directory, monkeypatch):
    expected_tree = read_tree(dataset_directory)
    log = create_multi_behavior_log(20)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "compute_counts", lambda *_: 1 / 0)  # fails after every shard is written
        with pytest.raises(ZeroDivisionError):
            footfall.prepare(log, out=dataset_directory, overwrite=True)
    assert read_tree(dataset_directory) == expected_tree
    summary = footfall.prepare(log, out=dataset_directory, overwrite=True)
    assert summary["users"] == len(read_sequences(dataset_directory)) == 20
    assert len(list(dataset_directory.iterdir())) == 2  # the manifest and one data directory


@pytest.mark.usefixtures("spark")
def test_killed_job_leaves_no_dataset_and_rerun_succeeds(tmp_path):
    log_files = footfall.generate(out=tmp_path / "log", rows=20_000)
    output_directory = tmp_path / "out"
    command = [*FOOTFALL_COMMAND, "prepare", *log_files, "--out", output_directory, "events_per_shard=500"]
    environment = os.environ | SHORT_LIVED_JVM_ENVIRONMENT
    with start_process(command, env=environment, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any(output_directory.glob("data-*/sequences-*")))
        os.killpg(process.pid, signal.SIGKILL)
    with pytest.raises(FootfallError, match="is not a dataset"):
        footfall.inspect(output_directory)
    assert footfall.prepare(log_files, out=output_directory)["events"] == 20_000
    assert len(list(output_directory.iterdir())) == 2
