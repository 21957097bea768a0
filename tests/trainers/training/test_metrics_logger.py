"""The TensorBoard events and `progress.jsonl` of a resumed run."""

import itertools

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from footfall_core.errors import ResourceError
from tests.helpers.sharded_runs import train_sharded
from tests.helpers.worker import read_run_outcome
from trainers.embeddings.sparse import SparseEmbeddingTable


def test_tensorboard_shows_each_step_once_after_resume(multi_behavior_dataset, tmp_path, monkeypatch):
    original_lookup = SparseEmbeddingTable.lookup_async
    call_indices = itertools.count()

    def lookup_and_fail_once(*arguments):
        if next(call_indices) == 30:  # with two tables in a step, this is after the first epoch's checkpoint
            raise MemoryError
        return original_lookup(*arguments)

    monkeypatch.setattr(SparseEmbeddingTable, "lookup_async", lookup_and_fail_once)
    with pytest.raises(ResourceError):
        train_sharded(multi_behavior_dataset, tmp_path, epochs=2, log_seconds=0)
    step_count = train_sharded(multi_behavior_dataset, tmp_path, epochs=2, log_seconds=0)["steps"]

    accumulator = EventAccumulator(str(tmp_path / "tensorboard/main")).Reload()
    for name in ("loss", "targets_per_second", "data_wait_seconds", "peak_memory_bytes"):
        points = accumulator.Scalars(f"train/{name}")
        assert [point.step for point in points] == list(range(1, step_count + 1))
        assert all(point.value > 0 for point in points)
    actual_scores = [point.value for point in accumulator.Scalars("validation/ndcg@10")]
    expected_scores = [epoch["validation"]["ndcg@10"] for epoch in read_run_outcome(tmp_path).epochs]
    assert actual_scores == pytest.approx(expected_scores)
    assert len((tmp_path / "progress.jsonl").read_text().splitlines()) > step_count
