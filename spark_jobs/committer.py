"""Manage a dataset's output directory: acquire its lease, commit the manifest, and delete obsolete files.

Only files that a manifest or a claim lists are deleted, and never those of the current manifest.
"""

import contextlib
import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from footfall_core.dataset.manifest import MANIFEST_FILENAME, Manifest
from footfall_core.errors import FootfallError, OutputError, StorageError
from footfall_core.storage.integrity import (
    StoredFile,
    make_not_empty_error,
    read_record,
    write_with_checksum,
)
from footfall_core.storage.lease import JOB_DIRECTORY, Lease, acquire_temporary_lease
from footfall_core.storage.path import StoragePath

_JOB_SUBDIRECTORY_PATTERN = re.compile(r"(data|staging)-[0-9a-f]{12}")
_DATA_FILE_PATTERN = re.compile(r"(sequences|items)-[0-9]{5,}\.parquet|bad-rows-[0-9]{5,}\.jsonl")


class _Claim(BaseModel):
    """A record written before a job's first file, so that a later job can delete a killed job's files."""

    kind: Literal["footfall-claim"]
    job_id: Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
    replaced_files: list[str]  # the files of the manifest that the job overwrites

    @property
    def filename(self) -> str:
        return f"{JOB_DIRECTORY}/claim-{self.job_id}.json"

    @property
    def data_directory_name(self) -> str:
        return f"data-{self.job_id}"

    @property
    def staging_directory_name(self) -> str:
        return f"staging-{self.job_id}"


class DatasetCommitter:
    """Writes a job's files to a new subdirectory, so an existing dataset stays valid until `commit`."""

    def __init__(self, output_directory: StoragePath, overwrite: bool) -> None:
        self.output_directory = output_directory
        # List first: a concurrent job writes its claim before its subdirectories.
        existing_names = output_directory.list_names()
        self._initial_files = self._list_committed_files()
        if not self._initial_files:
            self._require_only_job_files(existing_names)
        elif not overwrite:
            raise OutputError(
                f"{output_directory} already contains a dataset. "
                "Choose another directory, or add --overwrite."
            )
        self._claim = _Claim(
            kind="footfall-claim", job_id=uuid.uuid4().hex[:12], replaced_files=self._initial_files
        )
        self.staging_directory = output_directory / self._claim.staging_directory_name
        self._lease: Lease | None = None
        self._is_commit_pending = False

    @contextlib.contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Hold the output directory's lease. On exit, delete this job's files unless it committed them."""
        with acquire_temporary_lease(self.output_directory) as self._lease:
            self._require_unchanged_manifest()
            (self.output_directory / self._claim.filename).write(self._claim.model_dump_json().encode())
            try:
                yield
            finally:
                if not self._is_commit_pending:
                    with contextlib.suppress(OSError, FootfallError):  # the claim remains for the next job
                        self._remove_claimed_files(self._claim)

    def write_file(self, name: str, data: bytes) -> StoredFile:
        """Write a data file. A retried task atomically writes the same bytes to the same name."""
        assert _DATA_FILE_PATTERN.fullmatch(name), f"{name} would not be deleted after a failed job"
        try:
            return write_with_checksum(
                self.output_directory, f"{self._claim.data_directory_name}/{name}", data
            )
        except FootfallError:
            raise
        except OSError as error:
            # The driver recognizes only a FootfallError in an executor's traceback.
            raise StorageError(str(error)) from None

    def commit(self, manifest: Manifest) -> None:
        """Publish `manifest`, and delete the files of killed jobs. Call it inside `open_transaction`."""
        assert self._lease
        abandoned_claims = [claim for claim in self._read_claims() if claim != self._claim]
        self._lease.check()
        self._require_unchanged_manifest()
        for file in (*manifest.shards, *manifest.item_files):
            if not (self.output_directory / file.name).exists():
                raise StorageError(
                    f"An executor wrote {self.output_directory / file.name}, but the driver cannot find it. "
                    "On a cluster, --out must be on shared storage, and no other job may write there."
                )
        # A remote write that fails or is interrupted can still take effect later.
        self._is_commit_pending = not self.output_directory.is_local
        (self.output_directory / MANIFEST_FILENAME).write(manifest.model_dump_json(indent=1).encode())
        self._is_commit_pending = False
        for claim in abandoned_claims:
            with contextlib.suppress(OSError, FootfallError):  # the claim remains for the next job
                self._remove_claimed_files(claim)

    def _list_committed_files(self) -> list[str]:
        manifest_file = self.output_directory / MANIFEST_FILENAME
        if not manifest_file.exists():
            return []
        manifest = read_record(manifest_file, Manifest)
        return [file.name for file in (*manifest.shards, *manifest.item_files, *manifest.bad_row_files)]

    def _require_unchanged_manifest(self) -> None:
        if self._list_committed_files() != self._initial_files:
            raise OutputError(
                f"Another job wrote a dataset to {self.output_directory} after this job started. "
                "Use that dataset, or choose another --out."
            )

    def _require_only_job_files(self, existing_names: list[str]) -> None:
        claimed_names = {JOB_DIRECTORY}
        for claim in self._read_claims():
            claimed_names |= {claim.data_directory_name, claim.staging_directory_name}
        for name in existing_names:
            if name in claimed_names:
                continue
            # Some remote file systems still list a directory after its last file is deleted.
            if _JOB_SUBDIRECTORY_PATTERN.fullmatch(name) and not (self.output_directory / name).has_files():
                continue
            raise make_not_empty_error(self.output_directory, name)

    def _read_claims(self) -> list[_Claim]:
        job_directory = self.output_directory / JOB_DIRECTORY
        claims = []
        for name in job_directory.list_names():
            if name.startswith("claim-"):
                with contextlib.suppress(ValidationError):  # a corrupt claim authorizes no deletion
                    claims.append(_Claim.model_validate_json((job_directory / name).read_if_exists() or b""))
        return claims

    def _remove_claimed_files(self, claim: _Claim) -> None:
        """Delete the files that `claim` covers and the current manifest does not list, then `claim`."""
        directory = self.output_directory
        committed_files = set(self._list_committed_files())

        def is_obsolete(name: str) -> bool:
            return name not in committed_files and directory.contains(name)

        (directory / claim.staging_directory_name).remove_recursively()
        (directory / claim.data_directory_name).remove_matching_files(
            lambda name: (
                _DATA_FILE_PATTERN.fullmatch(name) and is_obsolete(f"{claim.data_directory_name}/{name}")
            )
        )
        obsolete_files = list(filter(is_obsolete, claim.replaced_files))
        for name in obsolete_files:
            (directory / name).remove_file()
        for name in set(map(posixpath.dirname, obsolete_files)):
            (directory / name).remove_empty_directory()
        (directory / claim.filename).remove_file()
