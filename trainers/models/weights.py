"""The checkpoint keys of a model's weights."""

from collections.abc import Mapping

from torch import Tensor, nn

from trainers.embeddings.sharding import LocalShards


def get_weights(model: nn.Module, tables: Mapping[str, LocalShards]) -> dict[str, LocalShards]:
    """Return aliases of the model's parameters, its persistent buffers and `tables`, by checkpoint key."""
    # A shared tensor is listed once, under its first name, as in `named_parameters`.
    tensors: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        tensors.setdefault(id(tensor), (name, tensor))
    weights = {f"model.{name}": LocalShards(tensor.data) for name, tensor in tensors.values()}
    return weights | {f"table.{name}": shards for name, shards in tables.items()}
