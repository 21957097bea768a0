"""Reading a domain file or an item list with the settings of a log."""

import pytest

from footfall_core.ingest.auxiliary_files import adapt_to_log_settings
from footfall_core.ingest.files import find_files
from footfall_core.ingest.reader import detect_formats, read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import DOMAIN_MAP, ITEM_LIST

LOG_SETTINGS = ReadSettings.resolve(
    {"separator": "~", "encoding": "cp1252", "columns": {"item": "SKU", "domain": "shelf", "user": "visitor"}}
)


@pytest.mark.parametrize(
    "content", ["sku~note\ncafé~x\n".encode("cp1252"), "item,note\ncafé,x\n".encode()], ids=["log", "default"]
)
def test_adapt_to_log_settings_accepts_log_and_default_format(tmp_path, content):
    path = tmp_path / "items.csv"
    path.write_bytes(content)
    source, settings = adapt_to_log_settings(ITEM_LIST, find_files([path], ITEM_LIST), LOG_SETTINGS)
    table, _ = read_table(path, source, settings)
    assert table["item"].to_pylist() == ["café"]


def test_adapt_to_log_settings_prefers_log_key_and_default_domain_column(tmp_path):
    path = tmp_path / "domains.csv"
    path.write_text("item,sku,shelf,domain\n1,2,a,b\n")
    files = find_files([path], DOMAIN_MAP)
    (file_format,) = detect_formats(files, *adapt_to_log_settings(DOMAIN_MAP, files, LOG_SETTINGS))
    assert file_format.column_mapping == {"item": 1, "domain": 3}
