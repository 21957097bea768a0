"""An expiring lease, so that two jobs never write one output directory.

A holder creates the next numbered file, which only one job can do, and rewrites it at each heartbeat. A
lease whose file stops changing has expired. No timestamps are compared, since the clocks of hosts differ.
"""

import contextlib
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import psutil
from pydantic import BaseModel, PositiveInt, ValidationError

from footfall_core.errors import LeaseError, LeaseHeldError
from footfall_core.storage.path import StoragePath

logger = logging.getLogger(__name__)

LEASE_DIRECTORY = "lease"
# Contains a job's lease and temporary files in a dataset or an export, and is deleted when the job ends.
JOB_DIRECTORY = ".footfall"
HEARTBEAT_SECONDS = 5.0
EXPIRY_SECONDS = 60.0
_POLLS_PER_HEARTBEAT = 5
_LEASE_FILENAME = re.compile(r"[0-9]{6}")


class _LeaseRecord(BaseModel):
    """The contents of a lease file. The field names are stored."""

    machine: list[object] | None = None
    process: PositiveInt | None = None  # the holder's process id
    beat: int = 0  # the heartbeat count
    released: bool = False


@dataclass(frozen=True)
class Lease:
    """One acquisition of the lease on `output_directory`. The highest `number` is the current holder."""

    output_directory: StoragePath
    number: int
    directory_name: str = LEASE_DIRECTORY

    @property
    def directory(self) -> StoragePath:
        return self.output_directory / self.directory_name

    @property
    def file(self) -> StoragePath:
        return self.directory / f"{self.number:06}"

    def check(self) -> None:
        """Raise LeaseError if another job has acquired the lease. Call this before each commit."""
        if _find_latest_lease(self).number != self.number:
            raise LeaseError(
                f"Another job has taken over {self.output_directory}, so this job stops. Let that job finish."
            )


@contextlib.contextmanager
def acquire_lease(directory: StoragePath) -> Iterator[Lease]:
    """Hold the lease on a run or a sweep. The lease files are kept, so a number is never reused."""
    lease = _create_next_lease(Lease(directory, 0))
    try:
        with _send_heartbeats(lease):
            yield lease
    finally:
        with contextlib.suppress(Exception):  # a lease that is not released expires
            lease.file.without_retries().write(b'{"released": true}')


@contextlib.contextmanager
def acquire_temporary_lease(output_directory: StoragePath) -> Iterator[Lease]:
    """Hold a lease in `JOB_DIRECTORY`. On exit delete it, and `output_directory` if that is new and empty."""
    is_new_directory = not output_directory.exists()
    lease = Lease(output_directory, 0, JOB_DIRECTORY)
    try:
        lease = _create_next_lease(lease)
        with _send_heartbeats(lease):
            yield lease
    finally:
        with contextlib.suppress(Exception):  # a lease that is not deleted expires
            lease.directory.without_retries().remove_matching_files(
                lambda name: _LEASE_FILENAME.fullmatch(name) and int(name) <= lease.number
            )
        if is_new_directory:
            output_directory.remove_empty_directory()


def _create_next_lease(unnumbered_lease: Lease) -> Lease:
    previous_lease = _find_latest_lease(unnumbered_lease)
    if previous_lease.number:
        _wait_for_release_or_expiry(previous_lease)
        if not previous_lease.file.exists():  # its holder deleted it, so the numbering restarts
            previous_lease = unnumbered_lease
    lease = replace(previous_lease, number=previous_lease.number + 1)
    if not lease.file.create_exclusive(_encode_record(heartbeat_count=0)):
        raise _make_held_error(lease)
    return lease


@contextlib.contextmanager
def _send_heartbeats(lease: Lease) -> Iterator[None]:
    stop_event = threading.Event()
    file = lease.file.without_retries()

    def renew_lease() -> None:
        heartbeat_count = 0
        while not stop_event.wait(HEARTBEAT_SECONDS):
            heartbeat_count += 1
            with contextlib.suppress(Exception):  # the next heartbeat may succeed
                file.write(_encode_record(heartbeat_count))

    thread = threading.Thread(target=renew_lease, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _find_latest_lease(lease: Lease) -> Lease:
    numbers = [int(name) for name in lease.directory.list_names() if _LEASE_FILENAME.fullmatch(name)]
    return replace(lease, number=max(numbers, default=0))


def _get_machine_id() -> list[object]:
    """Identify the scope of this process's id. Containers may have equal host names."""
    namespace_link = "/proc/self/ns/pid"
    pid_namespace = os.readlink(namespace_link) if os.path.exists(namespace_link) else ""
    return [socket.gethostname(), psutil.boot_time(), pid_namespace]


def _encode_record(heartbeat_count: int) -> bytes:
    record = _LeaseRecord(machine=_get_machine_id(), process=os.getpid(), beat=heartbeat_count)
    return record.model_dump_json().encode()


def _decode_record(data: bytes | None) -> _LeaseRecord:
    """Decode a lease file. A deleted one is released; an unreadable one has an unknown holder and expires."""
    if data is None:
        return _LeaseRecord(released=True)
    try:
        return _LeaseRecord.model_validate_json(data)
    except ValidationError:
        return _LeaseRecord()


def _wait_for_release_or_expiry(lease: Lease) -> None:
    """Return when `lease` can be replaced, or raise LeaseHeldError at its holder's next heartbeat."""
    initial_data = lease.file.read_if_exists()
    record = _decode_record(initial_data)
    if record.released or _has_holder_exited(record):
        return
    logger.info(
        f"Another job held {lease.output_directory}. Waiting up to {EXPIRY_SECONDS:.0f} s for its heartbeat."
    )
    deadline = time.monotonic() + EXPIRY_SECONDS
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / _POLLS_PER_HEARTBEAT)
        data = lease.file.read_if_exists()
        if data != initial_data:
            if _decode_record(data).released:
                return
            raise _make_held_error(lease)


def _has_holder_exited(record: _LeaseRecord) -> bool:
    """Return whether the holder was a process on this machine that is no longer running."""
    if record.process is None or record.machine != _get_machine_id():
        return False
    try:
        return psutil.Process(record.process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _make_held_error(lease: Lease) -> LeaseHeldError:
    return LeaseHeldError(
        f"Another job is writing {lease.output_directory}. Wait for it, stop it, or choose another --out."
    )
