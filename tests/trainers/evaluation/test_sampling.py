"""Validation and evaluation on a fixed sample of the cases."""

import pyarrow as pa

import footfall
from tests.helpers.logs import read_sequences
from tests.helpers.sharded_runs import train_sharded
from trainers.evaluation import evaluator

SAMPLE_SIZE = 70


def count_validation_hits(run_directory, sequences):
    """Count the sequences whose validation label `footfall.recommend` returns."""
    events = [
        {"user": sequence["user"], "item": sequence["item"][index], "behavior": sequence["behavior"][index]}
        for sequence in sequences
        for index in range(sequence["validation_input"])
    ]
    recommendations = footfall.recommend(run_directory, pa.Table.from_pylist(events)).to_pylist()
    recommended_pairs = {(row["user"], row["item"]) for row in recommendations}
    label_pairs = [
        (sequence["user"], sequence["item"][sequence["validation_target"]]) for sequence in sequences
    ]
    return sum(pair in recommended_pairs for pair in label_pairs)


def test_sample_is_first_cases_and_is_reported(multi_behavior_dataset, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(evaluator, "_CASES_PER_BATCH", 20)
    summary = train_sharded(multi_behavior_dataset, tmp_path, epochs=1, validation_cases=SAMPLE_SIZE)
    assert f"on a sample of {SAMPLE_SIZE} cases" in caplog.text
    result = footfall.evaluate(tmp_path, split="validation", cases=SAMPLE_SIZE)
    assert result["cases"] == summary["sampled_cases"] == SAMPLE_SIZE
    assert result["protocol"].endswith(f"a fixed sample of {SAMPLE_SIZE} cases")

    sequences = [row for row in read_sequences(multi_behavior_dataset) if row["validation_target"] >= 0]
    expected_hit_rate = count_validation_hits(tmp_path, sequences[:SAMPLE_SIZE]) / SAMPLE_SIZE
    assert result["metrics"]["hr@10"] == summary["validation"]["hr@10"] == expected_hit_rate
    assert footfall.evaluate(tmp_path, cases=10**6) == footfall.evaluate(tmp_path)
