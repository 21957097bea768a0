"""Verified reads of a prepared dataset."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import IO, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from footfall_core.dataset.manifest import MANIFEST_FILENAME, Manifest
from footfall_core.errors import InputError, quote
from footfall_core.ids import normalize_ids
from footfall_core.storage.integrity import (
    StoredFile,
    make_corruption_error,
    read_record,
    read_verified,
    require_file,
    verify_file,
)
from footfall_core.storage.path import StoragePath

# A dataset up to this size is read once and cached in memory. A larger one is streamed by row group.
MAX_IN_MEMORY_BYTES = 64 << 20
_FOOTER_CACHE_SIZE = 64


class RowGroup(NamedTuple):
    shard_index: int
    group_index: int  # within the shard
    label_count: int
    sequence_indices: range  # within the dataset


class UserEvent(TypedDict):
    item: str
    behavior: str
    time: int | None  # Unix milliseconds
    session: str | int  # the id in the log, or else an index among the user's sessions


def read_items(
    directory: StoragePath, files: Sequence[StoredFile], columns: list[str] | None = None
) -> pa.Table:
    """Read the item table, in index order."""
    return pa.concat_tables(
        pq.ParquetFile(pa.py_buffer(read_verified(directory, file))).read(columns) for file in files
    )


def find_items(ids: pa.ChunkedArray, catalog_ids: pa.ChunkedArray) -> np.ndarray:
    """Return the index of each of `ids` in `catalog_ids`, or -1 for an unknown id."""
    # The hash table is built from `ids`, which usually has far fewer distinct values than the catalog.
    encoded_ids = ids.combine_chunks().dictionary_encode()
    dictionary_indices = pc.index_in(catalog_ids, encoded_ids.dictionary).fill_null(-1).to_numpy()
    is_requested = dictionary_indices >= 0
    item_indices = np.full(len(encoded_ids.dictionary), -1, np.int32)
    item_indices[dictionary_indices[is_requested]] = np.flatnonzero(is_requested)
    return np.asarray(item_indices[encoded_ids.indices.to_numpy()])


class Dataset:
    """A thread-safe reader of a prepared dataset."""

    def __init__(self, directory: StoragePath) -> None:
        if not (directory / MANIFEST_FILENAME).exists():
            cause = "does not exist"
            if directory.exists():
                cause = f"has no {MANIFEST_FILENAME}, so it is not a dataset"
            raise InputError(f"{directory} {cause}. Create a dataset with `footfall prepare`.")
        self.directory = directory.with_retries()
        self.manifest = read_record(self.directory / MANIFEST_FILENAME, Manifest)
        self._is_in_memory = sum(shard.size for shard in self.manifest.shards) <= MAX_IN_MEMORY_BYTES
        self._verified_shards: dict[int, bytes | None] = {}  # the value is None for a streamed shard
        self._verification_lock = threading.Lock()
        self._read_footer = lru_cache(_FOOTER_CACHE_SIZE)(
            lambda shard_index: pq.read_metadata(self._open_shard(shard_index))
        )

    @cached_property
    def row_groups(self) -> list[RowGroup]:
        row_groups = []
        start = 0
        for shard_index, shard in enumerate(self.manifest.shards):
            counts = zip(shard.targets, shard.sequences, strict=True)
            for group_index, (label_count, sequence_count) in enumerate(counts):
                stop = start + sequence_count
                row_groups.append(RowGroup(shard_index, group_index, label_count, range(start, stop)))
                start = stop
        return row_groups

    def read_items(self) -> pa.Table:
        return read_items(self.directory, self.manifest.item_files)

    def require_files(self) -> None:
        """Raise for a missing or truncated file before a job starts, and not at its first read."""
        for file in (*self.manifest.shards, *self.manifest.item_files):
            require_file(self.directory, file)

    def verify_shards(self, rank: int, world_size: int) -> None:
        """Verify this rank's shards, and trust the rest. All ranks must call this, followed by a barrier.

        Without this call, each rank downloads every shard that it reads from in order to verify it.
        """
        if self._is_in_memory:
            return
        for shard in self.manifest.shards[rank::world_size]:
            verify_file(self.directory, shard)
        self._verified_shards = dict.fromkeys(range(len(self.manifest.shards)))

    def read(self, row_groups: Sequence[RowGroup], columns: Sequence[str] | None = None) -> pa.Table:
        """Read the sequences of `row_groups`, in stored order.

        Args:
            row_groups: Members of `self.row_groups`, in any order.
            columns: Names in SEQUENCE_SCHEMA, by default all. The additional name `sequence` selects each
                sequence's index in the dataset.
        """
        row_groups = sorted(row_groups)
        stored_columns = None if columns is None else [name for name in columns if name != "sequence"]
        table = pa.concat_tables(
            self._read_shard(shard_index, [group.group_index for group in shard_groups], stored_columns)
            for shard_index, shard_groups in itertools.groupby(row_groups, lambda group: group.shard_index)
        )
        if columns is None or "sequence" not in columns:
            return table
        sequence_indices = [
            np.arange(group.sequence_indices.start, group.sequence_indices.stop) for group in row_groups
        ]
        return table.append_column("sequence", [np.concatenate(sequence_indices)])

    def batch_row_groups(self, label_count: int = 1 << 20) -> list[list[RowGroup]]:
        """Split the row groups, in stored order, into batches of about `label_count` labels in one shard."""
        batches: list[list[RowGroup]] = []
        batch_label_count = 0
        for row_group in self.row_groups:
            starts_shard = not batches or batches[-1][-1].shard_index != row_group.shard_index
            if starts_shard or batch_label_count > label_count:
                batches.append([])
                batch_label_count = 0
            batches[-1].append(row_group)
            batch_label_count += row_group.label_count
        return batches

    def scan(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Read all sequences in stored order, one batch of row groups at a time."""
        return (self.read(row_groups, columns) for row_groups in self.batch_row_groups())

    def read_user_events(self, user: str) -> list[UserEvent]:
        """Read a user's events in order, with the original item ids."""
        match = self._find_user(user, lambda ids: ids) or self._find_user(user, normalize_ids)
        if match is None:
            raise InputError(f"{self.directory} has no user {quote(user)}. Ids are matched as written.")
        stored_user, sequence_index = match
        row_group = next(group for group in self.row_groups if sequence_index in group.sequence_indices)
        catalog_ids = self.read_items()["id"]
        events = []
        session_offset = 0
        for sequence in self.read([row_group]).filter(pc.field("user") == stored_user).to_pylist():
            item_ids = catalog_ids.take(sequence["item"]).to_pylist()
            times = sequence["time"] or [None] * len(item_ids)
            session_ids = sequence["session_ids"]
            for item_id, behavior_index, time, session_index in zip(
                item_ids, sequence["behavior"], times, sequence["session"], strict=True
            ):
                event = UserEvent(
                    item=item_id,
                    behavior=self.manifest.behaviors[behavior_index],
                    time=None if time is None else time // 1000,
                    session=session_ids[session_index] if session_ids else session_offset + session_index,
                )
                events.append(event)
            session_offset += max(sequence["session"]) + 1
        return events

    def _find_user(self, user: str, transform: Callable[[pa.Array], pa.Array]) -> tuple[str, int] | None:
        """Return the stored id and first sequence of the user whose id equals `user` after `transform`."""
        query = transform(pa.array([user], pa.string()))[0]
        for table in self.scan(["user", "sequence"]):
            matches = table.filter(pc.equal(transform(table["user"]), query))
            if len(matches):
                return matches["user"][0].as_py(), matches["sequence"][0].as_py()
        return None

    def _read_shard(self, shard_index: int, group_indices: list[int], columns: list[str] | None) -> pa.Table:
        try:
            parquet_file = pq.ParquetFile(
                self._open_shard(shard_index),
                metadata=self._read_footer(shard_index),
                pre_buffer=False,
                page_checksum_verification=True,  # detects corruption after the shard was verified
            )
            return parquet_file.read_row_groups(group_indices, columns, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            shard = self.manifest.shards[shard_index]
            require_file(self.directory, shard)
            raise make_corruption_error(self.directory, shard, error) from None

    def _open_shard(self, shard_index: int) -> pa.BufferReader | IO[bytes]:
        shard = self.manifest.shards[shard_index]
        with self._verification_lock:
            if shard_index not in self._verified_shards:
                if self._is_in_memory:
                    self._verified_shards[shard_index] = read_verified(self.directory, shard)
                else:
                    verify_file(self.directory, shard)
                    self._verified_shards[shard_index] = None
        data = self._verified_shards[shard_index]
        if data is None:
            return (self.directory / shard.name).open_ranges(shard.size)
        return pa.BufferReader(data)
