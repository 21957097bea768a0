"""A model as a function of one history's tensors, which ONNX can represent.

The window is right-padded to a fixed length, which does not change a causal model's output.
Shapes: H events in the history, I distinct items in it, D the output table's dimension.
"""

import logging
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.collate import Windows
from trainers.data.jagged import NO_TIME, JaggedSequences
from trainers.models.base import Model

_MAX_EMBEDDED_TABLE_BYTES = 1 << 30  # a larger table is saved as external data, since ONNX's limit is 2 GB


class OnnxEncoder(nn.Module):
    def __init__(self, model: Model, input_table: Tensor, window: int) -> None:
        super().__init__()
        self.model = model
        self.table = nn.Parameter(input_table, requires_grad=False)
        self.window = window
        # The batch of one full window. `forward` replaces its features and its query.
        columns = {name: np.zeros(window, np.int64) for name in ("embedding_index", *model.feature_names)}
        self._template = model.collate(Windows.for_inference(JaggedSequences(columns, np.array([window])), 0))

    def forward(
        self, embedding_indices: Tensor, behaviors: Tensor, times: Tensor, target_behavior: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Encode one history.

        Args:
            embedding_indices: [H], oldest first.
            behaviors: [H].
            times: [H], in Unix microseconds.
            target_behavior: [1].

        Returns:
            The query [D], the embedding indices [I] whose logits have a bias, and those biases [I].
        """
        ones = torch.ones_like(embedding_indices)
        event_count = ones.sum(0, keepdim=True)
        window_start = (event_count - self.window).clamp(min=0)
        event_indices = torch.minimum(window_start + torch.arange(self.window), event_count - 1)
        features = {
            "behavior": behaviors[event_indices],
            "time": times[event_indices],
            "previous_time": torch.cat([torch.tensor([NO_TIME]), times])[event_indices],
        }
        layout = replace(
            self._template.layout,
            query_indices=event_count - window_start - 1,
            has_query_per_event=False,
            has_query_per_window=False,
        )
        batch = replace(self._template, layout=layout, features=features, target_behaviors=target_behavior)
        queries = self.model(self.table[embedding_indices[event_indices]], batch)

        adjustment = self.model.logit_adjustment
        if adjustment is None:
            return queries[0], embedding_indices[:0], queries[0, :0]
        weights = adjustment.compute_event_weights(
            queries, ones - 1, self.table[embedding_indices], behaviors, event_count - ones.cumsum(0)
        )
        unique_indices, inverse_indices = torch.unique(embedding_indices, return_inverse=True)
        weight_sums = torch.zeros_like(unique_indices, dtype=weights.dtype).scatter_add(
            0, inverse_indices, weights
        )
        is_candidate = unique_indices < self.model.catalog.item_count
        return (
            queries[0],
            unique_indices[is_candidate],
            adjustment.compute_item_biases(weight_sums)[is_candidate],
        )

    def save(self, path: Path) -> None:
        history_dim = torch.export.Dim("events")
        example_inputs = tuple(torch.zeros(size, dtype=torch.int64) for size in (3, 3, 3, 1))
        for logger_name in ("torch.onnx", "onnxscript"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # about the exporter's internals
            program = torch.onnx.export(
                self.eval(),
                example_inputs,
                input_names=["rows", "behaviors", "times", "wanted"],  # public names: see docs/export.md
                output_names=["query", "bonus_rows", "bonuses"],
                dynamic_shapes=[{0: history_dim}] * 3 + [None],
                verbose=False,
            )
        assert program
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # they hold stack traces, with this machine's paths
        program.save(path, external_data=self.table.nbytes > _MAX_EMBEDDED_TABLE_BYTES)
