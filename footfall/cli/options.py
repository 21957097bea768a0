"""The arguments and options that several commands accept, and the parsing of their settings."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from footfall_core.errors import SettingsError
from footfall_core.types import Exclude

OverridesArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings.", show_default=False)
]
ConfigOption = Annotated[
    str | None, Option(metavar="FILE", help="A YAML file of settings. KEY=VALUE arguments override it.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]
SourceOption = Annotated[str, Option(help="events (a custom log), movielens, ub, tmall or rec15.")]
ExcludeOption = Annotated[
    Exclude, Option(help="Mask the history's items: none, those with the target behavior, or all.")
]
WorkersOption = Annotated[int | None, Option(metavar="N", help="More than one run under Ray Train.")]
DatasetOption = Annotated[str | None, Option(metavar="URI", help="The run's dataset, if it has moved.")]


def parse_settings(
    api_function: Callable[..., Any],
    overrides: list[str] | None,
    config_uri: str | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Return the `**settings` of `api_function`. The precedence is `workers`, `overrides`, the file."""
    from footfall_core.settings import parse_overrides  # imports pydantic, which `--help` does not need

    settings = parse_overrides(config_uri, overrides or [])
    for name, parameter in inspect.signature(api_function).parameters.items():
        if name in settings and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            option = "from" if name == "from_run" else name.replace("_", "-")
            raise SettingsError(f"{name} is not a setting. Pass it as --{option}.")
    if workers is not None:
        settings["workers"] = workers
    return settings
