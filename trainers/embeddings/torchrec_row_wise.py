"""A table that TorchRec shards row-wise over the ranks, with its optimizer fused into the backward pass."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, row_wise
from torchrec.distributed.types import ShardingEnv, ShardingPlan

from trainers.distributed import DistributedContext
from trainers.embeddings.base import ADAGRAD_EPSILON, TableConfig, TrainableEmbeddingTable
from trainers.embeddings.sharding import LocalShards
from trainers.settings import TrainSettings

_NAME = "table"


class RowWiseEmbeddingTable(TrainableEmbeddingTable):
    def __init__(self, config: TableConfig, settings: TrainSettings, distributed: DistributedContext) -> None:
        plan = config.create_plan(distributed.world_size)
        # TorchRec splits a table into equal contiguous shards, so its indices are the plan's sharded indices.
        row_count = plan.rows_per_rank * distributed.world_size
        embedding_config = EmbeddingConfig(row_count, config.embedding_dim, name=_NAME, feature_names=[_NAME])
        collection = EmbeddingCollection([embedding_config], device=torch.device("meta"))
        is_adagrad = settings.optimizer == "adam"
        sharder = EmbeddingCollectionSharder(
            fused_params={
                "optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD if is_adagrad else EmbOptimType.EXACT_SGD,
                "learning_rate": settings.table_learning_rate,
                "eps": ADAGRAD_EPSILON,
            }
        )
        # The plan is explicit because the planner may select the dense kernel, which corrupts CPU memory.
        module_plan = construct_module_sharding_plan(
            collection,
            {_NAME: row_wise(compute_kernel="fused")},
            sharder=sharder,
            world_size=distributed.world_size,
            device_type=distributed.device.type,
        )
        self._module = DistributedModelParallel(
            collection,
            env=ShardingEnv.from_process_group(dist.group.WORLD),
            device=distributed.device,
            plan=ShardingPlan({"": module_plan}),
            sharders=[sharder],
            init_data_parallel=False,
        )
        super().__init__(_get_local_shard(*self._module.state_dict().values()), plan, distributed)
        self._optimizer_state = {}
        if is_adagrad:
            (state,) = self._module.fused_optimizer.state_dict()["state"].values()
            accumulator = _get_local_shard(*state.values())
            self._optimizer_state["adagrad_accumulator"] = self._to_local_shards(accumulator)

    def collate_indices(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return super().collate_indices(self.plan.to_sharded_indices(indices))

    def lookup_async(self, indices: Tensor) -> Iterator[Callable[[], Tensor] | None]:
        """Run the stages of the sharded module's forward pass, as TorchRec's pipelines do."""
        module = self._module.module
        lengths = indices.new_full((1,), len(indices), dtype=torch.int32)
        context = module.create_context()
        splits_awaitable = module.input_dist(context, KeyedJaggedTensor([_NAME], indices, lengths=lengths))
        yield None
        indices_awaitable = splits_awaitable.wait()
        yield None
        output_awaitable = module.compute_and_output_dist(context, indices_awaitable.wait())

        def wait_for_embeddings() -> Tensor:
            embeddings: Tensor = output_awaitable.wait()[_NAME].values()
            # TorchRec averages gradients over the ranks, and ours are already divided by the global count.
            embeddings.register_hook(lambda gradient: gradient * self.shard_group.world_size)
            return embeddings

        yield wait_for_embeddings

    def get_optimizer_state(self) -> dict[str, LocalShards]:
        return self._optimizer_state


def _get_local_shard(sharded_tensor: Tensor) -> Tensor:
    """Return an alias of this rank's shard."""
    shard: Tensor = sharded_tensor.local_shards()[0].tensor  # type: ignore[attr-defined]
    return shard.detach()
