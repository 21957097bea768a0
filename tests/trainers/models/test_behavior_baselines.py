"""RLBL, RIB and BINN on jagged windows, against their equations for one window at a time."""

import numpy as np
import pytest
import torch

from tests.helpers.logs import FORMAT_1
from tests.helpers.models import build_model, compute_queries, create_sequences, randomize_parameters

DATASET = FORMAT_1 / "full-dataset"
BUY = 0  # the dataset's target behavior
VIEW = 1
DIM = 8
ITEM_COUNT = 40


def reference_rlbl(model, embeddings, behaviors, target_behavior):
    behavior_matrices = model.behavior_embeddings  # M
    position_matrices = model.position_proj.weight.split(DIM, 1)  # C

    def compute_state(k):
        if k < 0:
            return torch.zeros(DIM, dtype=embeddings.dtype)
        return model.recurrent_weight @ compute_state(k - 3) + sum(
            position_matrices[i] @ behavior_matrices[behaviors[k - i]] @ embeddings[k - i]
            for i in range(min(3, k + 1))
        )

    return compute_state(len(embeddings) - 1) @ behavior_matrices[target_behavior]


def reference_rib(model, embeddings, behaviors, target_behavior):
    states, _ = model.gru(torch.cat([embeddings, model.behavior_embeddings[behaviors]], 1))
    return (model.attention_score(states).softmax(0) * states).sum(0)


def reference_binn(model, embeddings, behaviors, target_behavior):
    x = torch.cat([embeddings, model.behavior_embeddings[behaviors]], 1)
    purchases = x[torch.from_numpy(behaviors == BUY)]
    preference = torch.zeros(2 * DIM, dtype=x.dtype)
    if len(purchases):
        forward_states, _ = model.forward_lstm(purchases)
        backward_states, _ = model.backward_lstm(purchases.flip(0))
        preference = torch.cat([forward_states, backward_states], 1).mean(0)
    session_states, _ = model.session_lstm(x[-3:])
    return model.output_proj(torch.cat([session_states[-1], preference]))


@pytest.mark.parametrize(
    ("model_name", "reference", "overrides"),
    [("rlbl", reference_rlbl, {}), ("rib", reference_rib, {}), ("binn", reference_binn, {"recent": 3})],
)
def test_baseline_matches_equations(model_name, reference, overrides):
    model = randomize_parameters(build_model(model_name, DATASET, **overrides)[0])
    rng = np.random.default_rng(1)
    items = [rng.integers(ITEM_COUNT, size=length) for length in (8, 1, 5, 2, 7)]
    behaviors = [rng.integers(2, size=len(window)) for window in items]
    behaviors[3][:] = VIEW  # a window with no purchase
    target_behaviors = [BUY, VIEW, VIEW, BUY, VIEW]
    table = torch.randn(ITEM_COUNT, DIM, dtype=torch.float64)
    inputs = create_sequences(items, behaviors)
    queries = compute_queries(model, table, inputs, target_behaviors, inputs.ends - 1)
    expected = [
        reference(model, table[window_items], window_behaviors, target_behavior)
        for window_items, window_behaviors, target_behavior in zip(
            items, behaviors, target_behaviors, strict=True
        )
    ]
    torch.testing.assert_close(queries[:, :DIM], torch.stack(expected))
