"""The two ways to replace item ids with indices."""

import pyarrow as pa

from tests.helpers.logs import read_sequences


def test_item_index_join_matches_lookup(prepare_dataset):
    log = pa.table({"user": [index % 4 for index in range(30)], "item": range(30), "time": range(30)})
    joined_dataset = prepare_dataset(log, events_per_shard=7)  # too many items for a lookup in each task
    assert read_sequences(joined_dataset) == read_sequences(prepare_dataset(log))
