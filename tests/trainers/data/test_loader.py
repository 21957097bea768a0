"""An epoch contains every label once, and a step has the same windows at any world size."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.logs import open_dataset
from tests.helpers.models import STORED_DATASET
from trainers.data.loader import WindowDataLoader
from trainers.settings import TrainSettings

MAX_SEQUENCE_LENGTH = 100


def add_event_ids(sequences):
    """Give each event an embedding index that encodes its sequence and its position."""
    positions = np.concatenate([np.arange(length) for length in sequences.lengths])
    return sequences.with_columns(embedding_index=sequences["sequence"] * MAX_SEQUENCE_LENGTH + positions)


def list_windows(*chunks):
    """Return the sorted (inputs, labels) of the windows in `chunks`, which may be None."""
    windows = []
    for events in chunks:
        if events is not None:
            inputs = np.split(events["embedding_index"], events.starts[1:])
            labels = np.split(events["label"], events.starts[1:])
            windows += zip(map(tuple, inputs), map(tuple, labels), strict=True)
    return sorted(windows)


@settings(max_examples=15)
@given(
    window=st.integers(1, 12),
    steps_per_epoch=st.integers(1, 60),
    lane_count=st.sampled_from([3, 24, 400]),
    window_mode=st.sampled_from(["all-positions", "per-target"]),
    buffer_labels=st.sampled_from([40, 10**6]),
    first_step=st.integers(0, 59),
)
def test_epoch_has_each_label_once_at_any_world_size(
    monkeypatch, window, steps_per_epoch, lane_count, window_mode, buffer_labels, first_step
):
    monkeypatch.setattr("trainers.data.loader.SHUFFLE_BUFFER_LABELS", buffer_labels)
    dataset = open_dataset(STORED_DATASET)
    train_settings = TrainSettings(window=window, lanes=lane_count, window_mode=window_mode)
    loader = WindowDataLoader(dataset, add_event_ids, train_settings, steps_per_epoch)
    windows_by_step = [list_windows(events) for events in loader.iter_epoch(0)]
    rank_epochs = [loader.iter_epoch(0, first_step, rank, world_size=3) for rank in range(3)]
    assert [list_windows(*chunks) for chunks in zip(*rank_epochs, strict=True)] == windows_by_step[
        first_step:
    ]

    label_counts = Counter()
    for inputs, labels in itertools.chain.from_iterable(windows_by_step):
        assert len(inputs) <= window
        assert inputs == tuple(range(inputs[0], inputs[0] + len(inputs)))
        assert all(label in (-1, event_id + 1) for event_id, label in zip(inputs, labels, strict=True))
        label_counts.update(label for label in labels if label >= 0)
    assert label_counts == {
        row["sequence"] * MAX_SEQUENCE_LENGTH + position: 1
        for row in dataset.read(dataset.row_groups, ["sequence", "train_end"]).to_pylist()
        for position in range(1, row["train_end"])
    }


@pytest.fixture
def loader(multi_behavior_dataset):
    return WindowDataLoader(open_dataset(multi_behavior_dataset), add_event_ids, TrainSettings(window=4), 10)


def test_windows_differ_between_epochs(loader):
    assert list_windows(*loader.iter_epoch(0)) != list_windows(*loader.iter_epoch(1))


def test_steps_have_similar_sizes(loader):
    event_counts = [events.event_count for events in loader.iter_epoch(0)]
    assert max(event_counts) < 1.3 * min(event_counts)
