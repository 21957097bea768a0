"""Small runs with sharded tables, for the tests of interruptions."""

import torch

import footfall
from tests.helpers.worker import read_run_outcome

SHARDED_SETTINGS = {"width": 8, "window": 8, "batch": 256, "tables": "sharded", "negatives": 16}


def train_sharded(dataset_directory, run_directory, **overrides):
    """Train or resume a run, and return the summary of its only network."""
    summary = footfall.train(
        dataset_directory, model="sasrec+bar", out=run_directory, **SHARDED_SETTINGS, **overrides
    )
    return summary["networks"]["main"]


def assert_runs_identical(actual_directory, expected_directory):
    actual = read_run_outcome(actual_directory)
    expected = read_run_outcome(expected_directory)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    assert actual.epochs == expected.epochs
