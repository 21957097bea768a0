"""The lookup of the papers' metrics."""

import pytest

from footfall.reports.published import get_published_value

MATCHING_SUMMARY = {
    "source": "movielens",
    "recipe": "bar",
    "settings": {"protocol": "harder"},
    "train_events": {"view": 1, "buy": 1},
    "published": {"users": {"ours": 5645, "paper": 5645}},
}


def test_get_published_value_returns_paper_metric():
    assert get_published_value(MATCHING_SUMMARY, "sasrec+bar", "all", "hr@10") == 0.1520
    assert get_published_value(MATCHING_SUMMARY, "rlbl", "all", "ndcg@10") == 0.0729


@pytest.mark.parametrize(
    "difference",
    [
        {"settings": {"protocol": "easier"}},
        {"published": {}},
        {"published": {"users": {"ours": 5652, "paper": 5645}}},
    ],
)
def test_get_published_value_is_none_for_other_data_or_protocol(difference):
    assert get_published_value(MATCHING_SUMMARY | difference, "sasrec+bar", "all", "hr@10") is None
