"""The generated page docs/settings.md."""

import re

import pytest

from footfall.settings_page import list_settings, render_settings_page
from footfall_core.settings import Settings
from tests.helpers.processes import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def page():
    return render_settings_page()


def list_settings_classes(base_class=Settings):
    """Return all subclasses of `base_class` that are defined outside the tests."""
    subclasses = []
    for subclass in base_class.__subclasses__():
        if not subclass.__module__.startswith("test"):
            subclasses += [subclass, *list_settings_classes(subclass)]
    return subclasses


def test_committed_page_is_current(page):
    committed_page = (REPOSITORY_ROOT / "docs/settings.md").read_text("utf-8")
    assert committed_page == page, "Run `python -m footfall.settings_page > docs/settings.md`."


def test_page_describes_every_setting(page):
    for settings_class in list_settings_classes():
        for row in list_settings(settings_class):
            assert row.description, f"{settings_class.__name__}.{row.name} has no attribute docstring"
            assert re.search(rf"[`.]{row.name}`", page), f"{settings_class.__name__}.{row.name} is not listed"


def test_page_shows_limits_defaults_and_operational_settings(page):
    assert "| `width` | integer > 0, ≤ 4,096, a multiple of 4 | `64` |" in page
    assert "| `epochs` \\* | integer > 0 | `200` |" in page
    assert "| `columns.user` | string | none |" in page
    assert "`learning_rate` is `0.004`" in page
