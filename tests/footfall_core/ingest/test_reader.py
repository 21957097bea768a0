"""Reading logs without Spark, in the formats that users export."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from footfall_core.errors import InputError
from footfall_core.ingest.reader import read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import SOURCES

CSV_LOG = "user,item,time\n007,9223372036854775808123,1511544070\nNA,日本,1511544071\n"
EXPECTED_EVENTS = [("007", "9223372036854775808123", 1511544070_000000), ("NA", "日本", 1511544071_000000)]


def read_events(log, source="events", columns=("user", "item", "time"), **settings):
    table, _ = read_table(log, SOURCES[source], ReadSettings.resolve(settings))
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


def create_zip(contents_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def write_log(tmp_path):
    def write_file(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


EQUIVALENT_LOGS = {
    "plain.csv": CSV_LOG,
    "tabs.tsv": CSV_LOG.replace(",", "\t"),
    "semicolons.csv": CSV_LOG.replace(",", ";"),
    "pipes.txt": CSV_LOG.replace(",", "|"),
    "spaces.csv": CSV_LOG.replace(",", ", "),
    "header-case.csv": CSV_LOG.replace("user,item,time", "User ID,ITEM_ID,Timestamp"),
    "bom.csv": "\ufeff" + CSV_LOG,
    "crlf.csv": CSV_LOG.replace("\n", "\r\n"),
    "cr.csv": CSV_LOG.replace("\n", "\r"),
    "no-final-newline.csv": CSV_LOG.rstrip(),
    "blank-rows.csv": CSV_LOG.replace("\n", "\n\n,,\n  \n"),
    "title.csv": "Export, of 3 May\n\n" + CSV_LOG,
    "quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV_LOG.splitlines()),
    "multiline-field.csv": "user,item,time,note\n"
    + "".join(f'{line},"one, ""two""\nthree"\n' for line in CSV_LOG.splitlines()[1:]),
    "latin-1-in-unused-column.csv": CSV_LOG.encode().replace(b"\n", b",caf\xe9\n"),
    "recbole.inter": "user_id:token\titem_id:token\ttimestamp:float"
    + CSV_LOG.removeprefix("user,item,time").replace(",", "\t"),
    "lines.jsonl": '{"user": "007", "item": 9223372036854775808123, "time": 1511544070}\n\n'
    '{"Time": "2017-11-24T17:21:11Z", "item": "日本", "user": "NA", "more": [1]}',
    "log.csv.gz": gzip.compress(CSV_LOG.encode()),
    "log.zip": create_zip({"data/log.csv": CSV_LOG, "__MACOSX/._log.csv": "metadata"}),
}


@pytest.mark.parametrize("filename", EQUIVALENT_LOGS)
def test_read_table_detects_file_format(write_log, filename):
    assert read_events(write_log(EQUIVALENT_LOGS[filename], filename)) == EXPECTED_EVENTS


def test_read_table_requires_encoding_for_non_utf8(write_log):
    path = write_log(CSV_LOG.encode("utf-16"))
    with pytest.raises(InputError, match="encoding=utf-16"):
        read_events(path)
    assert read_events(path, encoding="utf-16") == EXPECTED_EVENTS
    with pytest.raises(InputError, match=r"line 3: item .* is not UTF-8"):
        read_events(write_log(CSV_LOG.encode("shift-jis")))


@pytest.mark.parametrize(
    "convert", [pa.table, pa.Table.to_pandas, pl.from_arrow], ids=["arrow", "pandas", "polars"]
)
def test_read_table_accepts_frames(convert):
    users, items, times = zip(*EXPECTED_EVENTS, strict=True)
    timestamps = pa.array(times, pa.timestamp("us", "Asia/Tokyo"))
    table = pa.table({"user": users, "item": items, "time": timestamps})
    assert read_events(convert(table)) == EXPECTED_EVENTS


def test_read_table_accepts_only_exact_floats():
    frame = pd.DataFrame({"user": [1.0, 2.0], "item": [2**62, 5], "time": [1.5e9, 1.5e9 + 0.001]})
    assert read_events(frame) == [("1", str(2**62), 1_500_000_000_000_000), ("2", "5", 1_500_000_000_001_000)]
    with pytest.raises(InputError, match="the frame row 2: user is empty"):
        read_events(frame.assign(user=[1, None]))
    with pytest.raises(InputError, match="too large to be exact"):
        read_events(frame.assign(user=[1, 2.0**60]))
    with pytest.raises(InputError, match="float32"):
        read_events(frame.astype({"time": "float32"}))


def test_read_table_reads_partition_columns(tmp_path):
    table = pa.table({"user": ["a", "b"], "item": ["x", "y"], "time": [1, 2], "behavior": ["view", "buy"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["behavior"])
    (tmp_path / "_SUCCESS").touch()
    assert read_events(tmp_path, columns=("user", "behavior")) == [("b", "buy"), ("a", "view")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("u,i,n/a", 'time "n/a" is not a time'),
        ("u,i,2017-02-30T00:00:00Z", "is not a time"),
        ("u,i,May", "is not a time"),
        ("u,i,2017-11-25 12:00 XST", "is not a time"),
        ("u,i,1.51154E+09", "is not a time"),
        ("u,i,99999999999999999999999", "is not a time"),
        (",i,5", "user is empty"),
        ("u,i", "it has 2 fields, not 3"),
        ("u,i,5,6", "it has 4 fields, not 3"),
        ("u," + "x" * 1025 + ",5", "is over 1,024 bytes"),
        ("u," + "x" * (1 << 20) + ",5", "is longer than the limit"),
        ('u,"open,5\nu,i,6\nu,"other,7', "a quote opens a field and does not close it"),
        ("user,item,time", "is not a time"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_row_error_names_file_line_and_cause(write_log, row, message):
    with pytest.raises(InputError, match=f"log.csv line 6.*{message}"):
        read_events(write_log(f'title\nuser,item,time\nu,"two\nlines",1\n\n{row}\nu,i,9\n'))


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("log.csv", "visitor,item,time\nu,i,1\n", r'no column "user".*"visitor".*columns.user=NAME'),
        ("log.csv", "user,item\nu,i\n", "columns.order=NAME"),
        ("log.csv", "user,User,item,time\nu,v,i,1\n", "more than one user column"),
        ("log.csv", "", "is empty"),
        ("log.7z", "7z", "7z x"),
        ("log.zip", "not a zip", "cannot be decompressed"),
        ("log.csv.gz", gzip.compress(CSV_LOG.encode(), mtime=0)[:-12], "cannot be decompressed"),
        ("log.parquet", "PAR1 truncated", "not a valid Parquet file"),
        ("log.json", json.dumps([{"user": "u"}], indent=1), "not JSON Lines"),
        ("log.jsonl", '{"user": 1, "item": 2, "time": 3}\n{"user": {}}', "line 2: it is not a JSON object"),
        (
            "log.csv",
            "user,item,time,behavior\n" + "".join(f"u,i,1,b{index}\n" for index in range(33)),
            "32 behaviors",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unreadable_file_error_names_cause(write_log, filename, content, message):
    with pytest.raises(InputError, match=message):
        read_events(write_log(content, filename))


@pytest.fixture
def log_directory(write_log, tmp_path):
    write_log("user,item,time\nu,i,2\n", "logs/b.csv")
    write_log("item;time;user\ni;1;u\n", "logs/a.csv")
    return tmp_path / "logs"


def test_read_table_sorts_directories_and_globs_but_not_lists(log_directory):
    for log, expected_seconds in (
        (log_directory, [1, 2]),
        (log_directory / "*.csv", [1, 2]),
        ([log_directory / "b.csv", log_directory / "a.csv"], [2, 1]),
    ):
        assert [time / 1e6 for *_, time in read_events(log)] == expected_seconds


def test_read_table_rejects_duplicate_file(log_directory):
    with pytest.raises(InputError, match="twice"):
        read_events([log_directory, log_directory / "a.csv"])


def test_read_table_rejects_files_with_different_roles(log_directory, write_log):
    with pytest.raises(InputError, match=r"a\.csv has no behavior column"):
        read_events([log_directory / "a.csv", write_log("user,item,time,behavior\nu,i,1,buy\n")])


MOVIELENS_RATINGS = "1::10::5::900000000\n2::20::4::900000001\n"
MOVIELENS_RELEASES = {
    "ratings.dat": MOVIELENS_RATINGS,
    "u.data": MOVIELENS_RATINGS.replace("::", "\t"),
    "ratings.csv": "userId,movieId,rating,timestamp\n1,10,5.0,900000000\n2,20,4.5,900000001\n",
    "ml-1m.zip": create_zip({"ml-1m/README": "-", "ml-1m/ratings.dat": MOVIELENS_RATINGS}),
}


@pytest.mark.parametrize("filename", MOVIELENS_RELEASES)
def test_movielens_source_maps_rating_5_to_buy(write_log, filename):
    path = write_log(MOVIELENS_RELEASES[filename], filename)
    actual = read_events(path, "movielens", ("user", "item", "behavior"))
    assert actual == [("1", "10", "buy"), ("2", "20", "view")]


def test_tmall_source_uses_zero_padded_day_as_session(write_log):
    path = write_log(",user_id,item_id,time_stamp,action_type\n0,1,7,0511,2\n1,1,8,511,3\n")
    midnight = int(datetime(2014, 5, 10, 16, tzinfo=UTC).timestamp()) * 10**6
    actual = read_events(path, "tmall", ("behavior", "time", "session"))
    assert actual == [("buy", midnight, "0511"), ("fav", midnight, "0511")]


def test_rec15_source_distinguishes_clicks_from_buys(write_log, tmp_path):
    write_log("3,1970-01-01T00:00:01.277Z,55,S,\n", "yoochoose-clicks.dat")  # five fields, as a buy has
    write_log("3,1970-01-01T00:00:02.000Z,55,1046,1\n", "yoochoose-buys.dat")
    write_log("About this data", "dataset-README.txt")
    actual = read_events(tmp_path, "rec15", ("user", "session", "behavior", "time"))
    assert actual == [("3", "3", "buy", 2_000_000), ("3", "3", "view", 1_277_000)]
