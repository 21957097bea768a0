"""Histories from a user's file, frame or list, converted to the indices of a trained run."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from footfall.serving.item_filters import convert_to_ids, with_prepared_column_names
from footfall_core.dataset.manifest import Manifest
from footfall_core.dataset.schema import EVENT_ORDER
from footfall_core.errors import InputError, make_unknown_name_error, quote
from footfall_core.ids import normalize_ids
from footfall_core.ingest.reader import read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import DEFAULT_BEHAVIOR, HISTORIES
from footfall_core.ingest.time_formats import resolve_time_format
from footfall_core.ingest.timestamps import parse_times
from spark_jobs.build_sequences import number_sessions
from spark_jobs.settings import PrepareSettings
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.inference.recommend import UserHistories

logger = logging.getLogger(__name__)

_EVENT_KEYS = ("item", "behavior", "time", "session")
_ANONYMOUS_USER = pa.array([""])


def is_event_list(history: Any) -> bool:
    return isinstance(history, list | tuple)


def load_histories(
    history: Any, settings: ReadSettings, manifest: Manifest, catalog: ItemCatalog
) -> UserHistories:
    """Convert a list of one user's events, or read a file or a frame."""
    if is_event_list(history):
        return parse_event_list(history, settings, manifest, catalog)
    return read_histories(history, settings, manifest, catalog)


def read_histories(
    log: Any, settings: ReadSettings, manifest: Manifest, catalog: ItemCatalog
) -> UserHistories:
    """Read each user's events in order, with users in order of first appearance. Skip unknown items."""
    events, roles = read_table(log, with_prepared_column_names(HISTORIES, manifest), settings)
    users = events["user"].combine_chunks().dictionary_encode()
    events = events.append_column("user_index", users.indices)
    sort_columns = [name for name in ("user_index", *EVENT_ORDER) if name in events.column_names]
    events = events.sort_by([(name, "ascending") for name in sort_columns])
    columns = {name: events[name] for name in _EVENT_KEYS if name in roles}
    lengths = np.bincount(users.indices, minlength=len(users.dictionary))
    return _build_histories(users.dictionary, columns, lengths, manifest, catalog)


def parse_event_list(
    events: Sequence[Any], settings: ReadSettings, manifest: Manifest, catalog: ItemCatalog
) -> UserHistories:
    """Convert one user's item ids, or dictionaries with `item` and optional `behavior`, `time`, `session`."""
    rows = [event if isinstance(event, Mapping) else {"item": event} for event in events]
    keys = {"item"}.union(*rows)
    _validate_keys(rows, keys)
    columns = {}
    if "time" in keys:
        times = _parse_event_times([row["time"] for row in rows], settings)
        order = np.argsort(times, kind="stable")
        rows = [rows[index] for index in order.tolist()]
        columns["time"] = pa.array(times[order])
    columns["item"] = convert_to_ids([row["item"] for row in rows])
    if "behavior" in keys:
        columns["behavior"] = pa.array([str(row["behavior"]).strip().lower() for row in rows], pa.string())
    if "session" in keys:
        columns["session"] = normalize_ids(pa.array([str(row["session"]).strip() for row in rows]))
    return _build_histories(_ANONYMOUS_USER, columns, np.array([len(rows)]), manifest, catalog)


def _validate_keys(rows: Sequence[Mapping[str, Any]], keys: set[str]) -> None:
    """Raise unless `keys` are known, and each of `rows` has a value for all of them."""
    if unknown_keys := keys.difference(_EVENT_KEYS):
        raise make_unknown_name_error("event key", str(unknown_keys.pop()), _EVENT_KEYS)
    for key in keys:
        for row in rows:
            if row.get(key) is None:
                raise InputError(f"The event {quote(row)} has no {key}. Give every event the same keys.")


