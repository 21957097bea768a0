"""The protocols that turn held-out events into cases: a single target, or a roll-out in each domain."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.dataset.manifest import Manifest
from footfall_core.types import SPLITS, Exclude, Split
from trainers.data.jagged import JaggedSequences
from trainers.inference.ranker import Ranker, Ranking
from trainers.inference.request import RankingOptions
from trainers.seeding import RngStream, create_rng

# Columns with one value for each case: `sequence`, `domain`, `rank`, and those that the slices need.
# The keys are stored in score files and in partial results.
Cases = dict[str, np.ndarray]
LABEL_KEY = "row"  # the embedding index of a case's label

_COLD_START_DIVISOR = 5  # the least active fifth of the sequences
# These are stored in results, so their wording is fixed.
_EXCLUDE_DESCRIPTIONS = {
    "none": "nothing masked",
    "targets": "items that had the target behaviour in the input masked",
    "seen": "every item in the input masked",
}


@dataclass(frozen=True)
class EvaluationContext:
    ranker: Ranker
    split: Split
    options: RankingOptions
    seed: int
    k: int  # the number of top items to find for each case; may be 0


class CaseProtocol(ABC):
    """Defines the cases in a dataset's rows, and ranks them."""

    def __init__(self, context: EvaluationContext, extra_columns: Iterable[str]) -> None:
        self.context = context
        self.ranker = context.ranker
        self.catalog = context.ranker.catalog
        self.dataset_columns = list(dict.fromkeys([*self.ranker.dataset_columns, *extra_columns, "sequence"]))

    @abstractmethod
    def count_cases(self, table: pa.Table) -> np.ndarray:
        """Return the number of cases in each row of `table`, which has `dataset_columns`."""

    @abstractmethod
    def rank_cases(self, table: pa.Table, domains: Collection[int]) -> Iterator[tuple[Cases, Ranking]]:
        """Yield chunks of the cases of `table` in `domains`, each with its ranking."""

    def _get_candidate_domains(self, domains: Collection[int]) -> Collection[int | None]:
        """Return `domains` if the model scores each separately, and otherwise None for all items."""
        return domains if self.ranker.domains else [None]


class SingleTargetProtocol(CaseProtocol):
    """A sequence has at most one case in a split, which the recipe selected."""

    split_seed = None

    def __init__(self, context: EvaluationContext) -> None:
        self._input_length_column = f"{context.split}_input"
        self._target_position_column = f"{context.split}_target"
        super().__init__(context, [self._input_length_column, self._target_position_column])

    def describe(self, manifest: Manifest, sample_size: int | None) -> str:
        if self.ranker.domains:
            candidates = "the target's own domain ranked"
        else:
            candidates = f"all {self.catalog.item_count:,} trained items ranked"
        return _describe_evaluation(manifest, candidates, self.context.options.exclude, sample_size)

    def count_cases(self, table: pa.Table) -> np.ndarray:
        return np.asarray(table[self._target_position_column].to_numpy() >= 0)

    def rank_cases(self, table: pa.Table, domains: Collection[int]) -> Iterator[tuple[Cases, Ranking]]:
        table = table.filter(self.count_cases(table))
        sequences = JaggedSequences.from_arrow(table)
        histories = sequences.take_prefix(table[self._input_length_column].to_numpy())
        target_items = sequences["item"][sequences.starts + table[self._target_position_column].to_numpy()]
        # An examination is an earlier event of the target item with another behavior.
        is_examination = histories["item"] == target_items[histories.sequence_indices]
        is_examination &= histories["behavior"] != self.context.options.behavior
        cases = {
            "sequence": table["sequence"].to_numpy(),
            "domain": self.catalog.get_item_domains(target_items),
            LABEL_KEY: self.catalog.to_embedding_indices(target_items),
            "examined": np.bincount(histories.sequence_indices[is_examination], minlength=len(table)) > 0,
            "no-history": histories.lengths == 0,
        }
        for domain in self._get_candidate_domains(domains):
            indices = np.arange(len(table)) if domain is None else np.flatnonzero(cases["domain"] == domain)
            domain_cases = {name: values[indices] for name, values in cases.items()}
            options = replace(self.context.options, domain=domain)
            ranking = self.ranker.rank(
                histories.select_sequences(indices), options, domain_cases[LABEL_KEY], self.context.k
            )
            yield domain_cases, ranking

    def compute_slice_masks(self, cases: Cases) -> dict[str, np.ndarray]:
        masks = {}
        if len(self.catalog.behaviors) > 1:
            masks["examined"] = cases["examined"]
            masks["unexamined"] = ~cases["examined"]
        masks["no-history"] = cases["no-history"]
        return masks


