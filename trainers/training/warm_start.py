"""A warm start: loading another run's weights and optimizer state, with table rows matched by item id."""

import numpy as np
import torch
from torch import Tensor

from trainers.data.catalog import ItemCatalog
from trainers.embeddings.sharding import LocalShards
from trainers.runs.run import Run
from trainers.training.train_module import TrainModule


def load_source_weights(train_module: TrainModule, source: Run, network: str) -> int:
    """Load the best checkpoint of `network` in `source`, and return the number of items in both catalogs.

    New items, and tables that have a row for each sequence, keep their initial values.
    """
    source_state = source.read_result().networks.get(network)
    if source_state is None:  # the network's domain had no training events
        return 0
    model = train_module.model
    tensors = train_module.state_dict()
    # The optimizer's step count is the only state of a table that is not indexed by row.
    row_indexed_keys = {key for key in tensors if key.startswith("table.") and not key.endswith(".step")}
    item_indexed_keys = {key for key in row_indexed_keys if key.split(".")[1] in model.item_tables}
    selected_keys = (tensors.keys() - row_indexed_keys) | item_indexed_keys

    index_map = _map_embedding_indices(source.catalog, model.catalog)
    checkpoints = source.open_checkpoints(network)
    shards = checkpoints.iter_shards(source_state.best.step, lambda key, _: key in selected_keys)
    for key, start, values in shards:
        if key in item_indexed_keys:
            _scatter_rows(tensors[key], index_map[start : start + len(values)], values)
        else:
            tensors[key].copy_from(start, values)
    train_module.reset_to_ema_weights()
    return int(np.count_nonzero(index_map[:-1] >= 0))


def _map_embedding_indices(source_catalog: ItemCatalog, catalog: ItemCatalog) -> np.ndarray:
    """Return the new embedding index of each source row, or -1. The last row is that of untrained items."""
    source_item_indices = source_catalog.to_item_indices(np.arange(source_catalog.item_count))
    item_indices = catalog.lookup_ids(source_catalog.to_ids(source_item_indices))
    embedding_indices = catalog.to_embedding_indices(item_indices.clip(0))
    is_trained = (item_indices >= 0) & (embedding_indices < catalog.item_count)
    return np.append(np.where(is_trained, embedding_indices, -1), catalog.item_count)


def _scatter_rows(destination: LocalShards, row_indices: np.ndarray, values: Tensor) -> None:
    """Copy `values[i]` to the row `row_indices[i]`, where that row is local."""
    for start, shard in destination.iter_shards():
        selected = np.flatnonzero((row_indices >= start) & (row_indices < start + len(shard)))
        local_indices = torch.from_numpy(row_indices[selected] - start)
        shard[local_indices] = values[torch.from_numpy(selected)].to(shard.device)
