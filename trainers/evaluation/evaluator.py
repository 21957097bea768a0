"""Evaluation of a split: each case is ranked once, against every candidate."""

import contextlib
import logging
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from footfall_core.dataset.reader import Dataset, RowGroup
from footfall_core.errors import InputError
from footfall_core.progress import Progress, ProgressCallback, ignore_progress
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude, Split
from trainers.distributed import DistributedContext
from trainers.evaluation.metrics import compute_confidence_intervals, compute_metrics
from trainers.evaluation.new_items import MAX_CASES, NewItemProtocol
from trainers.evaluation.partial_results import PartialResults
from trainers.evaluation.protocols import (
    LABEL_KEY,
    CaseProtocol,
    Cases,
    EvaluationContext,
    RolloutProtocol,
    SingleTargetProtocol,
    concat_cases,
    get_protocol,
)
from trainers.evaluation.results import EvaluationResult, Metrics, SplitMetrics
from trainers.evaluation.storage import StoredScores
from trainers.inference.loading import load_ranker
from trainers.inference.ranker import Ranker
from trainers.inference.request import RankingOptions
from trainers.runs.records import DOMAIN_MEAN_MRR, NEW_ITEM_SCORE
from trainers.runs.run import Run

logger = logging.getLogger(__name__)

_COVERAGE_CUTOFF = 10
_CASES_PER_BATCH = 2048  # enough to fill the ranker's tiles, and few enough to show progress
_MAX_LABELS_PER_BATCH = 1 << 21
_TOP_ITEMS_KEY = "shown"  # the distinct top-k embedding indices of a chunk; stored in partial results


def evaluate_run(
    run_directory: StoragePath,
    dataset_directory: StoragePath,
    split: Split,
    exclude: Exclude,
    max_cases: int | None,
    distributed: DistributedContext,
    on_progress: ProgressCallback,
) -> EvaluationResult:
    """Evaluate a run's best weights and store the result. An interrupted evaluation resumes."""
    run = Run(run_directory)
    dataset = run.open_dataset(dataset_directory)
    ranker = load_ranker(run, distributed)
    stored_scores = StoredScores(run, split, exclude, max_cases)
    partial_results = None
    if distributed.is_rank_zero:
        partial_results = PartialResults(run.directory / "evaluations" / stored_scores.name)
    seed = run.settings.seed
    evaluator = Evaluator(ranker, dataset, seed, distributed, max_cases, on_progress, partial_results)
    split_metrics, cases = evaluator.evaluate(split, exclude)
    result: EvaluationResult
    if run.spec.build is None:
        result = {"model": run.record.model, **split_metrics}
    else:
        result = {"model": run.record.model, "window_mode": run.settings.window_mode, **split_metrics}
    if distributed.is_rank_zero:
        with contextlib.suppress(OSError):  # the run may be read-only
            stored_scores.save(result, cases)
    return result


