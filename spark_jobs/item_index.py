"""Assign item indices without collecting the items on the driver or in one partition.

Items are grouped into buckets. The driver collects only the bucket sizes, and computes each bucket's first
index from them.
"""

from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from footfall_core.dataset.manifest import Domain
from footfall_core.errors import InputError
from spark_jobs.domains import assign_domains, check_domains
from spark_jobs.settings import DomainSettings

MAX_DOMAINS = 100
MAX_ITEMS = 2**31 - 1
DEFAULT_DOMAIN = "all"
_HASH_PREFIX_BITS = 8  # a prefix is the most significant bits, so sorting by bucket also sorts by hash
_BUCKET_KEYS = ["domain", "is_untrained", "hash_prefix"]
_MAX_BUCKETS = MAX_DOMAINS * 2 * 2**_HASH_PREFIX_BITS


class _Bucket(NamedTuple):
    domain: str
    is_untrained: bool
    hash_prefix: int
    item_count: int


def index_items(
    events: DataFrame,
    target_behavior: str | None,
    item_domains: DataFrame | None,
    settings: DomainSettings,
    persist: Callable[[DataFrame], DataFrame],
) -> tuple[DataFrame, list[Domain]]:
    """Index the items by domain, then those with training events first, then by the hash of the id.

    Args:
        events: The output of a recipe.
        target_behavior: The behavior that `train_targets` counts. None counts every behavior.
        item_domains: The result of `resolve_item_domains`.
        settings: The `domains.*` settings.
        persist: Caches a DataFrame until the job ends.

    Returns:
        The item table with an `index` column, and each domain's range of indices.
    """
    items = _count_item_events(events, target_behavior)
    if item_domains is None:
        items = items.withColumn("domain", F.lit(DEFAULT_DOMAIN))
    else:
        items = assign_domains(items, item_domains, settings)
    item_hash = F.xxhash64("item")
    bucket_columns = {
        "is_untrained": F.col("train_events") == 0,
        "hash_prefix": F.shiftright(item_hash, 64 - _HASH_PREFIX_BITS),
    }
    items = persist(items.withColumns(bucket_columns))
    if item_domains is not None:
        check_domains(items)

    bucket_sizes = items.groupBy(*_BUCKET_KEYS).count().limit(_MAX_BUCKETS + 1)
    buckets = sorted(_Bucket(*row) for row in bucket_sizes.collect())
    offset_rows, domains = _compute_bucket_offsets(buckets)
    bucket_offsets = events.sparkSession.createDataFrame(
        offset_rows, "domain string, is_untrained boolean, hash_prefix long, bucket_offset int"
    )
    index_in_bucket = F.row_number().over(Window.partitionBy(*_BUCKET_KEYS).orderBy(item_hash, "item")) - 1
    items = items.join(F.broadcast(bucket_offsets), _BUCKET_KEYS)
    items = items.withColumn("index", F.col("bucket_offset") + index_in_bucket)
    return items.select("index", "item", "domain", "events", "train_events", "train_targets"), domains


def replace_item_ids(events: DataFrame, items: DataFrame) -> DataFrame:
    """Replace each event's item id with its index in `items`."""
    item_indices = items.select("item", "index").hint("shuffle_hash")
    return events.join(item_indices, "item").drop("item").withColumnRenamed("index", "item")


def _count_item_events(events: DataFrame, target_behavior: str | None) -> DataFrame:
    is_training = F.col("period") == 0
    is_train_target = is_training
    if target_behavior is not None:
        is_train_target = is_training & (F.col("behavior") == target_behavior)
    # One task per core makes the partial aggregation effective. A small task sees most items only once.
    events = events.coalesce(events.sparkSession.sparkContext.defaultParallelism)
    return events.groupBy("item").agg(
        F.count("*").alias("events"),
        F.count_if(is_training).alias("train_events"),
        F.count_if(is_train_target).alias("train_targets"),
    )


def _compute_bucket_offsets(buckets: list[_Bucket]) -> tuple[list[tuple[str, bool, int, int]], list[Domain]]:
    """Return each sorted bucket's keys with its first item index, and each domain's range of indices."""
    offset_rows = []
    domains: dict[str, Domain] = {}
    item_count = 0
    for bucket in buckets:
        offset_rows.append((bucket.domain, bucket.is_untrained, bucket.hash_prefix, item_count))
        if bucket.domain not in domains:
            domains[bucket.domain] = Domain(name=bucket.domain, start=item_count, stop=item_count, trained=0)
        item_count += bucket.item_count
        domain = domains[bucket.domain]
        domain.stop = item_count
        if not bucket.is_untrained:
            domain.trained += bucket.item_count
    if len(domains) > MAX_DOMAINS:
        raise InputError(
            f"The log has more than {MAX_DOMAINS} domains, the limit. Group them with domains.file."
        )
    if item_count > MAX_ITEMS:
        raise InputError(f"The log has more than {MAX_ITEMS:,} items, the limit. Check columns.item.")
    return offset_rows, list(domains.values())
