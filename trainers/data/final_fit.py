"""A dataset as a final fit reads it: every event is a training event, including the held-out ones."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.reader import Dataset, RowGroup
from footfall_core.storage.path import StoragePath
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences


class FinalFitDataset(Dataset):
    """Reads the stored sequences with `train_end` set to their lengths."""

    def __init__(self, directory: StoragePath, manifest: Manifest) -> None:
        """`manifest` comes from `recount_without_holdout`, and replaces the stored one."""
        super().__init__(directory)
        self.manifest = manifest

    def read(self, row_groups: Sequence[RowGroup], columns: Sequence[str] | None = None) -> pa.Table:
        table = super().read(row_groups, columns)
        if "train_end" not in table.column_names:
            return table
        lengths = pc.list_value_length(table["item"])
        return table.set_column(table.column_names.index("train_end"), "train_end", lengths)


def recount_without_holdout(dataset: Dataset) -> tuple[Manifest, pa.Table]:
    """Return the manifest and the item table that `dataset` would have with no held-out events."""
    manifest = dataset.manifest.model_copy(deep=True)
    items = dataset.read_items()
    target_behavior = ItemCatalog.from_dataset(dataset).target_behavior
    target_event_counts = np.zeros(len(items), np.int64)
    for row_groups in dataset.batch_row_groups():
        sequences = JaggedSequences.from_arrow(dataset.read(row_groups, ["item", "behavior"]))
        np.add.at(target_event_counts, sequences["item"][sequences["behavior"] == target_behavior], 1)
        first_sequence_index = row_groups[0].sequence_indices.start
        starts = [row_group.sequence_indices.start - first_sequence_index for row_group in row_groups]
        label_counts = np.add.reduceat(sequences.lengths - 1, starts).tolist()
        for row_group, label_count in zip(row_groups, label_counts, strict=True):
            manifest.shards[row_group.shard_index].targets[row_group.group_index] = label_count

    for domain in manifest.domains:
        domain.trained = domain.stop - domain.start
    counts = manifest.counts
    counts.train_events = counts.behavior_events
    counts.cases = dict.fromkeys(counts.cases, 0)
    if counts.times:
        counts.times.trained_until = counts.times.last
    manifest.protocol = "a final fit on every event, with nothing held out"

    columns = dict(zip(items.column_names, items.columns, strict=True))
    columns["train_events"] = items["events"]
    columns["train_targets"] = target_event_counts
    return manifest, pa.table(columns)
