"""Each item has exactly one domain, and each domain has one range of item indices."""

import pyarrow as pa
import pytest

import footfall
from footfall_core.errors import InputError
from spark_jobs.domains import resolve_item_domains
from spark_jobs.settings import DomainSettings
from tests.helpers.logs import open_dataset

LOG = pa.table(
    {
        "user": ["u"] * 7,
        "item": list("abcaade"),
        "time": range(7),
        "category": ["toys", "books", "toys", "sale", "toys", "", "books"],
    }
)
CATEGORY_AS_DOMAIN = {"domain": "category"}


def read_item_domains(dataset_directory):
    """Check each domain's range of indices, and return the items' domains sorted by item id."""
    dataset = open_dataset(dataset_directory)
    items = dataset.read_items().to_pylist()
    for domain in dataset.manifest.domains:
        domain_items = items[domain.start : domain.stop]
        assert {item["domain"] for item in domain_items} == {domain.name}
        expected_is_trained = [index < domain.trained for index in range(len(domain_items))]
        assert [item["train_events"] > 0 for item in domain_items] == expected_is_trained
    return [item["domain"] for item in sorted(items, key=lambda item: item["id"])]


@pytest.mark.parametrize(
    ("domains", "message"),
    [
        ({}, r'Item "a" is in two domains, "sale" and "toys".*domains.prefer'),
        ({"rule": "majority"}, r'Item "d" has no domain.*domains.other'),
    ],
    ids=["conflict", "missing"],
)
def test_check_domains_rejects_unresolved_item(prepare_dataset, domains, message):
    with pytest.raises(InputError, match=message):
        prepare_dataset(LOG, recipe="next-item", columns=CATEGORY_AS_DOMAIN, domains=domains)


def test_majority_rule_selects_most_frequent_domain(prepare_dataset):
    domains = {"rule": "majority", "other": "rest"}
    dataset_directory = prepare_dataset(LOG, recipe="next-item", columns=CATEGORY_AS_DOMAIN, domains=domains)
    assert read_item_domains(dataset_directory) == ["toys", "books", "toys", "rest", "books"]
    # The events' domains are toys, books, toys, toys, toys, rest, books.
    assert footfall.inspect(dataset_directory)["switch_rate"] == 4 / 7


def test_preferred_domain_overrides_majority(prepare_dataset):
    domains = {"map": {"sale": "Special"}, "other": "Normal", "prefer": "Special"}
    dataset_directory = prepare_dataset(LOG, recipe="next-item", domains=domains)
    assert read_item_domains(dataset_directory) == ["Special", "Normal", "Normal", "Normal", "Normal"]


@pytest.mark.parametrize(
    "file_text",
    ["Item;Domain\na;X\nc;X\nunused;Z\n", "category,domain\ntoys,X\nsale,X\n"],
    ids=["items", "categories"],
)
def test_domain_file_assigns_domains(prepare_dataset, tmp_path, file_text):
    (tmp_path / "map.csv").write_text(file_text)
    domains = {"file": str(tmp_path / "map.csv"), "other": "Y"}
    assert read_item_domains(prepare_dataset(LOG, recipe="next-item", domains=domains)) == list("XYXYY")


@pytest.mark.parametrize(
    ("file_text", "encoding"),
    [("Sku~domain\n1.0~Café\n", "cp1252"), ("item,domain\n1,Café\n", "utf-8")],
    ids=["log format", "default format"],
)
def test_domain_file_accepts_log_format_or_default_format(prepare_dataset, tmp_path, file_text, encoding):
    (tmp_path / "log.csv").write_text("user~Sku~time\nu~1~1\nu~1~2\nu~1~3\n", "cp1252")
    (tmp_path / "map.csv").write_text(file_text, encoding)
    dataset_directory = prepare_dataset(
        tmp_path / "log.csv",
        recipe="next-item",
        separator="~",
        encoding="cp1252",
        columns={"item": "Sku"},
        domains={"file": str(tmp_path / "map.csv")},
    )
    assert read_item_domains(dataset_directory) == ["Café"]


def test_domain_file_error_names_domains_encoding(prepare_dataset, tmp_path):
    (tmp_path / "map.csv").write_text("item,domain\na,X\nc,X\n", "utf-16")
    domains = {"file": str(tmp_path / "map.csv"), "other": "Y"}
    with pytest.raises(InputError, match=r"set domains\.encoding=utf-16"):
        prepare_dataset(LOG, recipe="next-item", domains=domains)
    dataset_directory = prepare_dataset(LOG, recipe="next-item", domains={**domains, "encoding": "utf-16"})
    assert read_item_domains(dataset_directory) == list("XYXYY")


def test_domain_map_matches_categories_saved_as_floats(spark):
    events = spark.createDataFrame(pa.table({"item": ["a", "b"], "category": ["1", "2"]}))
    item_domains = resolve_item_domains(events, None, DomainSettings(map={"1.0": "X", "2": "Y", "2.0": "Y"}))
    assert {row.item: row.domains for row in item_domains.collect()} == {"a": ["X"], "b": ["Y"]}
