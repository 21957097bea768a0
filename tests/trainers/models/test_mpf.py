"""MPF's fold-in of a history that training has not seen."""

import numpy as np
import torch

from tests.helpers.models import STORED_DATASET, build_model, create_sequences
from trainers.data.collate import Windows

DOMAIN_ITEMS = [range(32), range(32, 96)]


def test_fold_in_minimizes_loss():
    model, _ = build_model("mpf", STORED_DATASET)
    table = torch.randn(97, 12) * 0.5
    items = np.array([3, 40, 41, 41, 90])
    windows = Windows.for_inference(model.transform_sequences(create_sequences([items])), 0)
    queries = model.encode_queries(lambda table_name, indices: table[indices], windows, domain=1)

    user = torch.zeros(3, 8, requires_grad=True)  # the shared embedding, and one for each domain
    optimizer = torch.optim.LBFGS([user], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        loss = 0
        for item in items:
            domain = 0 if item in DOMAIN_ITEMS[0] else 1
            candidates = DOMAIN_ITEMS[domain]
            logits = table[candidates, :8] @ (user[0] + user[1 + domain]) + table[candidates, 8]
            loss += (
                0.05 * user[[0, 1 + domain]].square().sum() - logits.log_softmax(0)[candidates.index(item)]
            )
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    torch.testing.assert_close(queries[0, :8], (user[0] + user[2]).detach(), rtol=0, atol=0.03)
