"""Exact ranks and top-k over a range of items, computed one tile of scores at a time.

Shapes: N histories, M the items of a tile.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.data.jagged import NO_TIME, JaggedSequences
from trainers.distributed import DistributedContext
from trainers.inference.baselines import PopularScorer
from trainers.inference.request import RankingOptions
from trainers.inference.scorer import PREDICTED_COLUMN, ScoreAdjustments, Scorer
from trainers.inference.tile_reducers import RankCounter, TopKAccumulator
from trainers.ops.linear import matmul
from trainers.ops.transfer import to_device

_CPU_TILE_SHAPE = (512, 4096)  # (histories, items)
_GPU_TILE_SHAPE = (4096, 65_536)
_WIDE_TILE_FACTOR = 64  # a batch with this many times fewer histories gets tiles this many times wider


class Ranking(NamedTuple):
    ranks: np.ndarray  # [N]: each label's rank from 1, last among ties; infinity if it is not a candidate
    embedding_indices: np.ndarray  # [N, k]: the top items
    scores: np.ndarray  # [N, k]: minus infinity after the last candidate


class Ranker:
    """Ranks with a model's scorers, and by popularity for a history that has no event for them.

    If the tables are sharded, every rank of `shard_group` must make the same calls.
    """

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self.scorers = scorers
        self.catalog = scorers[0].catalog
        self.shard_group: DistributedContext = scorers[0].table.shard_group
        self.dataset_columns = scorers[0].dataset_columns
        self.supported_behaviors = scorers[0].supported_behaviors
        # The domains that the model scores separately, so that their scores are not comparable. May be empty.
        self.domains = [domain for scorer in scorers for domain in scorer.domains or []]
        is_cpu = self.shard_group.device.type == "cpu"
        self._tile_height, self._tile_width = _CPU_TILE_SHAPE if is_cpu else _GPU_TILE_SHAPE

    @cached_property
    def _fallback_scorer(self) -> Scorer:
        return PopularScorer(self.catalog)

    def get_scorer(self, domain: int | None) -> Scorer:
        for scorer in self.scorers:
            if scorer.domains is None or domain in scorer.domains:
                return scorer
        return self._fallback_scorer

    @torch.inference_mode()
    def rank(
        self,
        histories: JaggedSequences,
        options: RankingOptions,
        labels: np.ndarray | None = None,
        k: int = 0,
        all_events: JaggedSequences | None = None,
    ) -> Ranking:
        """Compute the ranks of `labels`, the top `k` items, or both in one pass.

        Args:
            histories: N sequences, the model's input.
            options: The behavior, the candidates and the masks.
            labels: [N] embedding indices.
            k: Reduced to the number of candidates if it is larger.
            all_events: N sequences whose items `options.exclude` also masks. They are not an input.
        """
        history_count = len(histories)
        k = min(k, len(self.catalog.get_candidate_range(options.domain)))
        ranking = Ranking(
            ranks=np.full(history_count, np.inf),
            embedding_indices=np.empty((history_count, k), np.int64),
            scores=np.empty((history_count, k)),
        )
        domain_scorer = self.get_scorer(options.domain)
        events = domain_scorer.transform_sequences(histories)
        excluded_sequences = [histories] if all_events is None else [histories, all_events]
        for has_events, indices in self._iter_batches(histories.lengths, events.lengths > 0):
            masks = [
                self._mask_items(_select_batch(sequences, indices), options)
                for sequences in excluded_sequences
                if options.exclude != "none"
            ]
            batch_ranking = self._rank_batch(
                domain_scorer if has_events else self._fallback_scorer,
                _select_batch(events, indices),
                options,
                None if labels is None else labels[indices],
                k,
                masks,
            )
            for output, values in zip(ranking, batch_ranking, strict=True):
                output[indices] = values
        return ranking

    def append_predictions(
        self, histories: JaggedSequences, ranking: Ranking, options: RankingOptions
    ) -> JaggedSequences:
        """Append each history's top item to it, if it has a candidate."""
        has_prediction = np.asarray((ranking.scores[:, :1] > -np.inf).any(1))
        items = self.catalog.to_item_indices(ranking.embedding_indices[has_prediction, :1].ravel())
        if PREDICTED_COLUMN not in histories.columns:
            histories = histories.with_columns(**{PREDICTED_COLUMN: np.zeros(histories.event_count, bool)})
        return histories.append_event(
            has_prediction, item=items, behavior=options.behavior, time=NO_TIME, **{PREDICTED_COLUMN: True}
        )

    def _iter_batches(self, lengths: np.ndarray, has_events: np.ndarray) -> Iterator[tuple[bool, np.ndarray]]:
        """Yield whether a batch's histories have events, and their indices, longest first to pad less."""
        if len(lengths) == 1:
            yield bool(has_events[0]), np.zeros(1, np.int64)
            return
        for batch_has_events in np.unique(has_events).tolist():
            indices = np.flatnonzero(has_events == batch_has_events)
            indices = indices[np.argsort(-lengths[indices], kind="stable")]
            for batch_indices in np.array_split(indices, math.ceil(len(indices) / self._tile_height)):
                yield batch_has_events, batch_indices

    def _rank_batch(
        self,
        scorer: Scorer,
        events: JaggedSequences,
        options: RankingOptions,
        labels: np.ndarray | None,
        k: int,
        masks: list[ScoreAdjustments],
    ) -> Ranking:
        shard_group = scorer.table.shard_group
        candidates = self.catalog.get_candidate_range(options.domain)
        queries = scorer.encode_queries(events, options)
        adjustments = [scorer.compute_adjustments(events, queries), *masks]
        top_k = TopKAccumulator(queries, k, candidates)
        rank_counter = None
        if labels is not None:
            # A label that is not a candidate has an infinite rank, so any row can substitute for it.
            label_embeddings = scorer.table.read(labels.clip(max=self.catalog.item_count - 1))
            rank_counter = RankCounter(queries, labels, label_embeddings, adjustments, candidates)
        tiles = self._iter_tiles(scorer, queries, candidates, adjustments, options.blocked_item_mask)
        for start, scores in tiles:
            if k:
                top_k.update(start, scores)
            if rank_counter:
                rank_counter.update(start, scores)  # last, since it overwrites `scores`
        ranks = rank_counter.compute_ranks(shard_group) if rank_counter else np.full(len(events), np.inf)
        top_scores, top_indices = top_k.gather_result(shard_group)
        return Ranking(ranks, top_indices.numpy(), top_scores.numpy())

    def _mask_items(self, histories: JaggedSequences, options: RankingOptions) -> ScoreAdjustments:
        """Return minus infinity for each event's item, or with `exclude=targets` for each target event's."""
        history_indices = histories.sequence_indices
        item_indices = histories["item"]
        if options.exclude == "targets":
            is_target = histories["behavior"] == options.behavior
            history_indices = history_indices[is_target]
            item_indices = item_indices[is_target]
        embedding_indices = self.catalog.to_embedding_indices(item_indices)
        return ScoreAdjustments(history_indices, embedding_indices, np.full(len(item_indices), -np.inf))

    def _iter_tiles(
        self,
        scorer: Scorer,
        queries: Tensor,
        candidates: range,
        adjustments: list[ScoreAdjustments],
        blocked_item_mask: np.ndarray | None,
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield the first embedding index and the scores [N, M] of each tile of the local shards."""
        tile_width = self._tile_width
        if len(queries) <= self._tile_height // _WIDE_TILE_FACTOR:
            tile_width *= _WIDE_TILE_FACTOR
        for shard_start, shard in scorer.table.iter_shards(candidates.start, candidates.stop):
            for offset in range(0, len(shard), tile_width):
                start = shard_start + offset
                scores = matmul(queries, shard[offset : offset + tile_width])
                if blocked_item_mask is not None:
                    tile_mask = blocked_item_mask[start : start + scores.shape[1]]
                    scores.masked_fill_(to_device(tile_mask, scores.device, torch.bool), -math.inf)
                for adjustment in adjustments:
                    _add_adjustments(scores, start, adjustment)
                yield start, scores


def _select_batch(sequences: JaggedSequences, indices: np.ndarray) -> JaggedSequences:
    """Select the sequences `indices`. A single sequence is returned without a copy."""
    return sequences if len(sequences) == 1 else sequences.select_sequences(indices)


def _add_adjustments(scores: Tensor, start: int, adjustments: ScoreAdjustments) -> None:
    """Add in place those `adjustments` that lie in the tile `scores` [N, M], which begins at `start`."""
    history_indices, embedding_indices, values = adjustments
    tile_width = scores.shape[1]
    in_tile = (embedding_indices >= start) & (embedding_indices < start + tile_width)
    if in_tile.any():
        flat_indices = history_indices[in_tile] * tile_width + embedding_indices[in_tile] - start
        tile_values = to_device(values[in_tile], scores.device, scores.dtype)
        scores.view(-1).index_add_(0, to_device(flat_indices, scores.device), tile_values)
