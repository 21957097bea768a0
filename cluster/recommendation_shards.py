"""Manages the output shards that Ray workers write in `FILE.parts/` for `recommend --all-users`."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from footfall_core.storage.integrity import read_record, require_empty_directory
from footfall_core.storage.path import StoragePath

_RECORD_FILENAME = "parts.json"


class ShardsRecord(BaseModel):
    """Lists the shards before any is written. Cleanup deletes only the files that it lists."""

    kind: Literal["footfall-recommendation-parts"] = "footfall-recommendation-parts"
    format_version: int = 1
    part_count: int  # the shards are 000000.parquet, 000001.parquet and so on
    created_parent: bool  # False if the parent directory already existed


@dataclass(frozen=True)
class RecommendationShards:
    """One job's shards, in the subdirectory `fingerprint`. `parent_directory` may contain other files."""

    parent_directory: StoragePath
    fingerprint: str

    @property
    def directory(self) -> StoragePath:
        return (self.parent_directory / self.fingerprint).with_retries()

    def get_file(self, shard_index: int) -> StoragePath:
        return self.directory / f"{shard_index:06}.parquet"

    def create(self, shard_count: int) -> None:
        """Write the record, unless an earlier attempt of the same job did."""
        if self.fingerprint in self.parent_directory.list_names():
            if _RECORD_FILENAME in self.directory.list_names():
                self._read_record()
                return
            require_empty_directory(self.directory)
        record = ShardsRecord(part_count=shard_count, created_parent=not self.parent_directory.exists())
        (self.directory / _RECORD_FILENAME).write(record.model_dump_json().encode())

    def remove(self) -> None:
        """Delete the recorded shards, then the record, then the directories that the job created if empty."""
        record = self._read_record()
        shard_names = {self.get_file(shard_index).name for shard_index in range(record.part_count)}
        self.directory.remove_matching_files(lambda name: name in shard_names)
        (self.directory / _RECORD_FILENAME).remove_file()
        self.directory.remove_empty_directory()
        if record.created_parent:
            self.parent_directory.remove_empty_directory()

    def _read_record(self) -> ShardsRecord:
        return read_record(self.directory / _RECORD_FILENAME, ShardsRecord)
