"""Reading a stored dataset, in memory and streamed, and rejecting an invalid one."""

import json
import shutil

import pytest

import footfall
from footfall_core.dataset import reader
from footfall_core.errors import CorruptionError, FootfallError, FormatVersionError
from footfall_core.redaction import redact
from tests.helpers.logs import open_dataset, read_sequences


@pytest.fixture
def dataset_directory(multi_behavior_dataset, tmp_path):
    return shutil.copytree(multi_behavior_dataset, tmp_path / "dataset")


@pytest.mark.parametrize("max_in_memory_bytes", [1 << 30, 0], ids=["in memory", "streamed"])
@pytest.mark.parametrize("corruption", ["missing", "truncated", "bit flip"])
def test_dataset_names_corrupt_shard(dataset_directory, monkeypatch, corruption, max_in_memory_bytes):
    monkeypatch.setattr(reader, "MAX_IN_MEMORY_BYTES", max_in_memory_bytes)
    (shard_file,) = dataset_directory.glob("data-*/sequences-*")
    data = bytearray(shard_file.read_bytes())
    if corruption == "missing":
        shard_file.unlink()
    elif corruption == "truncated":
        shard_file.write_bytes(data[:-1])
    else:
        data[100] ^= 1
        shard_file.write_bytes(data)
    with pytest.raises(CorruptionError, match=f"{shard_file.name} is (missing|damaged)"):
        read_sequences(dataset_directory)


def test_streamed_read_matches_in_memory_read(multi_behavior_dataset, monkeypatch):
    expected_rows = read_sequences(multi_behavior_dataset)
    monkeypatch.setattr(reader, "MAX_IN_MEMORY_BYTES", 0)
    assert read_sequences(multi_behavior_dataset) == expected_rows
    dataset = open_dataset(multi_behavior_dataset)
    tables = [dataset.read(row_groups, ["user"]) for row_groups in dataset.batch_row_groups(500)]
    users = [user for table in tables for user in table["user"].to_pylist()]
    assert sorted(users) == sorted(row["user"] for row in expected_rows)


def test_dataset_rejects_newer_format_version(dataset_directory):
    manifest_file = dataset_directory / "manifest.json"
    manifest_file.write_text(json.dumps({**json.loads(manifest_file.read_text()), "format_version": 99}))
    with pytest.raises(FormatVersionError, match=r"version 99.*Upgrade"):
        footfall.inspect(dataset_directory)


def test_error_messages_omit_credentials_in_uri():
    with pytest.raises(FootfallError, match="AWS_ACCESS_KEY_ID") as error:
        footfall.inspect("s3://AKIA1:very/secret@bucket/data")
    assert "secret" not in str(error.value)
    assert redact("see https://me:pw@host/a.csv?X-Amz-Signature=abc now") == "see https://host/a.csv now"
