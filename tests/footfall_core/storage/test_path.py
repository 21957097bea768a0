"""Writes to an object store that fail."""

import gc
from unittest.mock import Mock

import pytest

from footfall_core.storage.path import StoragePath


def test_failed_s3_append_leaves_file_unchanged(s3_uri, monkeypatch):
    file = StoragePath.from_uri(f"{s3_uri}/progress.jsonl")
    file.append(b"first\n")
    with monkeypatch.context() as outage:
        outage.setattr(file.fs, "exists", Mock(side_effect=ConnectionError))
        with pytest.raises(ConnectionError):
            file.append(b"lost\n")
    gc.collect()  # a file that failed to open is closed when it is collected
    file.append(b"second\n")
    assert file.read() == b"first\nsecond\n"
