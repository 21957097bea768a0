"""Validation of the arguments of `recommend`, and their conversion to a run's indices."""

from collections.abc import Collection
from typing import Any

from footfall.serving.item_filters import compute_blocked_item_mask
from footfall_core.errors import InputError, SettingsError, make_unknown_name_error, quote
from footfall_core.ingest.settings import ReadSettings
from footfall_core.types import Exclude, check_choice
from trainers.data.catalog import ItemCatalog
from trainers.inference.recommend import has_candidates
from trainers.inference.request import RecommendationRequest
from trainers.runs.run import Run

MAX_STEPS = 1000


def create_request(
    run: Run,
    *,
    k: int,
    steps: int,
    behavior: str | None,
    domain: str | None,
    exclude: Exclude,
    allow: Any,
    block: Any,
    read_settings: ReadSettings,
    supported_behaviors: Collection[int] | None = None,
) -> RecommendationRequest:
    """Build the request for the arguments of `footfall.recommend`, or raise if one is invalid.

    `read_settings` apply to `allow` and `block`. A caller that has loaded the model passes its
    `supported_behaviors`. Otherwise a `behavior` other than the target builds the model to find them.
    """
    check_choice("exclude", exclude, Exclude)
    if k < 1:
        raise SettingsError(f"k must be at least 1, got k={k}.")
    if not 1 <= steps <= MAX_STEPS:
        raise SettingsError(f"steps must be from 1 to {MAX_STEPS}, got steps={steps}.")
    blocked_item_mask = compute_blocked_item_mask(allow, block, run, read_settings)
    behavior_index = _resolve_behavior(behavior, run, supported_behaviors)
    domain_index = _resolve_domain(domain, run.catalog)
    if blocked_item_mask is not None and not has_candidates(run.catalog, blocked_item_mask, domain_index):
        scope = "" if domain is None else f" in {quote(domain)}"
        raise InputError(
            f"The allow and block lists leave none of the model's items{scope}. Check their ids."
        )
    return RecommendationRequest(behavior_index, domain_index, exclude, blocked_item_mask, k=k, steps=steps)


def _resolve_behavior(behavior: str | None, run: Run, supported_behaviors: Collection[int] | None) -> int:
    catalog = run.catalog
    if behavior is None:
        return catalog.target_behavior
    name = behavior.lower()
    if name not in catalog.behaviors:
        raise make_unknown_name_error("behavior", name, catalog.behaviors)
    index = catalog.behaviors.index(name)
    if index == catalog.target_behavior:
        return index
    if supported_behaviors is None:
        supported_behaviors = run.supported_behaviors
    if index not in supported_behaviors:
        if supported_behaviors:
            cause = "was trained without the rarer behaviors"
        else:
            cause = "ranks the same for every behavior"
        raise SettingsError(
            f"This model {cause}, so it cannot rank for behavior={quote(name)}. "
            "Train one that can, such as footfall."
        )
    return index


def _resolve_domain(domain: str | None, catalog: ItemCatalog) -> int | None:
    if domain is None:
        return None
    if domain not in catalog.domains:
        raise make_unknown_name_error("domain", domain, catalog.domains)
    return catalog.domains.index(domain)
