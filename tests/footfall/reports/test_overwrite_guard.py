"""A report replaces only another report."""

import pytest

import footfall
from footfall_core.errors import OutputError
from tests.helpers.logs import FORMAT_1


def test_report_keeps_user_file_that_mentions_signature(tmp_path):
    file = tmp_path / "notes.md"
    file.write_text("# A Footfall report is due on Monday")
    with pytest.raises(OutputError, match="something other than a report"):
        footfall.report(FORMAT_1 / "dataset", out=file)
    assert file.read_text() == "# A Footfall report is due on Monday"
