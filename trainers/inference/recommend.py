"""From users' histories to tables of recommendations with the original ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.errors import DivergenceError
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.inference.ranker import Ranker
from trainers.inference.request import RankingOptions, RecommendationRequest

_SINGLE_STEP_SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "rank": pa.int32(), "score": pa.float64()}
)
_MULTI_STEP_SCHEMA = _SINGLE_STEP_SCHEMA.append(pa.field("step", pa.int32()))
_MAX_TABLE_ROWS = 1 << 20  # unless one user has more recommendations


@dataclass(frozen=True)
class UserHistories:
    """The events of the users to recommend for, with one sequence for each user."""

    users: pa.Array
    inputs: JaggedSequences  # the model's input: with `sequence=session`, the latest session
    all_events: JaggedSequences | None = None  # of every session, for `exclude`; None if `inputs` has all

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "UserHistories":
        """Convert a dataset's rows, held-out events included. A user's rows are adjacent and in order."""
        sequences = JaggedSequences.from_arrow(table)
        users = table["user"].combine_chunks()
        latest_indices = np.flatnonzero(np.append(pc.not_equal(users[:-1], users[1:]), True))
        inputs = sequences.select_sequences(latest_indices)  # a copy, since Arrow's arrays are read-only
        if len(latest_indices) == len(users):
            return cls(users, inputs)
        event_counts = np.diff(sequences.ends[latest_indices], prepend=0)
        all_events = JaggedSequences(sequences.columns, event_counts)
        return cls(users.take(latest_indices), inputs, all_events)

    def __len__(self) -> int:
        return len(self.users)

    def select_users(self, indices: np.ndarray) -> "UserHistories":
        """Select the users `indices`, which are distinct and ascending."""
        if len(indices) == len(self):
            return self
        all_events = None if self.all_events is None else self.all_events.select_sequences(indices)
        return UserHistories(self.users.take(indices), self.inputs.select_sequences(indices), all_events)


class _RecommendationColumns(NamedTuple):
    user_indices: np.ndarray
    embedding_indices: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray
    steps: np.ndarray


def get_recommendation_schema(steps: int) -> pa.Schema:
    return _MULTI_STEP_SCHEMA if steps > 1 else _SINGLE_STEP_SCHEMA


def iter_recommendations(
    ranker: Ranker, histories: UserHistories, request: RecommendationRequest
) -> Iterator[pa.Table]:
    """Yield the top `request.k` items of each user and step, in user order, in tables of bounded size."""
    rows_per_user = min(request.k, ranker.catalog.item_count) * request.steps
    batch_size = max(_MAX_TABLE_ROWS // rows_per_user, 1)
    for start in range(0, len(histories), batch_size):
        batch = histories.select_users(np.arange(start, min(start + batch_size, len(histories))))
        chunks: list[_RecommendationColumns] = []
        for domain, user_indices in _group_by_domain(ranker, batch.inputs, request):
            domain_request = request if domain == request.domain else replace(request, domain=domain)
            chunks.extend(_iter_steps(ranker, batch, user_indices, domain_request))
        yield _build_table(_concat_by_user(chunks), batch.users, ranker.catalog, request.steps)


def has_candidates(catalog: ItemCatalog, blocked_item_mask: np.ndarray, domain: int | None) -> bool:
    """Return whether `blocked_item_mask` leaves an item of `domain`, or of any domain if it is None."""
    candidates = catalog.get_candidate_range(domain)
    return not blocked_item_mask[candidates.start : candidates.stop].all()


def _iter_steps(
    ranker: Ranker, batch: UserHistories, user_indices: np.ndarray, request: RecommendationRequest
) -> Iterator[_RecommendationColumns]:
    """Yield each step's recommendations for the users `user_indices` of `batch`."""
    histories = batch.select_users(user_indices)
    inputs = histories.inputs
    for step in range(1, request.steps + 1):
        ranking = ranker.rank(inputs, request, k=request.k, all_events=histories.all_events)
        if np.isnan(ranking.scores).any():
            raise DivergenceError("The model's scores are NaN. Train it with a lower learning_rate.")
        is_candidate = ranking.scores > -np.inf
        rows, columns = is_candidate.nonzero()
        yield _RecommendationColumns(
            user_indices=user_indices[rows],
            embedding_indices=ranking.embedding_indices[is_candidate],
            ranks=(columns + 1).astype(np.int32),
            scores=ranking.scores[is_candidate],
            steps=np.full(len(rows), step, np.int32),
        )
        if step < request.steps:
            inputs = ranker.append_predictions(inputs, ranking, request)


def _concat_by_user(chunks: list[_RecommendationColumns]) -> _RecommendationColumns:
    """Concatenate `chunks`, each sorted by user, and restore that order."""
    if len(chunks) == 1:
        return chunks[0]
    columns = _RecommendationColumns(*map(np.concatenate, zip(*chunks, strict=True)))
    order = np.argsort(columns.user_indices, kind="stable")
    return _RecommendationColumns(*(column[order] for column in columns))


def _build_table(
    columns: _RecommendationColumns, users: pa.Array, catalog: ItemCatalog, steps: int
) -> pa.Table:
    item_ids = catalog.to_ids(catalog.to_item_indices(columns.embedding_indices))
    arrays = [users.take(columns.user_indices), item_ids, columns.ranks, columns.scores]
    if steps > 1:
        arrays.append(columns.steps)
    return pa.Table.from_arrays(arrays, schema=get_recommendation_schema(steps))


def _group_by_domain(
    ranker: Ranker, histories: JaggedSequences, options: RankingOptions
) -> list[tuple[int | None, np.ndarray]]:
    """Return each domain to rank, with the indices of its histories.

    A model that scores domains separately ranks the domain of the latest event. If there is no event, or that
    domain has no candidate, it ranks the domain of the most popular candidate.
    """
    if options.domain is not None or not ranker.domains:
        return [(options.domain, np.arange(len(histories)))]
    catalog = ranker.catalog
    blocked_item_mask = options.blocked_item_mask
    if blocked_item_mask is None:
        blocked_item_mask = np.zeros(catalog.item_count + 1, bool)
    most_popular_index = np.where(blocked_item_mask[:-1], -1, catalog.popularity).argmax(0, keepdims=True)
    default_domain = catalog.get_embedding_domains(most_popular_index)[0]
    is_rankable = np.array(
        [has_candidates(catalog, blocked_item_mask, domain) for domain in range(len(catalog.domains))]
    )
    has_events = histories.lengths > 0
    latest_domains = catalog.get_item_domains(histories["item"][histories.ends[has_events] - 1])
    domains = np.full(len(histories), default_domain)
    domains[has_events] = np.where(is_rankable[latest_domains], latest_domains, default_domain)
    return [(domain, np.flatnonzero(domains == domain)) for domain in np.unique(domains).tolist()]
