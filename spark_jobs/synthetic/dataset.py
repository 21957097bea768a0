"""Write a small synthetic dataset without Spark, for checking a cluster that has no Java."""

import numpy as np
import pyarrow as pa

from footfall_core.dataset.manifest import MANIFEST_FILENAME, Domain, Manifest, Shard, StepCount
from footfall_core.dataset.writer import encode_items, encode_sequences
from footfall_core.storage.integrity import write_with_checksum
from footfall_core.storage.path import StoragePath
from spark_jobs.build_sequences import SequenceOptions, build_sequences
from spark_jobs.shard_statistics import compute_counts, compute_histogram
from spark_jobs.synthetic.events import LOG_PROFILES, VIEW_INDEX, GenerateSettings, generate_event_blocks

_BEHAVIORS = ["buy", "view"]
_TARGET_BEHAVIOR = "buy"
_TARGET_INDEX = _BEHAVIORS.index(_TARGET_BEHAVIOR)
_SESSION_GAP_MICROSECONDS = 30 * 60 * 1_000_000


def write_synthetic_dataset(
    output_directory: StoragePath, row_count: int = 20_000, item_count: int = 600
) -> None:
    """Write a dataset with two behaviors and two domains, split by time as in the `full` recipe."""
    events, item_ids = _generate_events(row_count, item_count)
    domain_boundary = len(item_ids) // 3
    domains = [
        Domain(name="sale", start=0, stop=domain_boundary, trained=domain_boundary),
        Domain(
            name="stock", start=domain_boundary, stop=len(item_ids), trained=len(item_ids) - domain_boundary
        ),
    ]
    options = SequenceOptions(
        by_session=False,
        session_gap_microseconds=_SESSION_GAP_MICROSECONDS,
        target_behavior=_TARGET_INDEX,
        input_ends_at_target=False,
        domain_starts=[domain.start for domain in domains],
    )
    sequences, statistics = build_sequences(events, options)
    sequence_data, row_group_counts = encode_sequences(sequences, len(events))
    sequence_file = write_with_checksum(output_directory, "data/sequences.parquet", sequence_data)
    items = _create_item_table(events, item_ids, domains)
    item_file = write_with_checksum(output_directory, "data/items.parquet", encode_items(items))
    manifest = Manifest(
        source="events",
        recipe="full",
        settings={},
        protocol="split in time; generated data",
        inputs=[],
        rows=row_count,
        blank_rows=0,
        bad_rows=0,
        steps=[StepCount(step="items with a training event", events=len(events))],
        behaviors=_BEHAVIORS,
        log_behaviors=_BEHAVIORS,
        target=_TARGET_BEHAVIOR,
        has_times=True,
        domains=domains,
        counts=compute_counts(statistics, compute_histogram(items["events"].to_numpy()), _BEHAVIORS, domains),
        shards=[Shard(**sequence_file.model_dump(), **row_group_counts)],
        item_files=[item_file],
        bad_row_files=[],
    )
    (output_directory / MANIFEST_FILENAME).write(manifest.model_dump_json().encode())


def _generate_events(row_count: int, item_count: int) -> tuple[pa.Table, np.ndarray]:
    """Return the events of the items that have a training event, and the sorted ids of those items."""
    settings = GenerateSettings(rows=row_count, items=item_count)
    block = next(generate_event_blocks(LOG_PROFILES["events"], settings))
    periods = np.quantile(block.time, [0.9, 0.95]).searchsorted(block.time).astype(np.int8)
    item_ids = np.unique(block.item[periods == 0])
    behaviors = np.where(block.behavior == VIEW_INDEX, _BEHAVIORS.index("view"), _TARGET_INDEX)
    events = pa.table(
        {
            "user": block.user.astype(str),
            "hash": block.user,
            "item": item_ids.searchsorted(block.item).astype(np.int32),
            "behavior": behaviors.astype(np.int8),
            "time": block.time * 1_000_000,
            "row": np.arange(row_count),
            "period": periods,
        }
    )
    return events.filter(np.isin(block.item, item_ids)), item_ids


def _create_item_table(events: pa.Table, item_ids: np.ndarray, domains: list[Domain]) -> pa.Table:
    item_indices = events["item"].to_numpy()
    is_training = events["period"].to_numpy() == 0
    is_train_target = is_training & (events["behavior"].to_numpy() == _TARGET_INDEX)
    domain_sizes = [domain.stop - domain.start for domain in domains]
    return pa.table(
        {
            "id": item_ids.astype(str),
            "domain": np.repeat([domain.name for domain in domains], domain_sizes),
            "events": np.bincount(item_indices),
            "train_events": np.bincount(item_indices[is_training]),
            "train_targets": np.bincount(item_indices[is_train_target], minlength=len(item_ids)),
        }
    )
