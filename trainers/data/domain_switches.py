"""The events at which a sequence leaves a domain and returns to it."""

import numpy as np

from footfall_core.dataset.reader import Dataset
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences

_MAX_DISTANCE = 20


def find_domain_returns(events: JaggedSequences, catalog: ItemCatalog) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of event pairs that are consecutive in a domain, with other domains between them."""
    keys = events.sequence_indices * len(catalog.domains) + catalog.get_item_domains(events["item"])
    order = np.argsort(keys, kind="stable")
    is_pair = (np.diff(keys[order]) == 0) & (np.diff(order) > 1)
    return order[:-1][is_pair], order[1:][is_pair]


def count_switch_distances(dataset: Dataset) -> dict[str, list[int]]:
    """Count each domain's training pairs with 1, 2, ... events between them. The last bin is unbounded."""
    catalog = ItemCatalog.from_dataset(dataset)
    if len(catalog.domains) < 2:
        return {}
    counts = np.zeros((len(catalog.domains), _MAX_DISTANCE), np.int64)
    for table in dataset.scan(["item", "train_end"]):
        events = JaggedSequences.from_arrow(table).take_prefix(table["train_end"].to_numpy())
        exit_indices, return_indices = find_domain_returns(events, catalog)
        distances = np.minimum(return_indices - exit_indices - 1, _MAX_DISTANCE)
        np.add.at(counts, (catalog.get_item_domains(events["item"][exit_indices]), distances - 1), 1)
    return dict(zip(catalog.domains, counts.tolist(), strict=True))
