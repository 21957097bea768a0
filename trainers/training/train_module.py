"""One rank's model, tables, loss and optimizer, and one training step."""

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainers.data.batch import Batch
from trainers.data.collate import Windows
from trainers.data.jagged import JaggedSequences
from trainers.data.static_shapes import DYNAMIC_SHAPES
from trainers.data.windowing import add_labels
from trainers.distributed import DistributedContext
from trainers.embeddings.collection import EmbeddingLookups, create_tables
from trainers.embeddings.replicated import ReplicatedEmbeddingTable
from trainers.embeddings.sharding import LocalShards
from trainers.losses.full_softmax import FullSoftmaxLoss
from trainers.losses.sampled_softmax import SampledSoftmaxLoss
from trainers.models.base import Model
from trainers.models.weights import get_weights
from trainers.ops.transfer import to_device
from trainers.seeding import RngStream, derive_seed, seed_device
from trainers.settings import TrainSettings
from trainers.training.cuda_graph import CaptureFunction, CudaGraphRunner, capture_graph
from trainers.training.ema import ExponentialMovingAverage
from trainers.training.optimizer import create_gradient_buffer, create_optimizer


class StepResult(NamedTuple):
    loss: Tensor  # a scalar, summed over the labels of all ranks
    label_count: int  # of all ranks
    time: float  # rank 0's monotonic time


