"""Loading the best weights of a finished run for ranking."""

import torch
from torch import Tensor

from trainers.distributed import DistributedContext
from trainers.embeddings.base import EmbeddingTable
from trainers.embeddings.memory_mapped import MemoryMappedEmbeddingTable, map_tensor_file
from trainers.inference.baselines import BASELINES
from trainers.inference.ranker import Ranker
from trainers.inference.scorer import ModelScorer
from trainers.models.base import Model
from trainers.models.weights import get_weights
from trainers.runs.checkpoints import CheckpointStore
from trainers.runs.run import Run


def load_ranker(run: Run, distributed: DistributedContext, memory_mapped: bool = False) -> Ranker:
    """Load the checkpoint of each network's best epoch.

    Args:
        run: A finished run.
        distributed: If the run's tables are sharded, each rank loads only its shards.
        memory_mapped: On a CPU, map the complete tables from their files instead of loading them.
    """
    result = run.read_result()
    run.verify_checkpoints()
    if run.spec.build is None:
        return Ranker([BASELINES[run.record.model](run.catalog)])
    device = distributed.device
    shard_group = distributed if run.settings.tables == "sharded" else DistributedContext(device)
    scorers = []
    for name, build_model in run.spec.get_builders(run.settings, run.catalog).items():
        with torch.random.fork_rng([]):
            model = build_model().to(device).eval()
        checkpoints = run.open_checkpoints(name)
        step = result.networks[name].best.step
        tables = (
            _map_weights(model, checkpoints, step)
            if memory_mapped and device.type == "cpu"
            else _load_weights(model, checkpoints, step, shard_group)
        )
        scorers.append(ModelScorer(model, tables, run.settings.window))
    return Ranker(scorers)


def compute_table_bytes(run: Run) -> int:
    """Return the total size of the run's embedding tables, without optimizer state."""
    return sum(
        config.row_count * config.embedding_dim * torch.float32.itemsize
        for model in run.spec.build_untrained(run.settings, run.catalog)
        for config in model.table_configs
    )


def _load_weights(
    model: Model, checkpoints: CheckpointStore, step: int, shard_group: DistributedContext
) -> dict[str, EmbeddingTable]:
    """Load the weights into `model`, and return this rank's shards of its tables."""
    tables = {}
    for config in model.table_configs:
        plan = config.create_plan(shard_group.world_size)
        storage = torch.empty(plan.rows_per_rank, config.embedding_dim, device=shard_group.device)
        tables[config.name] = EmbeddingTable(storage, plan, shard_group)
    checkpoints.load(step, get_weights(model, {name: table.weights for name, table in tables.items()}))
    return tables


def _map_weights(
    model: Model, checkpoints: CheckpointStore, step: int
) -> dict[str, MemoryMappedEmbeddingTable]:
    """Load the weights into `model`, and return its memory-mapped tables."""
    dense_weights = get_weights(model, {})
    table_configs = {f"table.{config.name}": config for config in model.table_configs}
    table_shards: dict[str, dict[int, Tensor]] = {key: {} for key in table_configs}
    missing_row_counts = {key: len(weights.values) for key, weights in dense_weights.items()}
    missing_row_counts |= {key: config.row_count for key, config in table_configs.items()}
    shards = checkpoints.iter_shards(step, lambda key, _: key in missing_row_counts, map_tensor_file)
    for key, start, values in shards:
        if key in dense_weights:
            dense_weights[key].copy_from(start, values)
        else:
            table_shards[key][start] = values
        missing_row_counts[key] -= len(values)
    checkpoints.require_complete(step, missing_row_counts)
    return {
        config.name: MemoryMappedEmbeddingTable(table_shards[key]) for key, config in table_configs.items()
    }
