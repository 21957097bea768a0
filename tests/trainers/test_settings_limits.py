"""The upper limits of the settings that determine a model's size."""

import pytest

from footfall_core.errors import SettingsError
from trainers.models.registry import MODELS


@pytest.mark.parametrize(
    ("model", "name", "max_value", "excessive_value"),
    [
        ("footfall", "blocks", 256, 100_000),
        ("footfall", "batch", 2**24, 2**24 + 1),
        ("ds-hrnn", "batch", 2**24, 2**24 + 1),
        ("srgnn", "batch", 2**24, 2**24 + 1),
        ("sasrec", "blocks", 256, 257),
        ("sasrec", "heads", 256, 512),
        ("nextitnet", "kernel", 256, 257),
        ("nextitnet", "dilations", [4096], [4097]),
        ("nextitnet", "dilations", [1] * 256, [1] * 257),
        ("caser", "heights", [2] * 256, [2] * 257),
        ("caser", "horizontal", 4096, 4097),
        ("caser", "vertical", 4096, 4097),
        ("rlbl", "span", 4096, 4097),
        ("binn", "recent", 4096, 4097),
    ],
)
def test_settings_reject_sizes_above_limit(model, name, max_value, excessive_value):
    settings_class = MODELS[model].settings_class
    assert getattr(settings_class.resolve({"width": 1024, name: max_value}), name) == max_value
    with pytest.raises(SettingsError, match=rf"Setting {name}.* (less than or equal to|at most) \d+"):
        settings_class.resolve({"width": 1024, name: excessive_value})
