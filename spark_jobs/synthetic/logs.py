"""Write synthetic events in each source's raw file format, with the irregularities of the real log."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv

from footfall_core.errors import make_unknown_name_error
from footfall_core.storage.integrity import require_empty_directory
from footfall_core.storage.path import StoragePath
from spark_jobs.synthetic.events import (
    BEHAVIORS,
    BUY_INDEX,
    LOG_PROFILES,
    SECONDS_PER_DAY,
    EventBlock,
    GenerateSettings,
    generate_event_blocks,
)

_BAD_ROW = b"0,cut off\n"
_UB_OUT_OF_RANGE_FRACTION = 0.00055  # of the real log's rows, outside its published period
_TMALL_SALE_DAY = 1_415_664_000  # 11 November 2014, in Unix seconds
_TMALL_SALE_DAY_FRACTION = 0.19


def generate_log(source: str, output_directory: StoragePath, settings: GenerateSettings) -> list[str]:
    """Write a synthetic log in the format of `source`, and return the URIs of its files."""
    if source not in _LOG_FORMATS:
        raise make_unknown_name_error("source", source, _LOG_FORMATS)
    require_empty_directory(output_directory)
    log_format = _LOG_FORMATS[source]
    files: dict[str, IO[bytes]] = {}
    with contextlib.ExitStack() as exit_stack:
        for events in generate_event_blocks(LOG_PROFILES[source], settings):
            for filename, table in log_format.format_events(events).items():
                if filename not in files:
                    files[filename] = exit_stack.enter_context((output_directory / filename).open_atomic())
                    if log_format.has_header:
                        files[filename].write((",".join(table.column_names) + "\n").encode())
                files[filename].write(_encode_csv_rows(table))
        first_file = next(iter(files.values()))
        first_file.write(_BAD_ROW * settings.bad_rows)
    return [str(output_directory / filename) for filename in files]


def _encode_csv_rows(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pa_csv.write_csv(table, sink, pa_csv.WriteOptions(include_header=False, quoting_style="none"))
    return bytes(sink.getvalue().to_pybytes())


def _format_events(events: EventBlock) -> dict[str, pa.Table]:
    def add_prefix(prefix: str, ids: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "-")

    columns = {
        "user": add_prefix("user", events.user),
        "item": add_prefix("item", events.item),
        "behavior": pa.array(BEHAVIORS).take(events.behavior),
        "time": pa.array(events.time, pa.timestamp("s", "UTC")),
    }
    return {"events.csv": pa.table(columns)}


def _format_movielens(events: EventBlock) -> dict[str, pa.Table]:
    lower_ratings = events.rng.integers(1, 10, len(events)) / 2
    columns = {
        "userId": events.user,
        "movieId": events.item,
        "rating": np.where(events.behavior == BUY_INDEX, 5, lower_ratings),
        "timestamp": events.time,
    }
    return {"ratings.csv": pa.table(columns)}


def _format_ub(events: EventBlock) -> dict[str, pa.Table]:
    is_out_of_range = events.rng.random(len(events)) < _UB_OUT_OF_RANGE_FRACTION
    random_times = events.rng.integers(-2_000_000_000, 2_130_000_000, len(events))
    columns = {
        "user": events.user,
        "item": events.item,
        "category": events.category,
        "behavior": pa.array(["pv", "cart", "fav", "buy"]).take(events.behavior),
        "time": np.where(is_out_of_range, random_times, events.time),
    }
    return {"UserBehavior.csv": pa.table(columns)}


def _format_tmall(events: EventBlock) -> dict[str, pa.Table]:
    is_on_sale_day = events.rng.random(len(events)) < _TMALL_SALE_DAY_FRACTION
    times = np.where(is_on_sale_day, _TMALL_SALE_DAY, events.time)
    days = pa.array(times // SECONDS_PER_DAY * SECONDS_PER_DAY, pa.timestamp("s")).dictionary_encode()
    columns = {
        "user_id": events.user,
        "item_id": events.item,
        "cat_id": events.category,
        "seller_id": events.item % 4995 + 1,
        "brand_id": pa.array(events.item % 8443 + 1, mask=events.item % 600 == 0),
        "time_stamp": pc.strftime(days.dictionary, "%m%d").take(days.indices),
        "action_type": np.array([0, 1, 3, 2])[events.behavior],
    }
    row_order = np.lexsort((events.item, events.user))  # the real log is not sorted by time
    return {"user_log_format1.csv": pa.table(columns).take(row_order)}


def _format_rec15(events: EventBlock) -> dict[str, pa.Table]:
    milliseconds = events.time * 1000 + events.rng.integers(1000, size=len(events))
    timestamps = pa.array(milliseconds, pa.timestamp("ms")).cast(pa.string())
    iso_times = pc.binary_join_element_wise(pc.replace_substring(timestamps, " ", "T"), "Z", "")
    is_special_offer = (events.category % 7 == 0) & (events.rng.random(len(events)) < 0.8)
    common_columns = {"session": events.user, "time": iso_times, "item": events.item + 214_500_000}
    click_columns = {
        **common_columns,
        "category": pc.if_else(is_special_offer, "S", pa.array(events.category % 13).cast(pa.string())),
    }
    purchase_columns = {
        **common_columns,
        "price": events.item % 50 * 209,
        "quantity": pa.repeat(1, len(events)),
    }
    is_purchase = events.behavior == BUY_INDEX
    return {
        "yoochoose-clicks.dat": pa.table(click_columns).filter(~is_purchase),
        "yoochoose-buys.dat": pa.table(purchase_columns).filter(is_purchase),
    }


@dataclass(frozen=True)
class _LogFormat:
    format_events: Callable[[EventBlock], dict[str, pa.Table]]  # returns a table for each filename
    has_header: bool


_LOG_FORMATS = {
    "events": _LogFormat(_format_events, has_header=True),
    "movielens": _LogFormat(_format_movielens, has_header=True),
    "ub": _LogFormat(_format_ub, has_header=False),
    "tmall": _LogFormat(_format_tmall, has_header=True),
    "rec15": _LogFormat(_format_rec15, has_header=False),
}
