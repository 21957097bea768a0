"""SR-GNN: Wu et al., "Session-based Recommendation with Graph Neural Networks" (AAAI 2019).

The graphs of all windows form one graph. Shapes: V nodes, E edges.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.collate import Windows, to_index_tensor
from trainers.models.base import Backbone
from trainers.settings import PerTargetSettings


class NodeIndices(NamedTuple):
    """The node of each event, or at one end of each edge."""

    indices: Tensor  # [T] or [E]
    counts: Tensor  # [V, 1]: how often each node occurs in `indices`, at least 1

    @classmethod
    def from_array(cls, indices: np.ndarray, node_count: int) -> "NodeIndices":
        counts = np.bincount(indices, minlength=node_count).clip(1)
        return cls(to_index_tensor(indices), to_index_tensor(counts[:, None]))

    def scatter_mean(self, values: Tensor) -> Tensor:
        """Convert [T, D] or [E, D] to [V, D]."""
        sums = values.new_zeros(len(self.counts), values.shape[1]).index_add_(0, self.indices, values)
        return sums / self.counts


class SrGnn(Backbone):
    settings_class = PerTargetSettings
    tie_embeddings = True
    supports_export = False
    supports_cuda_graphs = False

    def __init__(self, settings: PerTargetSettings) -> None:
        super().__init__()
        dim = settings.width
        self.incoming_proj = nn.Linear(dim, dim)
        self.outgoing_proj = nn.Linear(dim, dim)
        self.message_gates = nn.Linear(2 * dim, 3 * dim)
        self.node_gates = nn.Linear(dim, 3 * dim)
        self.last_proj = nn.Linear(dim, dim)
        self.state_proj = nn.Linear(dim, dim, bias=False)
        self.attention_score = nn.Linear(dim, 1, bias=False)
        self.output_proj = nn.Linear(2 * dim, dim, bias=False)
        self.dropout = nn.Dropout(settings.dropout)

    def collate_extras(self, windows: Windows) -> dict[str, Any]:
        """A node is a distinct item of a window, and an edge is a distinct pair of consecutive items."""
        events = windows.events
        keys, nodes = np.unique(
            events.sequence_indices << 32 | events["embedding_index"], return_inverse=True
        )
        edges = np.unique(np.delete(nodes[:-1] << 32 | nodes[1:], events.starts[1:] - 1))
        return {
            "event_nodes": NodeIndices.from_array(nodes, len(keys)),
            "edge_sources": NodeIndices.from_array(edges >> 32, len(keys)),
            "edge_targets": NodeIndices.from_array(edges & 0xFFFFFFFF, len(keys)),
            "window_indices": to_index_tensor(events.sequence_indices),
        }

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        event_nodes = batch.extras["event_nodes"]
        sources = batch.extras["edge_sources"]
        targets = batch.extras["edge_targets"]
        window_indices = batch.extras["window_indices"]

        nodes = event_nodes.scatter_mean(x)  # BAR's layers can give an item an embedding for each position
        # Eq. 1, with each row of the adjacency matrix divided by its degree.
        incoming = targets.scatter_mean(self.incoming_proj(nodes).index_select(0, sources.indices))
        outgoing = sources.scatter_mean(self.outgoing_proj(nodes).index_select(0, targets.indices))
        reset, update, candidate = self.message_gates(torch.cat([incoming, outgoing], 1)).chunk(3, 1)
        node_reset, node_update, node_candidate = self.node_gates(nodes).chunk(3, 1)
        candidate = torch.addcmul(
            candidate, (reset + node_reset).sigmoid(), node_candidate
        ).tanh()  # Eq. 3, 4
        nodes = nodes.lerp(candidate, (update + node_update).sigmoid())  # Eq. 2 and 5
        states = nodes.index_select(0, event_nodes.indices)

        last_states = states.index_select(0, batch.layout.offsets[1:] - 1)
        hidden = self.last_proj(last_states).index_select(0, window_indices) + self.state_proj(states)
        alpha = self.attention_score(hidden.sigmoid())
        global_states = torch.zeros_like(last_states).index_add_(0, window_indices, alpha * states)  # Eq. 6
        output = self.output_proj(self.dropout(torch.cat([last_states, global_states], 1)))  # Eq. 7
        return batch.layout.gather_query_windows(output)
