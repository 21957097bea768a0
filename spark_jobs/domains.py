"""Assign one domain to each item, from all rows of the log and before a recipe drops any."""

from collections.abc import Iterable

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from footfall_core.errors import InputError, SettingsError, quote
from footfall_core.ids import normalize_ids
from spark_jobs.settings import DomainSettings


def resolve_item_domains(
    events: DataFrame, domain_table: DataFrame | None, settings: DomainSettings
) -> DataFrame | None:
    """Apply `settings.prefer` and `settings.rule` to each item's candidate domains.

    Args:
        events: The parsed log.
        domain_table: The rows of `settings.file`, if it is set.
        settings: The `domains.*` settings.

    Returns:
        The columns `item` and `domains`, which lists one domain, or two for an unresolved conflict.
        None if neither the log nor `settings` defines domains.
    """
    candidates = _select_candidate_domains(events, domain_table, settings)
    if candidates is None:
        return None
    domain = F.col("domain")
    row_counts = candidates.where(domain.isNotNull()).groupBy("item", "domain").count()
    sort_key = F.struct(
        _get_priority(domain, settings.prefer).alias("priority"),
        (-F.col("count")).alias("negated_count"),
        domain,
    )
    ranked_domains = row_counts.groupBy("item").agg(
        F.sort_array(F.collect_list(sort_key)).alias("candidates")
    )
    has_preferred_domain = F.col("candidates")[0]["priority"] < len(settings.prefer)
    is_resolved = has_preferred_domain | F.lit(settings.rule == "majority")
    domains = F.slice(F.col("candidates.domain"), 1, F.when(is_resolved, 1).otherwise(2))
    return ranked_domains.select("item", domains.alias("domains"))


def assign_domains(items: DataFrame, item_domains: DataFrame, settings: DomainSettings) -> DataFrame:
    """Add `domain` to `items`. It is null for an item with no domain or with a conflict."""
    domains = F.col("domains")
    default_domain = F.lit(settings.other).cast("string")
    domain = F.when(domains.isNull(), default_domain).when(F.size(domains) == 1, domains[0])
    return items.join(item_domains, "item", "left").withColumn("domain", domain)


def check_domains(items: DataFrame) -> None:
    """Raise InputError for the first item to which `assign_domains` assigned no domain."""
    invalid_item = items.where(F.col("domain").isNull()).orderBy("item").first()
    if invalid_item is None:
        return
    if invalid_item.domains is None:
        raise InputError(
            f"Item {quote(invalid_item.item)} has no domain. Assign one, or set domains.other=NAME."
        )
    first_domain, second_domain = sorted(invalid_item.domains)
    raise InputError(
        f"Item {quote(invalid_item.item)} is in two domains, "
        f"{quote(first_domain)} and {quote(second_domain)}. "
        "Set domains.prefer=NAME to the one that takes precedence, or set domains.rule=majority."
    )


def _select_candidate_domains(
    events: DataFrame, domain_table: DataFrame | None, settings: DomainSettings
) -> DataFrame | None:
    """Return the columns `item` and `domain`, once for each row that assigns the item to the domain."""
    if domain_table is not None:
        if "item" in domain_table.columns:
            return domain_table.select("item", "domain")
        if "category" not in events.columns:
            raise SettingsError(
                "domains.file maps categories, but the log has no category column. Set columns.category=NAME."
            )
        category_domains = domain_table.select("category", "domain").distinct()
        return events.select("item", "category").join(category_domains, "category")
    if settings.map:
        column_name = next((name for name in ("domain", "category") if name in events.columns), None)
        if column_name is None and settings.other is None:
            raise SettingsError("domains.map needs a category or domain column. Set columns.category=NAME.")
        map_key = F.col(column_name) if column_name else F.lit(None).cast("string")
        return events.select("item", _apply_domain_map(map_key, settings).alias("domain"))
    if "domain" in events.columns:
        return events.select("item", "domain")
    return None


def _get_priority(domain: Column, preferred_domains: list[str]) -> Column:
    """Return the index of `domain` in `preferred_domains`, or their count for any other domain."""
    # Domains from a file are normalized, and those from `domains.map` are not, so match both spellings.
    spellings = zip(preferred_domains, _normalize_names(preferred_domains), strict=True)
    priorities = [F.when(domain.isin(*names), index) for index, names in enumerate(spellings)]
    return F.coalesce(*priorities, F.lit(len(preferred_domains)))


def _apply_domain_map(map_key: Column, settings: DomainSettings) -> Column:
    domain_by_key = dict(zip(_normalize_names(settings.map), settings.map.values(), strict=True))
    domain_map = F.create_map(*(F.lit(text) for entry in domain_by_key.items() for text in entry))
    domain = F.coalesce(F.try_element_at(domain_map, map_key), F.lit(settings.other))
    return F.when(map_key.isNotNull(), domain)


def _normalize_names(names: Iterable[str]) -> list[str]:
    return list(normalize_ids(pa.array(list(names), pa.string())).to_pylist())
