"""The setting `minutes`, which stops training in the middle of an epoch."""

import json

import pytest

import footfall
from tests.helpers.sharded_runs import assert_runs_identical, train_sharded


@pytest.fixture(scope="module")
def uninterrupted_run(multi_behavior_dataset, tmp_path_factory):
    """Return the directory of a run of two epochs, and its steps per epoch."""
    run_directory = tmp_path_factory.mktemp("uninterrupted")
    summary = train_sharded(multi_behavior_dataset, run_directory, epochs=2)
    return run_directory, summary["steps"] // 2


@pytest.mark.parametrize("completed_epochs", [0, 1])
def test_time_limited_run_evaluates_and_resumes_exactly(
    multi_behavior_dataset, uninterrupted_run, tmp_path, completed_epochs
):
    expected_directory, steps_per_epoch = uninterrupted_run
    elapsed_seconds = 0
    if completed_epochs:
        train_sharded(multi_behavior_dataset, tmp_path, epochs=completed_epochs)
        elapsed_seconds = json.loads((tmp_path / "metrics.jsonl").read_text())["seconds"]
    for _ in range(2):  # the second call has nothing to train
        summary = train_sharded(multi_behavior_dataset, tmp_path, minutes=(elapsed_seconds + 1e-6) / 60)
        assert summary["steps"] == completed_epochs * steps_per_epoch + 1
        assert summary["converged"] is False
    metrics = footfall.evaluate(tmp_path, split="validation")["metrics"]
    assert metrics["ndcg@10"] == summary["validation"]["ndcg@10"]
    train_sharded(multi_behavior_dataset, tmp_path, epochs=2)
    assert_runs_identical(tmp_path, expected_directory)
