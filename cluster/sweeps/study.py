"""Defines and loads a study's YAML file. docs/sweeps.md explains each key."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from footfall_core.errors import SettingsError, make_unknown_name_error, quote
from footfall_core.settings import Settings, StringList, merge_settings, read_config, split_commas
from footfall_core.storage.path import StoragePath
from footfall_core.types import Exclude
from trainers.evaluation.metrics import METRIC_NAMES
from trainers.models.registry import get_model_spec
from trainers.settings import OPERATIONAL_SETTINGS

BUILT_IN_STUDIES = {
    file.stem: file for file in sorted((Path(__file__).parents[1] / "studies").glob("*.yaml"))
}
_SETTING_SECTIONS = ("settings", "vary", "grid", "search")  # the keys that contain training settings
_SLICE_KINDS = ("all", "domain", "cold", "examined", "unexamined", "unseen", "no-history")


def _parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return [_parse_null(text) for text in value.split(",")]
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return list(value)
    return [value]


def _parse_null(text: str) -> str | None:
    return None if text == "null" else text


ValueList = Annotated[list[Any], BeforeValidator(_parse_list), Field(min_length=1)]


class SearchRange(Settings):
    """An interval from which a search samples a setting."""

    low: float
    """The inclusive lower bound."""
    high: float
    """The inclusive upper bound."""
    log: bool = False
    """Sample on a logarithmic scale."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low={self.low:g} must be less than high={self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"low={self.low:g} must be above 0 with log=true")
        return self


class TableSpec(Settings):
    """A table of test results, with a column for each slice and metric."""

    title: str = "Results"
    """The table's title in reports."""
    slices: StringList | None = None
    """The kinds of slices. By default `all`, or `domain` for roll-outs on several domains."""
    metrics: StringList | None = None
    """By default `hr@10` and `ndcg@10`, or `recall@10` and `mrr` for roll-outs."""

    @field_validator("slices", "metrics")
    @classmethod
    def _validate_names(cls, names: list[str] | None, info: Any) -> list[str] | None:
        choices = _SLICE_KINDS if info.field_name == "slices" else METRIC_NAMES
        for name in names or ():
            if name not in choices:
                raise make_unknown_name_error(info.field_name.removesuffix("s"), name, choices)
        return names


class Study(Settings):
    """The models, settings and comparisons of a sweep."""

    title: str = ""
    """The study's title in reports. By default its name."""
    models: Annotated[list[Annotated[list[str], Field(min_length=1)]], Field(min_length=1)]
    """A list of models, or a list of groups of models. Models are compared within a group."""
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(_parse_list)] = Field(
        [0, 1, 2, 3, 4], min_length=1
    )
    """Settings are selected on the first seed, and then trained and tested on every seed."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Training settings for every trial. Limits and worker settings are allowed only here."""
    vary: dict[str, ValueList] = Field(default_factory=dict)
    """Each combination of these values is a separate row of the tables."""
    grid: dict[str, ValueList] = Field(default_factory=dict)
    """Each row trains every combination of these values, and selects the best on validation."""
    search: dict[str, SearchRange | ValueList] = Field(default_factory=dict)
    """Lists or ranges from which Optuna samples each row's candidates, instead of a grid."""
    trials: PositiveInt = 24
    """The number of candidates in each row's search."""
    tables: list[TableSpec] = Field([TableSpec()], min_length=1)
    """The tables of test results, each with a `title`, `slices` and `metrics`."""
    claims: list[str] = Field(default_factory=list)
    """Hypotheses of the form `A > B`, where a side names a model, varied settings, or both."""
    exclude: Exclude = "none"
    """The items to mask on the test split, as in `evaluate`."""
    cases: PositiveInt | None = None
    """Test on a fixed sample of this size. By default all cases."""
    trials_per_gpu: Annotated[int, Field(gt=0, le=100)] = 4
    """The number of one-worker trials that run concurrently on a GPU."""

    @field_validator("models", mode="before")
    @classmethod
    def _group_models(cls, models: Any) -> Any:
        models = split_commas(models)
        is_flat = isinstance(models, list | tuple) and all(isinstance(model, str) for model in models)
        return [models] if is_flat else models

    @field_validator("search", mode="before")
    @classmethod
    def _parse_ranges(cls, search: Any) -> Any:
        """Parse mappings first, since the union would accept an invalid range as a list of one value."""
        if not isinstance(search, Mapping):
            return search
        return {
            name: SearchRange.resolve(values) if isinstance(values, Mapping) else values
            for name, values in search.items()
        }

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        setting_names = self.setting_names
        for kind, values in (("setting", setting_names), ("seed", self.seeds), ("model", self.model_names)):
            if duplicates := [value for value, count in Counter(values).items() if count > 1]:
                raise ValueError(f"The study has the {kind} {duplicates[0]} twice")
        if "seed" in setting_names:
            raise ValueError("A study takes seeds=, and not seed=")
        for name in setting_names:
            if name in OPERATIONAL_SETTINGS and name not in self.settings:
                raise ValueError(f"{name} must be the same for all trials. Put it under settings")
        if "criterion" in (*self.grid, *self.search):
            raise ValueError("criterion selects among the candidates, so it cannot be under grid or search")
        if self.grid and self.search:
            raise ValueError("A study has a grid or a search, and not both. A search also accepts lists")
        return self

    @property
    def model_names(self) -> list[str]:
        return [model for group in self.models for model in group]

    @property
    def setting_names(self) -> list[str]:
        return [name for section in _SETTING_SECTIONS for name in getattr(self, section)]


