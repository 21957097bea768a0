"""The optimizer of the dense parameters, which are replicated on every rank."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainers.settings import TrainSettings


def create_optimizer(parameters: Sequence[nn.Parameter], settings: TrainSettings) -> torch.optim.Optimizer:
    """Create Adam or SGD. Adam's state is allocated now, so that a checkpoint can be loaded into it."""
    groups = [{"params": parameters}]  # a group may be empty, as for a model that has only sharded tables
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    optimizer = torch.optim.Adam(
        groups, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    for parameter in parameters:
        optimizer.state[parameter] = {
            "step": parameter.new_zeros((), dtype=torch.float32),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
    return optimizer


def create_gradient_buffer(parameters: Sequence[nn.Parameter], device: torch.device) -> Tensor:
    """Make each parameter's gradient a view of one flat tensor, and return that tensor.

    One all-reduce then covers all gradients, and a layer that this rank's batch did not use is still updated.
    """
    sizes = [parameter.numel() for parameter in parameters]
    buffer = torch.zeros(sum(sizes), device=device)
    for parameter, gradient in zip(parameters, buffer.split(sizes), strict=True):
        parameter.grad = gradient.view_as(parameter)
    return buffer