class RolloutProtocol(CaseProtocol):
    """The DS-HRNN paper's protocol. Held-out events are never inputs: the model reads its predictions."""

    def __init__(self, context: EvaluationContext) -> None:
        super().__init__(context, ["train_end"])
        self.split_seed = context.seed
        # Sequences are stored in hash order. The seed assigns one of each adjacent pair to validation.
        rng = create_rng(context.seed, RngStream.VALIDATION_SPLIT)
        self._pair_offsets = rng.integers(2, size=self.catalog.sequence_count // 2 + 1, dtype=np.int8)

    def describe(self, manifest: Manifest, sample_size: int | None) -> str:
        exclude = self.context.options.exclude
        return describe_rollout_evaluation(manifest, self.split_seed, exclude, sample_size)

    def count_cases(self, table: pa.Table) -> np.ndarray:
        sequence_indices = table["sequence"].to_numpy()
        split_indices = (sequence_indices + self._pair_offsets[sequence_indices // 2]) % 2
        held_out_counts = pc.list_value_length(table["item"]).to_numpy() - table["train_end"].to_numpy()
        return np.where(split_indices == SPLITS.index(self.context.split), held_out_counts, 0)

    def rank_cases(self, table: pa.Table, domains: Collection[int]) -> Iterator[tuple[Cases, Ranking]]:
        table = table.filter(self.count_cases(table) > 0)
        sequences = JaggedSequences.from_arrow(table)
        train_ends = table["train_end"].to_numpy()
        training = sequences.take_prefix(train_ends)
        held_out = sequences.gather_ranges(sequences.starts + train_ends, sequences.lengths - train_ends)
        for domain in domains:
            yield from self._roll_out(table["sequence"].to_numpy(), training, held_out, domain)

    def compute_slice_masks(self, cases: Cases) -> dict[str, np.ndarray]:
        """Return each domain's cold-start slice: its scored sequences with the fewest training events."""
        masks = {}
        for domain, name in enumerate(self.catalog.domains):
            in_domain = cases["domain"] == domain
            sequence_indices, first_cases = np.unique(cases["sequence"][in_domain], return_index=True)
            order = np.argsort(cases["activity"][in_domain][first_cases], kind="stable")
            cold_count = math.ceil(len(sequence_indices) / _COLD_START_DIVISOR)
            is_cold = np.isin(cases["sequence"], sequence_indices[order[:cold_count]])
            masks[f"cold:{name}"] = in_domain & is_cold
        return masks

    def _roll_out(
        self, sequence_indices: np.ndarray, training: JaggedSequences, held_out: JaggedSequences, domain: int
    ) -> Iterator[tuple[Cases, Ranking]]:
        """Yield one chunk for each step. Step n has each sequence's n-th held-out event in `domain`."""
        options = replace(self.context.options, domain=domain)
        targets = self._filter_domain(held_out, domain)
        train_event_counts = self._filter_domain(training, domain).lengths
        active_indices = np.arange(len(training))
        histories = training
        for step in range(targets.lengths.max(initial=0)):
            has_target = targets.lengths[active_indices] > step
            active_indices = active_indices[has_target]
            histories = histories.select_sequences(has_target)
            labels = self.catalog.to_embedding_indices(targets["item"][targets.starts[active_indices] + step])
            ranking = self.ranker.rank(histories, options, labels, max(self.context.k, 1))
            cases = {
                "sequence": sequence_indices[active_indices],
                LABEL_KEY: labels,
                "activity": train_event_counts[active_indices],
                "domain": np.full(len(active_indices), domain),
            }
            yield cases, ranking
            histories = self.ranker.append_predictions(histories, ranking, options)

    def _filter_domain(self, sequences: JaggedSequences, domain: int) -> JaggedSequences:
        return sequences.filter_events(self.catalog.get_item_domains(sequences["item"]) == domain)


def get_protocol(manifest: Manifest) -> type[SingleTargetProtocol | RolloutProtocol]:
    return RolloutProtocol if manifest.target is None else SingleTargetProtocol


def describe_rollout_evaluation(
    manifest: Manifest, split_seed: int | None, exclude: Exclude, sample_size: int | None
) -> str:
    """Return the `protocol` of a roll-out's result.

    Args:
        manifest: The dataset's.
        split_seed: None describes an average over several seeds.
        exclude: The masked items.
        sample_size: The number of cases, or None if they are not a sample.
    """
    seed_description = "anew with each seed" if split_seed is None else f"with seed {split_seed}"
    description = (
        f"half of the sequences, drawn {seed_description}; in each domain the model rolls forward on its own "
        "top items, and step k ranks that domain's trained items for its k-th held-out event"
    )
    return _describe_evaluation(manifest, description, exclude, sample_size)


def concat_cases(chunks: list[Cases]) -> Cases:
    if not chunks:
        return {}
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _describe_evaluation(
    manifest: Manifest, case_description: str, exclude: Exclude, sample_size: int | None
) -> str:
    clauses = [manifest.protocol, case_description, _EXCLUDE_DESCRIPTIONS[exclude]]
    if sample_size is not None:
        clauses.append(f"a fixed sample of {sample_size:,} cases")
    return "; ".join(clauses)
