"""Histories of users with several sessions."""

import random

import pandas as pd
import pytest

import footfall
from tests.helpers.logs import START_TIME

ITEM_IDS = {f"i{index}" for index in range(12)}
GAP_SECONDS = 600


def create_session_log():
    """Create 20 users with 3 sessions of 4 views and a purchase. Only `GAP_SECONDS` separates sessions."""
    rng = random.Random(0)
    rows = [
        {
            "user": f"u{user}",
            "session": f"s{2 - session}",
            "item": rng.choice(sorted(ITEM_IDS)),
            "behavior": "buy" if step == 4 else "view",
            # Consecutive events are exactly the gap apart, and one second more between sessions.
            "time": START_TIME + user * 10_000 + (5 * session + step) * GAP_SECONDS + session,
        }
        for user in range(20)
        for session in range(3)
        for step in range(5)
    ]
    return pd.DataFrame(rows)


LOG = create_session_log()


@pytest.fixture(scope="module")
def run_directory(prepare_dataset, tmp_path_factory):
    dataset_directory = prepare_dataset(LOG, sequence="session", session_gap_minutes=GAP_SECONDS / 60)
    directory = tmp_path_factory.mktemp("run")
    footfall.train(dataset_directory, out=directory, width=8, window=16, epochs=1, device="cpu")
    return directory


@pytest.fixture(scope="module")
def recommender(run_directory):
    return footfall.load(run_directory)


def assert_same_rows(actual, expected):
    sort_keys = [(name, "ascending") for name in ("user", "step", "rank") if name in actual.column_names]
    actual_frame = actual.sort_by(sort_keys).to_pandas()
    pd.testing.assert_frame_equal(actual_frame, expected.sort_by(sort_keys).to_pandas(), atol=1e-5)


@pytest.mark.parametrize("exclude", ["targets", "seen"])
def test_exclude_covers_all_sessions(run_directory, recommender, exclude):
    excluded_events = LOG if exclude == "seen" else LOG[LOG["behavior"] == "buy"]
    expected = {
        (user, item)
        for user, items in excluded_events.groupby("user")["item"]
        for item in ITEM_IDS - {*items}
    }
    options = {"k": len(ITEM_IDS), "exclude": exclude}
    for table in (
        footfall.recommend(run_directory, all_users=True, **options),
        recommender.recommend(LOG, **options),
    ):
        assert {(row["user"], row["item"]) for row in table.to_pylist()} == expected


@pytest.mark.parametrize("dropped_columns", [[], ["session"]])
def test_history_equals_all_users_with_sessions(run_directory, recommender, dropped_columns):
    history = LOG.drop(columns=dropped_columns).sample(frac=1, random_state=0)
    options = {"exclude": "targets", "steps": 2}
    expected = footfall.recommend(run_directory, all_users=True, **options)
    assert_same_rows(recommender.recommend(history, **options), expected)


@pytest.mark.parametrize("keys", [["time"], ["session"], ["time", "session"]])
def test_event_list_input_is_latest_session(recommender, keys):
    events = LOG[LOG["user"] == "u0"][["item", "behavior", *keys]].to_dict("records")
    assert_same_rows(recommender.recommend(events), recommender.recommend(events[-5:]))
    assert recommender.recommend(events) != recommender.recommend(events[-4:])


def test_session_column_overrides_session_gap(recommender):
    history = pd.DataFrame({"user": "u", "item": ["i1", "i2", "i3"], "session": ["a", "b", "a"]})
    history["time"] = [START_TIME, START_TIME + 1, START_TIME + 2]
    assert_same_rows(recommender.recommend(history), recommender.recommend(history.iloc[[1]]))


def test_unknown_items_neither_split_nor_form_a_session(recommender):
    offsets = {"i1": 0, "unknown": GAP_SECONDS, "i2": 2 * GAP_SECONDS, "also unknown": 9 * GAP_SECONDS}
    events = [{"item": item, "time": START_TIME + offset} for item, offset in offsets.items()]
    one_session = [event | {"session": "a"} for event in events if event["item"] in ITEM_IDS]
    assert_same_rows(recommender.recommend(events), recommender.recommend(one_session))


def test_history_drops_behaviors_filtered_before_merging(prepare_dataset, tmp_path):
    dataset_directory = prepare_dataset(LOG, recipe="next-item", behaviors="buy")
    footfall.train(dataset_directory, model="recent", out=tmp_path)
    expected = footfall.recommend(tmp_path, all_users=True, k=1)
    assert_same_rows(footfall.recommend(tmp_path, LOG, k=1), expected)
