"""The public logs produce the counts that the papers or independent scripts report."""

import pytest

import footfall
from tests.helpers.logs import read_sequences


def assert_summary_includes(dataset_directory, **expected):
    summary = footfall.inspect(dataset_directory)
    assert {name: summary[name] for name in expected} == expected


def test_movielens_1m_matches_bar_paper(prepare_dataset, real_data):
    dataset_directory = prepare_dataset(real_data / "ml-1m/ratings.dat", source="movielens", recipe="bar")
    assert_summary_includes(
        dataset_directory, users=5645, items=2357, train_events={"view": 628_892, "buy": 212_015}
    )
    assert footfall.inspect(dataset_directory)["published"]["purchases"] == {
        "ours": 223_305,
        "paper": 223_305,
    }


def test_movielens_100k_matches_recbole_format(prepare_dataset, real_data):
    dataset_directory = prepare_dataset(real_data / "ml-100k", source="movielens", recipe="bar")
    assert_summary_includes(
        dataset_directory, users=769, items=669, train_events={"view": 48_632, "buy": 18_258}
    )
    recbole_dataset = prepare_dataset(real_data / "recbole/ml-100k.inter", source="movielens", recipe="bar")
    assert read_sequences(recbole_dataset) == read_sequences(dataset_directory)


def test_ub_counts_rows_outside_published_period(prepare_dataset, real_data):
    assert_summary_includes(
        prepare_dataset(real_data / "ub/UserBehavior_head.csv", source="ub"),
        users=983,
        items=64_440,
        events=99_957,
        sessions=16_724,
        dropped={"keep the log's published period": 44},
    )


def test_yoochoose_has_two_domains(prepare_dataset, real_data):
    dataset_directory = prepare_dataset(
        real_data / "yoochoose/last_five_days.csv",
        recipe="ds-hrnn",
        columns={"order": "position"},
        domains={"map": {"S_or_0": "Special"}, "other": "Normal", "prefer": "Special"},
    )
    assert_summary_includes(dataset_directory, sequences=7344, events=104_065, items=10_266)
    summary = footfall.inspect(dataset_directory)
    assert summary["domains"]["Normal"] == 8754
    assert round(summary["switch_rate"], 2) == 0.18


@pytest.mark.parametrize(
    ("filename", "source", "row_count"),
    [
        ("ub/UserBehavior_timeslice.csv", "ub", 110_300),
        ("tmall/user_log_random_rows.csv", "tmall", 3000),
        ("tmall/user_log_4col_whole_users.csv", "tmall", 13_260),
        ("yoochoose/clicks_sept_with_S.dat", "rec15", 4299),
        ("yoochoose/clicks_april_head.dat", "rec15", 1000),
        ("recbole/ml-100k.inter", "events", 100_000),
    ],
)
def test_full_recipe_keeps_every_row(prepare_dataset, real_data, filename, source, row_count):
    assert_summary_includes(
        prepare_dataset(real_data / filename, source=source), events=row_count, dropped={}
    )
