"""Time parsing, including the ambiguous formats: named offsets, two-digit years and numbers."""

import re
from datetime import UTC, datetime, timedelta

import dateutil.parser
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from footfall_core.errors import InputError
from footfall_core.ingest import dates
from footfall_core.ingest.reader import read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import SOURCES

EPOCH = datetime(1970, 1, 1)
NOON_SECONDS = int(datetime(2017, 11, 25, 12, tzinfo=UTC).timestamp())


def read_times(values, **settings):
    """Return the naive UTC times of a log whose time column is `values`."""
    log = pa.table({"user": ["u"] * len(values), "item": ["i"] * len(values), "time": values})
    table, _ = read_table(log, SOURCES["events"], ReadSettings.resolve(settings))
    return [EPOCH + timedelta(microseconds=time) for time in table["time"].to_pylist()]


def parse_iso(*texts):
    return [datetime.fromisoformat(text) for text in texts]


def write_csv_log(directory, times):
    path = directory / "log.csv"
    path.write_text("user,item,time\n" + "".join(f"u,i,{time}\n" for time in times))
    return path


def read_seconds(path, **settings):
    table, _ = read_table(path, SOURCES["events"], ReadSettings.resolve(settings))
    return [time / 1e6 for time in table["time"].to_pylist()]


@pytest.mark.parametrize(
    ("text", "settings", "extra_microseconds"),
    [
        (f"{NOON_SECONDS}", {}, 0),
        (f"{NOON_SECONDS}.25", {}, 250_000),
        (f"{NOON_SECONDS}001", {}, 1000),
        (f"{NOON_SECONDS}000001", {}, 1),
        (f"{NOON_SECONDS}000001000", {}, 1),
        ("2017-11-25T12:00:00Z", {}, 0),
        ("2017-11-25T12:00:00.123456789Z", {}, 123_456),
        ("2017-11-25T20:00:00.5+08:00", {}, 500_000),
        ("2017-11-25 12:00", {}, 0),
        ("2017-11-25 13:00:00", {"timezone": "Europe/Berlin"}, 0),
        ("2017-11-25 12:00:00 UTC", {}, 0),
        ("2017/11/25 12:00", {}, 0),
        ("25.11.2017 12:00", {}, 0),
        ("11/25/2017 12:00 PM", {}, 0),
        ("25 Nov 2017 12:00:00", {}, 0),
        ("2017112512", {"time_format": "%Y%m%d%H"}, 0),
    ],
)
def test_time_formats_parse_to_same_instant(tmp_path, text, settings, extra_microseconds):
    table, _ = read_table(write_csv_log(tmp_path, [text]), SOURCES["events"], ReadSettings.resolve(settings))
    expected = {"user": "u", "item": "i", "time": NOON_SECONDS * 10**6 + extra_microseconds}
    assert table.select(list(expected)).to_pylist() == [expected]


@pytest.mark.parametrize(
    ("times", "hint", "settings", "expected_seconds"),
    [
        (
            (NOON_SECONDS, f"{NOON_SECONDS}000"),
            "time_unit=mixed",
            {"time_unit": "mixed"},
            [NOON_SECONDS, NOON_SECONDS],
        ),
        (("01/02/1970",), "day_first=true", {"day_first": True}, [31 * 86400]),
        (("01/02/1970",), "day_first=false", {"day_first": False}, [86400]),
        (("19700102",), "time_format=%Y%m%d", {"time_format": "%Y%m%d"}, [86400]),
        (("43064.5",), "spreadsheet", {"time_unit": "s"}, [43064.5]),
        (("1970-01-02 00:00Z", "1970-01-02 00:00"), "timezone=UTC", {"timezone": "UTC"}, [86400, 86400]),
    ],
)
def test_ambiguous_csv_times_require_setting(tmp_path, times, hint, settings, expected_seconds):
    path = write_csv_log(tmp_path, times)
    with pytest.raises(InputError, match=hint):
        read_seconds(path)
    assert read_seconds(path, **settings) == expected_seconds


