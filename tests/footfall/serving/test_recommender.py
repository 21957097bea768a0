"""A run loaded with `footfall.load`."""

import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import psutil
import pyarrow as pa
import pytest

import footfall
from footfall import FootfallError
from tests.helpers.logs import FORMAT_1, START_TIME, create_multi_domain_log
from trainers.models.registry import ModelSpec
from trainers.runs import checkpoints

DATASET_DIRECTORY = FORMAT_1 / "dataset"
SETTINGS = {"width": 16, "window": 8, "batch": 64, "epochs": 3, "learning_rate": 0.02, "device": "cpu"}
EVENTS = [
    {"item": "i1-2", "behavior": "view", "time": START_TIME},
    {"item": "i1-4", "behavior": "buy", "time": START_TIME + 60},
    {"item": "i1-2", "behavior": "view", "time": START_TIME + 9000},
]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "_MAX_FILE_BYTES", 2048)  # splits the table over several files
        footfall.train(DATASET_DIRECTORY, out=directory, **SETTINGS)
    return directory


@pytest.fixture(scope="module")
def recommender(run_directory):
    return footfall.load(run_directory)


def index_by_user_and_rank(table):
    return table.to_pandas().set_index(["user", "rank"]).sort_index()


def is_in_stock_domain(item_id):
    return int(item_id.partition("-")[2]) % 3 != 0


def test_recommend_matches_for_list_frame_and_dataset(run_directory, recommender):
    log = create_multi_domain_log(40)
    expected = index_by_user_and_rank(footfall.recommend(run_directory, all_users=True))
    from_frame = index_by_user_and_rank(recommender.recommend(log.to_pandas()))
    pd.testing.assert_frame_equal(from_frame, expected, atol=1e-5)
    events = [{key: row[key] for key in EVENTS[0]} for row in log.to_pylist() if row["user"] == "u3"]
    from_list = recommender.recommend(events).to_pandas().set_index("rank")
    pd.testing.assert_frame_equal(from_list, expected.loc["u3"], atol=1e-5, check_index_type=False)


@pytest.mark.parametrize(
    "convert_time",
    [
        lambda seconds: seconds * 1000,
        float,
        str,
        lambda seconds: datetime.fromtimestamp(seconds, UTC),
        lambda seconds: pd.Timestamp(seconds, unit="s").isoformat(),
    ],
)
def test_recommend_normalizes_time_format_behavior_case_and_order(recommender, convert_time):
    events = [
        event | {"time": convert_time(event["time"]), "behavior": event["behavior"].upper()}
        for event in reversed(EVENTS)
    ]
    assert recommender.recommend(events) == recommender.recommend(EVENTS)


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        ([{"item": "i1-2", "behaviour": "buy"}], {}, 'Did you mean "behavior"'),
        ([*EVENTS, "i1-3"], {}, "Give every event the same keys"),
        ([{"item": "i1-2", "time": "soon"}], {}, '"soon" is not a time'),
        ([{"item": "i1-2", "time": 1}, {"item": "i1-3", "time": "2024-01-01"}], {}, "several types"),
        ([("i1-2", "buy")], {}, "is not an item id"),
        (EVENTS, {"allow": ["unknown"]}, "The allow list matches no item"),
        (EVENTS, {"allow": []}, "leave none of the model's items"),
        (EVENTS, {"k": 0}, "k must be at least 1, got k=0"),
        (EVENTS, {"steps": 1001}, "steps must be from 1 to 1000, got steps=1001"),
    ],
)
def test_recommend_rejects_invalid_request(recommender, history, options, message):
    with pytest.raises(FootfallError, match=message):
        recommender.recommend(history, **options)


@pytest.mark.parametrize("history", [EVENTS, []])
def test_filters_preserve_order_of_remaining_items(recommender, history, tmp_path):
    all_items = recommender.recommend(history, k=1000)["item"].to_pylist()
    allowed_items = all_items[1::2]
    blocked_items = all_items[:6]
    masked_items = blocked_items + [event["item"] for event in history]
    expected = [item for item in allowed_items if item not in masked_items and is_in_stock_domain(item)]
    block_rows = "".join(f"{item};x\n" for item in blocked_items)
    (tmp_path / "block.csv").write_text(f"Out of stock\nItem ID;reason\n{block_rows}")
    for allow, block in (
        ({*allowed_items, "unknown"}, tmp_path / "block.csv"),
        (pa.table({"item": allowed_items}), pd.Series(blocked_items)),
    ):
        filters = {"allow": allow, "block": block, "domain": "stock", "exclude": "seen"}
        actual = recommender.recommend(history, k=1000, **filters)["item"].to_pylist()
        assert sorted(actual) == sorted(expected)
        if history:  # an empty history is ranked by popularity, which has ties
            assert actual == expected


def test_per_domain_ranking_falls_back_to_allowed_domain():
    recommender = footfall.load(FORMAT_1 / "ds-hrnn")  # i1-3 is in the domain "sale", and i2-1 in "stock"
    assert recommender.recommend(["i1-3"], allow=["i2-1"])["item"].to_pylist() == ["i2-1"]
    with pytest.raises(FootfallError, match='items in "sale"'):
        recommender.recommend(["i1-3"], allow=["i2-1"], domain="sale")


def test_recommend_for_behavior_does_not_rebuild_model(run_directory, monkeypatch):
    recommender = footfall.load(run_directory)
    monkeypatch.delattr(ModelSpec, "build_untrained")
    assert recommender.recommend(EVENTS, behavior="buy") != recommender.recommend(EVENTS, behavior="view")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mapped files")
def test_load_memory_maps_local_and_s3_tables(run_directory, recommender, s3_uri):
    footfall.train(DATASET_DIRECTORY, out=s3_uri, **SETTINGS)
    s3_recommender = footfall.load(s3_uri)
    assert s3_recommender.recommend(EVENTS)["item"] == recommender.recommend(EVENTS)["item"]
    mapped_paths = [mapping.path for mapping in psutil.Process().memory_maps()]
    assert any(path.startswith(str(run_directory)) for path in mapped_paths)
    assert any("footfall-" in path and "weights" in path for path in mapped_paths)


def test_load_requires_no_ray_spark_or_torchrec(run_directory):
    script_lines = [
        "import sys",
        "sys.modules.update(ray=None, pyspark=None, torchrec=None, fbgemm_gpu=None)",
        "import footfall",
        f"print(len(footfall.load({str(run_directory)!r}).recommend(['i1-2'], k=3)))",
    ]
    assert subprocess.check_output([sys.executable, "-c", "\n".join(script_lines)]) == b"3\n"
