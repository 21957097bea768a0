"""Allow lists and block lists of item ids, given as Python values, a file or a frame."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from footfall_core.dataset.manifest import Manifest
from footfall_core.errors import InputError, quote
from footfall_core.ids import normalize_ids
from footfall_core.ingest.auxiliary_files import adapt_to_log_settings, prefer_column_names
from footfall_core.ingest.files import find_files
from footfall_core.ingest.reader import read_table
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import ITEM_LIST, Source
from trainers.runs.run import Run

logger = logging.getLogger(__name__)


def with_prepared_column_names(source: Source, manifest: Manifest) -> Source:
    """Return a copy of `source` that also accepts the column names that the dataset was prepared with."""
    return prefer_column_names(source, manifest.settings.get("columns", {}))


def convert_to_ids(values: Iterable[Any]) -> pa.Array:
    """Convert `values` to the ids that `prepare` would read from them."""
    return normalize_ids(pa.array([_format_id(value) for value in values], pa.string()))


def compute_blocked_item_mask(allow: Any, block: Any, run: Run, settings: ReadSettings) -> np.ndarray | None:
    """Return a mask of the embedding indices that `allow` and `block` exclude, or None if both are None."""
    if allow is None and block is None:
        return None
    blocked_item_mask = np.full(run.catalog.item_count + 1, allow is not None)
    if allow is not None:
        blocked_item_mask[_lookup_embedding_indices("allow", allow, run, settings)] = False
    if block is not None:
        blocked_item_mask[_lookup_embedding_indices("block", block, run, settings)] = True
    return blocked_item_mask


def _lookup_embedding_indices(list_name: str, item_list: Any, run: Run, settings: ReadSettings) -> np.ndarray:
    """Return the embedding indices of the ids in `item_list` that the dataset has."""
    catalog = run.catalog
    ids = _read_ids(item_list, run.record.dataset, settings)
    item_indices = catalog.lookup_ids(ids)
    if len(ids) and (item_indices < 0).all():
        example_id = catalog.to_ids(np.array([0]))[0]
        raise InputError(
            f"The {list_name} list matches no item: it has {len(ids):,} ids such as {quote(ids[0])}, and "
            f"the dataset has ids such as {quote(example_id)}. Check the ids, columns.item and encoding."
        )
    embedding_indices = catalog.to_embedding_indices(item_indices[item_indices >= 0])
    if unknown_count := len(ids) - np.count_nonzero(embedding_indices < catalog.item_count):
        logger.warning(
            f"{unknown_count:,} of the {list_name} list's {len(ids):,} ids are not among the model's items."
        )
    return embedding_indices


def _read_ids(item_list: Any, manifest: Manifest, settings: ReadSettings) -> pa.ChunkedArray:
    """Read a list's ids. `settings` also describe the history, so the default format is accepted too."""
    is_path = isinstance(item_list, str | os.PathLike)
    if not is_path and not hasattr(item_list, "columns"):
        values = item_list.to_pylist() if hasattr(item_list, "to_pylist") else item_list
        return pa.chunked_array([convert_to_ids(values)])
    source = with_prepared_column_names(ITEM_LIST, manifest)
    files = find_files([item_list], source) if is_path else []
    source, list_settings = adapt_to_log_settings(source, files, settings)
    table, _ = read_table(item_list, source, list_settings)
    return table["item"]


def _format_id(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))  # pandas stores an integer column with missing values as floats
    if not isinstance(value, int | np.integer):
        raise InputError(f"{quote(value)} is not an item id. Give a string or an integer.")
    return str(value)
