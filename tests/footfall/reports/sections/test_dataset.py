"""The report on a dataset."""

import itertools
from collections import Counter

from tests.helpers.logs import open_dataset, read_sequences
from tests.helpers.reports import render_report
from trainers.data.domain_switches import count_switch_distances

MAX_DISTANCE = 20


def test_switch_distances_match_reference_counts(multi_domain_dataset, tmp_path):
    dataset = open_dataset(multi_domain_dataset)
    item_domains = {item["id"]: item["domain"] for item in dataset.read_items().to_pylist()}
    expected = Counter()
    for sequence, domain in itertools.product(read_sequences(multi_domain_dataset), ("sale", "stock")):
        training_items = sequence["item"][: sequence["train_end"]]
        indices = [index for index, item in enumerate(training_items) if item_domains[item] == domain]
        for previous_index, index in itertools.pairwise(indices):
            if distance := index - previous_index - 1:
                expected[domain, min(distance, MAX_DISTANCE)] += 1
    actual = {
        (domain, distance): count
        for domain, histogram in count_switch_distances(dataset).items()
        for distance, count in enumerate(histogram, start=1)
        if count
    }
    assert actual == expected
    assert "Switch distances" in render_report(multi_domain_dataset, tmp_path / "dataset.html")
