"""The recipes on Spark, compared with reference implementations in plain Python."""

import itertools
import math
import random
from collections import Counter, namedtuple

import pytest

import footfall
from footfall_core.errors import SettingsError
from tests.helpers.logs import (
    START_TIME,
    create_multi_behavior_log,
    open_dataset,
    read_sequences,
    read_sequences_by_user,
)

SESSION_GAP_SECONDS = 1800
NO_CASE = (-1, -1)  # a case is (input length, target index)

Event = namedtuple("Event", "user item behavior time")
SequenceRow = namedtuple(
    "SequenceRow",
    "user item behavior time session train_end validation_input validation_target test_input test_target",
)


def create_random_log(rng):
    """Create a log with few distinct times, so that most events tie with another."""
    gap = SESSION_GAP_SECONDS
    time_offsets = (0, 1, 2, gap + 2, 2 * gap + 3, 9000, 9001, 20_000, 20_001, 20_002)
    return [
        Event(
            user=f"u{rng.randrange(8)}",
            item=f"i{int(30 * rng.random() ** 2)}",
            behavior=rng.choice(["view", "buy"]),
            time=START_TIME + rng.choice(time_offsets),
        )
        for _ in range(rng.randint(120, 200))
    ]


def write_log_files(log, directory, file_count, rng):
    """Split `log` at random rows into `file_count` CSV files."""
    directory.mkdir()
    offsets = [0, *sorted(rng.sample(range(len(log)), file_count - 1)), len(log)]
    for file_index, (start, stop) in enumerate(itertools.pairwise(offsets)):
        lines = [",".join(map(str, row)) + "\n" for row in (Event._fields, *log[start:stop])]
        (directory / f"{file_index}.csv").write_text("".join(lines))
    return directory


def group_sequences(events, by_session=False):
    sequences_by_user = {}
    for event in sorted(events, key=lambda event: event.time):  # stable, so ties keep file order
        sequences = sequences_by_user.setdefault(event.user, [[]])
        if by_session and sequences[-1] and event.time - sequences[-1][-1].time > SESSION_GAP_SECONDS:
            sequences.append([])
        sequences[-1].append(event)
    return [sequence for sequences in sequences_by_user.values() for sequence in sequences]


def create_row(events, train_end, validation_case=NO_CASE, test_case=NO_CASE):
    users, items, behaviors, times = map(list, zip(*events, strict=True))
    is_session_start = (later - earlier > SESSION_GAP_SECONDS for earlier, later in itertools.pairwise(times))
    sessions = list(itertools.accumulate(is_session_start, initial=0))
    microseconds = [time * 10**6 for time in times]
    return SequenceRow(
        users[0], items, behaviors, microseconds, sessions, train_end, *validation_case, *test_case
    )


def find_first_purchase_case(events, start_time, stop_time):
    for index, event in enumerate(events):
        if event.behavior == "buy" and start_time <= event.time < stop_time:
            return index, index
    return NO_CASE


def apply_reference_full(log):
    times = sorted(event.time for event in log)
    test_start = times[int(0.8 * len(times))]
    validation_start = min(times[int(0.6 * len(times))], max(time for time in times if time < test_start))
    for events in group_sequences(log):
        yield create_row(
            events,
            train_end=sum(event.time < validation_start for event in events),
            validation_case=find_first_purchase_case(events, validation_start, test_start),
            test_case=find_first_purchase_case(events, test_start, math.inf),
        )


def apply_reference_bar(log):
    first_events = {}
    for event in sorted(log, key=lambda event: event.time):
        first_events.setdefault((event.user, event.item, event.behavior), event)
    purchase_counts = Counter(event.item for event in first_events.values() if event.behavior == "buy")
    for events in group_sequences(
        event for event in first_events.values() if purchase_counts[event.item] >= 2
    ):
        purchase_indices = [index for index, event in enumerate(events) if event.behavior == "buy"]
        if len(purchase_indices) >= 5:
            last_train_index, validation_index, test_index = purchase_indices[-3:]
            yield create_row(
                events,
                train_end=validation_index,
                validation_case=(last_train_index + 1, validation_index),
                test_case=(validation_index + 1, test_index),
            )


def apply_reference_next_item(log):
    for events in group_sequences((event._replace(behavior="event") for event in log), by_session=True):
        length = len(events)
        if length >= 3:
            yield create_row(events, length - 2, (length - 2, length - 2), (length - 1, length - 1))
        else:
            yield create_row(events, train_end=length)


