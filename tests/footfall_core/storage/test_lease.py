"""The lease on damaged and full storage."""

import pytest

from footfall_core.errors import StorageFullError
from footfall_core.storage import lease
from footfall_core.storage.path import StoragePath
from tests.helpers.faults import limit_file_size


@pytest.mark.parametrize("data", [b'{"machine": ["ho', b"[]", b"\xff\x00", b""])
def test_acquire_lease_replaces_unreadable_lease_after_expiry(tmp_path, monkeypatch, caplog, data):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.05)
    (tmp_path / "lease").mkdir()
    (tmp_path / "lease/000001").write_bytes(data)
    with lease.acquire_lease(StoragePath.from_uri(tmp_path)) as acquired_lease:
        assert acquired_lease.number == 2
    assert "Waiting up to" in caplog.text


def test_acquire_lease_reports_full_disk_and_leaves_no_file(tmp_path):
    run_directory = StoragePath.from_uri(tmp_path)
    with (
        pytest.raises(StorageFullError, match="Free disk space"),
        limit_file_size(0),
        lease.acquire_lease(run_directory),
    ):
        pass
    assert not list(tmp_path.glob("lease/*"))