def load_study(source: str, overrides: Mapping[str, Any]) -> tuple[str, Study]:
    """Load and validate a study.

    Args:
        source: A key of `BUILT_IN_STUDIES`, or the URI of a YAML file.
        overrides: Keys of the study, or training settings. A setting replaces the file's values for it in
            every section.

    Returns:
        The study's name and the study.
    """
    file = StoragePath.from_uri(BUILT_IN_STUDIES.get(source, source))
    if not file.name.lower().endswith((".yaml", ".yml")):
        unknown_study_error = make_unknown_name_error("study", source, BUILT_IN_STUDIES)
        raise SettingsError(f"{unknown_study_error} A custom study must be a .yaml file.")
    file_config = read_config(file)
    config = _apply_overrides(file_config, overrides)
    if "models" not in config:
        raise SettingsError(f"{file} names no models. Add a line such as `models: [sasrec, sasrec+bar]`.")
    study = Study.resolve(config)
    _validate_setting_names(study, file_config)
    _validate_claims(study, file_config)
    return file.name.rpartition(".")[0], study


def parse_claim(claim: str) -> list[dict[str, Any]]:
    """Parse a claim such as `sasrec+bar width=16 > sasrec` into each side's model and varied settings."""
    sides = []
    for side_text in claim.split(">"):
        side: dict[str, Any] = {}
        for token in side_text.split():
            name, value = token.split("=", 1) if "=" in token else ("model", token)
            side[name] = _parse_null(value)
        if "model" in side:
            get_model_spec(side["model"])  # raises for an unknown model
        sides.append(side)
    if len(sides) != 2 or not all(sides):
        raise SettingsError(f"The claim {quote(claim)} must have two sides, as in `sasrec+bar > sasrec`.")
    return sides


def _apply_overrides(file_config: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    study_keys = {name: value for name, value in overrides.items() if name in Study.model_fields}
    training_settings = {name: value for name, value in overrides.items() if name not in study_keys}
    override_config = merge_settings(study_keys, {"settings": training_settings})
    overridden_names = {
        name
        for section in _SETTING_SECTIONS
        if isinstance(override_config.get(section), Mapping)
        for name in override_config[section]
    }
    filtered_sections = {
        section: {name: value for name, value in file_config[section].items() if name not in overridden_names}
        for section in _SETTING_SECTIONS
        if isinstance(file_config.get(section), Mapping)
    }
    return merge_settings(file_config | filtered_sections, override_config)


def _validate_setting_names(study: Study, file_config: Mapping[str, Any]) -> None:
    # The file's models count too, so that overriding `models` does not invalidate the file's settings.
    file_models = Study.resolve({"models": file_config.get("models", study.models)}).model_names
    valid_names = {
        name
        for model in (*study.model_names, *file_models)
        for name in get_model_spec(model).settings_class.model_fields
    }
    for name in study.setting_names:
        if name not in valid_names:
            raise make_unknown_name_error("setting", name, sorted({*valid_names, *Study.model_fields}))


def _validate_claims(study: Study, file_config: Mapping[str, Any]) -> None:
    for claim in study.claims:
        for side in parse_claim(claim):
            if unknown_names := side.keys() - {"model", *study.vary, *file_config.get("vary", {})}:
                raise SettingsError(
                    f"The claim {quote(claim)} names {min(unknown_names)}, which is not under vary."
                )