@pytest.mark.parametrize(
    ("unambiguous_date", "expected_days"), [("13/01/1970", [31, 12]), ("01/13/1970", [1, 12])]
)
def test_day_above_12_determines_day_first(tmp_path, unambiguous_date, expected_days):
    path = write_csv_log(tmp_path, ["01/02/1970", unambiguous_date])
    assert [seconds / 86400 for seconds in read_seconds(path)] == expected_days


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2023-05-09 10:00:00 UTC+8", "02:00"),
        ("2023-05-09 10:00:00 utc+8", "02:00"),
        ("2023-05-09 10:00:00 UTC +8", "02:00"),
        ("2023-05-09T10:00:00GMT+0800", "02:00"),
        ("2023-05-09 10:00 GMT-5", "15:00"),
        ("2023-05-09 10:00 UTC\u22125", "15:00"),
        ("2023-05-09 10:00 UTC+5:30", "04:30"),
        ("2023-05-09 10:00 GMT+530", "04:30"),
        ("2023-05-09 10:00 (UTC-03:30)", "13:30"),
        ("2023-05-09 10:00:00 EDT-0400", "14:00"),
        ("2023-05-09 10:00:00 +0800 GMT", "02:00"),
        ("2023-05-09T10:00:00+08:00[Asia/Shanghai]", "02:00"),
        ("2023-05-09 GMT-5", "05:00"),
        ("Tue May 09 2023 10:00:00 GMT+0800 (China Standard Time)", "02:00"),
        ("Tue May 09 10:00:00 GMT+08:00 2023", "02:00"),
        ("May 9, 2023 at 10:00:00 PM UTC+2", "20:00"),
        ("09-MAY-2023 10:00 PM GMT+2", "20:00"),
    ],
)
def test_named_offset_keeps_sign(text, expected):
    assert read_times([text]) == parse_iso(f"2023-05-09 {expected}")


@pytest.mark.parametrize("zone", ["CST-8", "Etc/GMT+8", "UTC+5.5", "UTC+25", "+01:00 UTC+8"])
def test_ambiguous_named_offset_is_bad_row(zone):
    with pytest.raises(InputError, match=r"row 1: time .* is not a time"):
        read_times([f"2023-05-09 10:00:00 {zone}"])


def test_utc_suffix_is_parsed_without_dateutil(monkeypatch):
    monkeypatch.delattr(dateutil.parser, "parse")
    actual = read_times(["2021-03-04 05:06:07 UTC", "2021-03-04 05:06:07.250000 UTC"])
    assert actual == parse_iso("2021-03-04 05:06:07", "2021-03-04 05:06:07.25")


@pytest.mark.parametrize(
    ("values", "setting", "expected"),
    [
        (["23/05/19 10:00"], "year_first=true", ["2023-05-19 10:00"]),
        (["23.05.19"], "year_first=true", ["2023-05-19"]),
        (["23-05-19"], "day_first=true", ["2019-05-23"]),
        (["11/05/19"], "day_first=false", ["2019-11-05"]),
        (["99/12/30", "01/01/02"], "year_first=true", ["1999-12-30", "2001-01-02"]),
        (["230519"], "time_format=%y%m%d", ["2023-05-19"]),
        (["20230519.0"], "time_format=%Y%m%d", ["2023-05-19"]),
        (["2023051910"], "time_format=%Y%m%d%H", ["2023-05-19 10:00"]),
        (["202305191045"], "time_format=%Y%m%d%H%M", ["2023-05-19 10:45"]),
        ([202305191045], "time_format=%Y%m%d%H%M", ["2023-05-19 10:45"]),
        ([202305191045.0], "time_format=%Y%m%d%H%M", ["2023-05-19 10:45"]),
        (["230519104530"], "time_format=%y%m%d%H%M%S", ["2023-05-19 10:45:30"]),
        (["2023051910"], "time_unit=s", ["2034-02-08 22:51:50"]),
        (["45292", "45293"], "time_unit=spreadsheet", ["2024-01-01", "2024-01-02"]),
        (["45292", "45292.4479166667"], "time_unit=spreadsheet", ["2024-01-01", "2024-01-01 10:45"]),
        (["45292,5"], "time_unit=spreadsheet", ["2024-01-01 12:00"]),
        ([45292.25], "time_unit=spreadsheet", ["2024-01-01 06:00"]),
        (["45292", "2024-01-13 08:00"], "time_unit=spreadsheet", ["2024-01-01", "2024-01-13 08:00"]),
        ([45292], "time_unit=s", ["1970-01-01 12:34:52"]),
    ],
)
def test_ambiguous_time_error_names_valid_setting(values, setting, expected):
    with pytest.raises(InputError, match=rf'row \d has "[\d/.,: -]+", which .*{re.escape(setting)}[ .]'):
        read_times(values)
    name, value = setting.split("=")
    assert read_times(values, **{name: value}) == parse_iso(*expected)