@dataclass(frozen=True)
class Evaluator:
    """Every rank of `distributed` must make the same calls."""

    ranker: Ranker
    dataset: Dataset
    seed: int
    distributed: DistributedContext
    max_cases: int | None = None
    on_progress: ProgressCallback = ignore_progress
    partial_results: PartialResults | None = None  # only on rank 0

    def evaluate(self, split: Split, exclude: Exclude) -> tuple[SplitMetrics, Cases]:
        """Return the metrics, and each case's `sequence`, `rank` and membership of each slice."""
        catalog = self.ranker.catalog
        protocol = self._create_protocol(split, exclude, _COVERAGE_CUTOFF)
        sequence_count = self._count_sample_sequences(protocol, self.max_cases)
        cases, top_item_count = self._collect_cases(protocol, range(len(catalog.domains)), sequence_count)
        ranks = cases["rank"]
        sequence_indices = cases["sequence"]
        slice_masks = self._compute_slice_masks(protocol, cases)
        sample_size = len(ranks) if sequence_count < catalog.sequence_count else None
        coverage = {f"coverage@{_COVERAGE_CUTOFF}": top_item_count / catalog.item_count}
        split_metrics = SplitMetrics(
            split=split,
            cases=len(ranks),
            protocol=protocol.describe(self.dataset.manifest, sample_size),
            exclude=exclude,
            split_seed=protocol.split_seed,
            sampled_cases=sample_size,
            metrics=compute_metrics(ranks) | coverage,
            intervals=compute_confidence_intervals(ranks, sequence_indices),
            slices={name: compute_metrics(ranks[mask]) for name, mask in slice_masks.items()},
            slice_cases={name: int(mask.sum()) for name, mask in slice_masks.items()},
            slice_intervals={
                name: compute_confidence_intervals(ranks[mask], sequence_indices[mask])
                for name, mask in slice_masks.items()
            },
        )
        return split_metrics, {"sequence": sequence_indices, "rank": ranks, **slice_masks}

    def validate(self) -> tuple[Metrics, int | None]:
        """Return the validation metrics in the ranker's domains, and the case count if they are a sample."""
        protocol = self._create_protocol("validation", "none", k=0)
        sequence_count = self._count_sample_sequences(protocol, self.max_cases)
        cases, _ = self._collect_cases(protocol, self._validation_domains, sequence_count)
        ranks = cases["rank"]
        metrics = compute_metrics(ranks)
        if isinstance(protocol, RolloutProtocol):
            domains = cases["domain"]
            domain_mrrs = [compute_metrics(ranks[domains == domain])["mrr"] for domain in np.unique(domains)]
            metrics[DOMAIN_MEAN_MRR] = float(np.mean(domain_mrrs))
        is_sample = sequence_count < self.ranker.catalog.sequence_count
        return metrics, len(ranks) if is_sample else None

    def validate_new_items(self, test_start: int, behaviors: Collection[int]) -> Metrics:
        """Return the metrics of `NewItemProtocol`, or none if the validation period has no such case."""
        protocol = NewItemProtocol(self._create_context("validation", "none", k=0), test_start, behaviors)
        sequence_count = self._count_sample_sequences(protocol, self.max_cases or MAX_CASES)
        chunks = self._rank_sequences(protocol, self._validation_domains, sequence_count)
        if not chunks:
            return {}
        # Sorting gives the sums the same order at any world size.
        metrics = compute_metrics(np.sort(concat_cases(chunks)["rank"]))
        return {
            "new-item hr@10": metrics["hr@10"],
            "new-item ndcg@10": metrics["ndcg@10"],
            NEW_ITEM_SCORE: (metrics["hr@10"] + metrics["ndcg@10"]) / 2,  # less noisy than either
        }

    @property
    def _validation_domains(self) -> Collection[int]:
        return self.ranker.domains or range(len(self.ranker.catalog.domains))

    def _create_context(self, split: Split, exclude: Exclude, k: int) -> EvaluationContext:
        options = RankingOptions(self.ranker.catalog.target_behavior, exclude=exclude)
        return EvaluationContext(self.ranker, split, options, self.seed, k)

    def _create_protocol(
        self, split: Split, exclude: Exclude, k: int
    ) -> SingleTargetProtocol | RolloutProtocol:
        return get_protocol(self.dataset.manifest)(self._create_context(split, exclude, k))

    def _compute_slice_masks(
        self, protocol: SingleTargetProtocol | RolloutProtocol, cases: Cases
    ) -> dict[str, np.ndarray]:
        """Return the mask over `cases` of each slice that is not empty."""
        catalog = self.ranker.catalog
        masks = {}
        if len(catalog.domains) > 1:
            for domain, name in enumerate(catalog.domains):
                masks[f"domain:{name}"] = cases["domain"] == domain
        masks |= protocol.compute_slice_masks(cases)
        masks["unseen"] = cases[LABEL_KEY] == catalog.item_count
        return {name: mask for name, mask in masks.items() if mask.any()}

    def _batch_row_groups(self, split: Split) -> list[list[RowGroup]]:
        label_count = sum(group.label_count for group in self.dataset.row_groups)
        counts = self.dataset.manifest.counts
        case_count = counts.cases[split] or counts.sequences  # the manifest does not count roll-out cases
        labels_per_batch = min(label_count * _CASES_PER_BATCH // case_count, _MAX_LABELS_PER_BATCH)
        return self.dataset.batch_row_groups(labels_per_batch)

    def _count_sample_sequences(self, protocol: CaseProtocol, max_cases: int | None) -> int:
        """Return how many leading sequences have `max_cases` cases. Hash order makes them a random sample."""
        if max_cases is not None:
            remaining_count = max_cases
            for row_groups in self._batch_row_groups(protocol.context.split):
                table = self.dataset.read(row_groups, protocol.dataset_columns)
                cumulative_counts = protocol.count_cases(table).cumsum()
                if cumulative_counts[-1] >= remaining_count:
                    last_row = int(cumulative_counts.searchsorted(remaining_count))
                    return row_groups[0].sequence_indices.start + last_row + 1
                remaining_count -= int(cumulative_counts[-1])
        return self.ranker.catalog.sequence_count

    def _collect_cases(
        self, protocol: CaseProtocol, domains: Collection[int], sequence_count: int
    ) -> tuple[Cases, int]:
        """Return the ranked cases, in the same order at any world size, and the number of top-k items."""
        chunks = self._rank_sequences(protocol, domains, sequence_count)
        if not chunks:
            domain_names = ", ".join(self.ranker.catalog.domains[domain] for domain in domains)
            scope = f" in {domain_names}" if self.ranker.domains else ""
            raise InputError(
                f"{self.dataset.directory} has no {protocol.context.split} cases{scope}. "
                "Prepare it with another recipe, target, cuts or domains."
            )
        cases = concat_cases(chunks)
        top_item_count = len(np.unique(cases.pop(_TOP_ITEMS_KEY)))
        order = np.argsort(cases["sequence"], kind="stable")
        return {name: values[order] for name, values in cases.items()}, top_item_count

    def _rank_sequences(
        self, protocol: CaseProtocol, domains: Collection[int], sequence_count: int
    ) -> list[Cases]:
        """Rank the cases of the first `sequence_count` sequences, except those in the partial results."""
        split = protocol.context.split
        partial_results = self.partial_results
        saved_state = partial_results.load() if partial_results else (0, list[Cases]())
        resumed_count, chunks = self.distributed.broadcast_object(saved_state)
        if resumed_count and self.distributed.is_rank_zero:
            logger.info(f"Resuming, with {resumed_count / sequence_count:.0%} of the sequences scored.")
        for row_groups in self._batch_row_groups(split):
            start = max(row_groups[0].sequence_indices.start, resumed_count)
            stop = min(row_groups[-1].sequence_indices.stop, sequence_count)
            if start >= stop:
                continue
            self.on_progress(Progress(f"scoring {split}", start, sequence_count))
            batch_chunks = self._rank_row_groups(protocol, domains, row_groups, range(start, stop))
            chunks += batch_chunks
            if partial_results and stop < sequence_count:
                partial_results.add(stop, batch_chunks)
        if partial_results:
            partial_results.remove()
        return chunks

    def _rank_row_groups(
        self, protocol: CaseProtocol, domains: Collection[int], row_groups: list[RowGroup], sequences: range
    ) -> list[Cases]:
        """Rank the cases of those `sequences` that are in `row_groups`, and return every rank's chunks."""
        # With sharded tables, every rank scores all cases against its shards. Otherwise the cases are split.
        is_sharded = self.ranker.shard_group.world_size > 1
        data_parallel_group = DistributedContext(self.distributed.device) if is_sharded else self.distributed
        local_row_groups = row_groups[data_parallel_group.rank :: data_parallel_group.world_size]
        local_chunks = []
        if local_row_groups:
            table = self.dataset.read(local_row_groups, protocol.dataset_columns)
            sequence_indices = table["sequence"].to_numpy()
            table = table.filter((sequence_indices >= sequences.start) & (sequence_indices < sequences.stop))
            for cases, ranking in protocol.rank_cases(table, domains):
                top_items = np.unique(ranking.embedding_indices[ranking.scores > -np.inf])
                local_chunks.append({**cases, "rank": ranking.ranks, _TOP_ITEMS_KEY: top_items})
        per_rank_chunks = data_parallel_group.all_gather_object(local_chunks)
        return [chunk for chunks in per_rank_chunks for chunk in chunks if len(chunk["rank"])]
