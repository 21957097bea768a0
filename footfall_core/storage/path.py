"""Files and directories at any fsspec URI."""

import contextlib
import logging
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, Self

import fsspec
import tenacity
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from footfall_core.errors import InputError, StorageUnavailableError
from footfall_core.redaction import redact_uri
from footfall_core.storage import local
from footfall_core.types import Uri

RETRY_TIMEOUT_SECONDS = 300.0
# A healthy store raises these. Transient errors cannot be listed, since their classes depend on the client.
_PERMANENT_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
    PermissionError,
)

# Its warning for each retry contains the full URL and the request's Authorization header.
logging.getLogger("fsspec.http").setLevel(logging.ERROR)


@dataclass(frozen=True)
class StoragePath:
    """A path on an fsspec file system. It can be pickled for Spark executors and Ray workers."""

    fs: Any
    path: str
    retry_timeout_seconds: float = 0

    @classmethod
    def from_uri(cls, uri: Uri) -> Self:
        if not isinstance(uri, str | os.PathLike):
            raise InputError(
                f"A {type(uri).__name__} is not a path. Give a path, a URI or a single DataFrame."
            )
        uri = os.fspath(uri)
        if re.match(r"s3a?://[^/]*:\S*@", uri):
            raise InputError(
                "An S3 URI contains credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        # Other processes write to the same directories, so a cached listing would become stale.
        options = {} if uri.startswith("http") else {"use_listings_cache": False}
        try:
            return cls(*fsspec.core.url_to_fs(uri, **options))
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot open {redact_uri(uri)}: {error}") from None

    def __str__(self) -> str:
        return self.path if self.is_local else redact_uri(self.fs.unstrip_protocol(self.path))

    def __repr__(self) -> str:
        return f"StoragePath({str(self)!r})"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    def with_retries(self) -> Self:
        """Retry transient errors. Call this after a first request succeeds, so a wrong URI fails at once."""
        return replace(self, retry_timeout_seconds=RETRY_TIMEOUT_SECONDS)

    def without_retries(self) -> Self:
        return replace(self, retry_timeout_seconds=0)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def get_info(self) -> dict[str, Any] | None:
        """Return fsspec's metadata, including `type` and `size`, or None if the path does not exist."""
        try:
            return dict(self._call(self.fs.info, self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError as error:
            raise self._make_unavailable_error(error) from None

    def exists(self) -> bool:
        return self.get_info() is not None

    def list_names(self) -> list[str]:
        """Return the sorted names in this directory, without the temporary files of interrupted writes."""
        return [name for name in self._list_all_names() if not local.TEMPORARY_FILENAME.fullmatch(name)]

    def has_files(self) -> bool:
        """Return whether this is a file, or a directory with a file at any depth."""
        return bool(self._call(self.fs.find, self.path))

    def contains(self, name: str) -> bool:
        """Return whether the relative path `name` stays inside this directory, following directory links."""
        resolve = os.path.realpath if self.is_local else posixpath.normpath
        parent_path = resolve(posixpath.dirname((self / name).path))
        return f"{parent_path}/".startswith(f"{resolve(self.path)}/")

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        data = self.read_if_exists(start, end)
        if data is None:
            raise self._make_missing_error()
        return data

    def read_if_exists(self, start: int | None = None, end: int | None = None) -> bytes | None:
        try:
            return bytes(self._call(self.fs.cat_file, self.path, start=start, end=end))
        except FileNotFoundError:
            return None

    def open(self, **options: Any) -> IO[bytes]:
        try:
            file: IO[bytes] = self._call(self.fs.open, self.path, "rb", **options)
        except FileNotFoundError:
            raise self._make_missing_error() from None
        if not self.is_local:
            # A client's exception contains the full URI. No retry: a failed read may have moved the position.
            file.read = partial(self.without_retries()._call, file.read)  # type: ignore[method-assign]
        return file

    def open_ranges(self, size: int) -> IO[bytes]:
        """Open this file of `size` bytes without read-ahead. Each read is one retried range request."""
        return _RangeReader(self, size)

    def open_atomic(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Open this file for writing. It is replaced only if the context exits without an exception."""
        return local.open_atomic(self.path) if self.is_local else self._open_upload("wb")

    def write(self, data: bytes) -> None:
        if not self.is_local:
            self._call(self.fs.pipe_file, self.path, data)  # one request, where a stream takes three
            return
        with self.open_atomic() as file:
            file.write(data)

    def create_exclusive(self, data: bytes) -> bool:
        """Write this file unless it exists. Exactly one of several concurrent calls returns True."""
        if self.is_local:
            return local.create_exclusive(self.path, data)
        try:
            with self.fs.open(self.path, "xb") as file:
                file.write(data)
        except OSError:  # object stores report a conflict with various errors
            if self.exists():
                return False
            raise
        return True

    def append(self, data: bytes) -> None:
        """Append all of `data` or none of it. There is no retry, which might append `data` twice."""
        if self.is_local:
            local.append_atomic(self.path, data)
            return
        with self._open_upload("ab") as upload:
            upload.write(data)

    def copy_to(self, target: "StoragePath") -> None:
        """Atomically replace `target`, on the same file system, with a copy of this file."""
        if not self.is_local:
            self._call(self.fs.cp_file, self.path, target.path)
            return
        with self.open() as source, target.open_atomic() as stream:
            shutil.copyfileobj(source, stream)

    def move_to(self, target: "StoragePath") -> None:
        """Atomically replace `target`, on the same file system, with this file."""
        if self.is_local:
            os.replace(self.path, target.path)
            return
        self.copy_to(target)
        self.remove_file()

    def remove_recursively(self) -> None:
        """Delete this directory tree. Use it only on a temporary directory that Footfall created."""
        # On a remote store, fsspec's recursive delete would interpret a `[` or `*` in the path as a glob.
        with contextlib.suppress(FileNotFoundError):
            if self.is_local:
                self.fs.rm(self.path, recursive=True)
            else:
                for path in self._call(self.fs.find, self.path):
                    self._call(self.fs.rm_file, path)

    def remove_file(self) -> None:
        """Delete this one file if it exists. A directory or a key prefix at this path is left unchanged."""
        if self.is_local and os.path.isdir(self.path):
            return
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self._call(self.fs.rm_file, self.path)

    def remove_matching_files(self, matches: Callable[[str], object]) -> None:
        """Delete the files in this directory whose name `matches`, and their temporary files.

        The directory itself is deleted only if that leaves it empty.
        """
        for name in self._list_all_names():
            temporary_match = local.TEMPORARY_FILENAME.fullmatch(name)
            if matches(temporary_match["name"] if temporary_match else name):
                (self / name).remove_file()
        self.remove_empty_directory()

    def remove_empty_directory(self) -> None:
        """Delete this directory if it is local and empty. Object stores have no empty directories."""
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.path)

    def _list_all_names(self) -> list[str]:
        info = self.get_info()
        if info is None:
            return []
        if info["type"] != "directory":
            raise InputError(f"{self} is a file, where a directory is needed. Choose another path.")
        try:
            listed_paths = self._call(self.fs.ls, self.path, detail=False)
        except FileNotFoundError:  # another process deleted the directory
            return []
        child_paths = {path.rstrip("/") for path in listed_paths} - {self.path.rstrip("/")}
        return sorted(map(posixpath.basename, child_paths))

    @contextlib.contextmanager
    def _open_upload(self, mode: str) -> Iterator[IO[bytes]]:
        # With autocommit, a failed upload would replace the file when it is garbage collected.
        file = self.fs.open(self.path, mode, autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()

    def _call(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call the idempotent `function`, retrying transient errors of a remote file system."""
        if self.is_local:
            return function(*args, **options)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=tenacity.stop_after_delay(self.retry_timeout_seconds),
            wait=tenacity.wait_random_exponential(0.5, max=5),
        )
        try:
            return retrying(function, *args, **options)
        except tenacity.RetryError as error:
            raise self._make_unavailable_error(error.last_attempt.exception()) from None

    def _make_missing_error(self) -> InputError:
        return InputError(f"{self} does not exist. Check the path.")

    def _make_unavailable_error(self, error: BaseException | None) -> StorageUnavailableError:
        hint = "Check the address and the credentials."
        if self.retry_timeout_seconds and not isinstance(error, PermissionError):
            hint = (
                f"Retries timed out after {self.retry_timeout_seconds:.0f} s. "
                "When the storage is available, run the same command again."
            )
        return StorageUnavailableError(f"Cannot reach {self}: {error}. {hint}")


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, _PERMANENT_ERRORS)


class _RangeReader(AbstractBufferedFile):
    def __init__(self, file: StoragePath, size: int) -> None:
        self._file = file
        super().__init__(file.fs, file.path, cache_type="none", size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._file.read(start, end)
