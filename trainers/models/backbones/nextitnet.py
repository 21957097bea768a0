"""NextItNet: Yuan et al., "A Simple Convolutional Generative Network for Next Item Recommendation"
(WSDM 2019), with its residual block (b).
"""

from typing import Annotated

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from footfall_core.settings import split_commas
from trainers.data.batch import Batch
from trainers.models.base import Backbone
from trainers.ops.jagged import JaggedLayout
from trainers.settings import MAX_BLOCKS, TrainSettings, WindowLength

Dilations = Annotated[list[WindowLength], BeforeValidator(split_commas)]


class NextItNetSettings(TrainSettings):
    dilations: Annotated[Dilations, Field(min_length=1, max_length=MAX_BLOCKS)] = [1, 2] * 3
    """The dilation of each residual block's first convolution. The second has twice that."""
    kernel: Annotated[int, Field(gt=0, le=256)] = 3
    """The kernel size of the convolutions."""


class NextItNet(Backbone):
    settings_class = NextItNetSettings

    def __init__(self, settings: NextItNetSettings) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.first_convs = nn.ModuleList(CausalConv(settings, dilation) for dilation in settings.dilations)
        self.second_convs = nn.ModuleList(
            CausalConv(settings, 2 * dilation) for dilation in settings.dilations
        )

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        x = self.dropout(x)
        for first_conv, second_conv in zip(self.first_convs, self.second_convs, strict=True):
            x = x + second_conv(first_conv(x, batch.layout), batch.layout)
        return self.dropout(batch.layout.gather_queries(x))


class CausalConv(nn.Module):
    """A causal dilated convolution, followed by layer normalization and ReLU."""

    def __init__(self, settings: NextItNetSettings, dilation: int) -> None:
        super().__init__()
        self.lags = range(0, settings.kernel * dilation, dilation)
        self.conv = nn.Linear(settings.kernel * settings.width, settings.width)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, x: Tensor, layout: JaggedLayout) -> Tensor:
        return self.norm(self.conv(layout.gather_lags(x, self.lags))).relu()
