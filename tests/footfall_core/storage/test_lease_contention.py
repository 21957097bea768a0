"""Two jobs that compete for one lease, on a local disk and on S3."""

import pytest

from footfall_core.errors import LeaseError, LeaseHeldError
from footfall_core.storage import lease
from footfall_core.storage.lease import acquire_lease
from footfall_core.storage.path import StoragePath


@pytest.fixture(params=["tmp_path", "s3_uri"])
def directory(request):
    return StoragePath.from_uri(request.getfixturevalue(request.param))


def assert_lease_is_held(directory):
    with pytest.raises(LeaseHeldError, match="Another job is writing"), acquire_lease(directory):
        pass


def test_acquire_lease_raises_while_heartbeat_is_active(directory, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    with acquire_lease(directory):
        assert_lease_is_held(directory)


def test_only_one_job_acquires_expired_lease(directory, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 1.0)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)
    with acquire_lease(directory) as expired_lease, acquire_lease(directory) as current_lease:
        current_lease.check()
        with pytest.raises(LeaseError, match="taken over"):
            expired_lease.check()
    # A third job listed the leases before the second job created its file.
    monkeypatch.setattr(lease, "_find_latest_lease", lambda _: expired_lease)
    assert_lease_is_held(directory)
