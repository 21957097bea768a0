"""Appending to a file on a full disk."""

import pytest

from footfall_core.storage.path import StoragePath
from tests.helpers.faults import limit_file_size


def test_append_on_full_disk_leaves_file_unchanged(tmp_path):
    file = StoragePath.from_uri(tmp_path / "progress.jsonl")
    file.append(b"first\n")
    with pytest.raises(OSError, match="File too large"), limit_file_size(8):
        file.append(b"second\n")
    assert file.read() == b"first\n"
