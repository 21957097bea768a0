"""Every model by name, and its default settings on a dataset."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from footfall_core.dataset.manifest import Manifest
from footfall_core.errors import SettingsError, make_unknown_name_error
from trainers.data.catalog import ItemCatalog
from trainers.models.backbones.caser import Caser
from trainers.models.backbones.gru4rec import Gru4Rec
from trainers.models.backbones.nextitnet import NextItNet
from trainers.models.backbones.sasrec import SasRec
from trainers.models.backbones.srgnn import SrGnn
from trainers.models.bar import VARIANTS, Bar
from trainers.models.base import Backbone, Model
from trainers.models.binn import Binn, BinnSettings
from trainers.models.bob_covi import Bob, BobSettings, Covi
from trainers.models.ds_hrnn import DsHrnn, DsHrnnSettings, RnnMm, RnnMs, RnnSettings, RnnSm
from trainers.models.footfall import Footfall, FootfallSettings
from trainers.models.mpf import Mpf, MpfSettings
from trainers.models.rib import Rib
from trainers.models.rlbl import Rlbl, RlblSettings
from trainers.ops.substitution import substitute_modules
from trainers.settings import (
    DEFAULTS_VERSION,
    MAX_REPLICATED_ITEMS,
    SAMPLED_VALIDATION_CASES,
    DomainModelSettings,
    TrainSettings,
)

# On a small log an epoch is a few steps, and the new-item score can stay flat for over 100 steps.
_MIN_PATIENCE_STEPS = 250
_MAX_DEFAULT_PATIENCE = 100  # so that a run can converge within the default `epochs`

BACKBONES: dict[str, type[Backbone]] = {
    "gru4rec": Gru4Rec,
    "caser": Caser,
    "nextitnet": NextItNet,
    "srgnn": SrGnn,
    "sasrec": SasRec,
}


@dataclass(frozen=True)
class ModelSpec:
    settings_class: type[TrainSettings]
    build: Callable[..., Model] | None = None  # None for a baseline with nothing to train
    requires: Literal["behaviors", "domains"] | None = None  # at least two of them
    per_domain: bool = False  # whether each domain has a separate network, tables and early stopping

    def get_builders(self, settings: TrainSettings, catalog: ItemCatalog) -> dict[str, Callable[[], Model]]:
        """Return a function that builds each of the model's networks, by the network's name in a run."""
        build = self.build
        if build is None:
            return {}

        def build_network(*domain: int) -> Model:
            return substitute_modules(build(settings, catalog, *domain))

        if self.per_domain:
            return {f"domain-{domain}": partial(build_network, domain) for domain in catalog.trained_domains}
        return {"main": build_network}

    def build_untrained(self, settings: TrainSettings, catalog: ItemCatalog) -> list[Model]:
        """Build the networks for inspection, without changing the caller's RNG state."""
        with torch.random.fork_rng([]):
            return [build() for build in self.get_builders(settings, catalog).values()]


DEFAULT_MODEL = "footfall"
MODELS = {
    "footfall": ModelSpec(FootfallSettings, Footfall),
    **{
        name + suffix: ModelSpec(
            backbone.settings_class,
            partial(Bar, backbone=backbone, layers=layers),
            "behaviors" if suffix else None,
        )
        for name, backbone in BACKBONES.items()
        for suffix, layers in VARIANTS.items()
    },
    "rlbl": ModelSpec(RlblSettings, Rlbl, "behaviors"),
    "rib": ModelSpec(TrainSettings, Rib, "behaviors"),
    "binn": ModelSpec(BinnSettings, Binn, "behaviors"),
    "ds-hrnn": ModelSpec(DsHrnnSettings, DsHrnn, "domains"),
    "rnn-ms": ModelSpec(RnnSettings, RnnMs, "domains"),
    "rnn-mm": ModelSpec(RnnSettings, RnnMm, "domains", per_domain=True),
    "rnn-sm": ModelSpec(RnnSettings, RnnSm, "domains", per_domain=True),
    "bob": ModelSpec(BobSettings, Bob, "domains", per_domain=True),
    "covi": ModelSpec(DomainModelSettings, Covi, "domains", per_domain=True),
    "mpf": ModelSpec(MpfSettings, Mpf, "domains"),
    "popular": ModelSpec(TrainSettings),
    "recent": ModelSpec(TrainSettings),
}


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise make_unknown_name_error("model", name, MODELS)
    return MODELS[name]


def resolve_settings(
    name: str, manifest: Manifest, overrides: Mapping[str, Any], defaults_version: int = DEFAULTS_VERSION
) -> TrainSettings:
    """Return a model's settings on a dataset, or raise if the model does not apply to the dataset.

    Args:
        name: A key of `MODELS`.
        manifest: The dataset's.
        overrides: The user's settings.
        defaults_version: That of the run or sweep. A change of a default must keep the earlier versions'.
    """
    spec = get_model_spec(name)
    _check_requirements(name, manifest)
    defaults: dict[str, Any] = {}
    if sum(domain.trained for domain in manifest.domains) > MAX_REPLICATED_ITEMS:
        defaults |= {"tables": "sharded", "validation_cases": SAMPLED_VALIDATION_CASES}
    if spec.requires != "domains" and manifest.source in ("ub", "tmall", "rec15"):
        defaults["dropout"] = 0.5  # the BAR paper's value on its three sparse logs
    settings = spec.settings_class.resolve(defaults, overrides)
    if defaults_version >= 2 and manifest.recipe == "full" and spec.build:
        label_count = max(sum(sum(shard.targets) for shard in manifest.shards), 1)
        steps_per_epoch = math.ceil(label_count / settings.batch)
        defaults["criterion"] = "new-items"
        min_patience = min(math.ceil(_MIN_PATIENCE_STEPS / steps_per_epoch), _MAX_DEFAULT_PATIENCE)
        defaults["patience"] = max(settings.patience, min_patience)
        settings = spec.settings_class.resolve(defaults, overrides)
    if settings.criterion == "new-items" and manifest.recipe != "full":
        raise SettingsError(
            f"criterion=new-items needs a dataset of the full recipe, got the {manifest.recipe} recipe. "
            "Set criterion=targets."
        )
    if settings.behavior_count and settings.behavior_count >= len(manifest.behaviors):
        raise SettingsError(
            f"behavior_count={settings.behavior_count} excludes none of the dataset's behaviors, which are "
            f"{', '.join(manifest.behaviors)}. Prepare a log that has more, with behaviors=all."
        )
    return settings


def _check_requirements(name: str, manifest: Manifest) -> None:
    requires = MODELS[name].requires
    if requires == "behaviors" and len(manifest.behaviors) < 2:
        raise SettingsError(
            f"{name} needs two or more behaviors, and the dataset has one. Train a plain backbone such as "
            "sasrec, or prepare a log that has a behavior column with the full or bar recipe."
        )
    if requires == "domains" and sum(domain.trained > 0 for domain in manifest.domains) < 2:
        raise SettingsError(
            f"{name} needs two or more domains, and the dataset has one. Train gru4rec, or prepare the log "
            "with a domain column or with domains.file=FILE."
        )
