"""Labeling training sequences, and cutting them into windows."""

from typing import NamedTuple

import numpy as np

from trainers.data.jagged import JaggedSequences, compute_positions
from trainers.settings import TrainSettings


class WindowRanges(NamedTuple):
    """Ranges of the flat events."""

    starts: np.ndarray
    lengths: np.ndarray
    label_counts: np.ndarray


def add_labels(sequences: JaggedSequences) -> JaggedSequences:
    """Add `label`, the next event's embedding index or -1 for none, and that event's `label_behavior`."""
    labels = np.roll(sequences["embedding_index"], -1)
    if "is_label" in sequences.columns:
        labels[~np.roll(sequences["is_label"], -1)] = -1
    labels[sequences.ends[sequences.lengths > 0] - 1] = -1
    return sequences.with_columns(label=labels, label_behavior=np.roll(sequences["behavior"], -1))


def make_windows(
    sequences: JaggedSequences, settings: TrainSettings, rng: np.random.Generator
) -> WindowRanges:
    """Return shuffled windows that contain each label once."""
    window = settings.window
    has_label = sequences["label"] >= 0
    if settings.window_mode == "per-target":
        ends = np.flatnonzero(has_label) + 1
        starts = np.maximum(ends - window, sequences.starts[sequences.sequence_indices[ends - 1]])
        label_counts = np.ones_like(ends)
    else:
        input_lengths = np.maximum(sequences.lengths - 1, 0)
        # The first window of a long sequence is shortened at random, which shifts all later ones.
        shifts = np.where(input_lengths > window, rng.integers(window, size=len(sequences)), 0)
        window_counts = (input_lengths + shifts + window - 1) // window
        sequence_indices = np.repeat(np.arange(len(sequences)), window_counts)
        first_positions = compute_positions(window_counts) * window - shifts[sequence_indices]
        sequence_starts = sequences.starts[sequence_indices]
        starts = sequence_starts + np.clip(first_positions, 0, input_lengths[sequence_indices])
        ends = sequence_starts + np.clip(first_positions + window, 0, input_lengths[sequence_indices])
        cumulative_counts = np.append(0, np.cumsum(has_label))
        label_counts = cumulative_counts[ends] - cumulative_counts[starts]
    order = rng.permutation(np.flatnonzero(label_counts))
    return WindowRanges(starts[order], (ends - starts)[order], label_counts[order])


def gather_windows(
    sequences: JaggedSequences, starts: np.ndarray, lengths: np.ndarray, settings: TrainSettings
) -> JaggedSequences:
    """Copy windows out of `sequences`. In `per-target` mode only the last event of each keeps its label."""
    windows = sequences.gather_ranges(starts, lengths)
    if settings.window_mode != "per-target":
        return windows
    labels = np.full_like(windows["label"], -1)
    labels[windows.ends - 1] = windows["label"][windows.ends - 1]
    return windows.with_columns(label=labels)