class TrainModule:
    def __init__(
        self,
        model: Model,
        settings: TrainSettings,
        distributed: DistributedContext,
        steps_per_epoch: int = 1,
        capture: CaptureFunction | None = None,
    ) -> None:
        """Move `model` to the device, and create its tables. Every rank must call it.

        Args:
            model: With its initial weights.
            settings: The run's.
            distributed: This rank.
            steps_per_epoch: Converts the setting `averaging` to steps.
            capture: Captures a graph for the setting `cuda_graphs`. By default only a GPU captures one.
        """
        device = distributed.device
        self.model = model.to(device)
        self.settings = settings
        self.distributed = distributed
        self.tables = create_tables(model.table_configs, settings, distributed)
        is_replicated = settings.tables == "replicated"
        self.loss = (FullSoftmaxLoss if is_replicated else SampledSoftmaxLoss)(model, settings, device)

        self._parameters = self._get_dense_parameters()
        self._gradients = create_gradient_buffer([*self._parameters.values()], device)
        self.optimizer = create_optimizer([*self._parameters.values()], settings)
        self._ema = None
        if settings.averaging and self._parameters:
            values = {name: parameter.data for name, parameter in self._parameters.items()}
            self._ema = ExponentialMovingAverage(values, settings.averaging * steps_per_epoch)

        if capture is None and device.type == "cuda":
            capture = capture_graph
        supports_graphs = is_replicated and model.supports_cuda_graphs and distributed.world_size == 1
        self._graph_runner = None
        if settings.cuda_graphs and supports_graphs and capture:
            self._graph_runner = CudaGraphRunner(self._forward_backward, device, capture)

    def collate(self, events: JaggedSequences | None, step: int) -> Batch:
        """Build the host batch of `step` from this rank's windows, which are None if it has none."""
        shapes = DYNAMIC_SHAPES
        if events is None:
            events = _create_unlabeled_window(self.model)  # every rank must join every collective
        elif self._graph_runner and self._graph_runner.can_capture(events):
            shapes = self._graph_runner.shapes
        return self.loss.collate(Windows.for_training(events, shapes), self.tables, step)

    def train_step(self, batch: Batch, step: int) -> StepResult:
        """Train on a host batch from `collate`. A single rank never waits for its GPU."""
        distributed = self.distributed
        seed_device(
            distributed.device, derive_seed(self.settings.seed, RngStream.DROPOUT, step, distributed.rank)
        )
        assert batch.label_count is not None
        local_label_count = int(batch.label_count)
        if self._graph_runner and batch.has_static_shapes:
            result = StepResult(self._graph_runner.run(batch), local_label_count, time.monotonic())
        else:
            local_loss = self._compute_loss(batch.to(distributed.device))
            # The global count is needed before the backward pass, in which sharded tables are updated.
            result = self._reduce_result(local_loss.detach(), local_label_count)
            if result.label_count:
                self._backward(local_loss / result.label_count)
        if result.label_count:
            distributed.all_reduce(self._gradients)
            self.optimizer.step()
            if self._ema:
                self._ema.update()
        return result

    def get_weights(self) -> dict[str, LocalShards]:
        """Return the weights to serve, by checkpoint key: the moving averages where they exist."""
        weights = get_weights(self.model, {name: table.weights for name, table in self.tables.items()})
        if self._ema:
            weights |= {name: LocalShards(average) for name, average in self._ema.averages.items()}
        return weights

    def get_optimizer_state(self) -> dict[str, LocalShards]:
        """Return all else that resuming needs, by checkpoint key."""
        state = {}
        for name, parameter in self._parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                state[f"{name}.{key}"] = LocalShards(value)
        if self._ema:
            state |= {f"{name}.parameter": LocalShards(value) for name, value in self._ema.parameters.items()}
            state["ema.step_count"] = LocalShards(self._ema.step_count)
        for name, table in self.tables.items():
            state |= {f"table.{name}.{key}": shards for key, shards in table.get_optimizer_state().items()}
        return state

    def state_dict(self) -> dict[str, LocalShards]:
        """Return the weights and the optimizer state. The values are aliases: load by copying into them."""
        return self.get_weights() | self.get_optimizer_state()

    def get_checkpoint_groups(self) -> dict[str, dict[str, LocalShards]]:
        """Return what this rank saves, by file group: its shards, and on rank 0 all replicated state."""
        groups = {"weights": self.get_weights(), "optimizer": self.get_optimizer_state()}
        if self.distributed.is_rank_zero:
            return groups
        is_sharded = self.settings.tables == "sharded"
        return {
            group: {
                name: shards for name, shards in state.items() if is_sharded and name.startswith("table.")
            }
            for group, state in groups.items()
        }

    @contextlib.contextmanager
    def use_ema_weights(self) -> Iterator[None]:
        """Give the model and its tables the weights to serve, until the context exits."""
        if self._ema:
            self._ema.swap_weights()
        try:
            yield
        finally:
            if self._ema:
                self._ema.swap_weights()

    def reset_to_ema_weights(self) -> None:
        """Continue training from the weights to serve."""
        if self._ema:
            self._ema.copy_to_parameters()

    def _get_dense_parameters(self) -> dict[str, nn.Parameter]:
        parameters = {f"model.{name}": parameter for name, parameter in self.model.named_parameters()}
        for name, table in self.tables.items():
            if isinstance(table, ReplicatedEmbeddingTable):
                parameters[f"table.{name}"] = table.parameter
        return {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}

    def _compute_loss(self, batch: Batch) -> Tensor:
        return self.loss.compute(batch, EmbeddingLookups(self.tables, batch.lookups))

    def _forward_backward(self, batch: Batch) -> Tensor:
        assert batch.label_count is not None
        loss = self._compute_loss(batch)
        self._backward(loss / batch.label_count)
        return loss.detach()

    def _backward(self, loss: Tensor) -> None:
        self._gradients.zero_()
        loss.backward()

    def _reduce_result(self, local_loss: Tensor, local_label_count: int) -> StepResult:
        if self.distributed.world_size == 1:
            return StepResult(local_loss, local_label_count, time.monotonic())
        local_time = time.monotonic() if self.distributed.is_rank_zero else 0
        host_values = to_device(np.array([local_label_count, local_time]), local_loss.device, torch.float64)
        loss, label_count, rank_zero_time = self.distributed.all_reduce(
            torch.cat([local_loss.double()[None], host_values])
        ).cpu()
        return StepResult(loss, int(label_count), float(rank_zero_time))


def _create_unlabeled_window(model: Model) -> JaggedSequences:
    """Return a window of one event that the model reads, with no label."""
    catalog = model.catalog
    embedding_index = catalog.domain_offsets[model.domains[0]] if model.domains else 0
    columns = {
        "item": catalog.to_item_indices(np.array([embedding_index])),
        "behavior": np.array([catalog.target_behavior]),
        "sequence": np.array([0]),
    }
    return add_labels(model.transform_sequences(JaggedSequences(columns, np.array([1]))))