@pytest.mark.parametrize("outlier", [0, -1, 20230230, 99991231])
def test_compact_dates_with_outlier_are_ambiguous(outlier):
    with pytest.raises(InputError, match="time_format=%Y%m%d "):
        read_times([*range(20230501, 20230521), outlier])


def test_spreadsheet_days_are_local_times():
    actual = read_times([45292.5], time_unit="spreadsheet", timezone="Asia/Tokyo")
    assert actual == parse_iso("2024-01-01 03:00")


def test_spreadsheet_days_are_ambiguous_despite_file_of_unix_times(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,time\nu,i,1700000000\n")
    (tmp_path / "b.csv").write_text("user,item,time\nu,i,45292\n")
    with pytest.raises(InputError, match=r'b\.csv line 2 has "45292"'):
        read_table(tmp_path, SOURCES["events"], ReadSettings())


@given(st.datetimes(datetime(1900, 1, 1), datetime(2199, 12, 31)))
def test_compact_times_of_14_and_17_digits_need_no_setting(time):
    digits = time.strftime("%Y%m%d%H%M%S%f")
    expected = [time.replace(microsecond=0), time.replace(microsecond=time.microsecond // 1000 * 1000)]
    assert read_times([digits[:14], digits[:17]]) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["01/02/19", "01/13/19"], ["2019-01-02", "2019-01-13"]),
        (["13/02/19", "5/02/19"], ["2019-02-13", "2019-02-05"]),
        (["13/02/19", "13/02/98"], ["2019-02-13", "1998-02-13"]),
        (["13/02/19", "14/02/2019"], ["2019-02-13", "2019-02-14"]),
        (["98/01/02"], ["1998-01-02"]),
        (["13-Feb-19"], ["2019-02-13"]),
    ],
)
def test_unambiguous_two_digit_year_needs_no_setting(values, expected):
    assert read_times(values) == parse_iso(*expected)


def test_two_digit_year_position_avoids_future_dates(monkeypatch):
    monkeypatch.setattr(dates, "CURRENT_YEAR", 2025)
    assert read_times(["13.01.24", "31.01.24"]) == parse_iso("2024-01-13", "2024-01-31")
    with pytest.raises(InputError, match="year_first=true"):
        read_times(["24/01/30", "31/01/24"])


def test_year_first_and_year_last_dates_conflict():
    with pytest.raises(InputError, match="mixes year-first and year-last dates"):
        read_times(["98/01/02", "02/01/98"])


@pytest.mark.parametrize(
    "seconds",
    [
        range(1_709_251_200, 1_709_251_230),  # also yymmddHHMM
        range(2_023_051_900, 2_023_052_000),  # the first 24 are also yyyymmddHH
        range(0, 86_400, 600),
        range(0, 30_000_000, 10_101),
        [*range(1_700_000_000, 1_700_000_030), 45_292, 20_230_519],
    ],
)
def test_unix_and_relative_seconds_need_no_setting(seconds):
    expected = [datetime.fromtimestamp(second, UTC).replace(tzinfo=None) for second in seconds]
    assert read_times(list(seconds)) == expected


def test_missing_float_time_is_bad_row_with_time_format():
    with pytest.raises(InputError, match="row 2: time is empty"):
        read_times([20230519.0, float("nan")], time_format="%Y%m%d")
