"""Versioned records, and the check of an output directory."""

import json

import pytest
from pydantic import BaseModel

from footfall_core.errors import CorruptionError, FormatVersionError, OutputError
from footfall_core.storage.integrity import read_record, require_empty_directory
from footfall_core.storage.path import StoragePath


class ExampleRecord(BaseModel):
    kind: str = "example"
    format_version: int = 2


def write_record(directory, **fields):
    file = StoragePath.from_uri(directory / "record.json")
    file.write(json.dumps(fields).encode())
    return file


@pytest.mark.parametrize("version", [1, 2])
def test_read_record_accepts_earlier_versions(tmp_path, version):
    file = write_record(tmp_path, kind="example", format_version=version)
    assert read_record(file, ExampleRecord).format_version == version


@pytest.mark.parametrize("version", [0, 3, None, "1", [1]])
def test_read_record_rejects_unknown_version(tmp_path, version):
    with pytest.raises(FormatVersionError, match="reads up to version 2"):
        read_record(write_record(tmp_path, kind="example", format_version=version), ExampleRecord)


def test_read_record_rejects_other_kind(tmp_path):
    with pytest.raises(CorruptionError, match="cannot be read"):
        read_record(write_record(tmp_path, kind="other", format_version=1), ExampleRecord)


def test_require_empty_directory_accepts_only_allowed_names(tmp_path):
    directory = StoragePath.from_uri(tmp_path)
    require_empty_directory(directory / "missing")
    (directory / "notes.txt").write(b"")
    require_empty_directory(directory, ["notes.txt"])
    with pytest.raises(OutputError, match=r"contains other files, such as notes\.txt"):
        require_empty_directory(directory, ["lease"])
