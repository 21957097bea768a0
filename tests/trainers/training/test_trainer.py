"""The training loop: early stopping, divergence, and the events that it trains on."""

import math

import pyarrow as pa
import pytest
import torch

import footfall
from footfall.cli.formatting import format_training_summary
from footfall_core.errors import DivergenceError, RunStateError, SettingsError
from tests.helpers.logs import FORMAT_1, create_multi_behavior_log, read_sequences
from tests.helpers.run_files import read_epochs
from trainers.training.train_module import TrainModule

DATASET = FORMAT_1 / "dataset"
SETTINGS = {"model": "sasrec", "width": 8, "window": 8, "batch": 256, "device": "cpu"}


def test_train_stops_early_and_serves_best_epoch(multi_behavior_dataset, tmp_path):
    summary = footfall.train(multi_behavior_dataset, out=tmp_path, patience=2, learning_rate=0.05, **SETTINGS)
    scores = [epoch["validation"]["ndcg@10"] for epoch in read_epochs(tmp_path)]
    assert summary["networks"]["main"]["best_epoch"] == scores.index(max(scores)) + 1 == len(scores) - 2
    assert footfall.evaluate(tmp_path, split="validation")["metrics"]["ndcg@10"] == max(scores)
    assert len(list(tmp_path.glob("checkpoints/main/*"))) == 2


@pytest.mark.parametrize("tables", ["replicated", "sharded"])
def test_first_epoch_divergence_raises_and_saves_no_checkpoint(tmp_path, tables):
    with pytest.raises(DivergenceError, match=r"became nan.* Lower learning_rate"):
        footfall.train(DATASET, out=tmp_path, tables=tables, learning_rate=1e30, **SETTINGS)
    with pytest.raises(RunStateError, match="has not finished"):
        footfall.evaluate(tmp_path)
    assert not list(tmp_path.glob("checkpoints/*/*"))
    summary = footfall.train(DATASET, out=tmp_path, tables=tables, epochs=1, **SETTINGS)
    assert summary["networks"]["main"]["epochs"] == 1


@pytest.mark.parametrize(("factor", "symptom"), [(math.nan, "became nan"), (1000, "rose to")])
def test_diverged_run_serves_best_earlier_epoch(tmp_path, monkeypatch, factor, symptom):
    settings = {"width": 16, "window": 4, "batch": 256, "checkpoint_seconds": 0, "device": "cpu"}
    expected = footfall.train(DATASET, out=tmp_path / "expected", epochs=2, **settings)
    original_train_step = TrainModule.train_step

    def diverge_in_third_epoch(train_module, batch, step):
        if step == expected["networks"]["main"]["steps"] + 1:
            train_module.model.norm.weight.data.mul_(factor)
        return original_train_step(train_module, batch, step)

    monkeypatch.setattr(TrainModule, "train_step", diverge_in_third_epoch)
    summary = footfall.train(DATASET, out=tmp_path / "run", **settings)
    assert symptom in summary["networks"]["main"]["divergence"]
    assert not summary["networks"]["main"]["converged"]
    assert "training diverged" in format_training_summary(summary)
    assert len(read_epochs(tmp_path / "run")) == 2
    assert footfall.evaluate(tmp_path / "run") == footfall.evaluate(tmp_path / "expected")
    monkeypatch.setattr(TrainModule, "train_step", lambda *_: pytest.fail("a diverged run must not resume"))
    assert footfall.train(DATASET, out=tmp_path / "run", **settings) == summary


def test_train_and_evaluate_preserve_rng_state(tmp_path):
    expected = torch.get_rng_state()
    footfall.train(DATASET, out=tmp_path, epochs=1, **SETTINGS)
    footfall.evaluate(tmp_path)
    assert torch.equal(torch.get_rng_state(), expected)


def test_behavior_count_restricts_training_and_serving(prepare_dataset, tmp_path):
    rows = create_multi_behavior_log(60).to_pylist()
    for row in rows[::5]:
        row["behavior"] = ("cart", "fav")[row["time"] % 2]
    dataset_directory = prepare_dataset(
        pa.Table.from_pylist(rows), recipe="bar", min_item_purchases=1, min_user_purchases=3
    )
    footfall.train(dataset_directory, model="sasrec+bar", out=tmp_path, width=8, epochs=1, behavior_count=2)
    event_counts = [
        sum(behavior in ("view", "buy") for behavior in sequence["behavior"][: sequence["train_end"]])
        for sequence in read_sequences(dataset_directory)
    ]
    (epoch,) = read_epochs(tmp_path)
    assert epoch["targets"] == sum(event_counts) - len(event_counts)
    history = pa.table({"user": ["a"] * 3, "item": ["i1", "i2", "i3"], "behavior": ["view", "cart", "buy"]})
    assert footfall.recommend(tmp_path, history) == footfall.recommend(tmp_path, history.take([0, 2]))
    with pytest.raises(SettingsError, match="without the rarer behaviors"):
        footfall.recommend(tmp_path, history, behavior="cart")
