"""The state that a train module updates and saves."""

import pytest
import torch
from torch import nn

import footfall
from tests.helpers.models import CPU, STORED_DATASET, build_model, iter_batches
from tests.helpers.worker import read_run_outcome
from trainers.models.base import INPUT_TABLE, Model
from trainers.models.registry import MODELS, ModelSpec
from trainers.settings import TrainSettings
from trainers.training.train_module import TrainModule


class StatefulModel(Model):
    """A model whose queries depend on a scalar parameter and on two persistent buffers."""

    def __init__(self, settings, catalog):
        super().__init__(settings, catalog)
        self.table_dims = {INPUT_TABLE: settings.width}
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("running_mean", torch.zeros(settings.width))
        self.register_buffer("step_count", torch.tensor(0))

    def forward(self, embeddings, batch):
        if self.training:
            self.running_mean.lerp_(embeddings.detach().mean(0), 0.1)
            self.step_count += 1
        centered = batch.layout.gather_queries(embeddings) - self.running_mean
        return centered * self.scale * (1 + self.step_count / 100)


@pytest.mark.parametrize("averaging", [0, 0.5])
def test_resume_restores_buffers_and_scalar_parameter(monkeypatch, tmp_path, averaging):
    monkeypatch.setitem(MODELS, "stateful", ModelSpec(TrainSettings, StatefulModel))
    settings = {
        "width": 8,
        "batch": 100,
        "lanes": 2,
        "learning_rate": 0.02,
        "averaging": averaging,
        "device": "cpu",
    }
    footfall.train(STORED_DATASET, model="stateful", out=tmp_path / "uninterrupted", epochs=3, **settings)
    for epochs in (1, 3):
        footfall.train(STORED_DATASET, model="stateful", out=tmp_path / "resumed", epochs=epochs, **settings)

    expected = read_run_outcome(tmp_path / "uninterrupted")
    actual = read_run_outcome(tmp_path / "resumed")
    assert actual.epochs == expected.epochs
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    best_epoch = max(actual.epochs, key=lambda epoch: epoch["validation"]["mrr"])
    assert actual.weights["step_count"] == best_epoch["step"]
    assert actual.weights["running_mean"].all()
    assert actual.weights["scale"].shape == ()
    assert actual.weights["scale"] != 1


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_weight_decay_skips_frozen_parameter(optimizer):
    # With `without=gate`, the gates have no gradient, so only the weight decay changes them.
    model, settings = build_model(
        "footfall", STORED_DATASET, without="gate", optimizer=optimizer, weight_decay=0.1, lanes=1
    )
    frozen_weight = model.blocks[0].gate_proj.weight.requires_grad_(False)
    trainable_weight = model.blocks[1].gate_proj.weight
    initial_frozen_weight = frozen_weight.clone()
    initial_trainable_norm = trainable_weight.norm().item()
    train_module = TrainModule(model, settings, CPU)
    train_module.train_step(next(iter_batches(train_module, STORED_DATASET)), 0)
    assert trainable_weight.norm() < initial_trainable_norm
    assert torch.equal(frozen_weight, initial_frozen_weight)
    served_weight = train_module.get_weights()["model.blocks.0.gate_proj.weight"].values
    assert torch.equal(served_weight, initial_frozen_weight)
