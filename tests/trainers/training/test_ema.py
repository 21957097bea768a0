"""The exponential moving average of the weights."""

import torch

from tests.helpers.models import STORED_DATASET, create_train_module, iter_batches


def get_served_table(train_module):
    return train_module.get_weights()["table.input"].values


def test_served_weights_are_moving_average():
    settings = {"batch": 120, "lanes": 1, "initial_std": 0.3}
    unaveraged_module = create_train_module("footfall", STORED_DATASET, averaging=0, **settings)
    averaged_module = create_train_module("footfall", STORED_DATASET, averaging=4, **settings)
    batch = next(iter_batches(unaveraged_module, STORED_DATASET))
    expected = 0
    for step in range(40):
        unaveraged_module.train_step(batch, step)
        averaged_module.train_step(batch, step)
        ema_weight = min(max(1 / 4, 8 / (step + 1)), 1)
        expected = (1 - ema_weight) * expected + ema_weight * get_served_table(unaveraged_module)
    torch.testing.assert_close(get_served_table(averaged_module), expected)
    assert not torch.allclose(expected, get_served_table(unaveraged_module), atol=1e-3)
