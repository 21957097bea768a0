"""Each source parses the matching synthetic log."""

import json

import pytest

import footfall


@pytest.mark.parametrize("source", ["ub", "tmall", "rec15", "movielens"])
def test_generate_log_writes_requested_valid_and_bad_rows(prepare_dataset, tmp_path, source):
    log_files = footfall.generate(out=tmp_path, source=source, rows=20_000, items=2000, bad_rows=2)
    dataset_directory = prepare_dataset(log_files, source=source, max_bad_rows=2, generated=True)
    summary = footfall.inspect(dataset_directory)
    assert summary["rows"] == summary["events"] + sum(summary["dropped"].values()) == 20_002
    assert summary["item_events"]["max"] > 3 * summary["item_events"]["median"]
    assert "generated" in summary["protocol"]
    bad_rows = [
        json.loads(line)
        for filename in summary["bad_row_files"]
        for line in (dataset_directory / filename).read_text().splitlines()
    ]
    assert [(row["file"], row["text"]) for row in bad_rows] == [(log_files[0], "0,cut off")] * 2
