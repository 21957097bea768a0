"""Parsing on the executors: bad rows, and Spark DataFrames as input."""

import pytest

import footfall
from footfall_core.errors import InputError
from tests.helpers.logs import create_multi_behavior_log, open_dataset

pytestmark = pytest.mark.usefixtures("spark")


def test_read_events_reports_bad_row_line_across_splits(tmp_path):
    (tmp_path / "clicks.csv").write_text("user,item,time\n" + "u,i,1\n" * 810 + "u,i,n/a\n" + "u,i,2\n" * 9)
    with pytest.raises(InputError, match=r'clicks.csv line 812: time "n/a" .* allow it with max_bad_rows=1'):
        footfall.prepare(tmp_path / "clicks.csv", out=tmp_path / "out", chunk_bytes=1000)
    assert not (tmp_path / "out").exists()


def test_read_events_fails_early_for_wrong_source(tmp_path):
    (tmp_path / "log.csv").write_text("1,2,3,click,4\n" * 30_000)
    with pytest.raises(InputError, match=r'^\S+ line \d+: behavior "click" is not pv.*Check --source'):
        footfall.prepare(tmp_path / "log.csv", source="ub", out=tmp_path / "out", chunk_bytes=200_000)


def test_spark_dataframe_and_arrow_table_produce_same_dataset(spark, prepare_dataset, multi_behavior_dataset):
    dataset_directory = prepare_dataset(
        spark.createDataFrame(create_multi_behavior_log()),
        recipe="bar",
        min_item_purchases=1,
        min_user_purchases=3,
        protocol="easier",
    )
    expected_fingerprint = open_dataset(multi_behavior_dataset).manifest.fingerprint
    assert open_dataset(dataset_directory).manifest.fingerprint == expected_fingerprint
