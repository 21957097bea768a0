"""Integer ids that were saved as floats."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from footfall_core.errors import FootfallError
from footfall_core.ingest.reader import read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import ITEM_LIST, SOURCES
from footfall_core.storage.integrity import read_verified, write_with_checksum
from tests.helpers.logs import FORMAT_1, open_dataset
from trainers.data.catalog import ItemCatalog

NORMALIZED_IDS = {
    "70": "70",
    "70.0": "70",
    "70.00": "70",
    "0.0": "0",
    "-3.0": "-3",
    "1.2345678E7": "12345678",
}
UNCHANGED_IDS = ["007", "007.0", "1.1", "1.10", "v2.0", "1.0.0", "70.", "1E7", "1.23457E+11", "1.23456789E7"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_read_table_normalizes_only_integer_valued_floats(tmp_path, suffix):
    ids = [*NORMALIZED_IDS, *UNCHANGED_IDS]
    rows = [{"user": value, "item": value, "session": value, "time": 1} for value in ids]
    path = tmp_path / f"log.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == "csv":
        path.write_text("user,item,session,time\n" + "".join(f"{value},{value},{value},1\n" for value in ids))
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    expected = [*NORMALIZED_IDS.values(), *UNCHANGED_IDS]
    events, _ = read_table(path, SOURCES["events"], ReadSettings())
    assert [events[name].to_pylist() for name in ("user", "item", "session")] == [expected] * 3
    items, _ = read_table(path, ITEM_LIST, ReadSettings())
    assert items["item"].to_pylist() == expected


def replace_ids(directory, stored_file, column_name, replacements):
    """Replace ids in one file of a dataset, and return the file's new manifest entry."""
    parquet_file = pq.ParquetFile(pa.py_buffer(read_verified(directory, stored_file)))
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, parquet_file.schema_arrow) as writer:
        for group_index in range(parquet_file.num_row_groups):
            table = parquet_file.read_row_group(group_index)
            values = pa.array([replacements.get(value, value) for value in table[column_name].to_pylist()])
            column_index = table.column_names.index(column_name)
            writer.write_table(table.set_column(column_index, table.field(column_name), values))
    entry = write_with_checksum(directory, stored_file.name, sink.getvalue().to_pybytes())
    return stored_file.model_copy(update=entry.model_dump())


@pytest.fixture(scope="module")
def float_id_dataset(tmp_path_factory):
    """Return a dataset with ids such as `70.0`, which earlier releases stored as written."""
    dataset = open_dataset(shutil.copytree(FORMAT_1 / "dataset", tmp_path_factory.mktemp("ids") / "dataset"))
    manifest = dataset.manifest
    item_ids = dict(zip(dataset.read_items()["id"].to_pylist(), ["70.0", "71", "72.0", "72"], strict=False))
    manifest.item_files[0] = replace_ids(dataset.directory, manifest.item_files[0], "id", item_ids)
    user_ids = {"u0": "70.0", "u1": "71", "u2": "72.0", "u3": "72"}
    manifest.shards[0] = replace_ids(dataset.directory, manifest.shards[0], "user", user_ids)
    return dataset


@pytest.mark.parametrize("repeat_count", [1, 200])  # a long list takes another code path
def test_lookup_ids_prefers_exact_to_normalized_match(float_id_dataset, repeat_count):
    ids = ["70", "70.0", "71", "71.0", "72.0", "72", "73", "070"] * repeat_count
    actual = ItemCatalog.from_dataset(float_id_dataset).lookup_ids(pa.chunked_array([ids]))
    assert actual.tolist() == [0, 0, 1, 1, 2, 3, -1, -1] * repeat_count


def test_read_user_events_prefers_exact_to_normalized_match(float_id_dataset):
    original_dataset = open_dataset(FORMAT_1 / "dataset")
    for user, original_user in {"70": "u0", "70.0": "u0", "71.0": "u1", "72.0": "u2", "72": "u3"}.items():
        actual = [event["time"] for event in float_id_dataset.read_user_events(user)]
        assert actual == [event["time"] for event in original_dataset.read_user_events(original_user)]
    with pytest.raises(FootfallError, match='no user "070"'):
        float_id_dataset.read_user_events("070")