def apply_reference_ds_hrnn(log):
    for events in group_sequences(log):
        if len(events) >= 17:
            yield create_row(events, train_end=len(events) - 5)


@pytest.fixture
def set_shuffle_partitions(spark):
    key = "spark.sql.shuffle.partitions"
    original_count = spark.conf.get(key)
    yield lambda partition_count: spark.conf.set(key, partition_count)
    spark.conf.set(key, original_count)


@pytest.mark.parametrize(
    ("recipe", "apply_reference", "settings"),
    [
        ("full", apply_reference_full, {"validation_cut": 0.6, "test_cut": 0.8}),
        ("bar", apply_reference_bar, {"min_item_purchases": 2}),
        ("next-item", apply_reference_next_item, {"sequence": "session"}),
        ("ds-hrnn", apply_reference_ds_hrnn, {"min_length": 17}),
    ],
    ids=["full", "bar", "next-item", "ds-hrnn"],
)
def test_recipe_matches_reference_for_any_partitioning(
    prepare_dataset, set_shuffle_partitions, tmp_path, recipe, apply_reference, settings
):
    rng = random.Random(0)
    log = create_random_log(rng)
    set_shuffle_partitions(1)
    unpartitioned_dataset = prepare_dataset(
        write_log_files(log, tmp_path / "one", 1, rng), recipe=recipe, **settings
    )
    set_shuffle_partitions(3)
    partitioned_dataset = prepare_dataset(
        write_log_files(log, tmp_path / "three", 3, rng),
        recipe=recipe,
        chunk_bytes=rng.randint(500, 1500),
        events_per_shard=rng.randint(30, 80),
        **settings,
    )
    rows = read_sequences(unpartitioned_dataset)
    items = open_dataset(unpartitioned_dataset).read_items()
    assert read_sequences(partitioned_dataset) == rows
    assert open_dataset(partitioned_dataset).read_items() == items

    expected_rows = sorted(apply_reference(log))
    assert sorted(SequenceRow(*(row[name] for name in SequenceRow._fields)) for row in rows) == expected_rows
    train_counts = {item["id"]: item["train_events"] for item in items.to_pylist() if item["train_events"]}
    assert train_counts == Counter(item for row in expected_rows for item in row.item[: row.train_end])


def test_bar_easier_protocol_includes_all_events_before_target(multi_behavior_dataset):
    for row in read_sequences(multi_behavior_dataset):
        purchase_indices = [index for index, behavior in enumerate(row["behavior"]) if behavior == "buy"]
        assert [row["validation_input"], row["test_input"]] == purchase_indices[-2:]


def test_bar_drops_tmall_sale_day_and_unselected_behaviors(prepare_dataset, tmp_path):
    log_file = tmp_path / "user_log_format1.csv"
    rows = ["9,1,0601,0", "9,2,0601,1", "9,3,0601,3", "9,4,0602,2", "9,5,1111,2", "9,6,1112,2"]
    log_file.write_text("\n".join(["user_id,item_id,time_stamp,action_type", *rows]) + "\n")
    options = {"source": "tmall", "recipe": "bar", "min_item_purchases": 0, "min_user_purchases": 1}
    default_dataset = prepare_dataset(log_file, **options)
    assert read_sequences_by_user(default_dataset)["9"]["item"] == ["1", "4", "6"]
    assert footfall.inspect(default_dataset)["dropped"] == {"keep buy, view": 2, "drop 11 November": 1}
    all_behavior_dataset = prepare_dataset(log_file, behaviors="all", **options)
    assert read_sequences_by_user(all_behavior_dataset)["9"]["item"] == ["1", "2", "3", "4", "6"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "bar", "min_item_purchases": 10**6}, "leaves none of .* Lower min_item_purchases"),
        ({"target": "bye"}, 'Did you mean "buy"'),
        ({"behaviors": "view,cart"}, 'no "cart" events'),
        ({"recipe": "bar", "min_purchases": 1}, 'Did you mean "min_'),
        ({"recipe": "bra"}, 'Did you mean "bar"'),
    ],
)
@pytest.mark.usefixtures("spark")
def test_recipe_rejects_invalid_settings_and_leaves_no_files(tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        footfall.prepare(create_multi_behavior_log(20), out=tmp_path / "out", **options)
    assert not list(tmp_path.glob("out/*"))
