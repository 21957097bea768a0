"""Checksums of stored files, versioned JSON records, and the check that an output directory is unused."""

import hashlib
import json
from collections.abc import Container
from typing import Any

from pydantic import BaseModel

from footfall_core.errors import CorruptionError, FormatVersionError, OutputError
from footfall_core.storage.path import StoragePath

_VERIFY_CHUNK_BYTES = 16 << 20
_SHORT_HASH_LENGTH = 12


class StoredFile(BaseModel):
    """A file's entry in a manifest or another record. `name` is relative to the record's directory."""

    name: str
    size: int
    sha256: str


def describe_file(name: str, data: bytes) -> StoredFile:
    return StoredFile(name=name, size=len(data), sha256=hashlib.sha256(data).hexdigest())


def write_with_checksum(directory: StoragePath, name: str, data: bytes) -> StoredFile:
    """Write the file `name` in `directory`, and return its entry."""
    (directory / name).write(data)
    return describe_file(name, data)


def read_verified(directory: StoragePath, file: StoredFile) -> bytes:
    """Read `file`, and raise CorruptionError unless its size and checksum match."""
    require_file(directory, file)
    data = (directory / file.name).read()
    _check_digest(directory, file, hashlib.sha256(data).hexdigest())
    return data


def verify_file(directory: StoragePath, file: StoredFile) -> None:
    """Check the size and checksum of `file` without loading all of it into memory."""
    require_file(directory, file)
    path = directory / file.name
    digest = hashlib.sha256()
    for start in range(0, file.size, _VERIFY_CHUNK_BYTES):
        digest.update(path.read(start, min(start + _VERIFY_CHUNK_BYTES, file.size)))
    _check_digest(directory, file, digest.hexdigest())


def require_file(directory: StoragePath, file: StoredFile) -> None:
    """Raise CorruptionError unless `file` exists with its recorded size."""
    info = (directory / file.name).get_info()
    if info is None:
        raise CorruptionError(f"{directory / file.name} is missing. Restore it, or create {directory} again.")
    if info["size"] != file.size:
        raise make_corruption_error(directory, file, f"it has {info['size']:,} bytes, not {file.size:,}")


def make_corruption_error(directory: StoragePath, file: StoredFile, cause: object) -> CorruptionError:
    return CorruptionError(
        f"{directory / file.name} is damaged: {cause}. Restore it, or create {directory} again."
    )


def read_record[Record: BaseModel](file: StoragePath, record_class: type[Record]) -> Record:
    """Read the JSON record that identifies a dataset, a run or a sweep.

    Args:
        file: The JSON file.
        record_class: A model with defaults for `kind`, which the file must match, and for `format_version`,
            which is the latest version that can be read. Versions start at 1.
    """
    kind = record_class.model_fields["kind"].default
    latest_version = record_class.model_fields["format_version"].default
    try:
        fields = json.loads(file.read())
        if not isinstance(fields, dict) or fields.get("kind") != kind:
            raise ValueError(f"it does not describe a {kind}")
        version = fields.get("format_version")
        if version not in range(1, latest_version + 1):
            raise FormatVersionError(
                f"{file} has format version {version}, and this Footfall reads up to version "
                f"{latest_version}. Upgrade Footfall."
            )
        return record_class.model_validate(fields)
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise CorruptionError(
            f"{file} cannot be read: {cause}. Check the path, or restore the file."
        ) from None


def require_empty_directory(directory: StoragePath, allowed_names: Container[str] = ()) -> None:
    """Raise OutputError if `directory` contains anything except `allowed_names`. It need not exist."""
    for name in directory.list_names():
        if name not in allowed_names:
            raise make_not_empty_error(directory, name)


def make_not_empty_error(
    directory: StoragePath, name: str, hint: str = "Choose a new or empty directory."
) -> OutputError:
    return OutputError(f"{directory} contains other files, such as {name}. {hint}")


def compute_short_hash(*values: Any) -> str:
    """Hash JSON-serializable `values`. Stored file names contain the result, so it must never change."""
    encoded_values = json.dumps(values, sort_keys=True).encode()
    return hashlib.sha256(encoded_values).hexdigest()[:_SHORT_HASH_LENGTH]


def _check_digest(directory: StoragePath, file: StoredFile, actual_digest: str) -> None:
    if actual_digest != file.sha256:
        raise make_corruption_error(directory, file, "its checksum has changed")
