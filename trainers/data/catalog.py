"""Conversions between an item's original id, its item index in the dataset and its embedding index."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.reader import Dataset, find_items, read_items
from footfall_core.ids import normalize_ids
from footfall_core.storage.integrity import StoredFile, read_verified
from footfall_core.storage.path import StoragePath

_MAX_DICT_LOOKUP_IDS = 1000
_MAX_DICT_ITEMS = 200_000


class ItemCatalog:
    """The items of a dataset.

    Items with training events have the embedding indices `[0, item_count)`, grouped by domain. All other
    items share the index `item_count`. Per-item data is read on first use, and training never reads the ids.
    """

    def __init__(self, manifest: Manifest, directory: StoragePath, files: Sequence[StoredFile]) -> None:
        self.behaviors = manifest.behaviors
        self.domains = [domain.name for domain in manifest.domains]
        self.trained_domains = [index for index, domain in enumerate(manifest.domains) if domain.trained]
        self.sequence_count = manifest.counts.sequences
        self.target_behavior = self.behaviors.index(manifest.target or manifest.most_frequent_behavior)
        self.behavior_event_counts = np.array(
            [manifest.counts.train_events.get(behavior, 0) for behavior in self.behaviors]
        )
        # Domain d has the embedding indices from `domain_offsets[d]` to `domain_offsets[d + 1]`.
        self.domain_offsets = np.cumsum([0, *(domain.trained for domain in manifest.domains)])
        self.item_count = int(self.domain_offsets[-1])
        self._domain_item_starts = np.array([domain.start for domain in manifest.domains])
        self._directory = directory
        self._files = files

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "ItemCatalog":
        return cls(dataset.manifest, dataset.directory, dataset.manifest.item_files)

    def select_behaviors(self, count: int | None) -> np.ndarray:
        """Return the target behavior and the most frequent others: `count` in total, or all."""
        is_other = np.arange(len(self.behaviors)) != self.target_behavior
        return np.lexsort((-self.behavior_event_counts, is_other))[:count]

    def get_item_domains(self, item_indices: np.ndarray) -> np.ndarray:
        return self._domain_item_starts.searchsorted(item_indices, "right") - 1

    def get_embedding_domains(self, embedding_indices: np.ndarray) -> np.ndarray:
        return self.domain_offsets.searchsorted(embedding_indices, "right") - 1

    def get_candidate_range(self, domain: int | None) -> range:
        """Return the embedding indices of one domain, or of all if `domain` is None."""
        if domain is None:
            return range(self.item_count)
        return range(self.domain_offsets[domain], self.domain_offsets[domain + 1])

    def to_embedding_indices(self, item_indices: np.ndarray) -> np.ndarray:
        if len(self.domains) == 1:
            return np.minimum(item_indices, self.item_count, dtype=np.int64)
        domains = self.get_item_domains(item_indices)
        indices = item_indices + (self.domain_offsets[:-1] - self._domain_item_starts)[domains]
        return np.where(indices < self.domain_offsets[1:][domains], indices, self.item_count)

    def to_item_indices(self, embedding_indices: np.ndarray) -> np.ndarray:
        shifts = self._domain_item_starts - self.domain_offsets[:-1]
        return np.asarray(embedding_indices + shifts[self.get_embedding_domains(embedding_indices)])

    def to_ids(self, item_indices: np.ndarray) -> pa.ChunkedArray:
        return self._ids.take(item_indices)

    def lookup_ids(self, ids: pa.ChunkedArray) -> np.ndarray:
        """Return the item index of each original id, or -1.

        An id with no exact match is compared in normalized form, since older datasets store ids as `500.0`.
        """
        item_indices = self._lookup_exact_ids(ids)
        missing_indices = np.flatnonzero(item_indices < 0)
        if len(missing_indices):
            missing_ids = ids.take(missing_indices)
            normalized_ids = normalize_ids(missing_ids)
            if self._normalized_ids is not self._ids or not normalized_ids.equals(missing_ids):
                item_indices[missing_indices] = find_items(normalized_ids, self._normalized_ids)
        return item_indices

    @cached_property
    def cumulative_event_counts(self) -> np.ndarray:
        """[item_count + 1]: the training events of all lower embedding indices."""
        counts = np.zeros(self.item_count + 1, np.int64)
        for indices, event_counts, _ in self._iter_counts():
            counts[1:][indices] = event_counts
        return np.cumsum(counts, out=counts)

    @cached_property
    def popularity(self) -> np.ndarray:
        """[item_count]: training events with the target behavior. All training events break ties."""
        popularity = np.empty(self.item_count)
        max_count = max(event_counts.max(initial=0) for _, event_counts, _ in self._iter_counts())
        for indices, event_counts, target_counts in self._iter_counts():
            popularity[indices] = target_counts + event_counts / (max_count + 1)
        return popularity

    def _lookup_exact_ids(self, ids: pa.ChunkedArray) -> np.ndarray:
        if len(ids) > _MAX_DICT_LOOKUP_IDS or len(self._ids) > _MAX_DICT_ITEMS:
            return find_items(ids, self._ids)
        return np.array([self._index_by_id.get(item_id, -1) for item_id in ids.to_pylist()], np.int32)

    @cached_property
    def _ids(self) -> pa.ChunkedArray:
        """The ids in one chunk, which makes `take` fast."""
        return read_items(self._directory, self._files, ["id"]).combine_chunks()["id"]

    @cached_property
    def _normalized_ids(self) -> pa.ChunkedArray:
        """The normalized ids, or `_ids` itself if normalization changes none."""
        normalized_ids = normalize_ids(self._ids)
        return self._ids if normalized_ids.equals(self._ids) else normalized_ids

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        """The item index of each id, which avoids a scan of all ids for a short history."""
        return dict(zip(self._ids.to_pylist(), range(len(self._ids)), strict=True))

    def _iter_counts(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield a slice of embedding indices, their training events, and those with the target behavior."""
        start = 0
        for file in self._files:
            parquet = pq.ParquetFile(pa.py_buffer(read_verified(self._directory, file)))
            for batch in parquet.iter_batches(columns=["train_events", "train_targets"], use_threads=False):
                event_counts, target_counts = (column.to_numpy() for column in batch.columns)
                trained = np.flatnonzero(event_counts)
                yield slice(start, start + len(trained)), event_counts[trained], target_counts[trained]
                start += len(trained)
