"""Evaluation rejects a warm start whose ancestors trained on its held-out events."""

import random
import shutil

import pyarrow as pa
import pytest

import footfall
from footfall_core.errors import RunStateError
from tests.helpers.logs import START_TIME, create_multi_domain_log
from tests.helpers.run_files import downgrade_run

SETTINGS = {"model": "gru4rec", "width": 8, "window": 4, "epochs": 1, "device": "cpu"}
LEAK_MESSAGE = "may have trained on the events that this dataset holds out"


def create_daily_log(day_count):
    """Create a session for each day: three purchases, then three views, with one time and repeated items."""
    rng = random.Random(0)
    rows = [
        {
            "user": f"u{user}",
            "item": f"i{4 * day + item}",
            "behavior": behavior,
            "session": f"s{day}",
            "time": START_TIME + 86_400 * (day + 10 * user),  # staggered, so no time separates the splits
        }
        for day in range(day_count)
        for user in range(8)
        for behavior in ("buy", "view")
        for item in rng.sample(range(4), 3)
    ]
    return pa.Table.from_pylist(rows)


def train_run(dataset_directory, run_directory, source_directory=None):
    footfall.train(dataset_directory, out=run_directory, from_run=source_directory, **SETTINGS)
    return run_directory


def assert_leak_detected(run_directory):
    with pytest.raises(RunStateError, match=LEAK_MESSAGE):
        footfall.evaluate(run_directory)


@pytest.fixture(scope="module")
def datasets(prepare_dataset):
    """Every purchase that `purchases` holds out is a training event of `first`."""
    return {
        "first": prepare_dataset(create_daily_log(2), recipe="next-item"),
        "purchases": prepare_dataset(create_daily_log(2), recipe="next-item", behaviors="buy"),
        "longer": prepare_dataset(create_daily_log(3), recipe="next-item"),
    }


@pytest.fixture
def source_dataset(datasets, tmp_path):
    """A copy of `first`, which a test may delete."""
    return shutil.copytree(datasets["first"], tmp_path / "dataset")


@pytest.fixture
def source_run(source_dataset, tmp_path):
    return train_run(source_dataset, tmp_path / "source")


def test_evaluate_rejects_warm_start_across_behavior_filters(datasets, source_dataset, source_run, tmp_path):
    shutil.rmtree(source_dataset)
    warm_run = train_run(datasets["purchases"], tmp_path / "warm", source_run)
    shutil.rmtree(source_run)
    assert_leak_detected(warm_run)
    assert_leak_detected(train_run(datasets["purchases"], tmp_path / "descendant", warm_run))


@pytest.mark.parametrize("keeps_dataset", [True, False])
def test_evaluate_rechecks_warm_start_stored_without_leak(
    datasets, source_dataset, source_run, tmp_path, keeps_dataset
):
    leaking_run = train_run(datasets["purchases"], tmp_path / "leaking", source_run)
    valid_run = train_run(datasets["longer"], tmp_path / "valid", source_run)
    for run_directory in (source_run, leaking_run, valid_run):
        downgrade_run(run_directory)
    if not keeps_dataset:
        shutil.rmtree(source_dataset)
    assert footfall.evaluate(valid_run)["cases"] == 8
    assert_leak_detected(leaking_run)


def test_warm_start_reads_dataset_of_source_without_event_record(
    datasets, source_dataset, source_run, tmp_path
):
    downgrade_run(source_run)
    assert footfall.evaluate(train_run(datasets["longer"], tmp_path / "compared", source_run))["cases"] == 8
    shutil.rmtree(source_dataset)
    assert footfall.evaluate(train_run(datasets["first"], tmp_path / "equal", source_run))["cases"] == 8
    assert_leak_detected(train_run(datasets["longer"], tmp_path / "unknown", source_run))


@pytest.mark.parametrize(
    ("options", "has_times", "case_count"),
    [
        ({"recipe": "next-item", "columns": {"order": "order"}}, False, 8),
        ({"recipe": "next-item", "sequence": "session"}, True, 24),
        ({"recipe": "bar", "min_item_purchases": 1, "min_user_purchases": 3}, True, 8),
    ],
)
def test_daily_warm_start_is_evaluable_without_earlier_dataset(
    prepare_dataset, tmp_path, options, has_times, case_count
):
    logs = [create_daily_log(day_count) for day_count in (2, 3)]
    if not has_times:
        logs = [log.drop_columns("time").append_column("order", [range(len(log))]) for log in logs]
    old_dataset = prepare_dataset(logs[0], **options)
    new_dataset = prepare_dataset(logs[1], **options)
    source_run = train_run(old_dataset, tmp_path / "source")
    old_dataset = old_dataset.rename(tmp_path / "moved")
    warm_run = train_run(new_dataset, tmp_path / "warm", source_run)
    for split in ("validation", "test"):
        assert footfall.evaluate(warm_run, split=split)["cases"] == case_count

    later_run = warm_run
    if "sequence" in options:  # a finished session holds out the same events in both logs
        later_run = tmp_path / "final"
        footfall.train(new_dataset, out=later_run, from_run=warm_run, final=True, **SETTINGS)
    assert_leak_detected(train_run(old_dataset, tmp_path / "backward", later_run))


def test_evaluate_rejects_warm_start_on_log_prefix(prepare_dataset, tmp_path):
    log = create_multi_domain_log(64)
    prefix_dataset = prepare_dataset(log.slice(0, 600), recipe="next-item")
    complete_dataset = prepare_dataset(log, recipe="next-item")
    prefix_run = train_run(prefix_dataset, tmp_path / "prefix")
    complete_run = train_run(complete_dataset, tmp_path / "complete", prefix_run)
    assert footfall.evaluate(complete_run)["cases"]
    assert_leak_detected(train_run(prefix_dataset, tmp_path / "backward", complete_run))


def test_evaluate_rejects_only_validation_when_short_sequence_grows(prepare_dataset, tmp_path):
    log = create_daily_log(1)
    new_user_log = pa.Table.from_pylist([row | {"user": "new-user"} for row in log.slice(0, 3).to_pylist()])
    old_dataset = prepare_dataset(pa.concat_tables([log, new_user_log.slice(0, 2)]), recipe="next-item")
    new_dataset = prepare_dataset(pa.concat_tables([log, new_user_log]), recipe="next-item")
    warm_run = train_run(new_dataset, tmp_path / "warm", train_run(old_dataset, tmp_path / "source"))
    assert footfall.evaluate(warm_run)["cases"] == 9
    with pytest.raises(RunStateError, match="trained on the validation events"):
        footfall.evaluate(warm_run, split="validation")
