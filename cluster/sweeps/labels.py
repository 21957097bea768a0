"""Formats a model and its settings in command-line syntax."""

from collections.abc import Mapping
from typing import Any


def format_label(model: str, settings: Mapping[str, Any]) -> str:
    """Return a label such as `sasrec width=64 seed=0`. `model` may be empty."""
    assignments = [f"{name}={format_value(value)}" for name, value in settings.items()]
    return " ".join([model, *assignments]).strip()


def format_value(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value)
