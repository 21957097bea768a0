"""Every model takes the same steps at any world size, with replicated and with sharded tables."""

import pytest
import torch

from tests.helpers.models import CPU, STORED_DATASET, TABLE_KINDS, TRAINABLE_MODELS, UNIT_SGD
from tests.helpers.worker import run_in_process_group, run_steps
from trainers.models.registry import MODELS

MODELS_BY_WORLD_SIZE = {1: TRAINABLE_MODELS, 2: TRAINABLE_MODELS, 3: ["footfall", "sasrec+bar", "ds-hrnn"]}
COMMON_OPTIONS = {
    "dataset_directory": STORED_DATASET,
    "step_count": 20,
    "batch": 22,
    "lanes": 6,
    "negatives": 16,
}
SCENARIOS = {
    "gradient": {**UNIT_SGD, "step_count": 1, "batch": 50},
    "sgd": {"optimizer": "sgd", "learning_rate": 0.02, "table_learning_rate": 0.02},
    "adam": {},
    "idle ranks": {"batch": 2},  # in most steps, some rank has no window
}


def get_options(model_name, tables, scenario):
    options = COMMON_OPTIONS | SCENARIOS[scenario] | {"model": model_name, "tables": tables}
    if MODELS[model_name].per_domain and options["step_count"] > 1:
        options["batch"] = min(options["batch"], 6)  # a domain has fewer labels for the same step count
    if model_name.startswith("nextitnet") and "optimizer" not in options:
        # With Adam, twelve narrow layers amplify a change in the weights' last bit to 1e-3 of the loss.
        options["dilations"] = [1, 2]
    return options


def compute_gradients(trace):
    initial_weights, updated_weights = trace.weights
    return {name: initial_weights[name] - updated_weights[name] for name in initial_weights}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """Return a `StepTrace` by world size, and then by (model name, tables, scenario)."""
    traces = {}
    for world_size, model_names in MODELS_BY_WORLD_SIZE.items():
        cases = [
            (name, tables, scenario)
            for name in model_names
            for tables in TABLE_KINDS
            for scenario in SCENARIOS
        ]
        if world_size == 1:
            results = [run_steps(CPU, **get_options(*case)) for case in cases]
        else:
            calls = [(run_steps, get_options(*case)) for case in cases]
            results = run_in_process_group(world_size, tmp_path_factory.mktemp("steps") / "group", calls)
        traces[world_size] = dict(zip(cases, results, strict=True))
    return traces


@pytest.mark.parametrize("tables", TABLE_KINDS)
@pytest.mark.parametrize(
    ("world_size", "model_name"),
    [(world_size, name) for world_size in (2, 3) for name in MODELS_BY_WORLD_SIZE[world_size]],
)
def test_steps_match_single_process(traces, model_name, tables, world_size):
    expected = {scenario: traces[1][model_name, tables, scenario] for scenario in SCENARIOS}
    actual = {scenario: traces[world_size][model_name, tables, scenario] for scenario in SCENARIOS}

    expected_gradients = compute_gradients(expected["gradient"])
    max_gradient = max(gradient.abs().max().item() for gradient in expected_gradients.values())
    assert all(gradient.any() for name, gradient in expected_gradients.items() if name.startswith("table"))
    gradients = compute_gradients(actual["gradient"])
    torch.testing.assert_close(gradients, expected_gradients, rtol=0, atol=1e-5 * max_gradient)
    torch.testing.assert_close(actual["sgd"].weights[-1], expected["sgd"].weights[-1], rtol=0, atol=1e-5)
    for scenario in ("adam", "idle ranks"):
        assert actual[scenario].losses == pytest.approx(expected[scenario].losses, rel=1e-4)
