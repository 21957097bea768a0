"""The parsing of a command's settings."""

import footfall
from footfall.cli.options import parse_settings


def test_parse_settings_overrides_config_and_keeps_values_as_text(tmp_path):
    config_file = tmp_path / "config.yaml"
    config_file.write_text("target: no\ncolumns: {user: 007, item: a}\n")
    overrides = ["columns.item=b=c", "domains.map.v1.2=X"]
    assert parse_settings(footfall.prepare, overrides, str(config_file)) == {
        "target": "no",
        "columns": {"user": "007", "item": "b=c"},
        "domains": {"map": {"v1.2": "X"}},
    }
