"""The early-stopping cases of a temporal split: validation events whose item is new to the sequence.

The target cases alone are few on a small log, and most of them repeat an item of the input, which a model
learns to return within one epoch. These cases cover every behavior, and include no repeat.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from footfall_core.dataset.reader import Dataset
from trainers.data.jagged import JaggedSequences, compute_positions
from trainers.evaluation.protocols import CaseProtocol, Cases, EvaluationContext
from trainers.inference.ranker import Ranking

MAX_CASES = 10_000  # unless `validation_cases` sets another limit
_MAX_CASES_PER_SEQUENCE = 16  # each case copies its input, so the time would be quadratic without a limit


class NewItemProtocol(CaseProtocol):
    """Ranks each case's item for the case's behavior, with the items of its input masked."""

    def __init__(self, context: EvaluationContext, test_start: int, behaviors: Collection[int]) -> None:
        """Define the cases.

        Args:
            context: The ranker and its options.
            test_start: The time of the first test event, in Unix microseconds.
            behaviors: Those that the model predicts. Other cases are ranked for the target behavior.
        """
        super().__init__(context, ["time", "train_end"])
        self._test_start = test_start
        self._behaviors = list(behaviors)

    def count_cases(self, table: pa.Table) -> np.ndarray:
        sequences = JaggedSequences.from_arrow(table)
        event_indices = self._find_cases(sequences, table)
        return np.bincount(sequences.sequence_indices[event_indices], minlength=len(table))

    def rank_cases(self, table: pa.Table, domains: Collection[int]) -> Iterator[tuple[Cases, Ranking]]:
        sequences = JaggedSequences.from_arrow(table)
        event_indices = self._find_cases(sequences, table)
        behaviors = sequences["behavior"][event_indices]
        behaviors = np.where(np.isin(behaviors, self._behaviors), behaviors, self.context.options.behavior)
        item_domains = self.catalog.get_item_domains(sequences["item"][event_indices])
        for domain in self._get_candidate_domains(domains):
            in_domain = (item_domains == domain) | (domain is None)
            for behavior in np.unique(behaviors[in_domain]).tolist():
                selected_events = event_indices[in_domain & (behaviors == behavior)]
                sequence_indices = sequences.sequence_indices[selected_events]
                starts = sequences.starts[sequence_indices]
                histories = sequences.gather_ranges(starts, selected_events - starts)
                options = replace(self.context.options, behavior=behavior, domain=domain, exclude="seen")
                labels = self.catalog.to_embedding_indices(sequences["item"][selected_events])
                cases = {"sequence": table["sequence"].to_numpy()[sequence_indices]}
                yield cases, self.ranker.rank(histories, options, labels)

    def _find_cases(self, sequences: JaggedSequences, table: pa.Table) -> np.ndarray:
        """Return the indices of the cases' events, in ascending order."""
        first_held_out = np.maximum(table["train_end"].to_numpy(), 1)
        is_case = sequences.positions >= first_held_out[sequences.sequence_indices]
        is_case &= sequences["time"] < self._test_start
        is_case &= self.catalog.to_embedding_indices(sequences["item"]) < self.catalog.item_count
        event_keys = sequences.sequence_indices << 32 | sequences["item"]
        _, first_occurrences = np.unique(event_keys, return_index=True)
        event_indices = np.sort(first_occurrences[is_case[first_occurrences]])
        # A sequence with more cases than the limit contributes evenly spaced ones.
        case_counts = np.bincount(sequences.sequence_indices[event_indices])
        strides = np.repeat((case_counts - 1) // _MAX_CASES_PER_SEQUENCE + 1, case_counts)
        return event_indices[compute_positions(case_counts) % strides == 0]


def find_test_start(dataset: Dataset) -> int:
    """Return the time of the first test event of a `full` dataset, in Unix microseconds."""
    manifest = dataset.manifest
    if manifest.counts.times and manifest.counts.times.test_from is not None:
        return manifest.counts.times.test_from
    # Older manifests lack the time. It is the `test_cut` percentile, which lies among the held-out events.
    held_out_times = []
    for table in dataset.scan(["item", "time", "train_end"]):
        sequences = JaggedSequences.from_arrow(table)
        is_held_out = sequences.positions >= table["train_end"].to_numpy()[sequences.sequence_indices]
        held_out_times.append(sequences["time"][is_held_out])
    index = int(manifest.settings["test_cut"] * manifest.counts.events)
    index -= sum(manifest.counts.train_events.values())
    return int(np.partition(np.concatenate(held_out_times), index)[index])
