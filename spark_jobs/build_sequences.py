"""Convert one shard's events to sequences with sessions and split indices, using array operations."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall_core.dataset.schema import EVENT_ORDER, SEQUENCE_SCHEMA
from footfall_core.errors import InputError, quote
from footfall_core.types import SPLITS
from spark_jobs.shard_statistics import ShardStatistics, compute_histogram, compute_time_bounds

MAX_USER_EVENTS = 10_000_000


@dataclass(frozen=True)
class SequenceOptions:
    by_session: bool  # one sequence for each session, instead of one for each user
    session_gap_microseconds: int
    target_behavior: int | None  # an index into the manifest's behaviors
    input_ends_at_target: bool  # see RecipePlan
    domain_starts: list[int]  # the first item index of each domain


def build_sequences(events: pa.Table, options: SequenceOptions) -> tuple[pa.Table, ShardStatistics]:
    """Group `events` into sequences, sorted by the hash of the user id.

    Args:
        events: All events of a set of users, in any order. The columns are `user`, `hash` (of the user id),
            `item` and `behavior` (indices), `period`, `row`, and some of `time`, `order` and `session`.
        options: The definition of sequences, sessions and cases.

    Returns:
        A table with SEQUENCE_SCHEMA, and its statistics.
    """
    if len(events) > MAX_USER_EVENTS:
        check_user_event_counts(events["user"])
    user_ids, user_indices = _index_users(events)
    event_order = _compute_event_order(events, user_indices)
    user_indices = user_indices[event_order]
    session_indices = number_sessions(events, event_order, user_indices, options.session_gap_microseconds)
    if options.by_session:
        # Sessions are numbered user by user, so this permutation leaves `user_indices` unchanged.
        session_order = np.argsort(session_indices, kind="stable")
        event_order = event_order[session_order]
        session_indices = session_indices[session_order]
    elif "time" not in events.column_names:
        _check_order_column(events["order"].to_numpy()[event_order], user_indices, session_indices, user_ids)

    starts = np.flatnonzero(_find_group_starts(session_indices if options.by_session else user_indices))
    offsets = np.append(starts, len(events)).astype(np.int32)
    lengths = np.diff(offsets)
    items = events["item"].to_numpy()[event_order]
    behaviors = events["behavior"].to_numpy()[event_order]
    periods = events["period"].to_numpy()[event_order]
    is_training = periods == 0
    sessions_in_sequence = session_indices - np.repeat(session_indices[starts], lengths)
    columns = {
        "user": user_ids.take(user_indices[starts]),
        "item": pa.ListArray.from_arrays(offsets, items),
        "behavior": pa.ListArray.from_arrays(offsets, behaviors),
        "session": pa.ListArray.from_arrays(offsets, sessions_in_sequence.astype(np.int32)),
        "train_end": np.add.reduceat(is_training, starts, dtype=np.int32),
        **_compute_case_columns(behaviors, periods, starts, options),
    }
    statistics = ShardStatistics(
        behaviors=compute_histogram(behaviors),
        train_behaviors=compute_histogram(behaviors[is_training]),
        sequence_lengths=compute_histogram(lengths),
        domain_transitions=compute_histogram(
            _encode_domain_transitions(items, starts, options.domain_starts)
        ),
    )
    statistics.totals["users"] = len(user_ids)
    statistics.totals["sessions"] = int(session_indices.max()) + 1
    for split in SPLITS:
        statistics.totals[split] = int(np.count_nonzero(columns[f"{split}_target"] >= 0))

    if "time" in events.column_names:
        times = events["time"].to_numpy()[event_order]
        columns["time"] = pa.ListArray.from_arrays(offsets, times)
        statistics.train_time_bounds = compute_time_bounds(times[is_training])
        statistics.held_out_time_bounds = compute_time_bounds(times[~is_training])
        statistics.test_time_bounds = compute_time_bounds(times[periods == 2])
    if "session" in events.column_names:
        columns["session_ids"] = _gather_session_ids(events["session"], event_order, session_indices, starts)
    arrays = [columns.get(field.name, pa.nulls(len(starts), field.type)) for field in SEQUENCE_SCHEMA]
    return pa.table(arrays, SEQUENCE_SCHEMA), statistics


def check_user_event_counts(user_ids: pa.ChunkedArray) -> None:
    """Raise InputError if an id occurs more than MAX_USER_EVENTS times in `user_ids`."""
    distinct_ids, event_counts = user_ids.value_counts().flatten()
    if pc.max(event_counts).as_py() > MAX_USER_EVENTS:
        user_id = distinct_ids[int(np.argmax(event_counts))]
        raise InputError(
            f"User {quote(user_id)} has more than {MAX_USER_EVENTS:,} events, the limit. "
            "Check columns.user, and remove any id that represents all anonymous visitors."
        )


def number_sessions(
    events: pa.Table, event_order: np.ndarray, user_indices: np.ndarray, gap_microseconds: int
) -> np.ndarray:
    """Number the sessions of all users consecutively, in order of first appearance.

    Args:
        events: [N] rows. Sessions come from the `session` column if present, else from gaps in `time`.
            Without either, each user has one session.
        event_order: [N] row indices that sort `events` by user, then chronologically.
        user_indices: [N] user index of each sorted event.
        gap_microseconds: A longer gap between two events starts a session.

    Returns:
        [N] session index of each sorted event.
    """
    if "session" in events.column_names:
        session_codes = events["session"].combine_chunks().dictionary_encode().indices.to_numpy()
        user_session_keys = user_indices.astype(np.int64) << 32 | session_codes[event_order]
        return np.asarray(pa.array(user_session_keys).dictionary_encode().indices)
    is_session_start = _find_group_starts(user_indices)
    if "time" in events.column_names:
        is_session_start[1:] |= np.diff(events["time"].to_numpy()[event_order]) > gap_microseconds
    return np.cumsum(is_session_start) - 1


def _index_users(events: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct user ids sorted by (hash, id), and each event's index into them."""
    encoded_users = events["user"].combine_chunks().dictionary_encode()
    user_codes = encoded_users.indices.to_numpy()
    hashes = np.empty(len(encoded_users.dictionary), np.int64)
    hashes[user_codes] = events["hash"].to_numpy()
    users = pa.table({"hash": hashes, "id": encoded_users.dictionary})
    user_order = pc.sort_indices(users, [("hash", "ascending"), ("id", "ascending")]).to_numpy()
    return encoded_users.dictionary.take(user_order), np.argsort(user_order).astype(np.int32)[user_codes]


