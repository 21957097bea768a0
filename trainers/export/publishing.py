"""Replacing the files of an export as one transaction.

Storage cannot replace several files atomically. The new files are staged and the previous export is backed
up, both in the job directory. Only then are the files moved, and a failed move is rolled back.
"""

import contextlib
import json
import logging
import shutil
from pathlib import Path

from footfall_core.errors import FootfallError
from footfall_core.storage.integrity import make_not_empty_error
from footfall_core.storage.lease import JOB_DIRECTORY, acquire_temporary_lease
from footfall_core.storage.path import StoragePath

logger = logging.getLogger(__name__)

EXPORT_KIND = "footfall-export"
RECORD_FILENAME = "export.json"
ENCODER_FILENAME = "encoder.onnx"
IDS_FILENAME = "ids.parquet"
VECTORS_FILENAME = "vectors.parquet"
_ENCODER_DATA_FILENAME = "encoder.onnx.data"
# In the order of copying and moving. The record is last, so a directory that has it has every file.
_FILENAMES = (ENCODER_FILENAME, _ENCODER_DATA_FILENAME, IDS_FILENAME, VECTORS_FILENAME, RECORD_FILENAME)
_INCOMPLETE_RECORD = json.dumps({"kind": EXPORT_KIND, "complete": False}).encode()
_RECORD_PREFIX_BYTES = 100  # `kind` is the first key
_STAGING_DIRECTORY = f"{JOB_DIRECTORY}/new"
_BACKUP_DIRECTORY = f"{JOB_DIRECTORY}/previous"


def require_replaceable(output_directory: StoragePath) -> None:
    """Raise unless `output_directory` is absent, is empty, or contains only an export."""
    names = [name for name in output_directory.list_names() if name != JOB_DIRECTORY]
    record_file = output_directory / RECORD_FILENAME
    is_export = RECORD_FILENAME in names and EXPORT_KIND.encode() in record_file.read(0, _RECORD_PREFIX_BYTES)
    for name in names:
        if not (is_export and name in _FILENAMES):
            raise make_not_empty_error(output_directory, name)


def publish_export(source_directory: Path, output_directory: StoragePath) -> None:
    """Replace the export in `output_directory` with the one in `source_directory`, or leave it unchanged."""
    with acquire_temporary_lease(output_directory) as lease:
        require_replaceable(output_directory)
        _recover_export(output_directory)  # the previous job may have been killed
        staging_directory = output_directory / _STAGING_DIRECTORY
        backup_directory = output_directory / _BACKUP_DIRECTORY
        try:
            for file in source_directory.iterdir():
                with file.open("rb") as source, (staging_directory / file.name).open_atomic() as stream:
                    shutil.copyfileobj(source, stream)
            for name in _list_export_files(output_directory):
                (output_directory / name).copy_to(backup_directory / name)
            lease.check()
            (output_directory / RECORD_FILENAME).write(_INCOMPLETE_RECORD)
            _move_export_files(staging_directory, output_directory)
        finally:
            with contextlib.suppress(OSError, FootfallError):  # the next export repeats the recovery
                lease.check()
                _recover_export(output_directory)


def _recover_export(output_directory: StoragePath) -> None:
    """Roll back an unfinished replacement, and delete the staged files and the backup."""
    backup_directory = output_directory / _BACKUP_DIRECTORY
    (output_directory / _STAGING_DIRECTORY).remove_matching_files(_FILENAMES.__contains__)
    is_incomplete = (output_directory / RECORD_FILENAME).read_if_exists() == _INCOMPLETE_RECORD
    if is_incomplete and (backup_directory / RECORD_FILENAME).exists():
        logger.info(f"Restoring the previous export from {backup_directory}")
        _move_export_files(backup_directory, output_directory)
    # The record is deleted first, so that a partial backup is never restored.
    (backup_directory / RECORD_FILENAME).remove_file()
    backup_directory.remove_matching_files(_FILENAMES.__contains__)


def _move_export_files(source_directory: StoragePath, target_directory: StoragePath) -> None:
    """Move an export over another. A repeated call completes an interrupted one."""
    names = _list_export_files(source_directory)
    if ENCODER_FILENAME in names and _ENCODER_DATA_FILENAME not in names:
        (target_directory / _ENCODER_DATA_FILENAME).remove_file()
    for name in names:
        (source_directory / name).move_to(target_directory / name)


def _list_export_files(directory: StoragePath) -> list[str]:
    names = directory.list_names()
    return [name for name in _FILENAMES if name in names]
