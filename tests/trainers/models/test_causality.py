"""No model's training query depends on a later event."""

import numpy as np
import pytest
import torch

from tests.helpers.logs import open_dataset
from tests.helpers.models import TRAINABLE_MODELS, build_model, randomize_parameters
from trainers.data.collate import Windows
from trainers.data.loader import WindowDataLoader

FIRST_PERTURBED_POSITION = 5


@torch.no_grad()
def compute_training_queries(dataset, model, settings, table, is_perturbed):
    """Return the queries of one step, and the position of each one's label in its sequence."""

    def transform(sequences):
        positions = np.concatenate([np.arange(length) for length in sequences.lengths])
        items = sequences["item"]
        behaviors = sequences["behavior"]
        if is_perturbed:
            items = np.where(positions >= FIRST_PERTURBED_POSITION, items ^ 5, items)  # in the same domain
            # A label's behavior is an input of its query, so the first perturbed event keeps its behavior.
            behaviors = np.where(positions > FIRST_PERTURBED_POSITION, 1 - behaviors, behaviors)
        events = model.transform_sequences(
            sequences.with_columns(item=items, behavior=behaviors, position=positions)
        )
        return events.with_columns(label_position=np.roll(events["position"], -1))

    windows = Windows.for_training(next(WindowDataLoader(dataset, transform, settings, 3).iter_epoch(0)))
    queries = model(table[model.get_input_indices(windows)], model.collate(windows))
    return queries, torch.from_numpy(windows.gather_queries("label_position"))


@pytest.mark.parametrize("model_name", TRAINABLE_MODELS)
def test_query_ignores_later_events(multi_domain_dataset, model_name):
    dataset = open_dataset(multi_domain_dataset)
    model, settings = build_model(model_name, multi_domain_dataset, lanes=1, window=30)
    model = randomize_parameters(model)
    (config,) = [config for config in model.table_configs if config.name == "input"]
    table = torch.randn(config.row_count, config.embedding_dim, dtype=torch.float64)

    queries, label_positions = compute_training_queries(dataset, model, settings, table, is_perturbed=False)
    perturbed_queries, _ = compute_training_queries(dataset, model, settings, table, is_perturbed=True)
    is_before_perturbation = label_positions <= FIRST_PERTURBED_POSITION
    assert is_before_perturbation.sum() > 100
    torch.testing.assert_close(perturbed_queries[is_before_perturbation], queries[is_before_perturbation])
    if model_name != "mpf":  # its query depends only on the user
        assert not torch.allclose(perturbed_queries, queries)