def _compute_event_order(events: pa.Table, user_indices: np.ndarray) -> np.ndarray:
    """Return the row indices that sort `events` by user, then by EVENT_ORDER.

    On 4 million events in time order, this takes half the time of `pyarrow.compute.sort_indices`.
    """
    sort_keys = [user_indices]
    sort_keys += [events[name].to_numpy() for name in EVENT_ORDER if name in events.column_names]
    order = np.argsort(sort_keys[-1])  # the last key, `row`, has no ties
    for key in reversed(sort_keys[:-1]):
        ranks = key if key.dtype == np.int32 else np.unique(key, return_inverse=True)[1]
        # Packing the rank and the current position into one int64 gives a stable sort with NumPy's SIMD sort.
        packed_keys = ranks[order].astype(np.int64) << 32 | np.arange(len(order))
        packed_keys.sort()
        order = order[packed_keys & 0xFFFFFFFF]
    return order


def _find_group_starts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the first element of each group of consecutive equal values."""
    return np.append(True, values[1:] != values[:-1])


def _check_order_column(
    order_values: np.ndarray, user_indices: np.ndarray, session_indices: np.ndarray, user_ids: pa.Array
) -> None:
    """Reject an order column that restarts in each session: sorting by it would interleave the sessions."""
    is_restart = (
        _find_group_starts(session_indices)
        & ~_find_group_starts(user_indices)
        & ~_find_group_starts(order_values)
    )
    if is_restart.any():
        user_id = user_ids[int(user_indices[is_restart.argmax()])]
        raise InputError(
            f"The order column restarts in each session of user {quote(user_id)}, "
            "so it does not order the user's events. Set sequence=session, or add a time column."
        )


def _compute_case_columns(
    behaviors: np.ndarray, periods: np.ndarray, starts: np.ndarray, options: SequenceOptions
) -> dict[str, np.ndarray]:
    """Return `{split}_input` and `{split}_target`. A case is a sequence's first target event in a period."""
    is_target = behaviors == options.target_behavior
    if options.by_session and not options.input_ends_at_target:
        is_target[starts] = False  # the first event of a session has no input
    target_events = np.flatnonzero(is_target)
    target_sequences = starts.searchsorted(target_events, "right") - 1
    columns = {}
    for period, split in enumerate(SPLITS, 1):
        period_targets = np.flatnonzero(periods[target_events] == period)
        sequence_indices, first_indices = np.unique(target_sequences[period_targets], return_index=True)
        case_targets = period_targets[first_indices]  # indices into `target_events`
        case_events = target_events[case_targets]
        input_stops = target_events[case_targets - 1] + 1 if options.input_ends_at_target else case_events
        for suffix, event_indices in (("input", input_stops), ("target", case_events)):
            column = np.full(len(starts), -1, np.int32)
            column[sequence_indices] = event_indices - starts[sequence_indices]
            columns[f"{split}_{suffix}"] = column
    return columns


def _gather_session_ids(
    session_ids: pa.ChunkedArray, event_order: np.ndarray, session_indices: np.ndarray, starts: np.ndarray
) -> pa.ListArray:
    """Return the original ids of each sequence's sessions."""
    _, first_event_indices = np.unique(session_indices, return_index=True)
    values = session_ids.take(event_order[first_event_indices]).combine_chunks()
    offsets = np.append(session_indices[starts], [len(values)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def _encode_domain_transitions(items: np.ndarray, starts: np.ndarray, domain_starts: list[int]) -> np.ndarray:
    """Return `domain * domain_count + next_domain` for each pair of consecutive events in a sequence."""
    domain_indices = np.searchsorted(domain_starts, items, "right") - 1
    transitions = domain_indices[:-1] * len(domain_starts) + domain_indices[1:]
    return np.delete(transitions, starts[1:] - 1)
