"""Replacing a model's standard modules with ones that dispatch to CPU kernels."""

from torch import Tensor, nn

from trainers.ops.cpu.dropout import PooledDropout
from trainers.ops.linear import linear


class DispatchingLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


_SUBSTITUTES: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: DispatchingLinear,
    nn.Dropout: PooledDropout,
}


def substitute_modules[Module: nn.Module](model: Module) -> Module:
    """Change the class of each `nn.Linear` and `nn.Dropout` in place. The state dict stays the same."""
    for module in model.modules():
        module.__class__ = _SUBSTITUTES.get(type(module), type(module))
    return model
