"""Rejecting a model that cannot fit in a worker's memory, and reporting allocations that fail."""

import contextlib
import re
import socket
from collections.abc import Iterator

import torch

from footfall_core.errors import ResourceError
from footfall_core.process import get_memory_limit
from trainers.data.catalog import ItemCatalog
from trainers.distributed import DistributedContext
from trainers.models.base import Model
from trainers.models.registry import ModelSpec
from trainers.settings import TrainSettings

_FLOAT32_BYTES = 4
# The settings that a model's parameter count grows with.
_SIZE_SETTINGS = ("width", "blocks", "kernel", "dilations", "heights", "horizontal", "vertical", "span")
# These allocators raise a plain RuntimeError.
_ALLOCATION_FAILURE = re.compile("DefaultCPUAllocator|bad_alloc|CUDA error: out of memory|_ALLOC_FAILED")


def check_memory(
    spec: ModelSpec, settings: TrainSettings, catalog: ItemCatalog, distributed: DistributedContext
) -> None:
    """Raise unless each network's training state fits this rank's device. Every rank must call it."""
    capacity_bytes = get_memory_capacity(distributed)
    for build_model in spec.get_builders(settings, catalog).values():
        with torch.device("meta"):
            model = build_model()
        sizes = count_state_bytes(model, settings, distributed.world_size)
        total_bytes = sum(sizes.values())
        if total_bytes <= capacity_bytes:
            continue
        breakdown = ", ".join(f"{name} {_format_bytes(size)}" for name, size in sizes.items() if size)
        raise ResourceError(
            f"The model needs at least {_format_bytes(total_bytes)} on each worker ({breakdown}), and a "
            f"worker has {_format_bytes(capacity_bytes)} of {distributed.device.type.upper()} memory. "
            f"{_format_hint(settings, sizes)}"
        )


def count_state_bytes(model: Model, settings: TrainSettings, world_size: int) -> dict[str, int]:
    """Count the bytes that one rank holds throughout training, by kind. Activations are not included."""
    parameter_bytes = sum(parameter.nbytes for parameter in model.parameters())
    is_sharded = settings.tables == "sharded"
    table_bytes = 0
    row_count = 0
    for config in model.table_configs:
        rows_per_rank = config.create_plan(world_size if is_sharded else 1).rows_per_rank
        table_bytes += rows_per_rank * config.embedding_dim * _FLOAT32_BYTES
        row_count += rows_per_rank
    # A sharded table has no dense gradient and no moving average, and one Adagrad accumulator for each row.
    dense_bytes = parameter_bytes if is_sharded else parameter_bytes + table_bytes
    adagrad_bytes = row_count * _FLOAT32_BYTES if is_sharded else 0
    return {
        "parameters": parameter_bytes,
        "tables": table_bytes,
        "gradients": dense_bytes,
        "optimizer state": 2 * dense_bytes + adagrad_bytes if settings.optimizer == "adam" else 0,
        "moving average": dense_bytes if settings.averaging else 0,
    }


def get_memory_capacity(distributed: DistributedContext) -> int:
    """Return the bytes of this rank's GPU, or its fraction of the memory of its host."""
    if distributed.device.type == "cuda":
        return int(torch.cuda.get_device_properties(distributed.device).total_memory)
    hostname = socket.gethostname()
    local_world_size = distributed.all_gather_object(hostname).count(hostname)
    return get_memory_limit() // local_world_size


@contextlib.contextmanager
def translate_out_of_memory(settings: TrainSettings) -> Iterator[None]:
    """Raise a failed allocation as a ResourceError that names the settings to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        has_memory_error_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not has_memory_error_type and not _ALLOCATION_FAILURE.search(str(error)):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        step_settings = _format_settings(settings, ("batch", "window", *_SIZE_SETTINGS))
        raise ResourceError(
            f"Training ran out of memory ({cause}). Lower one of {step_settings}, or use more workers or "
            "more memory. Any checkpoints are kept."
        ) from None


def _format_hint(settings: TrainSettings, sizes: dict[str, int]) -> str:
    if sizes["parameters"] >= sizes["tables"]:
        return f"Lower {_format_settings(settings, _SIZE_SETTINGS)}."
    if settings.tables == "replicated":
        return f"Set tables=sharded, or lower width={settings.width}."
    return f"Lower width={settings.width}, or shard the tables over more GPUs or hosts with workers=."


def _format_settings(settings: TrainSettings, names: tuple[str, ...]) -> str:
    values = settings.model_dump()
    return ", ".join(f"{name}={values[name]}" for name in names if name in values)


def _format_bytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
