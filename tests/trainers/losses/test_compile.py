"""A model and its loss compile to one graph."""

import itertools

import pytest
import torch

from tests.helpers.models import (
    STORED_DATASET,
    TABLE_KINDS,
    UNIT_SGD,
    create_train_module,
    iter_batches,
    iter_windows,
)
from trainers.data.collate import Windows
from trainers.data.static_shapes import StaticShapes
from trainers.embeddings.collection import EmbeddingLookups

SETTINGS = {"batch": 100, "lanes": 1, "negatives": 16, "initial_std": 0.3, "averaging": 0, **UNIT_SGD}
pytestmark = pytest.mark.parametrize("model_name", ["sasrec", "sasrec+bar", "footfall"])


@pytest.fixture(autouse=True)
def reset_compiler():
    """Clear the compiled graphs, since the compiler limits their number for each function."""
    torch.compiler.reset()


def compute_loss(compute, train_module, batch):
    return compute(batch, EmbeddingLookups(train_module.tables, batch.lookups).wait())


def compute_loss_and_gradients(model_name, is_compiled, **overrides):
    """Return the first batch's loss, and the gradient of its mean by checkpoint key."""
    train_module = create_train_module(model_name, STORED_DATASET, **SETTINGS, **overrides)
    compute = train_module.loss.compute
    if is_compiled:
        compute = torch.compile(compute, fullgraph=True, backend="aot_eager")
    weights = train_module.get_weights()
    initial_weights = {name: shards.values.clone() for name, shards in weights.items()}
    batch = next(iter_batches(train_module, STORED_DATASET))
    loss = compute_loss(compute, train_module, batch)
    (loss / batch.label_count).backward()
    train_module.optimizer.step()
    return loss.item(), {name: initial_weights[name] - shards.values for name, shards in weights.items()}


@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_compiled_loss_matches_eager(model_name, tables):
    expected_loss, expected_gradients = compute_loss_and_gradients(model_name, False, tables=tables)
    loss, gradients = compute_loss_and_gradients(model_name, True, tables=tables)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert expected_gradients["table.input"].any()
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("tables", TABLE_KINDS)
def test_loss_compiles_with_dropout(model_name, tables):
    loss_without_dropout, _ = compute_loss_and_gradients(model_name, False, tables=tables)
    loss, gradients = compute_loss_and_gradients(model_name, True, tables=tables, dropout=0.3)
    assert loss != pytest.approx(loss_without_dropout, rel=1e-5)
    assert loss == pytest.approx(loss_without_dropout, rel=0.3)
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    assert gradients["table.input"].any()


def test_static_shapes_avoid_recompilation(model_name):
    train_module = create_train_module(model_name, STORED_DATASET, blocks=1, **SETTINGS)
    first_events, second_events = itertools.islice(iter_windows(train_module, STORED_DATASET), 2)
    assert first_events.event_count != second_events.event_count
    shapes = StaticShapes()
    compute = torch.compile(train_module.loss.compute, fullgraph=True, backend="eager")

    def collate_padded(events):
        return train_module.loss.collate(Windows.for_training(events, shapes), train_module.tables, 0)

    compute_loss(compute, train_module, collate_padded(first_events))
    with torch.compiler.set_stance("fail_on_recompile"):
        loss = compute_loss(compute, train_module, collate_padded(second_events))
    expected = compute_loss(train_module.loss.compute, train_module, train_module.collate(second_events, 0))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
