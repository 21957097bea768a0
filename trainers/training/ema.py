"""An exponential moving average (EMA) of the parameters. A run validates and serves the average."""

from collections.abc import Mapping

import torch
from torch import Tensor

_WARMUP_FACTOR = 8  # the time constant is at most the step count divided by this


class ExponentialMovingAverage:
    def __init__(self, parameters: Mapping[str, Tensor], time_constant_steps: float) -> None:
        """Track detached `parameters`. A step's weight decays by a factor of e in `time_constant_steps`."""
        self.parameters = dict(parameters)
        self.averages = {name: parameter.clone() for name, parameter in parameters.items()}
        self.step_count = torch.zeros(1, dtype=torch.int64)
        self._time_constant_steps = time_constant_steps

    def update(self) -> None:
        self.step_count += 1
        ema_weight = max(1 / self._time_constant_steps, _WARMUP_FACTOR / int(self.step_count))
        torch._foreach_lerp_([*self.averages.values()], [*self.parameters.values()], min(ema_weight, 1))

    def swap_weights(self) -> None:
        """Exchange the values of the parameters and their averages."""
        for name, parameter in self.parameters.items():
            previous_value = parameter.clone()
            parameter.copy_(self.averages[name])
            self.averages[name].copy_(previous_value)

    def copy_to_parameters(self) -> None:
        for name, parameter in self.parameters.items():
            parameter.copy_(self.averages[name])
