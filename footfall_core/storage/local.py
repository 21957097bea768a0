"""Atomic writes on the local file system."""

import contextlib
import errno
import os
import re
import uuid
from collections.abc import Iterator
from typing import IO

from footfall_core.errors import StorageFullError

# The name of the file that `open_atomic` writes before it renames it to `name`.
TEMPORARY_FILENAME = re.compile(r"\.(?P<name>.+)\.[0-9a-f]{32}\.tmp")
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def open_atomic(path: str) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` if the context exits without an exception."""
    directory, name = os.path.split(path)
    temporary_path = os.path.join(directory, f".{name}.{uuid.uuid4().hex}.tmp")
    try:
        with _prepare_write(path):
            with open(temporary_path, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary_path, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary_path)


def create_exclusive(path: str, data: bytes) -> bool:
    """Write `path` unless it exists, and return whether it was created."""
    with _prepare_write(path):
        try:
            file = open(path, "xb")  # noqa: SIM115
        except FileExistsError:
            return False
        try:
            with file:
                file.write(data)
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            raise
    return True


def append_atomic(path: str, data: bytes) -> None:
    """Append `data`, and truncate the file to its original size if that fails."""
    with _prepare_write(path):
        original_size = os.path.getsize(path) if os.path.exists(path) else 0
        try:
            with open(path, "ab") as file:
                file.write(data)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                os.truncate(path, original_size)
            raise


@contextlib.contextmanager
def _prepare_write(path: str) -> Iterator[None]:
    """Create the parent directory, and translate a full disk to a StorageFullError that names `path`."""
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRNOS:
            raise
        raise StorageFullError(
            f"Cannot write {path}: {os.strerror(error.errno)}. Free disk space and run the command again."
        ) from None
