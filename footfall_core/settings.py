"""Validated settings, resolved from defaults, then a YAML file, then `key=value` overrides."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from footfall_core.errors import SettingsError, make_unknown_name_error, quote
from footfall_core.storage.path import StoragePath

_OVERRIDE_PREFIX = re.compile(r"[A-Za-z_][\w-]*(\.[^=/]*)?=")


def split_commas(value: Any) -> Any:
    """Parse a list that is given as `a,b` on the command line. Other types are returned unchanged."""
    return value.split(",") if isinstance(value, str) else value


StringList = Annotated[list[str], BeforeValidator(split_commas)]


class Settings(BaseModel):
    """The base class of all settings. Instances are immutable, and unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def resolve(cls, *layers: Mapping[str, Any]) -> Self:
        """Merge and validate `layers`. A later layer overrides an earlier one."""
        try:
            return cls.model_validate(merge_settings(*layers))
        except ValidationError as error:
            details = error.errors()[0]
            name = ".".join(map(str, details["loc"]))
            if details["type"] == "extra_forbidden":
                raise make_unknown_name_error("setting", name, cls.list_names()) from None
            cause = details["msg"].removeprefix("Value error, ")
            prefix = f"Setting {name} cannot be {quote(details['input'])}: " if name else ""
            raise SettingsError(f"{prefix}{cause}.") from None

    @classmethod
    def list_names(cls) -> list[str]:
        """Return the dotted name of every setting."""
        names = []
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Settings):
                names += [f"{name}.{nested_name}" for nested_name in field.default.list_names()]
            else:
                names.append(name)
        return names


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings recursively. A later layer overrides an earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(merged.get(key), Mapping) and isinstance(value, Mapping):
                merged[key] = merge_settings(merged[key], value)
            else:
                merged[key] = value
    return merged


def parse_overrides(config_uri: str | None, overrides: Iterable[str]) -> dict[str, Any]:
    """Merge the YAML file at `config_uri` with `overrides`, such as `columns.user=visitor`."""
    layers = [read_config(StoragePath.from_uri(config_uri))] if config_uri else []
    for override in overrides:
        dotted_name, separator, text = override.partition("=")
        if not separator:
            raise SettingsError(f"{quote(override)} is not a setting. Write settings as key=value.")
        value: Any = None if text == "null" else text
        for key in reversed(dotted_name.split(".", 2)):
            value = {key: value}
        layers.append(value)
    return merge_settings(*layers)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate positional arguments into paths, such as `logs/day=1`, and `key=value` overrides."""
    paths = []
    overrides = []
    for argument in arguments:
        if _OVERRIDE_PREFIX.match(argument) and not os.path.exists(argument):
            overrides.append(argument)
        else:
            paths.append(argument)
    return paths, overrides


def read_config(file: StoragePath) -> dict[str, Any]:
    """Read a YAML mapping. Scalars stay strings, since YAML's typing would turn the id 007 into 7."""
    try:
        config = yaml.load(file.read(), _StringLoader) or {}
    except yaml.YAMLError as error:
        raise SettingsError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise SettingsError(f"{file} must contain `key: value` lines, got a {type(config).__name__}.")
    return config


class _StringLoader(yaml.SafeLoader):
    """Loads every scalar except `null` as a string."""


for _tag in ("bool", "int", "float", "timestamp"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
