"""Synthetic logs, and readers that return a dataset as Python objects."""

import random
from pathlib import Path

import pyarrow as pa

from footfall_core.dataset.reader import Dataset
from footfall_core.storage.path import StoragePath

# Datasets, runs and a sweep on generated logs, as format version 1 stored them. Never regenerate these.
FORMAT_1 = Path(__file__).parents[1] / "stored/format-1"
ITEM_COUNT = 40
START_TIME = 1_700_000_000


def create_multi_behavior_log(user_count=300, seed=0):
    """Create a log in which a view advances the item index by 1 and a purchase by 2, modulo ITEM_COUNT.

    All items are about equally popular, so only a model that reads the history beats a random ranking.
    """
    rng = random.Random(seed)
    rows = []
    for user_index in range(user_count):
        item_index = rng.randrange(ITEM_COUNT)
        time = START_TIME + rng.randrange(10**6)
        for _ in range(rng.randint(8, 19)):
            is_purchase = rng.random() < 0.45
            item_index = (item_index + (2 if is_purchase else 1)) % ITEM_COUNT
            time += rng.randint(1, 2400)
            rows.append(
                {
                    "user": f"u{user_index}",
                    "item": f"i{item_index}",
                    "behavior": "buy" if is_purchase else "view",
                    "time": time,
                }
            )
    return pa.Table.from_pylist(rows)


def create_multi_domain_log(user_count=200):
    """Create a log in which each user cycles through one of 8 categories of 12 items, in two domains.

    Even a model that ignores order can learn the category, and `popular` cannot.
    """
    rng = random.Random(0)
    rows = []
    for user_index in range(user_count):
        item_index = rng.randrange(12)
        for step in range(rng.randint(12, 24)):
            is_purchase = rng.random() < 0.4
            item_index = (item_index + (2 if is_purchase else 1)) % 12
            rows.append(
                {
                    "user": f"u{user_index}",
                    "item": f"i{user_index % 8}-{item_index}",
                    "behavior": "buy" if is_purchase else "view",
                    "domain": "stock" if item_index % 3 else "sale",
                    "time": START_TIME + 60 * step + user_index,
                }
            )
    return pa.Table.from_pylist(rows)


def open_dataset(uri):
    return Dataset(StoragePath.from_uri(uri))


def read_sequences(uri):
    """Return a dataset's rows in stored order, with original item ids and behavior names."""
    dataset = open_dataset(uri)
    item_ids = dataset.read_items()["id"].to_pylist()
    sequences = dataset.read(dataset.row_groups).to_pylist()
    for sequence in sequences:
        sequence["item"] = [item_ids[index] for index in sequence["item"]]
        sequence["behavior"] = [dataset.manifest.behaviors[index] for index in sequence["behavior"]]
    return sequences


def read_sequences_by_user(uri):
    return {sequence["user"]: sequence for sequence in read_sequences(uri)}
