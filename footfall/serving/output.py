"""Collecting recommendations in one table, or writing them as CSV or Parquet."""

import logging
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq

from footfall.csv_escaping import escape_formulas, log_escaped_count
from footfall_core.errors import OutputError, SettingsError
from footfall_core.storage.path import StoragePath
from trainers.inference.recommend import get_recommendation_schema

logger = logging.getLogger(__name__)

_KNOWN_HEADERS = [get_recommendation_schema(steps).names for steps in (1, 2)]
_MAX_HEADER_BYTES = 100


def concat_tables(tables: Iterable[pa.Table], steps: int) -> pa.Table:
    """Concatenate tables of recommendations. Without any, return an empty one with the schema for `steps`."""
    return pa.concat_tables(list(tables) or [get_recommendation_schema(steps).empty_table()])


def check_output_file(file: StoragePath) -> None:
    """Raise unless `file` has a supported suffix, and is absent, is empty or contains recommendations."""
    if not file.name.lower().endswith((".csv", ".parquet")):
        raise SettingsError(f"{file} must end in .csv or .parquet, which selects the format.")
    info = file.get_info()
    if info and (info["type"] == "directory" or (info["size"] and not _contains_recommendations(file))):
        raise OutputError(
            f"{file} contains something other than recommendations. Choose another path for out (--out)."
        )


def write_recommendations(tables: Iterable[pa.Table], schema: pa.Schema, file: StoragePath) -> None:
    """Stream `tables` to `file`, which is replaced only after the last one."""
    is_csv = _is_csv(file)
    row_count = 0
    escaped_count = 0
    with file.open_atomic() as stream:
        if is_csv:
            stream.write((",".join(schema.names) + "\n").encode())  # Arrow would quote the names
            writer = pa_csv.CSVWriter(stream, schema, write_options=pa_csv.WriteOptions(include_header=False))
        else:
            writer = pq.ParquetWriter(stream, schema)
        with writer:
            for table in tables:
                if is_csv:
                    table, table_escaped_count = escape_formulas(table)
                    escaped_count += table_escaped_count
                writer.write_table(table)
                row_count += len(table)
    logger.info(f"Wrote {row_count:,} recommendations to {file}")
    log_escaped_count(escaped_count, "A .parquet output keeps every id exact.")


def _is_csv(file: StoragePath) -> bool:
    return file.name.lower().endswith(".csv")


def _contains_recommendations(file: StoragePath) -> bool:
    if _is_csv(file):
        header = file.read(0, _MAX_HEADER_BYTES).partition(b"\n")[0]
        return header.decode(errors="replace").split(",") in _KNOWN_HEADERS
    try:
        with file.open() as stream:
            return pq.read_schema(stream).names in _KNOWN_HEADERS
    except pa.ArrowException:
        return False
