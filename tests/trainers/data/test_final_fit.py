"""A final fit trains on every event, including the held-out ones."""

from collections import Counter

import pyarrow as pa
import pytest

import footfall
from footfall_core.errors import RunStateError, SettingsError
from tests.helpers.logs import FORMAT_1, START_TIME, create_multi_domain_log, read_sequences
from tests.helpers.run_files import read_epochs

SETTINGS = {"width": 8, "window": 8, "batch": 128, "negatives": 16, "learning_rate": 0.02, "device": "cpu"}
SECONDS_PER_DAY = 86_400


@pytest.fixture(scope="module")
def dataset_directory(prepare_dataset):
    """The item `late` occurs only among the held-out events."""
    event = {"item": "late", "behavior": "buy", "domain": "sale", "time": START_TIME + SECONDS_PER_DAY}
    late_log = pa.Table.from_pylist([{"user": f"u{user}", **event} for user in range(20)])
    return prepare_dataset(pa.concat_tables([create_multi_domain_log(64), late_log]))


@pytest.fixture(scope="module")
def source_run(dataset_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("source")
    footfall.train(dataset_directory, out=run_directory, epochs=2, **SETTINGS)
    return run_directory


@pytest.fixture(scope="module")
def final_run(dataset_directory, source_run, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("final")
    footfall.train(dataset_directory, from_run=source_run, final=True, out=run_directory)
    return run_directory


def recommend_all_items(run_directory):
    return set(footfall.load(run_directory).recommend(["i0-1"], k=200)["item"].to_pylist())


def test_final_fit_trains_one_epoch_on_every_event(dataset_directory, final_run):
    label_count = sum(len(sequence["item"]) - 1 for sequence in read_sequences(dataset_directory))
    assert [epoch["targets"] for epoch in read_epochs(final_run)] == [label_count]


def test_final_fit_serves_held_out_items(source_run, final_run):
    assert recommend_all_items(final_run) - recommend_all_items(source_run) == {"late"}


def test_final_fit_popularity_counts_held_out_events(dataset_directory, final_run):
    purchase_counts = Counter(
        item
        for sequence in read_sequences(dataset_directory)
        for item, behavior in zip(sequence["item"], sequence["behavior"], strict=True)
        if behavior == "buy"
    )
    popular_items = footfall.load(final_run).recommend([], k=200).to_pylist()
    assert {row["item"]: int(row["score"]) for row in popular_items if row["score"] >= 1} == purchase_counts


def test_final_fit_is_not_evaluable(final_run, tmp_path):
    for split in ("test", "validation"):
        with pytest.raises(RunStateError, match="is a final fit"):
            footfall.evaluate(final_run, split=split)
    footfall.report(final_run, out=tmp_path / "report.html")
    assert "is a final fit" in (tmp_path / "report.html").read_text()


def test_final_fit_requires_source_or_limit(tmp_path):
    with pytest.raises(SettingsError, match="no validation cases for early stopping"):
        footfall.train(FORMAT_1 / "full-dataset", final=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
