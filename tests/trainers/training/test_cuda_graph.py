"""Steps on static shapes against ordinary steps.

A CPU has no graphs, so a replay calls the captured function again. Like a graph, that function sees a later
batch only through the tensors that are copied into its inputs.
"""

import pytest
import torch

from tests.helpers.models import CPU, STORED_DATASET, TRAINABLE_MODELS
from tests.helpers.worker import run_steps

OPTIONS = {"step_count": 10, "batch": 30, "lanes": 2, "optimizer": "sgd", "learning_rate": 0.05}
CAPTURABLE_MODELS = [name for name in TRAINABLE_MODELS if not name.startswith(("srgnn", "binn", "mpf"))]


@pytest.mark.parametrize("model_name", CAPTURABLE_MODELS)
def test_replayed_steps_match_ordinary_steps(model_name):
    captured_functions = []

    def capture(function):
        captured_functions.append(function)
        return function

    expected = run_steps(CPU, STORED_DATASET, model_name, **OPTIONS)
    actual = run_steps(CPU, STORED_DATASET, model_name, capture=capture, cuda_graphs=True, **OPTIONS)
    assert 0 < len(captured_functions) < len(actual.losses) / 2
    assert actual.losses == pytest.approx(expected.losses, rel=1e-4)
    torch.testing.assert_close(actual.weights[-1], expected.weights[-1], rtol=0, atol=1e-4)
