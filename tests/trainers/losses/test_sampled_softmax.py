"""The limit of the sampled softmax for many negatives."""

import pytest

from tests.helpers.models import STORED_DATASET, create_train_module, iter_batches


def compute_first_loss(tables):
    train_module = create_train_module("ds-hrnn", STORED_DATASET, tables=tables, negatives=200_000, batch=120)
    train_module.tables["output"].weights.values.mul_(100)
    return train_module.train_step(next(iter_batches(train_module, STORED_DATASET)), 0).loss.item()


def test_sampled_loss_converges_to_full_loss():
    assert compute_first_loss("sharded") == pytest.approx(compute_first_loss("replicated"), rel=2e-3)
