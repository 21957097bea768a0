"""The data loader of one network."""

import math

import numpy as np

from footfall_core.dataset.reader import Dataset
from trainers.data.loader import WindowDataLoader
from trainers.models.base import Model
from trainers.settings import TrainSettings


def create_data_loader(dataset: Dataset, model: Model, settings: TrainSettings) -> WindowDataLoader:
    steps_per_epoch = max(math.ceil(_estimate_label_count(dataset, model) / settings.batch), 1)
    return WindowDataLoader(
        dataset, model.transform_sequences, settings, steps_per_epoch, model.dataset_columns
    )


def _estimate_label_count(dataset: Dataset, model: Model) -> int:
    """Scale the dataset's label count by the fraction of events in the model's behaviors and domains."""
    catalog = model.catalog
    label_count = sum(row_group.label_count for row_group in dataset.row_groups)
    filters = [(catalog.behavior_event_counts, model.behaviors.tolist())]
    if model.domains:
        filters.append((np.diff(catalog.cumulative_event_counts[catalog.domain_offsets]), model.domains))
    for event_counts, selected in filters:
        label_count = label_count * int(event_counts[selected].sum()) // int(event_counts.sum())
    return label_count
