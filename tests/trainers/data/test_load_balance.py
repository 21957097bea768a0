"""The balance of a step's events across ranks."""

import numpy as np

from tests.helpers.logs import open_dataset
from trainers.data.loader import WindowDataLoader
from trainers.settings import TrainSettings


def test_ranks_get_similar_event_counts_in_each_step(multi_behavior_dataset):
    loader = WindowDataLoader(
        open_dataset(multi_behavior_dataset),
        lambda sequences: sequences.with_columns(embedding_index=sequences["item"]),
        TrainSettings(window=4),
        steps_per_epoch=4,
    )
    event_counts = np.array(  # [ranks, steps]
        [
            [events.event_count for events in loader.iter_epoch(0, rank=rank, world_size=3)]
            for rank in range(3)
        ]
    )
    assert (event_counts.max(0) < 1.15 * event_counts.mean(0)).all()