def _parse_event_times(values: list[Any], settings: ReadSettings) -> np.ndarray:
    """Return Unix microseconds. The values are parsed again if they resolve an ambiguous format."""
    try:
        times = parse_times(pa.array(values), settings, None)
    except (pa.ArrowException, TypeError, OverflowError):
        raise InputError("The events' times are of several types. Give them all one type.") from None
    if not times.is_valid.all():
        raise InputError(f"{quote(values[times.is_valid.argmin()])} is not a time between 1900 and 2200.")
    examples = {
        name: f"an event has {quote(values[mask.argmax()])}" for name, mask in times.format_masks.items()
    }
    resolved_settings = resolve_time_format(examples, settings)
    return times.values if resolved_settings == settings else _parse_event_times(values, resolved_settings)


def _build_histories(
    users: pa.Array,
    columns: dict[str, pa.Array],
    lengths: np.ndarray,
    manifest: Manifest,
    catalog: ItemCatalog,
) -> UserHistories:
    """Index the events in `columns`, which are sorted by user and time, and drop those the dataset lacks."""
    item_indices = catalog.lookup_ids(pa.chunked_array(columns["item"]))
    behavior_indices = _lookup_behaviors(columns.get("behavior"), len(item_indices), manifest)
    events = JaggedSequences({"item": item_indices, "behavior": behavior_indices}, lengths)
    if "time" in columns:
        events = events.with_columns(time=columns["time"].to_numpy())
    is_known = (item_indices >= 0) & (behavior_indices >= 0)
    histories = events.filter_events(is_known)
    if count := np.count_nonzero(item_indices < 0):
        logger.warning(f"{count:,} events skipped: their items are not in the dataset.")
    if count := np.count_nonzero(behavior_indices < 0):
        logger.warning(f"{count:,} events skipped: the dataset excludes their behaviors.")
    if count := np.count_nonzero(histories.lengths == 0):
        logger.warning(f"{count:,} users have no event left, and get popular items.")
    if manifest.settings.get("sequence") != "session" or not is_known.any():
        return UserHistories(users, histories)
    # As in `prepare`, sessions are assigned before any event is dropped.
    prepare_settings = PrepareSettings(session_gap_minutes=manifest.settings["session_gap_minutes"])
    sessions = number_sessions(
        pa.table(columns),
        np.arange(events.event_count),
        events.sequence_indices,
        prepare_settings.session_gap_microseconds,
    )
    return UserHistories(users, _select_latest_sessions(histories, sessions[is_known]), histories)


def _select_latest_sessions(histories: JaggedSequences, sessions: np.ndarray) -> JaggedSequences:
    """Keep the session of each history that starts last, which a dataset stores as the user's last row."""
    _, first_event_indices, session_indices = np.unique(sessions, return_index=True, return_inverse=True)
    session_starts = first_event_indices[session_indices]
    latest_starts = np.zeros(len(histories), np.int64)
    np.maximum.at(latest_starts, histories.sequence_indices, session_starts)
    return histories.filter_events(session_starts == latest_starts[histories.sequence_indices])


def _lookup_behaviors(names: pa.Array | None, event_count: int, manifest: Manifest) -> np.ndarray:
    """Return each event's index in the dataset's behaviors, or -1 for a behavior that its recipe drops."""
    selected_behaviors = manifest.settings.get("behaviors") or ["all"]
    is_merged = manifest.behaviors == [DEFAULT_BEHAVIOR]
    if is_merged and names is not None and selected_behaviors != ["all"]:
        # The recipe filtered by behavior before it merged the behaviors.
        return np.where(pc.is_in(names, pa.array([*selected_behaviors, DEFAULT_BEHAVIOR])), 0, -1)
    if is_merged or names is None:
        behavior = manifest.most_frequent_behavior
        if len(manifest.behaviors) > 1 and event_count:
            logger.info(f'The history has no behavior column, so every event counts as "{behavior}".')
        return np.full(event_count, manifest.behaviors.index(behavior))
    encoded_names = pa.chunked_array(names).combine_chunks().dictionary_encode()
    behavior_indices = []
    for name in encoded_names.dictionary.to_pylist():
        if name not in manifest.log_behaviors:
            raise make_unknown_name_error("behavior in the history:", name, manifest.behaviors)
        behavior_indices.append(manifest.behaviors.index(name) if name in manifest.behaviors else -1)
    return np.asarray(np.array(behavior_indices, np.int32)[encoded_names.indices.to_numpy()])
