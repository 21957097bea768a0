"""The options of a ranking call and of a recommendation."""

from dataclasses import dataclass

import numpy as np

from footfall_core.types import Exclude


@dataclass(frozen=True)
class RankingOptions:
    behavior: int  # the index of the behavior to predict
    domain: int | None = None  # the index of the candidates' domain, or None for all domains
    exclude: Exclude = "none"  # which of a history's items are masked
    blocked_item_mask: np.ndarray | None = None  # [item_count + 1]: masked for every history


@dataclass(frozen=True, kw_only=True)
class RecommendationRequest(RankingOptions):
    k: int  # the number of items for each user and step
    steps: int  # each step after the first continues the history with its top item
