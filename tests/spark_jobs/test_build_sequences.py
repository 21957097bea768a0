"""The order of events in a sequence, session ids, and the limit on a user's events."""

import numpy as np
import pyarrow as pa
import pytest

import footfall
from footfall_core.errors import InputError
from spark_jobs import build_sequences
from tests.helpers.logs import START_TIME, read_sequences

LOG_WITHOUT_TIMES = pa.table(
    {"user": ["u"] * 4, "session": [1, 1, 2, 2], "item": list("badc"), "position": [10, 9, 10, 9]}
)
ORDER_COLUMN = {"order": "position"}


def test_sequences_keep_millisecond_order_and_session_ids(prepare_dataset):
    log = pa.table(
        {
            "user": ["u"] * 3,
            "item": ["c", "b", "a"],
            "session": ["x", "007", "x"],
            "time": [1500000001000, 1500000000001, 1500000000000],
        }
    )
    dataset_directory = prepare_dataset(log, recipe="next-item")
    assert footfall.inspect(dataset_directory, user="u")["events"] == [
        {"item": "a", "behavior": "event", "time": 1500000000000, "session": "x"},
        {"item": "b", "behavior": "event", "time": 1500000000001, "session": "007"},
        {"item": "c", "behavior": "event", "time": 1500000001000, "session": "x"},
    ]
    assert footfall.inspect(dataset_directory)["sessions"] == 2


def test_order_column_sorts_sessions_without_times(prepare_dataset):
    dataset_directory = prepare_dataset(
        LOG_WITHOUT_TIMES, recipe="next-item", sequence="session", columns=ORDER_COLUMN
    )
    assert [(row["item"], row["session_ids"], row["time"]) for row in read_sequences(dataset_directory)] == [
        (["a", "b"], ["1"], None),
        (["c", "d"], ["2"], None),
    ]


@pytest.mark.parametrize(
    ("recipe", "hint"), [("full", "--recipe next-item"), ("next-item", "sequence=session")]
)
def test_per_session_order_column_cannot_order_users(prepare_dataset, recipe, hint):
    with pytest.raises(InputError, match=hint):
        prepare_dataset(LOG_WITHOUT_TIMES, recipe=recipe, columns=ORDER_COLUMN)


def test_check_user_event_counts_names_user_over_limit(monkeypatch):
    monkeypatch.setattr(build_sequences, "MAX_USER_EVENTS", 2)
    with pytest.raises(InputError, match='User "bot" has more than 2 events'):
        build_sequences.check_user_event_counts(pa.chunked_array([["a", "bot"], ["bot", "bot"]]))


def test_sequence_with_million_events_is_not_truncated(prepare_dataset):
    indices = np.arange(1_000_000)
    log = pa.table(
        {"user": pa.repeat("bot", len(indices)), "item": indices % 5000, "time": START_TIME + indices}
    )
    summary = footfall.inspect(prepare_dataset(log, recipe="next-item"))
    assert (summary["users"], summary["items"], summary["train_events"]) == (1, 5000, {"event": 999_998})
