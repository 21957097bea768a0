"""Caser: Tang and Wang, "Personalized Top-N Sequential Recommendation via Convolutional Sequence
Embedding" (WSDM 2018), without its user embedding.
"""

from functools import reduce
from typing import Annotated, Self

import torch
from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor, nn

from footfall_core.settings import split_commas
from trainers.data.batch import Batch
from trainers.models.base import Backbone
from trainers.settings import PerTargetSettings

FilterCount = Annotated[int, Field(gt=0, le=4096)]
Heights = Annotated[list[PositiveInt], BeforeValidator(split_commas), Field(min_length=1, max_length=256)]


class CaserSettings(PerTargetSettings):
    heights: Heights = Field([2, 3, 4])
    """The heights of the horizontal filters."""
    horizontal: FilterCount = 16
    """The number of horizontal filters of each height."""
    vertical: FilterCount = 4
    """The number of vertical filters."""

    @model_validator(mode="after")
    def _validate_heights(self) -> Self:
        if max(self.heights) > self.window:
            raise ValueError(f"heights must be at most window={self.window}")
        return self


class Caser(Backbone):
    settings_class = CaserSettings
    supports_export = False

    def __init__(self, settings: CaserSettings) -> None:
        super().__init__()
        dim = settings.width
        self.window = settings.window
        self.heights = settings.heights
        # A filter of height h is h rows of D weights. One matmul applies every row of every filter.
        self.horizontal_filters = nn.Linear(dim, sum(self.heights) * settings.horizontal, bias=False)
        self.horizontal_biases = nn.Parameter(torch.zeros(len(self.heights), settings.horizontal))
        self.vertical_filters = nn.Linear(self.window, settings.vertical, bias=False)
        self.dropout = nn.Dropout(settings.dropout)
        self.dense = nn.Linear(self.horizontal_biases.numel() + settings.vertical * dim, dim)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        image = batch.layout.pad_left(x, self.window)  # E: [B, L, D]
        products = self.horizontal_filters(image.flatten(0, 1))
        row_products = iter(products.view(len(image), self.window, sum(self.heights), -1).unbind(2))
        features = []
        for height, bias in zip(self.heights, self.horizontal_biases, strict=True):
            output_length = self.window - height + 1
            shifted_products = (next(row_products)[:, row : row + output_length] for row in range(height))
            convolved = reduce(torch.add, shifted_products)
            features.append((convolved.max(1).values + bias).relu())  # max pooling
        features.append((self.vertical_filters.weight @ image).flatten(1))
        output = self.dense(self.dropout(torch.cat(features, 1))).relu()
        return batch.layout.gather_query_windows(output)
